"""What is kept of a run: its state, and for each value's key the sources that it has been met in. No I/O.

A source is one of these:

    user, tool:NAME     vouches for the value
    seen:NAME           the first result or prompt that held it, without vouching
    agent               the agent put it in a call while nothing vouched for it, so no later result can
    hold:ID, ask:ID     a person has been asked about it; a yes makes that `user`
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from callwall.engine.call import Call

# Of one run. Past half of this, mere sightings are not noted; past it, no result vouches; past twice, nothing does.
MAX_FACTS = 100_000
MAX_KEYS = 20_000  # from one prompt, result or call
USER, AGENT = "user", "agent"

Scope = tuple[str, str, str]
Fact = tuple[str, str]  # a key and a source


class RunState(Struct, frozen=True, gc=False):
    prompted: bool = False
    untrusted: bool = False
    private: bool = False
    masked: bool = False  # a result has been masked
    closed: bool = False  # something that the agent wrote went unrecorded, so no result can vouch
    size: int = 0


class Record(Protocol):
    def state(self, scope: Scope) -> RunState | None:
        """None for a run that has had no prompt or result. One indexed read."""

    def sources(self, scope: Scope, keys: Collection[str]) -> Mapping[str, Sequence[str]]:
        """Keys that have none are left out."""

    def save(self, scope: Scope, state: RunState, facts: Sequence[Fact], at: int) -> None: ...

    def approved(self, hold_ids: Collection[str]) -> Collection[str]: ...


class Lesson(Struct, gc=False):
    """What one prompt, result or call adds to its run, in this order."""

    written: Collection[str] = ()  # by the agent
    sources: Sequence[str] = (USER,)  # or a tool, under each name that rules know it by
    vouched: Collection[str] = ()  # by `sources`
    place: str = ""
    seen: Collection[str] = ()  # in `place`
    notes: Collection[Fact] = ()
    flags: RunState = RunState()


def scope_of(call: Call) -> Scope:
    """Calls with neither a run nor a conversation share a scope, in which only masks are noted."""
    if call.conversation and (call.run_made_up or not call.run_id):
        return call.key, "conversation", call.conversation
    return call.key, "run" if call.run_id else "", call.run_id or ""


def vouches(source: str) -> bool:
    return source == USER or source.startswith("tool:")


def bounded(keys: Iterable[str], most: int = MAX_KEYS) -> list[str]:
    """The first different ones, and one more than `most` if there are more."""
    found: dict[str, None] = {}
    rest = iter(keys)
    while some := dict.fromkeys(islice(rest, most + 1 - len(found))):
        found |= some
    return list(found)


def teach(record: Record, scope: Scope, lesson: Lesson, at: int) -> None:
    state = record.state(scope) or RunState()
    keys = {*lesson.written, *lesson.vouched, *lesson.seen, *(key for key, _ in lesson.notes)}
    known = {key: list(sources) for key, sources in record.sources(scope, keys).items()}
    facts: list[Fact] = []

    def add(key: str, source: str, limit: int) -> bool:
        if source not in (sources := known.setdefault(key, [])):
            if state.size + len(facts) >= limit:
                return False
            sources.append(source)
            facts.append((key, source))
        return True

    closed = state.closed or lesson.flags.closed or len(lesson.written) > MAX_KEYS
    for key in () if closed else lesson.written:
        closed |= not (any(map(vouches, known.get(key, ()))) or add(key, AGENT, MAX_FACTS))
    for key, source in lesson.notes:
        add(key, source, 2 * MAX_FACTS)
    for key in lesson.vouched:
        if USER in lesson.sources:
            add(key, USER, 2 * MAX_FACTS)
        elif not closed and (AGENT not in (sources := known.get(key, ())) or USER in sources):
            for source in lesson.sources:
                add(key, source, MAX_FACTS)
    for key in () if closed else lesson.seen:
        if not known.get(key):
            add(key, f"seen:{lesson.place}", MAX_FACTS // 2)
    raised = {name: True for name in ("prompted", "untrusted", "private", "masked") if getattr(lesson.flags, name)}
    record.save(scope, replace(state, **raised, closed=closed, size=state.size + len(facts)), facts, at)
