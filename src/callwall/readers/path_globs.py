"""One entry of a path list, as segments, and whether it covers a path that may hold the shell's wildcards."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from callwall.readers.marks import ANY, BRACKET, DEEP, NAME, ONE, STAR, has_wildcard
from callwall.readers.wildcards import could_match

Segments = tuple[str, ...]
_RUNS = STAR + ANY + NAME + DEEP
_split_at_runs = re.compile(f"[{_RUNS}]").split


class Entries:
    """Entries, shelved so that a path is compared with few of them."""

    __slots__ = ("_anchored", "_depths", "_ends", "_floating", "_names", "_starts", "all")

    def __init__(self) -> None:
        self.all: list[PathEntry] = []
        self._names: set[str] = set()  # of the entries that are `**/name`
        self._floating: list[PathEntry] = []
        self._anchored: dict[Segments, list[PathEntry]] = {}  # by their directory
        self._depths: set[int] = set()  # of those directories
        # A name that fits a glob of a floating entry has one of these.
        self._starts: tuple[str, ...] = ()
        self._ends: tuple[str, ...] = ()

    def add(self, entry: "PathEntry") -> None:
        self.all.append(entry)
        if not entry.floats:
            self._anchored.setdefault(entry.directory, []).append(entry)
            self._depths.add(len(entry.directory))
            return
        for start, end in map(_literal_ends, [glob for glob in entry.globs if glob != "**"] or ["**"]):
            if end:
                self._ends += (end,)
            else:
                self._starts += (start,)
        if len(entry.globs) == 2 and not is_glob(entry.globs[1]):
            self._names.add(entry.globs[1])
        else:
            self._floating.append(entry)

    def cover(self, path: Segments, *, anchored: bool = True) -> bool:
        """A path that is not anchored is only the end of one, so only what floats can cover it for certain."""
        if not self._names.isdisjoint(path):
            return True
        for depth in self._depths if anchored else ():
            for entry in self._anchored.get(path[:depth], ()):
                if entry.covers(path):
                    return True
        if not self._floating or (path and not any(map(self._may_fit, path))):
            return False
        return any(entry.covers(path) for entry in self._floating)

    def may_cover(self, path: Segments, *, is_file: bool, as_spelled: bool) -> bool:
        """With `as_spelled`, an entry that floats counts only if the path spells part of one of its names."""
        exact = next((at for at, segment in enumerate(path) if has_wildcard(segment)), len(path))
        telling = [each for each in path if each.strip(_RUNS) and (has_wildcard(each) or self._may_fit(each))]
        for entry in self.all:
            if entry.floats:
                worth_a_look = not as_spelled or (telling and entry.is_hinted(telling))
            else:
                worth_a_look = entry.directory[:exact] == path[: min(exact, len(entry.directory))]
            if worth_a_look and entry.may_cover(path, is_file=is_file):
                return True
        return False

    def _may_fit(self, segment: str) -> bool:
        return segment.endswith(self._ends) or segment.startswith(self._starts)


class PathEntry:
    """`directory` is taken literally; `globs` follow it. An entry covers all that is under what it matches."""

    __slots__ = ("directory", "floats", "globs")

    def __init__(self, directory: Segments, globs: Segments) -> None:
        self.directory = directory
        self.globs = globs
        self.floats = not directory and globs[:1] == ("**",)

    def covers(self, path: Segments) -> bool:
        """For certain, whatever the path's wildcards turn out to be."""
        depth = len(self.directory)
        if path[:depth] != self.directory:
            return False
        globs = self.globs
        if not globs:
            return True
        if len(globs) == 2 and globs[0] == "**":
            start, end = _literal_ends(globs[1])
            text = "/".join(path)
            return start in text and end in text and any(_is(globs[1], segment) for segment in path[depth:])
        if "**" not in globs:
            return len(path) >= depth + len(globs) and all(map(_is, globs, path[depth:]))
        reached = self._past_stars({0})
        for segment in path[depth:]:
            if len(globs) in reached or not reached:
                break
            reached = self._past_stars({at + (globs[at] != "**") for at in reached if _is(globs[at], segment)})
        return len(globs) in reached

    def may_cover(self, path: Segments, *, is_file: bool) -> bool:
        """Sweeping a directory reaches the entries that lie in it, but names none that float: `**/.env` is anywhere."""
        depth = len(self.directory)
        end = depth + len(self.globs)
        reached = self._past_stars({0}, depth)
        for segment in path:
            if not reached or (end in reached and not is_file):
                return bool(reached)
            if segment != DEEP:
                reached = {self._step(at, segment) for at in reached if at < end} - {-1}
            elif not self.floats:
                reached = set(range(min(reached), end + 1))
            reached = self._past_stars(reached, depth)
        return end in reached

    def is_hinted(self, path: Iterable[str]) -> bool:
        """Whether the path spells part of a name of this entry: `*.k*` does for `*.key`, and `README*` does not."""
        return any(_hints(glob, segment) for segment in path for glob in self.globs if glob != "**")

    def _step(self, at: int, segment: str) -> int:
        """Where the entry stands after `segment`, or -1."""
        if at < len(self.directory):
            name = self.directory[at]
            fits = _could_be(name.replace("*", ONE), segment) if has_wildcard(segment) else name == segment
            return at + 1 if fits else -1
        glob = self.globs[at - len(self.directory)]
        if glob == "**":
            return at
        fits = _could_be(_starred(glob), segment) if has_wildcard(segment) else _is(glob, segment)
        return at + 1 if fits else -1

    def _past_stars(self, reached: set[int], depth: int = 0) -> set[int]:
        for at, glob in enumerate(self.globs, depth):
            if glob == "**" and at in reached:
                reached.add(at + 1)
        return reached


def is_glob(segment: str) -> bool:
    return "*" in segment or "?" in segment or "[" in segment


def name_fact(glob: str, segment: str) -> bool | None:
    """Whether a name matches. None where its wildcards decide."""
    if not has_wildcard(segment):
        return _is(glob, segment)
    sure = BRACKET not in segment and "[" not in glob and "?" not in glob and _is(glob, segment)
    return True if sure else None if segment == DEEP or _could_be(_starred(glob), segment) else False


def _is(glob: str, segment: str) -> bool:
    if glob == segment or glob == "**":
        return True
    start, end = _literal_ends(glob)
    return (
        start != glob
        and segment.startswith(start)
        and segment.endswith(end)
        and segment != DEEP
        and fnmatchcase(segment, glob)
    )


@lru_cache(maxsize=1024)
def _literal_ends(glob: str) -> tuple[str, str]:
    """Most names fail on these, which spares compiling the glob."""
    pieces = re.split(r"[*?\[\]]", glob)
    return pieces[0], pieces[-1]


def _hints(glob: str, segment: str) -> bool:
    if not has_wildcard(segment):
        return _is(glob, segment)
    if ONE in segment or BRACKET in segment:
        return _could_be(_starred(glob), segment)
    if (ending := _common_ending(glob)) and segment.endswith(ending):
        glob, segment = glob.removesuffix(ending), segment.removesuffix(ending)
        if not segment.strip(STAR + ANY + NAME):
            return False
    pieces, (start, end) = _split_at_runs(segment), _literal_ends(glob)
    # `pr*` is no more a hint at `pr*.pem` than `*` is at `*.pem`.
    at_an_end = (pieces[0] and start and end in ("", glob)) or (pieces[-1] and end)
    tails = [piece[max(piece.rfind("."), 0) :] for piece in pieces if piece]
    within = [tail for tail in tails if tail in glob and len(tail) > 2 - (tail[0] == ".")]
    return bool(at_an_end or within) and _could_be(_starred(glob), segment)


@lru_cache(maxsize=1024)
def _common_ending(glob: str) -> str:
    """So many files end so that it hints at nothing."""
    ending = re.search(r"(?<=[^*])\*?(\.(?:json|ya?ml|toml|xml|txt))$", glob)
    return ending[1] if ending else ""


@lru_cache(maxsize=1024)
def _starred(glob: str) -> str:
    return re.sub(r"\?|\[.+?\]", "*", glob)


def _could_be(glob: str, segment: str) -> bool:
    # The shell's wildcards leave out names that start with a dot; and `*.py` is no guess at `.env.*`.
    if glob[0] == "." and segment[0] != "." and (segment[0] != ANY or ("*" in glob and segment != ANY)):
        return False
    return could_match(glob, segment)
