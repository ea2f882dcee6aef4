"""Variables, and what becomes of them where a program may go more than one way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

from msgspec.structs import replace

from callwall.readers.code.values import (
    ABSENT,
    Either,
    Many,
    Value,
    either,
    element,
    identity,
    is_fixed,
    items,
    options,
    single,
    text,
    widened,
)
from callwall.readers.languages import Scope, writes_to_stream
from callwall.readers.marks import NAME, UNKNOWN

MAX_TURNS = 200  # a loop over more items than this is followed for any one of them
MAX_DIRECTORIES = 16
DIRECTORY = "<directory>"  # the working directory is a variable, so that branches join it like any other

Trail = dict[tuple["Frame", str], list[Value]]  # each variable that a branch set, with the values that it had before


class Frame:
    def __init__(self, parent: "Frame | None" = None, *, block: bool = False) -> None:
        self.parent, self.block = parent, block
        self.values: dict[str, Value] = {}
        self.outer_names: set[str] = set()  # declared `global` or `nonlocal`

    def holder(self, name: str) -> "Frame | None":
        frame: Frame | None = self
        while frame and name not in frame.values:
            frame = frame.parent
        return frame


class State:
    source = ""

    def __init__(self, scope: Scope) -> None:
        self.base, self.budget = scope, scope.budget
        self.frame = self.globals = Frame()
        self._trail: Trail | None = None
        self._repeating = False
        self.revisiting = False  # following code for a second time, though it may run only once
        self._births: dict[int, tuple[Value, Trail | None]] = {}  # of lists and dicts
        self.move(scope.directories)

    @cached_property
    def writes_to_stream(self) -> bool:
        return writes_to_stream(self.source)

    @property
    def scope(self) -> Scope:
        return replace(self.base, directories=tuple(map(text, options(self.globals.values[DIRECTORY]))))

    def move(self, directories: Sequence[str]) -> None:
        known = len(set(directories)) <= MAX_DIRECTORIES and all(len(each) < 4096 for each in directories)
        self.set(DIRECTORY, either(directories) if known else UNKNOWN, self.globals)

    def set(self, name: str, value: Value, frame: Frame | None = None) -> None:
        frame = frame or self.frame
        if self._trail is not None:
            self._trail.setdefault((frame, name), []).append(frame.values.get(name, ABSENT))
        if isinstance(value, list | dict):
            self._births.setdefault(id(value), (value, self._trail))
        frame.values[name] = value

    def is_certain(self, container: Value) -> bool:
        """Whether a change to it happens on every way on which it exists."""
        return self._trail is None or self._births.get(id(container), (None, None))[1] is self._trail

    def append(self, listed: list[Value], added: list[Value]) -> None:
        self.budget.spend(len(added))
        if not self.is_certain(listed):
            plain: Callable[[Value], Value] = Many if self._repeating else lambda item: either([item, ABSENT])
            added = [item if isinstance(item, Many) else plain(item) for item in added]
        listed += added

    def put(self, mapping: dict[Value, Value], key: Value, value: Value) -> None:
        if not isinstance(key, str | int) or UNKNOWN in str(key) or NAME in str(key):
            self.budget.spend(len(mapping))
            mapping.update({name: either([old, value]) for name, old in mapping.items()})
            mapping.setdefault(UNKNOWN, value)
        else:
            mapping[key] = value if self.is_certain(mapping) else either([mapping.get(key, ABSENT), value])

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        yield
        self.frame = outer

    @contextmanager
    def branch(self, *, may_stop: bool = False) -> Iterator[Trail]:
        """Code that may not run, or with `may_stop` may run only in part."""
        outer, trail = self._trail, Trail()
        self._trail = trail
        yield trail
        self._trail = outer
        for (frame, name), earlier in trail.items():
            value, frame.values[name] = frame.values[name], earlier[0]
            kept = [old for old in (earlier if may_stop else earlier[:1]) if old is not ABSENT]
            self.budget.spend(sum(len(options(old)) for old in kept))
            self.set(name, either([*kept, value]), frame)

    def each(self, iterable: Value, turn: Callable[[Value], Value], *, may_stop: bool = False) -> list[Value]:
        """Gives what each turn gave."""
        listed, results = items(iterable), []
        self.budget.spend(len(listed) // 2)
        for item in listed if len(listed) <= MAX_TURNS else [Many(element(listed))]:
            if isinstance(item, Many):
                self.repeat(partial(lambda each: results.append(Many(turn(each))), single(item)))
            elif may_stop or not is_fixed([item]):
                with self.branch(may_stop=True):
                    results.append(Many(turn(single(item))))
            else:
                results.append(turn(item))
        return results

    def repeat(self, turn: Callable[[], object]) -> None:
        """Code that runs any number of times. What the first turn changed is widened for a second."""
        outer, self._repeating = self._repeating, True
        with self.branch(may_stop=True) as trail:
            turn()
        changed = False
        for (frame, name), (old, *_) in trail.items():
            now = frame.values[name]
            if old is not ABSENT and identity(old) != identity(now) and name.isidentifier():
                self.set(name, either([now, *_growth(old, now)]), frame)
                changed = changed or UNKNOWN not in options(old)
        if changed:
            self.revisit(turn)
        self._repeating = outer

    def revisit(self, code: Callable[[], object]) -> None:
        outer, self.revisiting = self.revisiting, True
        with self.branch(may_stop=True):
            code()
        self.revisiting = outer


def _growth(old: Value, now: Value) -> list[Value]:
    """A value that is built on the last turn's would go on growing. One that is merely replaced would not."""
    if isinstance(old, Either):
        return [grown for each in old.options[:4] for grown in _growth(each, now)]
    if isinstance(old, int | float) and not isinstance(old, bool):
        return [NAME]
    if not isinstance(old, str):
        return []
    related = (new for new in options(now) if isinstance(new, str) and new != old and (old in new or new in old))
    return [widened(old, new) for new in related if old or UNKNOWN in new]
