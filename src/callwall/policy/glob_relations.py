"""How globs relate to each other: whether one covers another, and whether they share a name."""

from collections.abc import Iterable, Iterator, Sequence

from callwall.policy.globs import Globs, bare_name, tool_names
from callwall.policy.model import Rule
from callwall.readers.wildcards import wildcard_match

_KEY_LENGTH = 24


def glob_covers(outer: Globs, inner: str) -> bool:
    """True only if `outer` matches every name that `inner` matches."""
    # No literal part of `outer` holds a star, so each star of `inner` can only fall within one of its own.
    return outer.match(inner) and outer.match(bare_name(inner) or inner)


def globs_cover(outer: Sequence[str], inner: Sequence[str]) -> bool:
    """The same for lists, where an empty one stands for every name."""
    return not outer or all(glob_covers(Globs(outer), glob) for glob in inner or ("*",))


def tool_glob_covers(outer: Globs, inner: str) -> bool:
    """As `glob_covers`, knowing that each tool of `mcp__a__*` also answers to `a.*`."""
    alias = tool_names(inner)[-1]
    by_alias = alias is not inner and "*" not in alias.partition(".")[0] and outer.match(alias)
    return by_alias or glob_covers(outer, inner)


def globs_overlap(first: str, second: str) -> bool:
    """Whether some tool answers to both."""
    return any(_share_a_name(one, other) for one in _spellings(first) for other in _spellings(second))


def _spellings(glob: str) -> tuple[str, ...]:
    if bare := bare_name(glob):
        return glob, bare
    return (glob, "*.*") if glob == "mcp__*" else tool_names(glob)


def _share_a_name(first: str, second: str) -> bool:
    one, other = first.split("*"), second.split("*")
    if len(one) == 1 or len(other) == 1:
        return wildcard_match(other, first) if len(one) == 1 else wildcard_match(one, second)
    starts_agree = one[0].startswith(other[0]) or other[0].startswith(one[0])
    return starts_agree and (one[-1].endswith(other[-1]) or other[-1].endswith(one[-1]))


class Wildcards:
    """Globs with a star, by their literal start or end, so that a name is tried on few of them."""

    def __init__(self) -> None:
        self._by_start: dict[str, dict[str, Globs]] = {}
        self._by_end: dict[str, dict[str, Globs]] = {}

    def add(self, glob: str) -> None:
        start, end = glob.partition("*")[0][:_KEY_LENGTH], glob.rpartition("*")[2][-_KEY_LENGTH:]
        shelf = self._by_start.setdefault(start, {}) if start else self._by_end.setdefault(end, {})
        if glob not in shelf:
            shelf[glob] = Globs([glob])

    def covering(self, inner: str) -> list[str]:
        """Those that match every tool that a name or a glob stands for."""
        near: dict[str, Globs] = {}
        for name in tool_names(inner):
            dotted = f".{name}"  # `*.exec` matches bare `exec`
            for length in range(min(len(dotted), _KEY_LENGTH) + 1):
                near.update(self._by_start.get(name[:length], ()))
                near.update(self._by_end.get(dotted[len(dotted) - length :], ()))
        return [glob for glob, matcher in near.items() if tool_glob_covers(matcher, inner)]


class ToolIndex:
    """Rules by their tool globs, so that finding those that share a tool does not compare every pair."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_glob: dict[str, list[Rule]] = {}
        self._wildcards = Wildcards()
        for rule in rules:
            for glob in rule.tools or ("*",):
                for spelling in _spellings(glob):
                    self._by_glob.setdefault(spelling, []).append(rule)
                    if "*" in spelling:
                        self._wildcards.add(spelling)

    def overlapping(self, tools: Sequence[str]) -> Iterator[Rule]:
        """In no order, and a rule may come more than once."""
        for glob in tools or ("*",):
            if "*" in glob:
                others: Iterable[str] = (other for other in self._by_glob if globs_overlap(glob, other))
            else:
                others = (*tool_names(glob), *self._wildcards.covering(glob))
            for other in others:
                yield from self._by_glob.get(other, ())
