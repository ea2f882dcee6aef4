"""Paths into a call: `arguments.to[*].email`, `context["odd.key"]`, and the gateway format's `$.a[0].b`."""

import json
import re
from typing import NamedTuple

# A key, an index, or None for `[*]`.
PathStep = str | int | None

_ROOT = re.compile(r"\$|arguments|context|effects|result|text|run")
_STEP = re.compile(r"""\.([^.\[\]*]+)|\[([0-9]{1,9})\]|\[(\*)\]|\[("(?:[^"\\]|\\.)*")\]|\['([^']*)'\]""")
_PLAIN_KEY = re.compile(r"[^.\[\]*\s]+")


class ValuePath(NamedTuple):
    root: str  # `arguments`, `context`, `effects`, `result`, `text` or `run`
    steps: tuple[PathStep, ...]

    def __str__(self) -> str:
        return self.root + "".join(map(_spell, self.steps))


def _spell(step: PathStep) -> str:
    if isinstance(step, str):
        return f".{step}" if _PLAIN_KEY.fullmatch(step) else f"[{json.dumps(step, ensure_ascii=False)}]"
    return "[*]" if step is None else f"[{step}]"


def parse_path(text: str, *, gateway: bool = False) -> ValuePath:
    """Raises ValueError with the cause. A `gateway` path starts at `$` and has only keys and indexes."""
    root = _ROOT.match(text)
    if not root or (gateway and root[0] != "$"):
        raise ValueError(
            "it must start with `$`"
            if gateway
            else "it must start with `arguments`, `context`, `effects`, `run`, `result` or `text`"
        )
    steps: list[PathStep] = []
    at = root.end()
    while at < len(text):
        step = _STEP.match(text, at)
        if not step or (step[1] and step[1] != step[1].strip()):
            raise ValueError(f"`{text[at:]}` is not a key or an index")
        key, index, every, quoted, single_quoted = step.groups()
        if gateway and not (key or index):
            raise ValueError("`args_match_json` takes only keys and indexes, as in `$.items[0].name`")
        if index or every:
            steps.append(int(index) if index else None)
        else:
            steps.append(json.loads(quoted) if quoted else key or single_quoted)
        at = step.end()
    return ValuePath("arguments" if root[0] == "$" else root[0], tuple(steps))
