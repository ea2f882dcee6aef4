"""What a decision read beside the call's public fields. The log keeps it, so that a replay reads the same."""

from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from callwall.engine.assessment import Assessment, mask
from callwall.engine.call import Call
from callwall.engine.schema import PartialSchema, schema_between
from callwall.guards.finding import Cause, Finding
from callwall.policy.model import Verdict
from callwall.readers.place import KnownLinks, Links, Place

_USUAL = Call()
_FIELDS = ("provider_run", "can_rewrite", "can_rename", "can_ask", "run_made_up", "aliases", "method")
_values = attrgetter(*_FIELDS)
_USUAL_VALUES = _values(_USUAL)


def inputs_of(assessment: Assessment) -> dict[str, Any]:
    """As JSON data, without what is usual."""
    call = assessment.call
    inputs: dict[str, Any] = {}
    if (values := _values(call)) != _USUAL_VALUES:
        inputs = {name: own for name, own, usual in zip(_FIELDS, values, _USUAL_VALUES, strict=True) if own != usual}
    # An earlier denial is one policy's own, and must not follow the call into a replay under another.
    if call.findings and (kept := [found for found in call.findings if found.cause != "earlier_denial"]):
        inputs["findings"] = [[each.verdict, each.reason, each.cause, each.guard, each.enforced] for each in kept]
    if assessment.arguments is not assessment.sent:
        inputs["schema"] = _masked(schema_between(assessment.sent.value, assessment.arguments.value), assessment)
    if assessment.arguments.effects and (declared := assessment.arguments.effects.declared):
        properties = inputs.setdefault("schema", {}).setdefault("properties", {})
        for name, said in _masked(declared, assessment).items():
            properties[name] = properties.get(name, {}) | said
    if call.place and isinstance(links := call.place.resolve_links, Links) and links.answers:
        inputs["place"] = {name: at for name, at in call.place.stated().items() if name not in (call.context or {})}
        if call.place.worktrees:
            inputs["worktrees"] = call.place.worktrees
        inputs["links"] = _masked([[path, real] for path, real in links.answers.items() if real != path], assessment)
    elif call.place and call.place.shell and "shell" not in (call.context or {}):
        inputs["place"] = call.place.stated()
    return inputs


def _masked(value: Any, assessment: Assessment) -> Any:
    for maskers in assessment.masks or ():
        value = mask(value, maskers)
    return value


class _Recorded(msgspec.Struct):
    findings: list[tuple[Verdict, str, Cause, str, bool]] = []
    schema: dict[str, Any] | None = None
    place: dict[str, str] = {}
    worktrees: tuple[str, ...] = ()
    links: list[tuple[str, str]] | None = None


def with_inputs(call: Call, inputs: dict[str, Any]) -> Call:
    """What the log has cut short is left out."""
    call = replace(call, **{name: inputs[name] for name in _FIELDS if name in inputs})
    call.aliases, call.answers = tuple(call.aliases), inputs.get("provenance")
    try:
        recorded = msgspec.convert(inputs, _Recorded)
    except msgspec.ValidationError:
        return call
    call.schema = recorded.schema and PartialSchema(recorded.schema)
    call.findings = tuple(Finding(*found[:4], enforced=found[4]) for found in recorded.findings)
    if recorded.place or recorded.links is not None:
        links = None if recorded.links is None else KnownLinks(dict(recorded.links))
        stated: dict[str, Any] = recorded.place
        call.place = Place(**stated, resolve_links=links, worktrees=recorded.worktrees)
    return call
