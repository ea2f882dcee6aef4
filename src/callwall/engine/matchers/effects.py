"""Conditions on `effects.*`. A call with no effect of a kind has no such facts, so the condition is false."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from callwall.effects.reading import Effects
from callwall.effects.tools import Tools
from callwall.engine.call import Call, start_of
from callwall.engine.matchers.check import Check, Fact
from callwall.engine.matchers.operators import sql_facts
from callwall.policy.model import EFFECT_OPERATORS, Condition
from callwall.readers.activity import Doubt, Use, is_scratch, path_doubt, program_name, shown
from callwall.readers.arguments import Arguments
from callwall.readers.marks import START
from callwall.readers.place import Place

# Each fact with what it is about, from which a reason is made if it is in doubt.
_Facts = Callable[[list[Any], Call, Arguments], Iterable[tuple[Fact, Any]]]
_MOST_EARLIER = 64
_POWERSHELLS = ("powershell", "pwsh")
_NOWHERE = "/\x01project"  # stands for a working directory that is not known: no entry names it
_DOUBTS: dict[str, Callable[[Any], Doubt]] = {
    "commands": lambda command: Doubt(
        f"what {shown(*command.words)} would do depends on words that cannot be known beforehand", "write them out"
    ),
    **dict.fromkeys(("reads", "writes", "deletes", "destroys"), lambda use: path_doubt(use.path)),
    "connects": lambda connect: Doubt(f"the host of {shown(connect.destination)} cannot be read", "write a plain URL"),
    "links": lambda link: Doubt(f"the host of {shown(link)} cannot be read", "write a plain URL"),
    "recipients": lambda text: Doubt(f"the address {shown(text)} cannot be read", "write it as name@example.com"),
    "risks": lambda risk: Doubt(f"whether this is {risk.what} depends on a word that is not known", "write it out"),
    "queries": lambda doubt: doubt,
}


def effects_of(tools: Tools, call: Call, arguments: Arguments) -> Effects:
    """Read once for each call."""
    if arguments.effects is None:
        tool = tools[call.names]
        place = start_of(call)
        powershell = tool.is_shell and _in_powershell(place, tool.name, call.agent)
        moved = call.context is not None and "agent_cwd" in call.context
        arguments.effects = Effects(tool, arguments.twin(), call.schema, place, powershell, moved)
    effects: Effects = arguments.effects
    return effects


def _in_powershell(place: Place, tool: str, agent: str | None) -> bool:
    """On Windows, agents keep their tool's name and run PowerShell; Claude Code's `Bash` is Git's bash there."""
    if place.shell:
        return program_name(place.shell) in _POWERSHELLS
    cwd = place.cwd or ""
    is_bash = tool == "bash" or (tool == "Bash" and agent not in ("codex", "copilot"))
    return cwd[1:3] in (":\\", ":/") and not is_bash


def compile_effect(condition: Condition, tools: Tools, *, fires_on_doubt: bool) -> Check:
    kind, negated = condition.path.partition(".")[2], condition.negated
    read = _READERS[condition.op](condition, fires_on_doubt == negated)

    def restricting(call: Call, arguments: Arguments) -> Fact:
        effects: Effects = arguments.effects or effects_of(tools, call, arguments)
        holds: Fact = False
        if found := effects.of(kind):
            for fact, _ in read(found, call, arguments):
                if fact is None:
                    holds = None
                elif fact is not negated:
                    return True
        return None if kind in effects.doubts else holds

    def permitting(call: Call, arguments: Arguments) -> bool:
        facts = [fact for fact, _ in read(effects_of(tools, call, arguments).of(kind), call, arguments)]
        return bool(facts) and all(fact is (not negated) for fact in facts)

    def doubt(call: Call, arguments: Arguments) -> str | None:
        effects = effects_of(tools, call, arguments)
        unsettled = (_DOUBTS[kind](about) for fact, about in read(effects.of(kind), call, arguments) if fact is None)
        found = effects.doubt_on(kind) or next(unsettled, None)
        return str(found) if found else None

    def explain(call: Call, arguments: Arguments) -> str:
        if fires_on_doubt and (why := doubt(call, arguments)):
            return why
        if not effects_of(tools, call, arguments).of(kind):
            return f"the call has no `{condition.path}`"
        return f"`{condition.path}` fails `{'not_' * negated}{condition.op}`"

    return Check(restricting if fires_on_doubt else permitting, explain, "arguments", doubt=doubt)


def compile_coverage(conditions: Iterable[Condition], tools: Tools) -> Check:
    """A rule that lets a call through for some of its effects must not let the others through with them."""
    kinds = {condition.path.partition(".")[2] for condition in conditions}

    def uncovered(call: Call, arguments: Arguments) -> str:
        effects = effects_of(tools, call, arguments)
        if effects.guessed:
            return "its effects are guessed, and a guess never permits a call: describe the tool under `tools`"
        for kind in EFFECT_OPERATORS:
            if kind == "destroys":  # some of the writes
                continue
            if doubt := effects.doubt_on(kind):
                return str(doubt)
            found = effects.of(kind)
            if kind == "writes" and "deletes" in kinds:
                found = [use for use in found if use.kind != "delete"]
            if found and kind not in kinds and not (kind == "deletes" and "writes" in kinds):
                return f"the call also has `effects.{kind}`, which the rule does not cover"
        return ""

    return Check(lambda call, arguments: not uncovered(call, arguments), uncovered, "arguments")


def _commands(condition: Condition, strict: bool) -> _Facts:
    from callwall.readers.shell.facts.patterns import CommandPatterns
    from callwall.readers.shell.script import Script

    patterns = CommandPatterns(condition.value)
    return lambda commands, *_: (
        (fact, command) for command in commands for fact in patterns.facts(Script((command,)), strict=strict)
    )


def _paths(condition: Condition, strict: bool) -> _Facts:
    from callwall.readers.paths import PathList

    destroys = condition.path == "effects.destroys"
    paths = PathList(condition.value, as_spelled=(destroys or condition.path == "effects.reads") and not strict)

    def facts(uses: list[Use], call: Call, arguments: Arguments) -> Iterator[tuple[Fact, Use]]:
        place = arguments.effects.place
        placed = inside = paths.at(place, strict=strict)
        if place.cwd is None and place.root is None:
            inside = paths.at(replace(place, cwd=_NOWHERE, root=_NOWHERE, resolve_links=None), strict=strict)
        for use in dict.fromkeys(use for use in uses if use.holds(place.cwd)):
            if use.astray and strict and condition.negated and all(map(placed.has_directory, use.astray)):
                continue  # only a failed `cd` leads there, and the disk rules that out
            stays_inside = use.path[0] == START and ".." not in use.path.split("/")
            for fact in (inside if stays_inside else placed).facts(use.path, follows_link=use.follows_link):
                if not (destroys and fact is not condition.negated) or _is_lost(
                    use, uses, placed.size(use.path), place
                ):
                    yield fact, use

    return facts


def _is_lost(use: Use, uses: list[Use], size: int | None, place: Place) -> bool:
    """Where the disk is not seen, a file that the call writes whole is taken for a new one."""
    if size is None and use.loss == "edit":
        size = 0 if replace(use, loss="replace", if_holds=()) in uses[:_MOST_EARLIER] else None
    there = use.kind == "delete" or use.loss != "replace" if size is None else size > 0
    return there and not is_scratch(use.path, place)


def _hosts(condition: Condition, strict: bool) -> _Facts:
    from callwall.readers.hosts import HostList

    hosts = HostList(condition.value)
    return lambda found, *_: ((hosts.fact(getattr(each, "destination", each)), each) for each in found)


def _queries(condition: Condition, strict: bool) -> _Facts:
    facts = sql_facts(condition, strict)
    return lambda queries, _, arguments: (pair for sql in queries for pair in facts(sql.text, sql.dialect, arguments))


def _emails(condition: Condition, strict: bool) -> _Facts:
    from callwall.effects.addresses import EmailGlobs

    globs = EmailGlobs(condition.value)
    return lambda recipients, *_: ((globs.fact(recipient), recipient) for recipient in recipients)


def _listed(condition: Condition, strict: bool) -> _Facts:
    names = {str(name).lower() for name in condition.value}
    if condition.path == "effects.recipients":
        return lambda recipients, *_: ((recipient.lower() in names, recipient) for recipient in recipients)
    # A risk that may not be there is in doubt only where it would make the condition hold.
    return lambda risks, *_: (
        (listed if risk.certain or listed is condition.negated else None, risk)
        for risk in risks
        for listed in [risk.name in names]
    )


_READERS: dict[str, Callable[[Condition, bool], _Facts]] = {
    "runs": _commands,
    "path_in": _paths,
    "host_in": _hosts,
    "email_in": _emails,
    "in": _listed,
    **dict.fromkeys(("sql_kind", "sql_table", "sql_function"), _queries),
}
