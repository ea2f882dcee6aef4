"""The bound that an argument's past values justify, if any. Ids and free text get none."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from callwall.analysis.learn.traffic import ArgumentProfile, ValueCounts
from callwall.analysis.value_kinds import RISKY_PROGRAMS
from callwall.policy.model import Condition, Operator

HEADROOM = 3
_LOWEST_CEILING = 5
_OUTLIER = 20  # a lone amount this many times the next one is more likely a mistake than a habit
_ROUND_STEPS = ("1", "1.5", "2", "2.5", "3", "4", "5", "6", "8", "10")
_MOST_CHOICES = 8
_FEWEST_FOR_CHOICES = 12
_FEWEST_FOR_A_CONSTANT = 30
_FEW = 8  # so few hosts or programs are listed even if each was seen once
_MOST_NOVELTY = 0.05
_MOST_DIRECTORIES = 5
_ID_OR_DATE = re.compile(r"\d{3}|@")
_PLAIN_ENTRY = re.compile(r"[\w.+\[-]+")
_MOSTLY = 0.9


class LearnedBound(NamedTuple):
    """A condition that holds for a call that is out of the ordinary."""

    conditions: tuple[Condition, ...]
    summary: str
    evidence: str
    usual: Any  # a value within the bound, for a test
    unusual: Any


def propose_bounds(profile: ArgumentProfile, same_name: ValueCounts) -> Iterator[LearnedBound]:
    """Tightest first. `same_name` has the values of every argument of this name, in any tool."""
    if not profile.count:
        return
    if profile.numbers >= _MOSTLY * profile.count:
        yield _ceiling(profile)
    elif profile.kind == "path":
        yield from _directories(profile)
    elif profile.kind == "shell" and _is_action(profile):
        yield from _choices(profile, profile.values)
        yield from _programs(profile)
    elif profile.readable >= _MOSTLY * profile.count and profile.facts:
        yield from {"shell": _programs, "sql": _statements}.get(profile.kind or "", _hosts)(profile)
    elif profile.kind is None or (profile.kind == "amount" and not profile.numbers):
        yield from _choices(profile, same_name)


def _outside(profile: ArgumentProfile, op: Operator, entries: list[Any]) -> tuple[Condition, ...]:
    """An absent argument is unknown to a `not_` test, and leaving one out is seldom the risk."""
    path = str(profile.path)
    return Condition(path, "exists", True), Condition(path, op, entries, negated=True)


def _ceiling(profile: ArgumentProfile) -> LearnedBound:
    highest = profile.highest[0]
    evidence = f"The highest of {profile.numbers:,} seen is {highest:,f}"
    if profile.numbers >= 50 and highest > _OUTLIER * profile.highest[1] > 0:
        highest = profile.highest[1]
        evidence += f", which stands alone; the next is {highest:,f}"
    wanted = max(HEADROOM * highest, Decimal(_LOWEST_CEILING))
    steps = (Decimal(step).scaleb(wanted.adjusted()) for step in _ROUND_STEPS)
    ceiling = int(next(step for step in steps if step >= wanted))
    condition = Condition(str(profile.path), "gt", ceiling)
    return LearnedBound((condition,), f"is over {ceiling:,}", evidence, int(highest), ceiling * 10)


def _is_action(profile: ArgumentProfile) -> bool:
    """An editor's `command` is one of a few words, not a script."""
    return profile.values.total() == profile.count and all(re.fullmatch(r"\w+", str(word)) for word in profile.values)


def _choices(profile: ArgumentProfile, pooled: ValueCounts) -> Iterator[LearnedBound]:
    fewest = _FEWEST_FOR_CHOICES if len(pooled) > 1 else _FEWEST_FOR_A_CONSTANT
    repeated = pooled.total() >= max(fewest, 4 * len(pooled)) and pooled.novelty <= _MOST_NOVELTY
    if not repeated or len(pooled) > _MOST_CHOICES or profile.values.total() < profile.count:
        return
    texts = [value for value in pooled if isinstance(value, str)]
    if any(_ID_OR_DATE.search(text) or not text.isprintable() or len(text.split()) > 3 for text in texts):
        return
    if not texts and len(pooled) == 2:
        return  # true and false are all that there is
    values = sorted(pooled, key=str)
    evidence = f"{pooled.total():,} seen, each one of these"
    yield LearnedBound(
        _outside(profile, "in", values), "is a new value", evidence, values[0], "other" if texts else not values[0]
    )


def is_settled(tally: ValueCounts) -> bool:
    return not tally.overflowed and (len(tally) <= _FEW or tally.novelty <= _MOST_NOVELTY)


def host_entries(hosts: Iterable[str]) -> list[str]:
    return sorted(f"[{host}]" if ":" in host else host for host in hosts if "*" not in host)


def _hosts(profile: ArgumentProfile) -> Iterator[LearnedBound]:
    if is_settled(profile.facts) and (hosts := host_entries(profile.facts)):
        evidence = f"{profile.count:,} seen, all on these hosts"
        usual, unusual = f"https://{hosts[0]}/", "https://elsewhere.example/"
        yield LearnedBound(_outside(profile, "host_in", hosts), "is on a new host", evidence, usual, unusual)


def _programs(profile: ArgumentProfile) -> Iterator[LearnedBound]:
    programs = sorted(name for name in profile.facts if _PLAIN_ENTRY.fullmatch(name) and not name.startswith("-"))
    unseen = [name for name in RISKY_PROGRAMS if name not in profile.facts]
    if not programs or profile.facts.overflowed:
        return
    usual = max(programs, key=profile.facts.__getitem__)
    if is_settled(profile.facts):
        evidence = f"{profile.count:,} scripts seen, which ran only these programs"
        yield LearnedBound(_outside(profile, "runs", programs), "runs a new program", evidence, usual, "new-program")
    if unseen:
        evidence = f"The {profile.count:,} scripts seen are too varied for an allow-list, but none ran these"
        yield LearnedBound(
            (Condition(str(profile.path), "runs", unseen),), "runs a risky program", evidence, usual, unseen[0]
        )


def _statements(profile: ArgumentProfile) -> Iterator[LearnedBound]:
    kinds = sorted(profile.facts)
    evidence = f"{profile.count:,} queries seen, all of these kinds"
    usual, unusual = "SELECT 1", "DROP TABLE accounts"
    yield LearnedBound(_outside(profile, "sql_kind", kinds), "is a new kind of SQL", evidence, usual, unusual)


def _directories(profile: ArgumentProfile) -> Iterator[LearnedBound]:
    evidence, unusual = f"{profile.count:,} seen, all", "/elsewhere/notes.txt"
    # This holds only for calls that carry their working directory, so it is dropped for any others.
    yield LearnedBound(
        _outside(profile, "path_in", ["."]), "is outside the project", f"{evidence} in it", "notes.txt", unusual
    )
    if profile.readable < profile.count:
        return
    for tally in profile.directories.values():
        directories = sorted(tally)
        settled = len(directories) == 1 or (len(directories) <= _MOST_DIRECTORIES and tally.novelty <= _MOST_NOVELTY)
        if settled and all(
            directory.isprintable() and "*" not in directory and ".." not in directory for directory in directories
        ):
            outside = _outside(profile, "path_in", directories)
            yield LearnedBound(
                outside, "is in a new directory", f"{evidence} in these", f"{directories[0]}/notes.txt", unusual
            )
