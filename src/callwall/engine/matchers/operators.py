"""How each `when` operator reads a value into facts. Readers are imported on first use, since hooks start cold."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from callwall.effects.tools import SHIPPED
from callwall.engine.call import Call, places_of
from callwall.engine.matchers.check import Fact
from callwall.engine.matchers.values import (
    BOOLEAN_WORDS,
    comparison,
    elements,
    exact,
    is_number,
    plain,
    read_number,
    spelled_number,
)
from callwall.policy.model import PARSING_OPERATORS, SQL_OPERATORS, Condition
from callwall.readers.activity import Doubt
from callwall.readers.arguments import Arguments
from callwall.readers.regex import regex_finder

ReadFacts = Callable[[Any, Call, Arguments], list[Fact]]

READ_AS = {
    **dict.fromkeys(("eq", "in"), "a value of the rule's type"),
    **dict.fromkeys(("gt", "gte", "lt", "lte"), "a number"),
    **dict.fromkeys(("contains", "regex"), "text"),
    **dict.fromkeys(("touches", "writes"), "a script or patch whose paths are all known"),
    **dict.fromkeys(SQL_OPERATORS, "SQL"),
    "email_in": "an e-mail address",
    "exists": "present or absent",
    "cidr_match": "an IP address",
    "host_in": "a host",
    "path_in": "a path (a relative one needs `context.cwd`)",
    "runs": "a script whose commands are all known",
}


class FactReader(NamedTuple):
    split: Callable[[list[Any]], list[Any]]  # from the values at the path to the values to read; None is absent
    facts: ReadFacts


def fact_reader(condition: Condition, *, strict: bool) -> FactReader:
    op, operand = condition.op, condition.value
    if op in ("eq", "in"):
        return FactReader(elements, _equality(operand if op == "in" else [operand]))
    if op in ("gt", "gte", "lt", "lte"):
        compare = comparison(op, operand)
        return FactReader(elements, lambda value, *_: [compare(read_number(value))])
    if op in ("contains", "regex"):
        found = regex_finder(operand) if op == "regex" else lambda text: any(part in text for part in operand)
        return FactReader(
            lambda values: [text for value in values for text in list(_texts(value, not strict)) or [None]],
            lambda value, *_: [found(value) if isinstance(value, str) else None],
        )
    if op == "exists":
        return FactReader(_whole, lambda *_: [bool(operand)])
    if op in ("cidr_match", "host_in"):
        return FactReader(elements, _hosts(operand, ranges_only=op == "cidr_match"))
    if op == "path_in":
        return FactReader(elements, _paths(operand, strict))
    if op == "email_in":
        return FactReader(elements, _emails(operand))
    if op in SQL_OPERATORS:
        return FactReader(elements, _sql(condition, strict))
    return FactReader(_scripts, _runs(operand, strict) if op == "runs" else _effects(condition, strict))


def _whole(values: list[Any]) -> list[Any]:
    return [None if isinstance(value, (list, tuple)) and not value else value for value in values]


def _equality(choices: list[Any]) -> ReadFacts:
    texts = {choice for choice in choices if isinstance(choice, str)}
    numbers = {plain(choice) for choice in choices if is_number(choice)}
    booleans = {choice for choice in choices if isinstance(choice, bool)}
    spelled_numbers = {spelled_number(text) for text in texts}
    spelled_booleans = {BOOLEAN_WORDS.get(text.lower()) for text in texts} | (numbers & {0, 1})

    def equal(value: Any) -> Fact:
        if isinstance(value, str):
            if value in texts:
                return True
            retyped = (booleans and value.strip().lower() in BOOLEAN_WORDS) or (
                numbers and spelled_number(value) in numbers
            )
        elif isinstance(value, bool):
            if value in booleans:
                return True
            retyped = value in spelled_booleans
        elif is_number(value):
            if plain(value) in numbers:
                return True
            retyped = (booleans and value in (0, 1)) or plain(value) in spelled_numbers
        else:
            return None
        return None if retyped else False

    return lambda value, *_: [equal(value)]


def _texts(value: Any, loose: bool, in_object: bool = False) -> Iterator[Any]:
    """The texts in a value. Outside an object, what is not text is passed on, to be found absent or unknown."""
    if isinstance(value, dict):
        for item in value.values():
            yield from _texts(item, loose, in_object=True)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _texts(item, loose, in_object)
        if loose and len(value) > 1 and (words := _words(value)):
            yield " ".join(words)
    elif is_number(value):
        if loose or not in_object:
            yield str(exact(value))
    elif isinstance(value, str) or not in_object:
        yield value


def _words(value: list[Any] | tuple[Any, ...]) -> tuple[str, ...] | None:
    if all(isinstance(word, str) or is_number(word) for word in value):
        return tuple(word if isinstance(word, str) else str(exact(word)) for word in value)
    return None


def _scripts(values: list[Any]) -> list[Any]:
    """A list of words is an argv. If its first has a space, the tool may as well take it for a list of scripts."""
    scripts: list[Any] = []
    for value in _whole(values):
        if not isinstance(value, (list, tuple)):
            scripts.append(value)
        elif argv := _words(value):
            scripts += [argv, *argv] if len(argv[0].split(None, 1)) > 1 else [argv]
        else:
            scripts.append(list(value))
    return scripts


def _hosts(entries: list[str], *, ranges_only: bool) -> ReadFacts:
    from callwall.readers.hosts import HostList

    hosts = HostList(entries, ranges_only=ranges_only)
    return lambda value, *_: [hosts.fact(value) if isinstance(value, str) else None]


def _paths(entries: list[str], strict: bool) -> ReadFacts:
    from callwall.readers.paths import PathList

    paths = PathList(entries)
    return lambda value, call, _: (
        [fact for place in places_of(call) for fact in paths.facts(value, place, strict=strict)]
        if isinstance(value, str)
        else [None]
    )


def _runs(patterns: list[str], strict: bool) -> ReadFacts:
    from callwall.readers.shell import read_script
    from callwall.readers.shell.facts.patterns import CommandPatterns

    commands = CommandPatterns(patterns)

    def facts(value: Any, call: Call, arguments: Arguments) -> list[Fact]:
        if not isinstance(value, (str, tuple)):
            return [None]
        return commands.facts(arguments.read(read_script, value), strict=strict)

    return facts


def _effects(condition: Condition, strict: bool) -> ReadFacts:
    from callwall.readers.paths import PathList
    from callwall.readers.shell.facts.effects import read_effects

    paths = PathList(condition.value)

    def facts(value: Any, call: Call, arguments: Arguments) -> list[Fact]:
        if not isinstance(value, (str, tuple)):
            return [None]
        found: list[Fact] = []
        for place in places_of(call):
            effects = arguments.read(read_effects, value, place, SHIPPED[call.names].is_shell, read=arguments.read)
            found += (effects.touch_facts if condition.op == "touches" else effects.write_facts)(paths, strict=strict)
        return found

    return facts


def _sql(condition: Condition, strict: bool) -> ReadFacts:
    facts = sql_facts(condition, strict)
    return lambda value, _, arguments: (
        [fact for fact, _ in facts(value, None, arguments)] if isinstance(value, str) else [None]
    )


def sql_facts(condition: Condition, strict: bool) -> Callable[[str, str | None, Arguments], list[tuple[Fact, Doubt]]]:
    """For a query and the dialect that it is known to be in: each fact, with the reason should it be unknown."""
    from callwall.readers.sql import FunctionGlobs, TableGlobs, query_or_doubt

    what = condition.op.removeprefix("sql_")
    globs = None if what == "kind" else (TableGlobs if what == "table" else FunctionGlobs)(condition.value)
    unsettled = Doubt(f"the {what}s that the SQL uses cannot all be told", "name each in full, in plain statements")

    def facts(text: str, dialect: str | None, arguments: Arguments) -> list[tuple[Fact, Doubt]]:
        query = arguments.read(query_or_doubt, text, dialect or condition.dialect)
        if isinstance(query, Doubt):
            return [(None, query)]
        found = globs.facts(query, strict=strict) if globs else [kind in condition.value for kind in query.kinds]
        return [(fact, unsettled) for fact in found]

    return facts


def _emails(globs: list[str]) -> ReadFacts:
    from callwall.effects.addresses import EmailGlobs, split_recipients

    fact = EmailGlobs(globs).fact
    return lambda value, *_: [*map(fact, split_recipients(value))] or [None] if isinstance(value, str) else [None]


def why_unreadable(condition: Condition, value: Any, arguments: Arguments) -> Doubt | None:
    """The reader's own account, where it has one."""
    if condition.op in SQL_OPERATORS and isinstance(value, str):
        facts = sql_facts(condition, False)(value, None, arguments)
        return next((doubt for fact, doubt in facts if fact is None), None)
    if condition.op in PARSING_OPERATORS and isinstance(value, str | tuple):
        from callwall.readers.languages import read_program

        return next(iter(arguments.read(read_program, "shell", value).doubts), None)
    return None
