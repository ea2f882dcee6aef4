from contextlib import suppress

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from msgspec import structs

from callwall.engine.policy import Policy
from callwall.policy.boundary_format import is_boundary
from callwall.policy.faults import PolicyError
from callwall.policy.glob_relations import ToolIndex, globs_overlap, tool_glob_covers
from callwall.policy.globs import Globs
from callwall.policy.load.boundary import BOUNDARY_KEYS
from callwall.policy.load.conditions import OPERATORS
from callwall.policy.load.documents import DOCUMENT_KEYS, parse_document, read_document, read_rule
from callwall.policy.load.json_schema import policy_schema
from callwall.policy.load.rules import RULE_KEYS
from callwall.policy.source_text import parse_source
from callwall.policy.templates import template_names, template_text
from callwall.policy.write.documents import (
    boundary_data,
    document_data,
    document_yaml,
    gateway_data,
    rule_data,
    yaml_text,
)
from callwall.policy.write.sentences import describe_rule
from callwall.readers.json_text import write_json
from tests.support.policies import BOUNDARY_RULES, RULES

VALIDATOR = Draft202012Validator(policy_schema())
KEYS = st.sampled_from(
    sorted({*DOCUMENT_KEYS, *RULE_KEYS, *BOUNDARY_KEYS, *OPERATORS, "arguments.x", "steps", "start"})
)
ODD = st.sampled_from([None, "", "{}", "deny", "\0", "\ud800", "*", "$", 10**500, -1, float("inf"), b"x", (), {1: 2}])
ANYTHING = st.recursive(
    ODD | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text() | st.text("-:#&*!<~0e.x \n'\"yn"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)
DOCUMENTS = st.fixed_dictionaries(
    {"rules": st.lists(RULES | BOUNDARY_RULES, max_size=4), "default_verdict": st.just("deny")},
    optional={
        "name": st.text(min_size=1),
        "shadow_mode": st.booleans(),
        "allowed_tools": st.sampled_from([[], ["a.*"], {}, {"ops": ["a"], "*": []}]),
        "guards": st.sampled_from([False, {"dlp": {"presets": ["pii"], "verdict": "deny"}, "allowed_tools": False}]),
        "hold_wait_seconds": st.just(1.5),
        "tests": st.builds(lambda value: [{"arguments": {"x": value}, "expect": {"rule": None}}], JSON),
    },
)


def placeless(document):
    rules = tuple(structs.replace(rule, file=None, line=None) for rule in document.rules)
    tests = tuple(
        structs.replace(test, calls=tuple(structs.replace(call, line=None) for call in test.calls))
        for test in document.tests
    )
    return structs.replace(document, rules=rules, tests=tests)


def mutated(value, data):
    """The value with one part of it replaced."""
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 7)):
        copy = value.copy()
        key = data.draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
        copy[key] = mutated(copy[key], data)
        return copy
    return data.draw(ANYTHING)


def assert_usable(document):
    assert placeless(parse_document(document_yaml(document))) == placeless(document)
    assert all(describe_rule(rule).endswith(".") for rule in document.rules)
    assert "internal error" not in Policy(document).evaluate("db.read", {"x": 1}, trace=True).reason


@given(DOCUMENTS)
def test_writing_then_reading_is_the_identity(data):
    document = read_document(data)
    assert_usable(document)
    for spell in (rule_data, gateway_data):
        assert placeless(parse_document(write_json(document_data(document, spell)))) == document


@given(RULES | BOUNDARY_RULES)
def test_the_boundary_format_says_its_own_rules_and_no_others(data):
    rule = read_rule(data)
    written = boundary_data(rule)
    assert read_rule(written) == rule if is_boundary(rule) else written is None


@given(JSON)
@example("“quoted”")
def test_any_json_value_survives_as_yaml_and_as_json(value):
    assume(value is not None)
    assert parse_source(yaml_text([value]), "p").value == [value]
    assert parse_source(write_json(value), "p").value == value


@settings(max_examples=300)
@given(DOCUMENTS, st.data())
def test_damaged_data_is_refused_or_works(document, data):
    damaged = mutated(document, data)
    try:
        loaded = read_document(damaged)
    except PolicyError as error:
        assert error.faults and str(error)
    else:
        assert_usable(loaded)


@settings(max_examples=300)
@given(
    st.sampled_from(template_names()),
    st.integers(0, 9999),
    st.integers(0, 9),
    st.text("-:*&[]{}'\"\\\t\n !<\0a", max_size=3),
)
def test_damaged_text_raises_nothing_but_policy_error(name, at, removed, inserted):
    text = template_text(name)
    at %= len(text)
    with suppress(PolicyError):
        assert parse_document(text[:at] + inserted + text[at + removed :]).default_verdict


@given(st.binary(max_size=30))
def test_any_bytes_raise_nothing_but_policy_error(raw):
    with suppress(PolicyError):
        assert parse_document(raw).default_verdict


@settings(max_examples=50)
@given(DOCUMENTS)
def test_the_schema_takes_what_the_loader_takes(data):
    assert list(VALIDATOR.iter_errors(data)) == []


@pytest.mark.parametrize(
    "policy",
    [
        {"verdict": "nope"},
        [{"verdict": "deny", "tol": "a"}],
        {"rules": [{"action": "BLOCK", "when": {}}]},
        {"rulez": []},
    ],
)
def test_the_schema_refuses_mistakes(policy):
    Draft202012Validator.check_schema(VALIDATOR.schema)
    assert not VALIDATOR.is_valid(policy)


GLOB = st.lists(st.sampled_from(["*", "*", "a", "b", ".", "*."]), min_size=1, max_size=4).map("".join)


@settings(max_examples=300)
@given(GLOB, GLOB, st.sampled_from(["", "a", "b", "a.b", "."]))
def test_glob_relations_agree_with_matching(outer, inner, filler):
    for name in (inner.replace("*", filler), inner.removeprefix("*.")):
        if Globs([inner]).match(name):
            assert Globs([outer]).match(name) or not tool_glob_covers(Globs([outer]), inner)
            assert globs_overlap(outer, inner) or not Globs([outer]).match(name)
        if "*" not in name and name:
            index = ToolIndex([read_rule({"tool": outer, "verdict": "deny"})])
            assert any(index.overlapping([name])) == Globs([outer]).match(name)
