"""Why a policy is refused: each fault with its place, its cause and a way to fix it."""

from collections.abc import Iterable

from msgspec import Struct

from callwall.errors import UserError

MAX_QUOTED = 120


class Fault(Struct, frozen=True):
    message: str
    file: str | None = None
    line: int | None = None
    rule: str | None = None
    field: str | None = None
    hint: str | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        parts = (place, self.rule and f"rule {quoted(self.rule)}", self.field, self.message)
        lines = [": ".join(part for part in parts if part), *([f"  hint: {self.hint}"] if self.hint else [])]
        # A line break in the user's text could pass for a message of its own.
        return "\n".join(line.replace("\n", "\\n") for line in lines)


class PolicyError(UserError):
    """A policy that was refused. `faults` holds everything that is wrong with it."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = list(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        heading = [f"the policy has {len(self.faults)} faults"] if len(self.faults) > 1 else []
        return "\n".join([*heading, *map(str, self.faults)])


def quoted(text: str) -> str:
    """The user's text in backticks, cut to a length that fits a message."""
    return f"`{text}`" if len(text) <= MAX_QUOTED else f"`{text[:MAX_QUOTED]}...`"


def closest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:MAX_QUOTED].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[close[0]] if close else None


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """A near spelling, or else the only choice that shares a part with the word, as `window_seconds` and `window`."""
    choices = list(choices)
    close = closest(word, choices)
    if close is None:
        parts = _parts(word[:MAX_QUOTED])
        akin = [choice for choice in choices if parts & _parts(choice)]
        close = akin[0] if len(akin) == 1 else None
    return close and f"did you mean {quoted(close)}?"


def _parts(name: str) -> set[str]:
    return {part for part in name.lower().split("_") if len(part) > 2}
