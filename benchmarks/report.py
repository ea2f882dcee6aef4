"""The results as a Markdown table and as a chart, for the terminal and for docs/performance.md."""

import math
import re
from html import escape
from pathlib import Path

from benchmarks.harness import Row

DOCS = Path(__file__).parent.parent / "docs"
_LABELS, _DECADE, _LINE, _TOP = 400, 150, 24, 56


def _times(ratio: float) -> str:
    """Rounded down, so that a miss never reads as its target."""
    return f"{math.floor(ratio * 10) / 10}×"


def table(rows: list[Row]) -> str:
    lines = ["| path | callwall | peer | ratio | target | met |", "| --- | --- | --- | --- | --- | --- |"]
    for row in rows:
        ratio = _times(row.ratio) if row.ratio else ""
        met = "" if not row.target else "yes" if row.met else "**no**"
        lines.append(f"| {row.name} | {row.ours} | {row.peer} | {ratio} | {row.target} | {met} |")
    return "\n".join(lines)


def chart(rows: list[Row]) -> str:
    """A bar for each row that has a peer to beat, on a logarithmic scale."""
    raced = [(row, float(row.target[:-1])) for row in rows if row.ratio and re.fullmatch(r"[\d.]+×", row.target)]
    bottom, width = _TOP + _LINE * len(raced), _LABELS + 3 * _DECADE + 40

    def x(ratio: float) -> float:
        return round(_LABELS + _DECADE * math.log10(max(ratio, 1)), 1)

    parts = [
        f'<rect width="{width}" height="{bottom + 30}" fill="white"/>',
        '<text x="16" y="28" font-weight="bold">Times faster than the peer. A black mark is the target.</text>',
    ]
    for ratio in (1, 10, 100, 1000):
        parts.append(f'<path d="M{x(ratio)} {_TOP - 6}V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(ratio)}" y="{bottom + 18}" text-anchor="middle" fill="#666">{ratio}×</text>')
    for number, (row, target) in enumerate(raced):
        y, end, colour = _TOP + _LINE * number, x(row.ratio), "#2f55d4" if row.met else "#e5a13a"
        parts += [
            f'<text x="{_LABELS - 10}" y="{y + 13}" text-anchor="end">{escape(row.name.replace("`", ""))}</text>',
            f'<path d="M{_LABELS} {y + 8}H{end}" stroke="{colour}" stroke-width="14"/>',
            f'<path d="M{x(target)} {y - 2}v20" stroke="black" stroke-width="2"/>',
            f'<text x="{max(end, x(target)) + 8}" y="{y + 13}">{_times(row.ratio)}</text>',
        ]
    frame = f'viewBox="0 0 {width} {bottom + 30}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


def summary(rows: list[Row]) -> list[Row]:
    """The worst row of each path."""
    paths = dict.fromkeys(row.path for row in rows if row.path)
    worst = (min((row for row in rows if row.path == path), key=_standing) for path in paths)
    return [row._replace(name=row.path) for row in worst]


def _standing(row: Row) -> tuple[bool, float]:
    return row.met, row.margin or row.ratio or 0


def with_table(page: str, rows: list[Row]) -> str:
    before, title, after = page.partition("## Figures\n\n")
    if not after.startswith("|"):
        raise ValueError("the page has no table under `## Figures`")
    return before + title + table(rows) + "\n" + re.sub(r"\A(?:\|.*\n)+", "", after)


def publish(rows: list[Row]) -> None:
    page, shown = DOCS / "performance.md", summary(rows)
    page.write_text(with_table(page.read_text(), shown))
    (DOCS / "performance.svg").write_text(chart(shown))
