"""What a stream of calls shows about each tool's arguments, gathered in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from random import Random
from typing import Any

from callwall.analysis.value_kinds import kind_by_name, kind_of, last_key
from callwall.engine.call import Call
from callwall.engine.matchers.values import exact, read_number
from callwall.errors import UserError
from callwall.policy.globs import tool_names
from callwall.policy.value_paths import PathStep, ValuePath
from callwall.readers.arguments import Arguments, RefusedArguments
from callwall.readers.hosts import read_destination
from callwall.readers.shell import read_script
from callwall.readers.sql import read_sql
from callwall.store.log.redaction import CUT_MARK, MASK_MARKS

MAX_TOOLS = 5000
MAX_HOSTS = 5000
MAX_PATHS = 100  # for each tool
MAX_DEPTH = 4
MAX_DISTINCT = 200
MAX_SHORT_TEXT = 40
DIRECTORY_DEPTHS = (3, 2, 1)
_LARGEST = 10**15
_SAMPLES = 300  # for each tool
_SAMPLED_BYTES = 50_000_000
_LOGGED_MARKS = (*MASK_MARKS, CUT_MARK)


class ValueCounts(Counter[Any]):
    """Counts values, up to a number of distinct ones past which they are plainly no closed set."""

    overflowed = False

    def see(self, value: Any) -> None:
        if value in self or len(self) < MAX_DISTINCT:
            self[value] += 1
        else:
            self.overflowed = True

    @property
    def novelty(self) -> float:
        """The share of values that were seen only once, which estimates the chance that the next one is new."""
        return 1.0 if self.overflowed or not self else list(self.values()).count(1) / self.total()


class ArgumentProfile:
    def __init__(self, tool: str, path: ValuePath) -> None:
        self.path = path
        self.kind = kind_of([tool], last_key(path))
        self.count = 0
        self.values = ValueCounts()  # short texts and booleans
        self.numbers = 0
        self.highest: list[Decimal] = []
        self.readable = 0  # how many values are what their name says: a URL, a script, SQL or a path
        self.facts = ValueCounts()  # their hosts, programs or kinds of statement
        self.directories = {depth: ValueCounts() for depth in DIRECTORY_DEPTHS}

    def see(self, value: Any) -> None:
        if isinstance(value, str) and "[" in value and any(mark in value for mark in _LOGGED_MARKS):
            return
        self.count += 1
        if isinstance(value, bool) or (isinstance(value, str) and len(value) <= MAX_SHORT_TEXT):
            self.values.see(value)
        if self.kind == "amount" and (number := read_number(value)) is not None and -_LARGEST < number < _LARGEST:
            self.numbers += 1
            self.highest = sorted([*self.highest, exact(number)], reverse=True)[:2]
        elif isinstance(value, str | tuple):
            self._read(value)

    def _read(self, source: Any) -> None:
        if self.kind == "path" and source.startswith(("/", "~/")):
            self.readable += 1
            directories = source.split("/")[:-1]
            for depth, tally in self.directories.items():
                tally.see("/".join(directories[: depth + 1]) or source)
            return
        facts = (_remembered_facts if len(source) < 500 else _facts)(self.kind, source)
        self.readable += facts is not None
        for fact in facts or ():
            self.facts.see(fact)


def _facts(kind: str | None, source: Any) -> list[str] | None:
    if kind == "shell":
        script = read_script(source)
        return None if script.unknown else sorted({command.program for command in script.commands if command.program})
    if kind == "sql":
        query = read_sql(source) if " " in source else None
        return sorted(query.kinds) if query and query.kinds != {"other"} else None
    is_url = source.startswith(("http://", "https://")) or (kind == "url" and "." in source)
    return [destination.host] if is_url and (destination := read_destination(source)) else None


_remembered_facts = lru_cache(maxsize=2000)(_facts)


class ToolProfile:
    def __init__(self) -> None:
        self.calls = 0
        self.arguments: dict[tuple[PathStep, ...], ArgumentProfile] = {}
        self.samples: list[Call] = []


class Traffic:
    def __init__(self) -> None:
        self.tools: defaultdict[str, ToolProfile] = defaultdict(ToolProfile)
        self.destinations: set[str] = set()
        self.calls = 0
        self._random = Random(0)
        self._room = _SAMPLED_BYTES

    def see(self, call: Call) -> None:
        if call.stage == "egress":
            if destination := read_destination(call.destination or ""):
                self.calls += 1
                self.destinations.add(destination.host)
                if len(self.destinations) > MAX_HOSTS:
                    raise _over_limit(f"{MAX_HOSTS:,} hosts")
            return
        if call.stage in ("inbound", "prompt", "result") or not call.tool:
            return
        try:
            arguments = Arguments(call.arguments)
        except RefusedArguments:
            return
        tool = tool_names(call.tool)[-1]
        if tool not in self.tools and len(self.tools) == MAX_TOOLS:
            raise _over_limit(f"{MAX_TOOLS:,} tools")
        profile = self.tools[tool]
        self.calls += 1
        profile.calls += 1
        self._sample(profile, call, sum(map(len, arguments.texts)) + 500)
        for steps, value in _leaves(arguments.value or {}, ()):
            if steps not in profile.arguments and len(profile.arguments) < MAX_PATHS:
                profile.arguments[steps] = ArgumentProfile(tool, ValuePath("arguments", steps))
            if steps in profile.arguments:
                profile.arguments[steps].see(value)

    def _sample(self, profile: ToolProfile, call: Call, size: int) -> None:
        """A fair sample of each tool's calls, on which a rule is tried before it is proposed."""
        place = len(profile.samples) if len(profile.samples) < _SAMPLES else self._random.randrange(profile.calls)
        if place < _SAMPLES and size <= self._room:
            self._room -= size
            profile.samples[place : place + 1] = [call]


def _over_limit(limit: str) -> UserError:
    return UserError(f"the calls use more than the limit of {limit}: learn from one agent at a time")


def _leaves(value: Any, steps: tuple[PathStep, ...]) -> Iterator[tuple[tuple[PathStep, ...], Any]]:
    if not isinstance(value, dict | list):
        if value is not None:
            yield steps, value
    elif len(steps) >= MAX_DEPTH:
        return
    elif isinstance(value, dict):
        for key, item in value.items():
            if key.isprintable() and len(key) <= MAX_SHORT_TEXT:
                yield from _leaves(item, (*steps, key))
    elif _is_argv(value, steps[-1]):
        yield steps, tuple(value)
    else:
        for item in value:
            yield from _leaves(item, (*steps, None))


def _is_argv(value: list[Any], name: PathStep) -> bool:
    words = bool(value) and all(isinstance(word, str) for word in value)
    return words and isinstance(name, str) and kind_by_name(name) == "shell" and " " not in value[0]
