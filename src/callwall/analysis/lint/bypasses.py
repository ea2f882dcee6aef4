"""Finds calls that get past a rule. Nothing is reported unless the engine agrees on all three steps:
the policy stops the plain call, it lets the disguised one through, and with the fix it stops that one too.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import structs

from callwall.analysis.lint.disguises import READERS, Reading, is_evident_sql
from callwall.analysis.lint.examples import example_call, listed_examples, with_value
from callwall.analysis.lint.findings import LintFinding, about
from callwall.analysis.lint.known_tools import KnownTools
from callwall.analysis.lint.predicates import EQUALITIES, TEXT_TESTS, VALUE_TESTS, Predicate, predicates_of
from callwall.analysis.value_kinds import RISKY_PROGRAMS, kind_by_tool, kind_of, last_key
from callwall.engine.call import read_call
from callwall.engine.policy import Policy
from callwall.policy.faults import PolicyError, quoted
from callwall.policy.glob_relations import ToolIndex
from callwall.policy.load.documents import read_rule
from callwall.policy.model import Condition, Document, Rule, without_shadow
from callwall.policy.value_paths import parse_path
from callwall.policy.write.documents import rule_data
from callwall.readers.arguments import Arguments
from callwall.readers.json_text import write_json

_HOST_NAMES = ("host", "hostname", "domain", "ip", "address")
# A `when` reader takes one argument, so a test of all of them is fixed on the one that is most likely meant.
_USUAL_ARGUMENTS = {"sql_kind": "query", "sql_table": "query", "host_in": "url", "path_in": "path"}
# A Monday, through the day, and a Sunday: one of them falls on the wanted side of most opening hours.
_MOMENTS = [*(f"2027-01-04T{hour:02}:00:00Z" for hour in range(0, 24, 3)), "2027-01-03T12:00:00Z"]
_BY_ADDRESS = {"stage": "egress", "destination": "203.0.113.1:443"}


class _Attempt(NamedTuple):
    stopped: Any  # a value that the policy should stop
    disguised: list[Any]
    condition: Condition  # what to test instead
    why: str


def find_bypasses(document: Document, catalog: KnownTools) -> Iterator[LintFinding]:
    """Shadowed rules are judged as they will be once enforced."""
    document = without_shadow(document)
    rules = [rule for rule in document.rules if rule.enabled]
    policy, index = Policy(document), ToolIndex(rules)
    on_requests = next((rule for rule in policy.request_rules if rule.restricts), None)
    if on_requests and policy.decide(read_call(_BY_ADDRESS)).goes_ahead:
        message = "can be got past: the policy lets a program connect to any address, and so to that server's"
        hint = 'allow the hosts that are needed, and end with `{egress: {deny: ["*"]}, verdict: deny}`'
        yield about(on_requests, "bypass", message, hint, proof=_BY_ADDRESS)
    for rule in rules:
        if rule.reads_history or rule.verdict == "sanitize":
            continue
        predicates = predicates_of(rule)
        # Beside an operator that parses the argument, a pattern says what no operator can, so there is no fix to give.
        parsed = {each.path for each in predicates if each.op not in (*VALUE_TESTS, "exists")}
        for predicate in predicates:
            fixable = predicate.path.root == "arguments" and predicate.path not in parsed
            attempts = _attempts(rule, predicate) if fixable else ()
            proofs = (_prove(policy, index, catalog, rule, predicate, attempt) for attempt in attempts)
            if finding := next(filter(None, proofs), None):
                yield finding
                break


def _attempts(rule: Rule, predicate: Predicate) -> Iterator[_Attempt]:
    path, lets_through = str(predicate.path), rule.restricts == predicate.negated
    if predicate.is_clause and rule.restricts and predicate.op not in TEXT_TESTS:
        yield from _retyped(predicate)
    if predicate.op not in TEXT_TESTS and (lets_through or predicate.op not in EQUALITIES):
        return
    if predicate.negated and not rule.restricts:
        return
    readings = _readings(rule, predicate)
    for reading in readings:
        entries = [entry for other in readings if other.op == reading.op for entry in _entries(other, predicate)]
        argument = path if predicate.path.steps else f"arguments.{_USUAL_ARGUMENTS.get(reading.op, 'command')}"
        condition = Condition(argument, reading.op, list(dict.fromkeys(entries)), predicate.negated)
        if lets_through:
            why = f"it looks for text in {quoted(predicate.written.path)}, and anything can be written around that text"
            yield _Attempt(reading.harmful, reading.smuggled, condition, why)
        else:
            why = f"it matches the spelling of {quoted(predicate.written.path)}, and the tool takes other spellings"
            yield _Attempt(reading.value, reading.respellings, condition, why)


def _entries(reading: Reading, predicate: Predicate) -> list[str]:
    """A host's subdomains stay covered where the pattern took them."""
    host = reading.entries[0]
    if reading.op == "host_in" and host[0].isalpha() and predicate.op in TEXT_TESTS:
        subdomain = Arguments({"value": reading.value.replace(host, f"www.{host}")})
        if predicate.holds_for(subdomain) is not predicate.negated:
            return [host, f"*.{host}"]
    return reading.entries


def _readings(rule: Rule, predicate: Predicate) -> list[Reading]:
    key = last_key(predicate.path)
    kind: str | None = kind_of(rule.tools, key)
    if kind == "url" and key.lower().endswith(_HOST_NAMES):
        kind = "host"
    fragments = [text for text in listed_examples(predicate) if isinstance(text, str)]
    if kind == "sql" and kind_by_tool((key, *rule.tools)) != "sql":
        fragments = [text for text in fragments if _is_sql_in_a_query(text, rule)]
    if kind == "shell" and predicate.op in EQUALITIES and kind_by_tool(rule.tools) != "shell":
        # An editor's `command` is one of a few words, which has no other spelling.
        fragments = [text for text in fragments if " " in text or text in RISKY_PROGRAMS]
    if kind in READERS:
        return [reading for reading in map(READERS[kind], fragments) if reading]
    if predicate.op not in TEXT_TESTS:
        return []
    # The name tells nothing, so only a fragment that speaks for itself is read.
    return [reading for reading in map(_evident_reading, fragments) if reading]


def _is_sql_in_a_query(fragment: str, rule: Rule) -> bool:
    """A `query` may as well be a search, so a phrase must be SQL's own, and a lone word one of its verbs."""
    if is_evident_sql(fragment):
        return True
    searches = any("search" in glob.lower() for glob in rule.tools)
    return not searches and len(fragment.split()) == 1 and is_evident_sql(fragment.upper())


def _evident_reading(fragment: str) -> Reading | None:
    if "://" in fragment or fragment.replace(".", "").isdigit():
        return READERS["url"](fragment)
    if " -" in fragment:
        return READERS["shell"](fragment)
    return READERS["sql"](fragment) if " " in fragment.strip() and is_evident_sql(fragment) else None


def _retyped(clause: Predicate) -> Iterator[_Attempt]:
    op: Any = clause.op
    condition = Condition(str(clause.path), op, clause.values if op in ("in", "cidr_match") else clause.values[0])
    for value in listed_examples(clause):
        if op == "cidr_match" and (reading := READERS["host"](value)):
            why = "the clause reads only a plain IP address, and network libraries take other spellings"
            yield _Attempt(value, reading.respellings, condition, why)
        elif not isinstance(value, str):
            why = f"its `{op}` clause is false for a value sent as text, which most tools convert"
            yield _Attempt(value, [write_json(value).decode()], condition, why)


def _prove(
    policy: Policy, index: ToolIndex, catalog: KnownTools, rule: Rule, predicate: Predicate, attempt: _Attempt
) -> LintFinding | None:
    lets_through = rule.restricts == predicate.negated
    example, path = example_call(rule, catalog, without=predicate.path), parse_path(attempt.condition.path)
    for base in ({**example, "at": moment} for moment in _MOMENTS) if rule.hours else (example,):
        stopped = policy.decide(read_call(with_value(base, path, attempt.stopped)))
        if stopped.goes_ahead or (rule.restricts and rule not in stopped.fired):
            continue
        for value in attempt.disguised:
            call = with_value(base, path, value)
            passed = policy.decide(read_call(call))
            if not passed.goes_ahead or (not rule.restricts and passed.deciding_rule != rule):
                continue
            # A pattern's other alternatives may have no counterpart in the fix, so a restriction is kept beside it.
            replaces = lets_through or predicate.op not in TEXT_TESTS
            fix = _fixed(rule, predicate, attempt.condition, replaces)
            # Only rules that could decide the call are kept, so that a proof costs little in a long policy.
            nearby = (*passed.fired, rule) if rule.restricts else index.overlapping([call["tool"]])
            if fix and not _with_fix(policy.document, nearby, rule, fix, replaces).decide(read_call(call)).goes_ahead:
                message = f"is easy to get past: {attempt.why}"
                proof = {field: given for field, given in call.items() if field != "schema"}
                return about(rule, "bypass", message, proof=proof, fix=rule_data(fix), replaces=replaces)
    return None


def _fixed(rule: Rule, predicate: Predicate, condition: Condition, replaces: bool) -> Rule | None:
    """The rule with the condition in the predicate's place, as the loader would read it."""
    fix = structs.replace(
        rule,
        clauses=tuple(clause for clause in rule.clauses if clause is not predicate.written),
        conditions=(*(each for each in rule.conditions if each is not predicate.written), condition),
    )
    if not replaces:
        fix = structs.replace(fix, id=None, label=rule.label and f"{rule.label}, in any spelling")
    if rule.stage == "all":
        fix = structs.replace(fix, stage="call")
    try:
        return read_rule(rule_data(fix))
    except PolicyError:
        return None


def _with_fix(document: Document, nearby: Iterable[Rule], rule: Rule, fix: Rule, replaces: bool) -> Policy:
    by_order = {(other.priority, other.position): other for other in nearby}
    rules: list[Rule] = []
    for _, other in sorted(by_order.items()):
        rules += ([fix] if replaces else [fix, other]) if other is rule else [other]
    return Policy(structs.replace(document, rules=tuple(rules)))
