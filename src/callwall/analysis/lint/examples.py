"""Made-up values and calls that a rule matches. They are guesses: whoever uses one asks the engine."""

import re
import warnings
from collections.abc import Iterable
from importlib import import_module
from ipaddress import ip_network
from itertools import islice, product
from typing import Any

from callwall.analysis.lint.known_tools import KnownTools
from callwall.analysis.lint.predicates import Predicate, predicates_of
from callwall.policy.model import CONTENT_STAGES, Rule
from callwall.policy.value_paths import PathStep, ValuePath

MAX_EXAMPLES = 24
_MAX_LENGTH = 200
_MAX_INDEX = 100
FILLER = "a"  # what a pattern's wildcard becomes
_FILLERS = f"{FILLER}1 /-_.A"
_POSIX_CLASSES = {"space": r"\s", "blank": " ", "digit": r"\d", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "word": r"\w"}
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w", "NOT_DIGIT": r"\D", "NOT_SPACE": r"\S", "NOT_WORD": r"\W"}
SQL_OF_KIND = {
    "read": "SELECT * FROM users",
    "insert": "INSERT INTO users VALUES (1)",
    "update": "UPDATE users SET name = 'a'",
    "delete": "DELETE FROM users",
    "ddl": "DROP TABLE users",
}


def regex_examples(pattern: str) -> list[str]:
    """A short match for each alternative. Python's parser reads nearly all of RE2, which offers no syntax tree."""
    pattern = re.sub(r"\\Q(.*?)(?:\\E|$)", lambda literal: re.escape(literal[1]), pattern)
    pattern = re.sub(r"\[:(\w+):\]", lambda named: _POSIX_CLASSES.get(named[1], FILLER), pattern)
    try:
        with warnings.catch_warnings(action="ignore"):
            return _spell_all(import_module("re._parser").parse(pattern.replace(r"\z", r"\Z")))
    except (re.error, RecursionError, OverflowError):
        return []


def _spell_all(nodes: Iterable[tuple[Any, Any]]) -> list[str]:
    spellings = product(*(_spell(str(kind), content) for kind, content in nodes))
    return ["".join(parts)[:_MAX_LENGTH] for parts in islice(spellings, MAX_EXAMPLES)]


def _spell(kind: str, content: Any) -> list[str]:
    if kind == "LITERAL":
        return [chr(content)]
    if kind == "ANY":
        return ["."]  # most often a dot that was left unescaped
    if kind in ("IN", "NOT_LITERAL"):
        members: Any = content if kind == "IN" else [("NEGATE", None), ("LITERAL", content)]
        listed = [chr(code) for member, code in members if str(member) == "LITERAL"]
        listed += [chr(codes[0]) for member, codes in members if str(member) == "RANGE"]
        return [char for char in (*_FILLERS, *listed) if _in_class(char, members)][:1]
    if kind == "BRANCH":
        return [text for branch in content[1] for text in _spell_all(branch)][:MAX_EXAMPLES]
    if kind == "SUBPATTERN":
        return _spell_all(content[-1])
    if kind.endswith("_REPEAT"):
        least, _, repeated = content
        if [str(inner) for inner, _ in repeated] == ["ANY"]:
            return [FILLER * min(least, _MAX_LENGTH) or " "]
        return [text * min(least, _MAX_LENGTH) for text in _spell_all(repeated)] if least else [""]
    return [""]


def _in_class(char: str, members: list[tuple[Any, Any]]) -> bool:
    negated = found = False
    for member, content in members:
        kind = str(member)
        if kind == "NEGATE":
            negated = True
        elif kind == "CATEGORY":
            found |= bool(re.match(_CATEGORIES[str(content).removeprefix("CATEGORY_")], char))
        else:
            found |= content[0] <= ord(char) <= content[1] if kind == "RANGE" else content == ord(char)
    return found != negated


def listed_examples(predicate: Predicate) -> list[Any]:
    """Values that the operator accepts, `not_` aside."""
    values, op = predicate.values[:MAX_EXAMPLES], predicate.op
    if op == "regex":
        return [text for pattern in values for text in regex_examples(pattern)][:MAX_EXAMPLES]
    if op in ("gt", "gte", "lt", "lte"):
        return [int(values[0]) + (1 if op.startswith("g") else -1) * max(1, abs(int(values[0])))]
    if op in ("cidr_match", "host_in"):
        return [_host_example(entry) for entry in values]
    if op == "sql_kind":
        return [SQL_OF_KIND.get(kind, "VACUUM") for kind in values]
    if op == "exists":
        return ["a"] if values[0] else []
    if op == "runs":
        return [" ".join(name_example(word.partition("|")[0]) for word in pattern.split()) for pattern in values]
    values = [entry for entry in values if not str(entry).startswith("!**/")]
    forms = {"path_in": "{}", "touches": "cat {}", "writes": "rm {}", "sql_table": "SELECT * FROM {}"}
    forms |= {"sql_function": "SELECT {}()", "email_in": "{}"}
    return [forms[op].format(name_example(entry.replace("**/", "/"))) for entry in values] if op in forms else values


def _host_example(entry: str) -> str:
    try:
        network = ip_network(entry, strict=False)
    except ValueError:
        return name_example(entry)
    return str(network[min(1, network.num_addresses - 1)])


def name_example(glob: str) -> str:
    return glob.replace("*", "any")


def example_call(rule: Rule, catalog: KnownTools, without: ValuePath | None = None) -> dict[str, Any]:
    """A call in its public form. A path that only `not_` tests read is left absent, which fires a restriction."""
    glob = rule.tools[0] if rule.tools else "*"
    known = catalog.matching(glob)
    named = known and not (known[0].unnamed_server and "." in glob)
    call: dict[str, Any] = {"tool": known[0].name if named else name_example(glob), "arguments": {}}
    if known and known[0].schema:
        call["schema"] = known[0].schema
    if rule.stage not in ("all", "call", "mcp"):
        call["stage"] = rule.stage
    if rule.stage in CONTENT_STAGES:
        call["text" if rule.stage == "prompt" else "result"] = FILLER
    for field, globs in (("agent", rule.agents), ("skill", rule.skills)):
        if globs and "*" not in globs:
            call[field] = name_example(globs[0])
    for predicate in sorted(predicates_of(rule), key=lambda each: (each.finite, each.op != "exists")):
        if (
            predicate.path != without
            and predicate.path.root in ("arguments", "context")
            and predicate.op != "from"
            and not predicate.negated
            and (examples := listed_examples(predicate))
        ):
            call = with_value(call, predicate.path, examples[0])
    return call


def with_value(call: dict[str, Any], path: ValuePath, value: Any) -> dict[str, Any]:
    """A copy of the call. A value for all of the arguments goes under a key of its own."""
    return {**call, path.root: _placed(call.get(path.root), path.steps or ("input",), value)}


def _placed(container: Any, steps: tuple[PathStep, ...], value: Any) -> Any:
    if not steps:
        return value
    step = steps[0]
    if isinstance(step, str):
        fields = container if isinstance(container, dict) else {}
        return {**fields, step: _placed(fields.get(step), steps[1:], value)}
    index = min(step or 0, _MAX_INDEX)
    items = list(container) if isinstance(container, list) else []
    items += [None] * (index + 1 - len(items))
    items[index] = _placed(items[index], steps[1:], value)
    return items
