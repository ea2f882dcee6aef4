import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall import Policy
from tests.engine import naive

GLOBS = ["*", "a", "a.b", "a.*", "*.b", "*.b.*", "a*", "*b", "a.*.c", "*a*b*", "b.c", "mcp__a__*", "a.b*", "*.b.c"]
TOOLS = ["a", "b", "c", "a.b", "a.c", "b.c", "a.b.c", "x.b", "ab", "mcp__a__b", "mcp__x__b.c", "a.", ".b", "A.b"]
VALUES = [3, 5, 5.0, 7.5, -2, "5", "7.5", "x", "xy", "", True, None, [], [3, 9], ["x", None], {"k": "x"}]


def random_rule(rng, number):
    key, text, limit = rng.choice("pq"), rng.choice(["x", "y", "5"]), rng.choice([3, 5, 7.5])
    choices = rng.sample([3, 5, "x", "5"], 2)
    clause = rng.choice(
        [("eq", limit), ("in", choices), ("gt", limit), ("lt", limit), ("contains", text), ("regex", "^x|5")]
    )
    path = "$" if clause[0] == "contains" and rng.random() < 0.4 else f"$.{key}"
    operator, operand = rng.choice([("gt", limit), ("lte", limit), ("in", [3, "x", "7.5"])])
    optional = {
        "priority": rng.randrange(3),
        "enabled": rng.random() < 0.7,
        "shadow": rng.random() < 0.4,
        "stage": rng.choice(["mcp", "call", "all"]),
        "tool_name_glob": rng.sample(GLOBS, rng.choice([1, 2])),
        "skill_name_glob": rng.choice(["*", "s*", "t"]),
        "agent_scope": rng.choice(["*", "bot*", "ops"]),
        "args_match": {"clauses": [{"path": path, "op": clause[0], "value": clause[1]}]},
        "when": {f"arguments.{rng.choice('pq')}": {rng.choice(["", "not_"]) + operator: operand}},
    }
    chosen = {name: value for name, value in optional.items() if rng.random() < (0.8 if "tool" in name else 0.35)}
    return {"label": f"r{number}", "verdict": rng.choice(["allow", "audit", "pending_approval", "deny"]), **chosen}


def random_call(rng):
    arguments = {key: rng.choice(VALUES) for key in "pq" if rng.random() < 0.85}
    return {
        "tool": rng.choice(TOOLS),
        "arguments": arguments if rng.random() < 0.95 else '{"p": 5',
        "stage": rng.choice(["mcp", "response"]),
        "agent": rng.choice([None, "bot1", "ops"]),
        "skill": rng.choice([None, "s1", "t"]),
    }


@pytest.mark.parametrize("seed", range(8))
def test_the_compiled_engine_equals_a_naive_first_match_reading(seed):
    rng, verdicts = random.Random(seed), set()
    for _ in range(40):
        source = {
            "default_verdict": rng.choice(["allow", "audit", "deny"]),
            "shadow_mode": rng.random() < 0.1,
            "guards": False,
            "rules": [random_rule(rng, number) for number in range(rng.randrange(12))],
        }
        policy = Policy.from_dict(source)
        for _ in range(60):
            call = random_call(rng)
            decision, traced = policy.evaluate(**call), policy.evaluate(**call, trace=True)
            assert (decision.verdict, decision.rule, decision.would_verdict) == naive.decide(source, call), (
                source,
                call,
            )
            assert (traced.verdict, traced.reason) == (decision.verdict, decision.reason)
            assert [step.rule for step in traced.trace if step.outcome != "passed"] == [r.name for r in decision.fired]
            verdicts.add(decision.verdict)
    assert len(verdicts) == 4


ANY_TEXT = st.text(st.characters(), max_size=20) | st.sampled_from(["1e999999", "9" * 5000, "\ud800", "[1", "http://["])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | ANY_TEXT,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["v", "url", "cwd"]) | ANY_TEXT, inner, max_size=3)
    ),
    max_leaves=8,
)
OPERANDS = {
    "eq": True, "in": [1, "2"], "gt": 0.1, "contains": "x", "regex": "x+", "cidr_match": "10.0.0.0/8",
    "host_in": ["*.example.org"], "path_in": ["/srv", "."], "runs": ["rm -r"], "touches": ["~/.ssh"],
    "writes": ["/etc"], "sql_kind": ["ddl"], "sql_table": ["users"],
}  # fmt: skip
SCHEMAS = st.sampled_from(
    [None, {"properties": {"v": {"type": ["number", "boolean", "array", "object"]}}}]
) | st.dictionaries(st.sampled_from(["type", "properties", "items", "anyOf", "$ref", "default", "prefixItems"]), JSON)


@pytest.fixture(scope="module")
def policy_that_reads_everything():
    rules = [
        {"verdict": verdict, "shadow": True, "when": {path: {prefix + op: operand}}}
        for op, operand in OPERANDS.items()
        for verdict, prefix, path in [
            ("deny", "", "arguments.v"),
            ("allow", "", "$.v[*]"),
            ("deny", "not_", "context.v"),
        ]
    ]
    rules += [
        {"verdict": "deny", "shadow": True, "args_match": {"clauses": [{"path": "$", "op": "regex", "value": "x"}]}},
        {"verdict": "deny", "shadow": True, "total": {"path": "arguments.v", "over": 5, "per": "context.v"}},
        {"verdict": "deny", "shadow": True, "unless_after": {"tool": "t", "same": ["arguments.v"]}},
        {"verdict": "sanitize", "sanitize": {"presets": ["pii", "secrets"], "custom": ["x"]}},
    ]
    return Policy.from_dict(rules)


@settings(max_examples=300)
@given(value=JSON, context=JSON, schema=SCHEMAS, form=st.sampled_from(["object", "text", "bare"]))
def test_no_json_value_is_an_error(policy_that_reads_everything, value, context, schema, form):
    arguments = {"object": {"v": value}, "text": json.dumps({"v": value}), "bare": value}[form]
    fields = {"context": {"v": context, "cwd": context}, "schema": schema}
    decision = policy_that_reads_everything.evaluate("t", arguments, trace=True, **fields)
    assert "internal error" not in decision.reason


@given(
    field=st.sampled_from(["tool", "stage", "agent", "context", "schema", "addresses", "cost_cents", "at"]), value=JSON
)
def test_no_json_value_in_any_field_gets_past_a_denial(field, value):
    policy = Policy.from_dict({"verdict": "deny"})
    assert policy.evaluate(**{"tool": "t", field: value}).verdict == "deny"


@pytest.mark.parametrize("seed", range(4))
def test_leaving_out_rules_by_their_values_changes_no_decision(seed, monkeypatch):
    rng, rules = random.Random(seed), []
    for number in range(60):
        key, choices = rng.choice("pq"), rng.sample(rng.choice([[3, 5, -2, 1, 0], ["x", "xy", "5", "", "true"]]), 2)
        op, operand = rng.choice([("eq", choices[0]), ("in", choices)])
        clause = {"args_match": {"clauses": [{"path": f"$.{key}", "op": op, "value": operand}]}}
        forms = [clause, clause, {"when": {f"arguments.{key}": {rng.choice([op, op, op, f"not_{op}"]): operand}}}]
        rules.append(
            random_rule(rng, number) | {"shadow": rng.random() < 0.8, "tool_name_glob": "*"} | rng.choice(forms)
        )
    calls = [random_call(rng) | {"stage": "mcp"} for _ in range(300)]
    monkeypatch.setattr("callwall.engine.shortlist.FEWEST_RULES", 2)
    shortened = Policy.from_dict(rules)
    decisions = [shortened.evaluate(**call, trace=True) for call in calls]
    plan = shortened._index.plan("a", "mcp")
    assert len(plan.shortlist.of({"p": 3, "q": "x"})) < len(plan.rules)
    monkeypatch.setattr("callwall.engine.index.FEWEST_RULES", 1000)
    whole = Policy.from_dict(rules)
    assert decisions == [whole.evaluate(**call, trace=True) for call in calls]
