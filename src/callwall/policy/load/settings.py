"""Reads what a policy holds beside its rules: the settings, the guards and the tests."""

from collections.abc import Set
from typing import Any, get_args

from msgspec import structs

from callwall.policy.load import values
from callwall.policy.load.rules import VERDICT_HINTS
from callwall.policy.load.shapes import (
    BOOLEAN,
    SCALAR,
    TEXT,
    Field,
    Key,
    Shape,
    choice,
    list_of,
    number_between,
    read_each,
    record,
    refined,
)
from callwall.policy.load.tools import TOOLS
from callwall.policy.model import Expectation, GuardSettings, PolicyTest, PromptKind, Stage, Verdict
from callwall.readers.arguments import Arguments, RefusedArguments

_DEFAULT_GUARDS = GuardSettings()
_VERDICT = choice("verdict", lambda: get_args(Verdict), VERDICT_HINTS)


def _either(mapping: Shape, other: Shape, keys: Set[str] = frozenset()) -> Shape:
    """The first for a mapping that has these keys."""
    return Shape(
        lambda given: (mapping if isinstance(given.value, dict) and keys <= given.value.keys() else other).read(given),
        lambda: {"anyOf": [mapping.schema(), other.schema()]},
    )


def _guard(name: str, meaning: str, **own_keys: Key) -> Key:
    verdicts = [verdict for verdict in get_args(Verdict) if verdict != "sanitize" or name == "dlp"]
    keys = {
        "enabled": Key(BOOLEAN, "Whether the guard runs."),
        "verdict": Key(choice("guard verdict", lambda: verdicts, VERDICT_HINTS), "What a finding leads to."),
        "except_tools": Key(values.GLOBS_OR_NONE, "Tools that the guard skips."),
        **own_keys,
    }
    switch = refined(BOOLEAN, lambda enabled, given: {"enabled": enabled})
    default = getattr(_DEFAULT_GUARDS, name)
    return Key(refined(_either(record(keys), switch), lambda parts, given: structs.replace(default, **parts)), meaning)


def _all_guards(enabled: bool, given: Field) -> dict[str, Any]:
    names = ("ssrf", "injection", "dlp", "arguments", "provenance")
    return {name: structs.replace(getattr(_DEFAULT_GUARDS, name), enabled=enabled) for name in names}


_DESTINATION = Shape(
    lambda given: (values.EMAIL if "@" in str(given.value) else values.HOST).read(given), values.EMAIL.schema
)
_GUARD_KEYS = {
    "allowed_tools": _guard("allowed_tools", "Finds a tool outside the policy's `allowed_tools`."),
    "ssrf": _guard(
        "ssrf",
        "Finds a destination that is not public.",
        allow=Key(list_of(values.HOST, may_be_empty=True, or_one=True), "Private destinations to let through."),
    ),
    "injection": _guard("injection", "Finds text that tries to take over a model."),
    "dlp": _guard(
        "dlp",
        "Finds secrets and personal data.",
        presets=Key(list_of(values.PRESET, or_one=True), "What to mask, in place of the default list."),
        results=Key(BOOLEAN, "Whether credentials in results are masked."),
    ),
    "arguments": _guard("arguments", "Finds a mistyped or malformed value that a restricting clause would miss."),
    "provenance": _guard(
        "provenance",
        "Finds a recipient or URL that came from nobody trusted, in a run that has read untrusted content.",
        allow=Key(list_of(_DESTINATION, may_be_empty=True, or_one=True), "Address globs and hosts to let through."),
    ),
}
_GUARDS = refined(
    _either(record(_GUARD_KEYS), refined(BOOLEAN, _all_guards)), lambda parts, given: GuardSettings(**parts)
)


def _read_tools_by_agent(given: Field) -> dict[str, tuple[str, ...]]:
    entries = given.entries()
    agents = read_each(values.GLOB.read, (entry.holding(agent) for agent, entry in entries.items()))
    return dict(zip(agents, read_each(values.GLOBS_OR_NONE.read, entries.values()), strict=True))


_ALLOWED_TOOLS = _either(
    Shape(_read_tools_by_agent, lambda: {"type": "object", "additionalProperties": values.GLOBS_OR_NONE.schema()}),
    refined(values.GLOBS_OR_NONE, lambda tools, given: {"*": tools}),
)


def _read_json_value(given: Field) -> Any:
    try:
        Arguments({"": given.value})  # bounds the walk below
    except RefusedArguments as error:
        given.refuse(str(error))
    return _copy(given)


def _copy(given: Field) -> Any:
    if isinstance(given.value, dict):
        return {SCALAR.read(given.holding(key)): _copy(entry) for key, entry in given.entries().items()}
    if isinstance(given.value, list | tuple):
        return [_copy(item) for item in given.items()]
    return None if given.value is None else SCALAR.read(given)


def _read_expected_fields(given: Field) -> dict[str, Any]:
    """Null is a value here: `rule: null` expects that no rule matched."""
    fields: dict[str, Any] = _EXPECTED_FIELDS.read(given)
    fields |= {name: None for name, value in given.value.items() if value is None}
    return fields or given.refuse("expects nothing", "name a verdict, as in `expect: deny`")


_JSON_VALUE = Shape(_read_json_value, dict)
_OBJECT = Shape(
    lambda given: _read_json_value(given) if isinstance(given.value, dict) else given.expected("a mapping"),
    lambda: {"type": "object"},
)
_EXPECTED_FIELDS = record(
    {
        "verdict": Key(_VERDICT, "The verdict."),
        "rule": Key(TEXT, "The rule that decides, or null for none."),
        "guard": Key(choice("guard", lambda: _GUARD_KEYS), "The guard that decides, or null for none."),
        "severity": Key(values.SEVERITY, "The severity."),
        "would_verdict": Key(_VERDICT, "What a shadowed rule or policy would have done."),
        "reason_starts": Key(TEXT, "How the reason begins."),
        "arguments": Key(_JSON_VALUE, "What is forwarded, after masking."),
        "result": Key(_JSON_VALUE, "What the model is given of a result or a prompt."),
    }
)
_EXPECT = _either(
    Shape(_read_expected_fields, _EXPECTED_FIELDS.schema),
    refined(_VERDICT, lambda verdict, given: {"verdict": verdict}),
)
_CALL_KEYS = {
    "tool": Key(TEXT, "The tool's name."),
    "arguments": Key(_JSON_VALUE, "An object, or raw JSON text."),
    "stage": Key(choice("stage", lambda: get_args(Stage), {"call": "a call about to run is `mcp`"}), "Default: mcp."),
    "text": Key(TEXT, "On prompt: what the user wrote."),
    "prompt_kind": Key(choice("kind of prompt", lambda: get_args(PromptKind)), "On prompt: who wrote it."),
    "result": Key(_JSON_VALUE, "On result: what the tool returned."),
    "call_id": Key(TEXT, "What a call and its result have in common."),
    "agent": Key(TEXT, "Who calls."),
    "skill": Key(TEXT, "The skill that owns the tool."),
    "context": Key(_OBJECT, "Metadata from the application."),
    "schema": Key(_OBJECT, "The tool's JSON Schema."),
    "destination": Key(TEXT, "On egress: a URL, host or IP."),
    "method": Key(TEXT, "On egress: the method of a request, whose destination is its URL."),
    "addresses": Key(refined(list_of(TEXT), lambda texts, given: list(texts)), "On egress: what it resolved to."),
    "run_id": Key(TEXT, "The agent run."),
    "cost_cents": Key(number_between(0, 10**9), "What the call adds to the run's spend."),
    "at": Key(TEXT, "An RFC 3339 time."),
    "expect": Key(_EXPECT, "A test states the verdict that it expects, as in `expect: deny`.", required=True),
}
_TEST_HINTS = {"verdict": "use `expect`", "args": "use `arguments`", "label": "use `name`"}
_NAME = Key(TEXT, "What the test shows.")


def _expectation(parts: dict[str, Any], given: Field) -> Expectation:
    expect = parts.pop("expect")
    return Expectation(parts, expect, given.line)


def _single_test(parts: dict[str, Any], given: Field) -> PolicyTest:
    name = parts.pop("name", None)
    return PolicyTest((_expectation(parts, given),), name)


_ONE_CALL = refined(record({"name": _NAME, **_CALL_KEYS}, _TEST_HINTS), _single_test)
_CALLS = list_of(refined(record(_CALL_KEYS, _TEST_HINTS), _expectation))
_SEVERAL_CALLS = refined(
    record({"name": _NAME, "calls": Key(_CALLS, "Calls that share one history.", required=True)}),
    lambda parts, given: PolicyTest(**parts),
)


def _read_models(given: Field) -> dict[str, str]:
    entries = given.entries()
    return dict(zip(entries, read_each(TEXT.read, entries.values()), strict=True))


SETTING_KEYS = {
    "name": Key(TEXT, "The policy's name."),
    "default_verdict": Key(
        choice("default verdict", lambda: ("allow", "audit", "deny"), {"block": "use `deny`"}),
        "For a call that no rule matches: allow, audit (the default) or deny.",
    ),
    "shadow_mode": Key(BOOLEAN, "Record what the policy would do, without enforcing it."),
    "timezone": Key(values.ZONE, "The IANA zone of opening hours; the machine's by default."),
    "allowed_tools": Key(
        _ALLOWED_TOOLS, "The only tools that may be called: globs, or a map from agent glob to globs."
    ),
    "tools": Key(TOOLS, "What tools do with their arguments, as {glob: description}."),
    "guards": Key(_GUARDS, "Settings of the guards; `false` turns off ssrf, injection, dlp, arguments and provenance."),
    "on_inbound_deny": Key(
        choice("setting", lambda: ("block", "strip")),
        "When a denied tool is offered to a model: block the request (the default), or strip the tool from it.",
    ),
    "on_response_deny": Key(
        choice("setting", lambda: ("stop", "continue")),
        "When the relay denies all of a reply's calls: end the reply (the default), or tell the model and go on.",
    ),
    "hold_wait_seconds": Key(number_between(0, 86400), "How long the relay and MCP wait for a reviewer."),
    "priced_as": Key(
        Shape(_read_models, lambda: {"type": "object", "additionalProperties": TEXT.schema()}),
        "The model behind each deployment or profile, for its price: {glob: model}, or {glob: free}.",
    ),
    "tests": Key(
        list_of(_either(_SEVERAL_CALLS, _ONE_CALL, {"calls"}), may_be_empty=True),
        "Calls and the decisions that they must get.",
    ),
}
