"""A rule's clauses and conditions in one form, and what follows from one to another."""

from decimal import Decimal
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from callwall.analysis.lint.entries import apart, covers, lineage, roots, spelled_commands
from callwall.engine.call import Call
from callwall.engine.matchers.check import Fact, Test
from callwall.engine.matchers.clauses import compile_clause
from callwall.engine.matchers.conditions import compile_condition
from callwall.engine.matchers.values import exact, is_number
from callwall.policy.model import PARSING_OPERATORS, Clause, Condition, Rule
from callwall.policy.value_paths import parse_path
from callwall.readers.arguments import Arguments

COMPARISONS = ("gt", "gte", "lt", "lte")
EQUALITIES = ("eq", "in")
TEXT_TESTS = ("contains", "regex")
# These need nothing but the value, so they can be tried on one.
VALUE_TESTS = (*COMPARISONS, *EQUALITIES, *TEXT_TESTS, "host_in", "cidr_match")
_OPPOSITES = {"gt": "lte", "gte": "lt", "lt": "gte", "lte": "gt"}
_NO_CALL = Call()


class Implied(IntEnum):
    """How far one matcher holding means that another holds."""

    NO = 0
    ORDINARILY = 1  # for one value that can be read; a list, a longer script or a doubt may tell them apart
    DOUBT_TOO = 2  # certainty gives certainty, and doubt gives at least doubt
    ALWAYS = 3  # whenever the first holds at all, the second holds for certain


class NumberLimit(NamedTuple):
    """`x > limit`, or with `sign` -1 `x < -limit`. The greater of two bounds with one sign is the tighter."""

    sign: int
    limit: Decimal
    open: bool


class Predicate:
    def __init__(self, written: Clause | Condition, fires_on_doubt: bool) -> None:
        self.written = written
        self.path = parse_path(written.path)
        self.op: str = written.op
        self.is_clause = isinstance(written, Clause)
        self.negated = isinstance(written, Condition) and written.negated
        self.dialect = written.dialect if isinstance(written, Condition) else None
        self.any_fact = fires_on_doubt and not self.is_clause
        self.values: list[Any] = list(written.value) if isinstance(written.value, list | tuple) else [written.value]
        self.keys = frozenset(map(value_key, self.values))
        self.finite = self.op in EQUALITIES and not self.negated
        self.roots = None if self.negated else roots(self.op, self.values)
        self.bound: NumberLimit | None = None
        if self.op in COMPARISONS:
            op, limit = _OPPOSITES[self.op] if self.negated else self.op, exact(written.value)
            sign, limit = (1, limit) if op.startswith("g") else (-1, limit.copy_negate())
            self.bound = NumberLimit(sign, limit, not op.endswith("e"))

    @cached_property
    def lineage(self) -> frozenset[str]:
        return lineage(self.op, self.values)

    @cached_property
    def samples(self) -> list[Arguments]:
        """The values that it lists, or for `runs` the commands."""
        values = spelled_commands(self.values) if self.op == "runs" else self.values
        return [Arguments({"value": value}) for value in values]

    @cached_property
    def _test(self) -> Test:
        written = self.written
        if isinstance(written, Clause):
            return compile_clause(Clause("$.value", written.op, written.value)).test
        condition = Condition("$.value", written.op, written.value, self.negated, self.dialect)
        return compile_condition(condition, fires_on_doubt=self.any_fact or self.op in VALUE_TESTS).test

    def holds_for(self, sample: Arguments) -> Fact:
        """The engine's own answer for one of another predicate's `samples`."""
        return self._test(_NO_CALL, sample)


def predicates_of(rule: Rule) -> list[Predicate]:
    written: list[Clause | Condition] = [*rule.clauses, *rule.conditions]
    return [Predicate(each, rule.fires_on_doubt) for each in written]


def value_key(value: Any) -> tuple[bool, Any]:
    """1 and 1.0 are one value, and true is another."""
    return isinstance(value, bool), exact(value) if is_number(value) else value


def implied(narrow: Predicate, wide: Predicate) -> Implied:
    """Both are on one path."""
    if wide.roots and wide.op == narrow.op and wide.roots.isdisjoint(narrow.lineage):
        return Implied.NO
    if wide.is_clause and not narrow.is_clause:
        return Implied.NO  # a condition also catches the spellings that a clause misses
    if narrow.is_clause and not wide.is_clause and not narrow.path.steps:
        return Implied.NO  # a clause reads the whole arguments as JSON text
    alike = _narrows(narrow, wide)
    if not alike and not _follows(narrow, wide):
        return Implied.ORDINARILY if _follows_ordinarily(narrow, wide) else Implied.NO
    if narrow.is_clause:
        return Implied.ALWAYS
    if narrow.any_fact:
        absent_alike = wide.negated or not narrow.negated
        return Implied.DOUBT_TOO if alike and wide.any_fact and absent_alike else Implied.ORDINARILY
    read_alike = (alike and not wide.any_fact) or wide.op in (*COMPARISONS, *EQUALITIES)
    return Implied.ALWAYS if read_alike else Implied.ORDINARILY


def _narrows(narrow: Predicate, wide: Predicate) -> bool:
    """Whether both read the value in the same way, and `wide` accepts all that `narrow` does."""
    if narrow.bound and wide.bound:
        return narrow.bound.sign == wide.bound.sign and narrow.bound >= wide.bound
    if narrow.negated != wide.negated or narrow.dialect != wide.dialect:
        return False
    if narrow.op != wide.op and not (narrow.op in EQUALITIES and wide.op in EQUALITIES):
        return False
    inner, outer = (wide, narrow) if narrow.negated else (narrow, wide)
    if inner.keys <= outer.keys:
        return True
    # Only a restriction matches commands loosely enough for a longer pattern to be a narrower one.
    if narrow.op == "runs" and (narrow.negated or not (narrow.any_fact and wide.any_fact)):
        return False
    return covers(narrow.op, outer.values, inner.values)


def _follows(narrow: Predicate, wide: Predicate) -> bool:
    if wide.op == "exists":
        return wide.values == [True] and narrow.op != "exists" and not narrow.negated
    if not narrow.finite or wide.finite or wide.op not in VALUE_TESTS:
        return False
    # 1 and 1.0 are equal, but are not the same text.
    if wide.op in TEXT_TESTS and not all(isinstance(value, str) for value in narrow.values):
        return False
    return all(wide.holds_for(sample) for sample in narrow.samples)


def _follows_ordinarily(narrow: Predicate, wide: Predicate) -> bool:
    """Whether `wide` holds for each single command, statement, path or host that `narrow` names."""
    if narrow.negated:
        return False
    if wide.negated and wide.op == narrow.op and not narrow.finite:
        return apart(narrow.op, narrow.values, wide.values)
    if (narrow.op, wide.op) in (("writes", "touches"), ("cidr_match", "host_in")) and not wide.negated:
        return covers(wide.op, wide.values, narrow.values)
    # What holds for a command holds with more words after it, and what holds for a directory holds under it.
    plain_paths = narrow.op == "path_in" and all(entry.startswith("/") and "*" not in entry for entry in narrow.values)
    extends = narrow.op == wide.op and (narrow.op == "runs" or plain_paths)
    if not extends and not (narrow.finite and wide.op not in (*VALUE_TESTS, "exists", "from")):
        return False
    return bool(narrow.samples) and all(wide.holds_for(sample) for sample in narrow.samples)


def contradict(predicates: list[Predicate]) -> bool:
    """Whether no single value passes them all. They are on one path."""
    if any(each.op == "exists" and each.values == [False] for each in predicates):
        # An absent value is unknown to a negated test, which is enough for a restriction.
        return any(
            each.values != [False] if each.op == "exists" else not (each.negated and each.any_fact)
            for each in predicates
        )
    for finite in predicates:
        tests = [each for each in predicates if each.op in VALUE_TESTS]
        if finite.finite and all(any(test.holds_for(sample) is False for test in tests) for sample in finite.samples):
            return True
    if any(_excludes(one, other) for one in predicates for other in predicates):
        return True
    bounds = [each.bound for each in predicates if each.bound]
    if len({bound.sign for bound in bounds}) < 2:
        return False
    floor, ceiling = (max(bound for bound in bounds if bound.sign == sign) for sign in (1, -1))
    highest = ceiling.limit.copy_negate()
    return floor.limit > highest or (floor.limit == highest and (floor.open or ceiling.open))


def _excludes(plain: Predicate, other: Predicate) -> bool:
    if plain.is_clause and other.is_clause:
        return bool(plain.bound) and other.op in (*TEXT_TESTS, "cidr_match")  # a number is never text to a clause
    if plain.negated or not other.negated or plain.op != other.op or plain.bound:
        return False
    if plain.any_fact and (plain.op in PARSING_OPERATORS or not plain.path.steps):
        return False
    return plain.keys <= other.keys or covers(plain.op, other.values, plain.values)
