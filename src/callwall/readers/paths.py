"""Whether a path lies in a list of directories and globs. The disk is seen only through `Place.resolve_links`."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from callwall.readers.marks import (
    DEEP,
    HOME,
    INSTALLED,
    NAME,
    ONE,
    ROOT,
    SPLIT,
    STAR,
    START,
    TEMPORARY,
    UNKNOWN,
    has_wildcard,
    home_of,
    is_exact,
    is_unknown,
    joined_path,
    unmarked,
)
from callwall.readers.path_globs import Entries, PathEntry, Segments, is_glob, name_fact
from callwall.readers.place import SIZE, Place
from callwall.readers.wildcards import could_match

MAX_PATH = 4096  # no system opens a longer one, but a tool may shorten it first, so it is unknown
_MAX_PLACES = 64
_EXCEPT = "!**/"  # before a file's name, this takes it out of the list
# Where the home directory may be, when the call does not say.
_HOMES = (("home", "*"), ("Users", "*"), ("root",))
_SETTINGS = ("~/.", "~/Library/", "/etc/", "/proc/")
_PACKAGES = r"/(?:node_modules|site-packages|pkg/mod)(?:/|$)|@v\d"
_SOURCE_FILE = (
    r"(?:\.(?:go|mod|pyi?|rs|[cm]?[jt]sx?|[ch](?:pp|c|h)?|java|kt|scala|rb|php|cs|swift|dart|exs?|lua|vue|svelte|s?css"
    r"|html|md|rst|proto|[ct]sv|parquet|ipynb|jar|lock)|^(?:package\.json|Cargo\.toml|pyproject\.toml|Makefile|Dockerfile|README|LICENSE))$"
)


class PathList:
    """With `files`, the entries are known to be files, so nothing lies under them.

    `as_spelled` is for reads, where wildcards and variables are everywhere: an entry that is a name, as `**/*.key` is,
    counts only where the path spells part of it, and source code is not taken to lie in a directory of settings.
    """

    def __init__(self, entries: Iterable[str], *, files: bool = False, as_spelled: bool = False) -> None:
        self._entries = [_checked(entry) for entry in entries]
        self._files = files
        self._as_spelled = as_spelled
        self._placed: dict[tuple[Place, bool, bool], PlacedList] = {}

    def facts(self, path: str, place: Place, *, strict: bool) -> list[bool | None]:
        return self.at(place, strict=strict).facts(marked_path(path))

    def at(self, place: Place, *, strict: bool) -> "PlacedList":
        resolve = place.resolve_links
        key = replace(place, resolve_links=None), resolve is None, strict
        placed = self._placed.get(key)
        if placed and resolve:
            placed = placed.on_disk(resolve)
        if placed is None:
            if len(self._placed) >= _MAX_PLACES:
                self._placed.clear()
            placed = self._placed[key] = PlacedList(self._entries, place, strict, self._files, self._as_spelled)
        return placed


class PlacedList:
    """A list whose relative entries have been joined to one place."""

    def __init__(self, entries: list[str], place: Place, strict: bool, files: bool, as_spelled: bool) -> None:
        self._entries = [entry for entry in entries if not entry.startswith(_EXCEPT)]
        self._as_spelled = as_spelled
        self._strict = strict
        self._files = files
        self._resolve = place.resolve_links
        self._windows = _has_drive(place.cwd or place.root or "")
        self._folds = self._windows or (self._resolve is not None and sys.platform == "darwin")
        self._home = HOME
        self._cwd = self._temporary = self._top = UNKNOWN
        self._home = self._directory(place.home) or HOME
        self._cwd = self._directory(place.cwd) or UNKNOWN
        self._temporary = self._directory(place.tmpdir) or UNKNOWN
        self._root = self._directory(place.root) or self._cwd
        self._top = self._root if f"{self._cwd}/".startswith(f"{self._root}/") else UNKNOWN
        self._certain = Entries()
        self._doubtful = Entries()  # where entries under an unknown home directory may lie
        self._unplaced = False
        self._answers: dict[str, str | None] = {}  # what the disk said of the entries
        excepted = (entry.removeprefix(_EXCEPT) for entry in entries if entry.startswith(_EXCEPT))
        self.excepted = [name.casefold() if self._folds else name for name in excepted]
        for entry in self._entries:
            self._place(entry, self._root)
        for worktree in filter(None, map(self._directory, place.worktrees)):
            for entry in self._entries:
                if not f"{entry}/".startswith(("/", "**/", "~", "$")):
                    self._place(entry, worktree)

    def on_disk(self, resolve: Callable[[str], str]) -> "PlacedList | None":
        """The same list for another look at the disk. None if an entry leads elsewhere now."""
        for path, real in self._answers.items():
            if _answer(resolve, path) != real:
                return None
        placed = object.__new__(PlacedList)
        vars(placed).update(vars(self), _resolve=resolve)
        return placed

    @property
    def entries(self) -> list[PathEntry]:
        return self._certain.all

    def facts(self, word: str, *, follows_link: bool = True) -> list[bool | None]:
        """For a word with the shell reader's marks. A directory that is swept adds a fact if an entry lies in it."""
        if len(word) > MAX_PATH or "\0" in word:
            return [None]
        if self._as_spelled and not word.isascii():
            return self._spelled_facts(word, follows_link)
        return self._facts(self._absolute(word), follows_link)

    def size(self, word: str) -> int | None:
        """Of one file, where the disk is seen; 0 if it is not there."""
        path = self._absolute(word)
        if not _can_be_asked(path):
            return None
        # The disk says nothing of a file in a missing directory, but it may know the project.
        for asked in (path, f"{self._root}/.")[: 1 + path.startswith(f"{self._root}/")]:
            if (size := self._size(asked)) is not None:
                return size
        return None

    def _size(self, path: str) -> int | None:
        if not (self._resolve and _can_be_asked(path)):
            return None
        answer = self._resolve(SIZE + path.removeprefix("/" * self._windows))
        return int(answer) if re.fullmatch("[0-9]{1,20}", answer) else None

    def has_directory(self, word: str) -> bool:
        """False where the disk is not seen."""
        return self._size(f"{self._absolute(word)}/.") is not None

    def _spelled_facts(self, word: str, follows_link: bool) -> list[bool | None]:
        path = self._absolute(word)
        if DEEP not in path and not is_unknown(path):
            return self._facts(path, follows_link)
        places = [entry for entry in self._entries if not entry.startswith("**/")]
        only_settings = all(entry.startswith(_SETTINGS) for entry in places)
        if not is_unknown(path):
            facts = self._facts(path, follows_link)
            return [bool(fact) for fact in facts] if only_settings and re.search(_SOURCE_FILE, path[-99:]) else facts
        known = re.sub(f"[{UNKNOWN}{SPLIT}]", "_", re.sub(f"^[{UNKNOWN}{SPLIT}]", "/_", path))
        facts = self._facts(known, follows_link)
        installed = word[0] == INSTALLED and not is_unknown(word) and "/.." not in word
        if installed and word[1:].strip(f"/{DEEP}"):  # a variable for it may be empty
            facts += filter(None, self._facts(word[1:], follows_link))
        name = path.removesuffix(f"/{DEEP}").rstrip("/.").rpartition("/")[2]
        ending = path.replace(SPLIT, UNKNOWN).rpartition(UNKNOWN)[2]
        is_source = installed or re.search(_SOURCE_FILE, name) or (re.search(_PACKAGES, ending) and "/.." not in ending)
        open_ended = not only_settings if is_source else bool(places) or is_unknown(name)
        return facts if any(facts) or not open_ended else [None]

    def _facts(self, path: str, follows_link: bool) -> list[bool | None]:
        swept = path.endswith(f"/{DEEP}")
        path = path.removesuffix(f"/{DEEP}") or "/"
        spellings = [path]
        if self._resolve and path[0] == "/":
            real = self._real(path, follows_link)
            spellings = [real] if self._strict or real == path else [path, real]
        facts = [_any(map(self._fact, spellings))]
        if swept and not facts[0]:
            inside = _any(self._fact(f"{spelling}/{DEEP}", swept=True) for spelling in spellings)
            facts += [inside] if inside is not False else []
        return facts

    def _fact(self, path: str, *, swept: bool = False) -> bool | None:
        segments, anchored = _segments(path.casefold() if self._folds else path)
        covered = self._certain.cover(segments, anchored=anchored)
        fact = True if covered else self._possible_fact(segments, anchored, swept)
        if fact is False or not self.excepted or (swept and not covered):
            return fact
        name = "".join(segments[: len(segments) - swept][-1:])
        excepted = _any(name_fact(glob, name) for glob in self.excepted)
        return False if excepted else None if excepted is None and self._strict else fact

    def _possible_fact(self, segments: Segments, anchored: bool, swept: bool) -> bool | None:
        if not anchored or self._unplaced:
            return None
        if not is_exact("".join(segments)) and self._may_lie_in(self._certain, segments):
            return True if swept and not (self._as_spelled and has_wildcard("".join(segments[:-1]))) else None
        if segments[:1] == (HOME,):
            guesses = [(*(name.replace("*", NAME) for name in home), *segments[1:]) for home in _HOMES]
            # The user's name is no guess at `**/*.pem`: what floats has met the rest of the path already.
            fixed = [entry for entry in self._certain.all if not entry.floats]
            may = any(entry.may_cover(guess, is_file=self._files) for entry in fixed for guess in guesses)
            return None if may else False
        return None if self._doubtful.all and self._may_lie_in(self._doubtful, segments) else False

    def _may_lie_in(self, entries: Entries, path: Segments) -> bool:
        if is_exact("".join(path)):
            return entries.cover(path)
        return entries.may_cover(path, is_file=self._files, as_spelled=self._as_spelled)

    def _directory(self, text: str | None) -> str | None:
        directory = self._absolute(marked_path(text)) if text and len(text) <= MAX_PATH else UNKNOWN
        return None if UNKNOWN in directory else directory

    def _absolute(self, word: str) -> str:
        if self._windows or _has_drive(word):
            word = re.sub(r"^(?:/([A-Za-z])(?=/)|(?:.*/)?([A-Za-z]):(?=/))", r"/\1\2:", word.replace("\\", "/"))
        path = joined_path(START, word)
        if "/proc/" in path:
            path = re.sub(r"^/+proc/+[^/]+/+(root|cwd)(?=/|$)", lambda link: "/" if link[1] == "root" else START, path)
        path = path.replace(ROOT, self._top).replace(INSTALLED, UNKNOWN)
        return path.replace(START, self._cwd).replace(HOME, self._home).replace(TEMPORARY, self._temporary)

    def _real(self, path: str, follows_link: bool, answers: dict[str, str | None] | None = None) -> str:
        """Links are resolved as far as the path is spelled out."""
        assert self._resolve
        names = path.split("/")
        end = len(names) - (not follows_link and names[-1] not in ("", ".", ".."))
        if not is_exact(path):
            end = next((at for at in range(end) if not is_exact(names[at])), end)
        asked = "/".join(names[:end]).removeprefix("/" if self._windows else "") or "/"
        real = _answer(self._resolve, asked)
        if answers is not None:
            answers[asked] = real
        return UNKNOWN if real is None else "/".join([self._absolute(unmarked(real)), *names[end:]])

    def _place(self, text: str, root: str) -> None:
        entry = marked_path(text.replace("\\", "/") if self._windows or _has_drive(text) else text)
        base = (
            self._home
            if entry[0] == HOME
            else ""
            if f"{entry}/".startswith(("/", "**/")) or _has_drive(entry)
            else root
        )
        if base == UNKNOWN:
            self._unplaced = True
            return
        names = entry.removeprefix(HOME).split("/")
        first_glob = next((at for at, name in enumerate(names) if is_glob(name)), len(names))
        globs = tuple(name.casefold() if self._folds else name for name in names[first_glob:] if name not in ("", "."))
        rest = "/".join(names[:first_glob])
        directories = {f"{base}/{rest}"}
        if self._resolve and base != HOME and (base or rest):
            # A link inside the project must not widen what a rule permits.
            followed, kept = (base, f"/{rest}") if self._strict and base else (f"{base}/{rest}", "")
            directories.add(self._real(followed, True, self._answers) + kept)
        for directory in directories:
            segments, anchored = _segments(directory.casefold() if self._folds else directory)
            self._unplaced |= not anchored
            if anchored:
                self._certain.add(PathEntry(segments, globs))
            if segments[:1] == (HOME,):
                for home in _HOMES:
                    self._doubtful.add(PathEntry(home[:1], (*home[1:], *segments[1:], *globs)))


def marked_path(path: str) -> str:
    """A path as a tool is given it. Many tools expand `~` and take a `file:` URL."""
    path = unmarked(path)
    if path[:5].lower() == "file:":
        from urllib.parse import unquote

        return unquote(re.sub(r"^//[^/]*", "", path[5:]))
    if not path.startswith(("~", "$")):
        return path
    first, slash, rest = path.partition("/")
    if first in ("~", "$HOME", "${HOME}"):
        return HOME + slash + rest
    return home_of(first[1:]) + slash + rest if first[0] == "~" and first[1:].isidentifier() else path


def _checked(entry: str) -> str:
    if not entry.strip():
        raise ValueError("a path is empty: write `.` for the project's directory")
    if re.search(r"\{[^{}/]*,[^{}/]*\}", entry):
        raise ValueError(f"`{entry}` uses braces, which are not expanded: list each path on its own")
    if entry.startswith("!") and not re.fullmatch(r"!\*\*/[^/]+", entry):
        raise ValueError(
            f"`{entry}` is no exception: write one file name, as in `!**/*.pub`, or `./{entry}` for a path"
        )
    if entry.startswith("$") and marked_path(entry) == entry:
        raise ValueError(f"`{entry}` names a variable, which is not expanded: only `~` and `$HOME` are")
    return entry


def _answer(resolve: Callable[[str], str], path: str) -> str | None:
    try:
        return resolve(path)
    except (OSError, ValueError):
        return None


def _can_be_asked(path: str) -> bool:
    return path[0] == "/" and is_exact(path) and len(path) <= MAX_PATH and "\0" not in path


def _has_drive(path: str) -> bool:
    return path[1:3] in (":\\", ":/") and path[0].isalpha()


def _segments(path: str) -> tuple[Segments, bool]:
    """The normalised segments, and whether they start at the root. If not, they are the known end of the path."""
    segments: list[str] = []
    anchored = True
    for name in path.split("/") if path.isascii() else _names(path):
        if name in ("", "."):
            continue
        if name == ".." and segments[-1:] not in ([HOME], [DEEP]):
            del segments[-1:]
        elif name == ".." or UNKNOWN in name or SPLIT in name:
            segments, anchored = [STAR + name.replace(SPLIT, UNKNOWN).rpartition(UNKNOWN)[2]], False
        else:
            segments.append(name)
    return tuple(segments), anchored


def _names(path: str) -> Iterator[str]:
    names = path.split("/")
    for at, name in enumerate(names, 1):
        if name == STAR * 2:
            yield DEEP
        elif (
            at < len(names) and has_wildcard(name) and name[0] == "." and could_match("..", name.replace(NAME, ONE * 2))
        ):
            yield UNKNOWN  # in many shells `.*` also finds `..`
        else:
            yield name


def _any(facts: Iterable[bool | None]) -> bool | None:
    found = set(facts)
    return True if True in found else None if None in found else False
