"""From path rules to mounts. Pure: it sees the disk only through `Disk`, and changes nothing.

Access can change only at a *point*: a path that an entry names, or one of the layout's. The rules are asked at each
point, and a mount is made where the answer differs from that of the mount above. No mount is made on a path that does
not exist, since that would create it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from callwall.errors import UserError
from callwall.readers.path_globs import PathEntry
from callwall.sandbox.disk import Disk
from callwall.sandbox.rules import Kind, PathRule, PathRules
from callwall.sandbox.search import KERNELS, PACKAGES, Search, is_within, own_globs, parents, segments

# `private`: an empty directory of the sandbox's own.
Access = Literal["hidden", "read", "write", "private"]

HOME_DEPTH = 3
MAX_MOUNTS = 2500  # bubblewrap takes 9,000 arguments
_CROWD = 32  # so many hidden files, with nothing beside them, are hidden as one directory
_ANY_NAME = "%any%"


class Layout(Struct, frozen=True, kw_only=True):
    """What the sandbox needs of a machine beside the rules. All paths are real, but for `protected`."""

    cwd: str
    home: str
    trees: tuple[str, ...] = ()  # the project, then its repository's other checkouts
    repository: str | None = None  # git's own directory: as writable as the project
    private: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # readable, unless a rule names them
    shown: tuple[str, ...] = ()  # there also if they lie in a private directory
    state: tuple[str, ...] = ()  # writable, unless a rule names them
    exempt: tuple[str, ...] = ()  # writable, whatever the rules say
    protected: tuple[str, ...] = ()  # never writable; they may hold wildcards
    diversions: tuple[str, ...] = ()  # to be set aside afterwards, if they were made
    secret: tuple[str, ...] = ()  # never readable


class Mount(Struct, frozen=True):
    path: str
    access: Access
    is_directory: bool = True


class Plan(Struct, frozen=True):
    mounts: list[Mount]  # each before those below it
    pins: dict[str, list[str]]  # by writable mount, the directories in it that cannot be renamed; deepest first
    unsearched: list[str]  # the names of directories in which no pattern was looked for
    unopened: dict[PathRule, list[str]]  # what a rule permits to be written, but is absent or a link
    absent: dict[PathRule, list[str]]  # what a rule keeps from being written, but can be made
    linked: list[str]  # hidden files that have other hard links
    relinkable: list[str]  # protected paths that lead through a link which can be replaced
    kept: dict[str, Access]  # what is to be covered again if it is replaced, or made, from outside

    def access(self, path: str) -> Access:
        return next(each.access for each in reversed(self.mounts) if is_within(path, each.path))


def plan_mounts(policies: Sequence[PathRules], layout: Layout, disk: Disk) -> Plan:
    """Only the first policy can make a place writable; the others only restrict. Raises UserError."""
    return _Planner(policies, layout, disk).plan()


class _Planner:
    def __init__(self, policies: Sequence[PathRules], layout: Layout, disk: Disk) -> None:
        self._policies, self._layout, self._disk = policies, layout, disk
        self._rules = [rule for policy in policies for rule in policy.held]
        self._entries = [(rule, entry, opens) for rule in self._rules for entry, opens in rule.entries()]
        excepted = [name for rule in self._rules for paths, _ in rule.lists for name in paths.excepted]
        deep = [globs[-1] for _, entry, _ in self._entries if "**" in (globs := own_globs(entry))]
        mentioned = {name for _, entry, _ in self._entries for name in (*entry.directory, *entry.globs)}
        self._unsearched = [name for name in PACKAGES if name not in mentioned]
        self._search = Search(disk, [*deep, *excepted], self._unsearched)
        self._protected = [path for glob in layout.protected for path in self._search.expand("/", segments(glob))]
        self._locked = set(map(disk.real, self._protected))
        self._granted, self._state = set(layout.trees), set(layout.state)
        self._programs, self._exempt, self._secret = set(layout.programs), set(layout.exempt), set(layout.secret)
        self._named: list[tuple[PathRule, str]] = []
        self._ungranted: list[tuple[PathRule, str]] = []
        self._unread: set[str] = set()
        self._excepted = [PathEntry((), (name,)) for name in excepted]
        self._known: dict[str, Access] = {}

    def plan(self) -> Plan:
        layout, disk = self._layout, self._disk
        wanted = {layout.cwd, layout.home, *layout.trees, *layout.shown, *self._programs, *self._state, *self._exempt}
        found = self._find()
        wanted |= self._granted
        if layout.repository and self._access(layout.trees[0]) == "write":
            self._state.add(layout.repository)
            self._known.clear()
        wanted |= {layout.repository} if layout.repository else set()
        points = {"/", *wanted, *found, *self._locked, *self._secret, *self._unread, *layout.private, *KERNELS}
        mounts = self._thinned(self._filled(self._mounts(set(filter(self._can_be_mounted, points)), wanted)))
        pins = _pins(mounts)
        if (needed := len(mounts) + sum(len(each) + 1 for each in pins.values())) > MAX_MOUNTS:
            crowded = Counter(next(parents(path), "/") for path in mounts).most_common(1)[0][0]
            raise UserError(
                f"the rules need {needed:,} mounts, over the limit of {MAX_MOUNTS:,}; most are in {crowded}. "
                "Name whole directories in the rule, or except these files with `!**/NAME`"
            )
        absent: dict[PathRule, list[str]] = {}
        for rule, path in self._named:
            can_be_made = disk.shape(path) in ("absent", "link") and _above(path, mounts) == "write"
            if rule.kind == "writes" and can_be_made and self._stop("writes", path) is rule:
                absent.setdefault(rule, []).append(path)
        ordered = [Mount(path, mounts[path], disk.shape(path) == "directory") for path in sorted(mounts, key=segments)]
        files = (each.path for each in ordered if each.access == "hidden" and not each.is_directory)
        relinkable = [
            path
            for path in self._protected
            if any(
                disk.shape(each) == "link" and _above(self._in_place(each), mounts) == "write"
                for each in (path, *parents(path))
            )
        ]
        linked, unopened = list(filter(disk.has_other_names, files)), self._unopened(mounts)
        return Plan(ordered, pins, self._unsearched, unopened, absent, linked, relinkable, self._kept(mounts))

    def _can_be_mounted(self, path: str) -> bool:
        """A password manager may serve `.env` as a named pipe."""
        shape = self._disk.shape(path)
        return shape in ("directory", "file") or (shape == "other" and self._access(path) == "hidden")

    def _unopened(self, mounts: dict[str, Access]) -> dict[PathRule, list[str]]:
        """A rule for many machines lists places that this one lacks, so only a permit's absent places count."""
        unopened: dict[PathRule, list[str]] = {}
        for rule, path in self._ungranted:
            real = self._disk.real(path)
            counts = not rule.rule.restricts or self._disk.shape(real) != "absent"
            if counts and mounts.get(real, _above(real, mounts)) == "read":
                unopened.setdefault(rule, []).append(path)
        return unopened

    def _kept(self, mounts: dict[str, Access]) -> dict[str, Access]:
        later = (self._disk.real(path) for _, path in self._named if self._disk.shape(path) == "absent")
        kept: dict[str, Access] = {
            path: "hidden" for path in later if _above(path, mounts) == "read" and self._access(path) == "hidden"
        }
        narrowing = (("write", "read"), ("write", "hidden"), ("read", "hidden"))
        return kept | {path: access for path, access in mounts.items() if (_above(path, mounts), access) in narrowing}

    def _in_place(self, path: str) -> str:
        """Where it lies, even if it is itself a link."""
        directory, _, name = path.rpartition("/")
        return f"{self._disk.real(directory or '/').rstrip('/')}/{name}"

    def _find(self) -> set[str]:
        """The real paths of all that the entries name."""
        layout, search, disk = self._layout, self._search, self._disk
        tops, spelled = set(layout.trees), []
        withheld = {*layout.private, *([] if layout.trees else [layout.cwd])}
        for rule, entry, opens in self._entries:
            directory, globs = "/" + "/".join(entry.directory), own_globs(entry)
            if any(is_within(directory, each) for each in KERNELS) and not directory.startswith("/dev/shm/"):
                continue
            if "**" in globs:
                tops |= (
                    set() if entry.floats else set(map(disk.real, search.expand(directory, globs[: globs.index("**")])))
                )
                continue
            for path in search.expand(directory, globs):
                spelled.append(path)
                self._named += [] if opens else [(rule, path)]
                if opens and self._grants(rule) and path not in withheld:
                    is_real = disk.real(path) == path
                    self._granted |= {path} if is_real else set()
                    self._ungranted += [] if is_real and disk.shape(path) != "absent" else [(rule, path)]
        # What an exception or a permitted name takes out of a restricted directory.
        tops |= {disk.real(path) for rule, path in self._named if self._opens_by_name(rule)} - {"/"}
        tops |= self._granted - {"/"}
        walked = search.walk(tops)
        if any(entry.floats for _, entry, _ in self._entries):
            walked += search.walk({layout.home, layout.cwd} - {"/"}, HOME_DEPTH)
        patterns = [entry for rule, entry, opens in self._entries if opens and self._grants(rule) and entry.globs]
        self._granted |= {path for path in walked if _covered(path, patterns)}
        found = set()
        for path in (*spelled, *walked):
            found.add(real := disk.real(path))
            # A mount cannot cover a link, so what that leads to is hidden: unless it is, say, `.env.example`.
            if real != path and self._is_unread(path) and not _covered(f"/{real.rpartition('/')[2]}", self._excepted):
                self._unread.add(real)
            if disk.shape(real) == "unreachable":
                search.unlisted.add(real)
        for path in search.unlisted:  # the program could have made it so, and could make it listable again
            self._unread.add(next(each for each in (path, *parents(path)) if disk.shape(each) != "unreachable"))
        return found

    def _opens_by_name(self, rule: PathRule) -> bool:
        permits = (entry for other, entry, opens in self._entries if opens and other.kind == rule.kind)
        return any(paths.excepted for paths, _ in rule.lists) or any("**" in own_globs(entry) for entry in permits)

    def _is_unread(self, path: str) -> bool:
        """By a rule that names it."""
        return bool(self._stop("reads", path, needed=True))

    def _grants(self, rule: PathRule) -> bool:
        return rule.kind == "writes" and rule in self._policies[0].held

    def _stop(self, kind: Kind, path: str, needed: bool = False) -> PathRule | bool:
        return next(filter(None, (policy.stop(kind, path, needed) for policy in self._policies)), False)

    def _access(self, path: str) -> Access:
        if path not in self._known:
            self._known[path] = self._decide(path)
        return self._known[path]

    def _decide(self, path: str) -> Access:
        line = {path, *parents(path)}
        if line & self._secret:
            return "hidden"
        if line & self._exempt:
            return "read" if line & self._locked else "write"
        # A directory is asked about what is in it: an exception is for one name, not for all below that.
        asked = f"{path.rstrip('/')}/{_ANY_NAME}" if self._disk.shape(path) == "directory" else path
        is_state = bool(line & self._state)
        if line & self._unread or self._stop("reads", asked, is_state or bool(line & self._programs)):
            return "hidden"
        if line & self._locked or not (is_state or line & self._granted) or self._stop("writes", asked, is_state):
            return "read"
        return "write"

    def _mounts(self, points: set[str], wanted: set[str]) -> dict[str, Access]:
        mounts: dict[str, Access] = {"/": self._access("/")}
        own = {*self._layout.private, *KERNELS}
        for path in sorted(points - {"/"}, key=segments):
            above = _above(path, mounts)
            if path in own:
                mounts[path] = "private"
            elif above == "private":
                if any(is_within(path, each) for each in wanted - own - {"/"}):
                    mounts[path] = self._access(path)
            elif self._access(path) != above:
                mounts[path] = self._access(path)
        return mounts

    def _filled(self, mounts: dict[str, Access]) -> dict[str, Access]:
        """In a checkout, what is hidden beside something visible must seem to be there, or git would delete it."""
        ways = {
            directory
            for path, access in mounts.items()
            if access != "hidden" and path != "/" and _above(path, mounts) == "hidden"
            for directory in parents(path)
            if mounts.get(directory, _above(directory, mounts)) == "hidden"
            and any(is_within(directory, tree) for tree in self._layout.trees)
        }
        for directory in ways:
            for path in (f"{directory}/{name}" for name in (self._disk.listing(directory) or [[]])[0]):
                if path not in ways and self._disk.shape(path) in ("directory", "file"):
                    mounts.setdefault(path, "hidden")
        return mounts

    def _thinned(self, mounts: dict[str, Access]) -> dict[str, Access]:
        counts = Counter(next(parents(path), "") for path, access in mounts.items() if access == "hidden")
        for directory, count in counts.items():
            listing = self._disk.listing(directory) if count >= _CROWD and directory not in self._layout.trees else None
            if listing and len(listing[0]) == count and not listing[1]:
                for name in listing[0]:
                    mounts.pop(f"{directory}/{name}", None)
                mounts[directory] = "hidden"
        return mounts


def _pins(mounts: dict[str, Access]) -> dict[str, list[str]]:
    """Else a path could be moved to where the next search misses it, or away so as to put a new one there."""
    pins: dict[str, set[str]] = {}
    for path in mounts:
        if path != "/" and _above(path, mounts) == "write":
            between = list(takewhile(lambda each: each not in mounts, parents(path)))
            if between:
                pins.setdefault(next(parents(between[-1])), set()).update(between)
    return {top: sorted(directories, reverse=True) for top, directories in pins.items()}


def _above(path: str, mounts: dict[str, Access]) -> Access:
    return next((mounts[each] for each in parents(path) if each in mounts), mounts["/"])


def _covered(path: str, entries: Iterable[PathEntry]) -> bool:
    return any(entry.covers(segments(path)) for entry in entries)
