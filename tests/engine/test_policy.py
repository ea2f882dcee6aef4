from decimal import Decimal

import pytest

from callwall import Policy
from callwall.engine.call import Call

AWS_KEY = "AKIA" + "J7QW2ZP4XN6RT3LM"


def policy_of(*rules, **settings):
    return Policy.from_dict({"guards": False, "rules": list(rules), **settings})


def deny_when(operators, path="arguments.v"):
    return policy_of({"verdict": "deny", "when": {path: operators}})


def clause(op, value, path="$.v"):
    return policy_of({"verdict": "deny", "args_match": {"clauses": [{"path": path, "op": op, "value": value}]}})


@pytest.mark.parametrize(
    ("operators", "denied", "passed"),
    [
        (
            {"gt": 500},
            [501, "500.01", "5e2", " 1", "١", False, {}, [0, [900]], Decimal("500.000000000000000000001")],
            [500, "+500.0", []],
        ),
        ({"gt": 0.1}, ["0.10000000000000000001"], [0.1, "0.1"]),
        ({"in": [7, "x"]}, [7.0, "7", "7.0", " 7", "x", {}], [8, "8", "X", True]),
        ({"eq": False}, [False, 0, 1, "OFF", "yes"], [True, 2, "never"]),
        ({"not_in": ["a"]}, [None, [], ["a", None], "b"], ["a", ["a", "a"]]),
        ({"contains": "rm -r"}, [["rm", "-r"], {"k": {"argv": ["rm", "-r"]}}, True], [{"rm -r": True}, "rm", 5]),
        ({"regex": "^12"}, [123, "12", {"n": 12}], [312, "\ud800"]),
        ({"exists": False}, [None, []], [0, "", False, {}]),
        ({"runs": ["rm -r"]}, [["rm", "-r", 1], ["rm -r x", "ls"], 5, [["rm"]]], [["echo", "rm -r x"], ""]),
    ],
)
def test_a_restricting_condition_fires_on_truth_and_on_doubt(operators, denied, passed):
    policy = deny_when(operators)
    assert [value for value in denied if policy.evaluate("t", {"v": value}).verdict != "deny"] == []
    assert [value for value in passed if policy.evaluate("t", {"v": value}).verdict != "audit"] == []


def test_long_decimals_in_json_text_are_not_rounded():
    assert clause("gt", 500).evaluate("t", '{"v": 500.00000000000000000001}').verdict == "deny"
    assert clause("gt", 500).evaluate("t", '{"v": 1e999}').verdict == "deny"
    assert clause("eq", 500).evaluate("t", '{"v": 5.00e2}').verdict == "deny"


def test_a_path_that_meets_the_wrong_shape_is_unknown():
    policy = deny_when({"gt": 5}, 'arguments["odd.key"].items[*].n')
    verdicts = [
        policy.evaluate("t", {"odd.key": v}).verdict for v in ('{"items": 1}', {"items": {"n": 1}}, {"items": [{}]})
    ]
    assert verdicts == ["deny", "deny", "audit"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ('{"a": {"b": 1, "b": 2}}', "`b` is repeated"),
        ('{"a": -Infinity}', "Infinity"),
        ({"a": [float("nan")]}, "nan"),
        ({"a": object()}, "not a JSON value"),
        ({1: 2}, "key that is not text"),
        ({"a": "é" * 4_200_000}, "8 MB"),
        ({"a": [0] * 5_000_000}, "8 MB"),
        ('{"a":' * 129 + "1" + "}" * 129, "128 levels"),
        ("[" * 100_000, "128 levels"),
    ],
    ids=lambda value: str(value)[:12] if isinstance(value, str) else "",
)
def test_arguments_past_a_limit_or_in_dispute_are_denied_even_in_shadow(arguments, cause):
    decision = policy_of({"verdict": "allow"}, shadow_mode=True).evaluate("t", arguments)
    assert decision.verdict == "deny"
    assert cause in decision.reason


def test_arguments_at_the_depth_limit_pass():
    assert Policy.from_dict({"verdict": "allow"}).evaluate("t", '{"a":' * 128 + "1" + "}" * 128).verdict == "allow"


def test_a_schema_converts_what_rules_see_but_not_what_is_forwarded():
    schema = {
        "properties": {"order": {"anyOf": [{"$ref": "#/$defs/Order"}, {"type": "null"}]}},
        "$defs": {
            "Order": {"type": "OBJECT", "properties": {"lines": {"type": "array", "items": {"type": "integer"}}}}
        },
    }
    sent = {"order": '{"lines": ["1", " 9e2"]}'}
    decision = clause("gt", 100, "$.order.lines[1]").evaluate("t", sent, schema=schema)
    assert (decision.verdict, decision.arguments) == ("deny", sent)


def test_a_declared_default_stands_in_and_a_declared_string_stays_one():
    assert clause("eq", True).evaluate("t", {}, schema={"properties": {"v": {"default": True}}}).verdict == "deny"
    either = {"properties": {"v": {"type": ["string", "number"]}}}
    assert clause("gt", 1).evaluate("t", {"v": "5"}, schema=either).verdict == "audit"


def test_a_secret_spelled_with_escapes_inside_converted_text_is_masked():
    sent = {"v": '["\\u0041' + AWS_KEY[1:] + '"]'}
    decision = Policy.from_dict({"rules": []}).evaluate("t", sent, schema={"properties": {"v": {"type": "array"}}})
    assert (decision.verdict, decision.arguments) == ("sanitize", {"v": ["[REDACTED]"]})


def test_a_held_call_is_masked_by_its_rule_first_and_by_dlp_after():
    rules = [
        {"verdict": "sanitize", "sanitize": {"presets": ["email"]}, "agent_scope": "mailer"},
        {"verdict": "pending_approval", "label": "review"},
    ]
    sent = {"text": f"a@example.org {AWS_KEY}"}
    decision = Policy.from_dict(rules).evaluate("t", sent)
    assert (decision.verdict, decision.rule, decision.guard) == ("pending_approval", "review", None)
    assert decision.arguments == {"text": "[redacted:email] [REDACTED]"}
    assert AWS_KEY in sent["text"]


def test_malformed_arguments_cannot_be_masked():
    assert policy_of({"verdict": "sanitize", "sanitize": {"presets": ["email"]}}).evaluate("t", '{"a').verdict == "deny"


@pytest.mark.parametrize(
    ("at", "verdict"),
    [
        ("2027-03-26T22:00:00+01:00", "audit"),  # Friday, as it opens
        ("2027-03-27T01:59:59+01:00", "audit"),  # still Friday's window
        ("2027-03-27T02:00:00+01:00", "deny"),
        ("2027-03-26T01:00:00+01:00", "deny"),  # Thursday's
        ("2027-04-02T20:00:00Z", "audit"),  # summer time
    ],
)
def test_a_window_across_midnight_belongs_to_the_day_it_opens(at, verdict):
    hours = {"start": "22:00", "end": "02:00", "days": ["fri"]}
    assert (
        policy_of({"verdict": "deny", "outside_hours": hours}, timezone="Europe/Paris").evaluate("t", at=at).verdict
        == verdict
    )


class TestOffers:
    SMALL = {"tool": "pay", "verdict": "allow", "when": {"arguments.amount": {"lt": 5}}}  # noqa: RUF012

    def test_a_denial_waits_for_the_call_only_behind_a_rule_that_could_pass_it(self):
        assert policy_of(self.SMALL, {"verdict": "deny"}).evaluate("pay", stage="inbound").verdict == "audit"
        assert policy_of({"verdict": "deny"}, self.SMALL).evaluate("pay", stage="inbound").verdict == "deny"
        assert (
            policy_of(self.SMALL, {"verdict": "deny", "stage": "inbound"}).evaluate("pay", stage="inbound").verdict
            == "deny"
        )
        for_another = self.SMALL | {"agent_scope": "ops"}
        assert policy_of(for_another, {"verdict": "deny"}).evaluate("pay", stage="inbound", agent="x").verdict == "deny"

    def test_a_tool_that_the_provider_runs_is_judged_when_it_is_offered(self):
        offer = Call("pay", stage="inbound", provider_run=True)
        assert policy_of(self.SMALL, default_verdict="deny").decide(offer).verdict == "deny"
        assert policy_of({"tool": "pay", "verdict": "deny"}).decide(offer).verdict == "deny"
        assert policy_of({"tool": "pay", "verdict": "allow"}, default_verdict="deny").decide(offer).verdict == "allow"

    def test_a_call_rule_for_every_tool_or_a_mask_fails_no_such_offer(self):
        rules = [
            {"tool": "*", "verdict": "deny"},
            {"tool": "pay", "verdict": "sanitize", "sanitize": {"custom": ["a"]}},
        ]
        assert policy_of(*rules).decide(Call("pay", stage="inbound", provider_run=True)).verdict == "audit"

    def test_a_request_without_tools_can_only_overspend(self):
        policy = policy_of({"verdict": "cap_cost", "cap_cost_cents": 5}, {"verdict": "deny"}, default_verdict="deny")
        assert [policy.evaluate(stage="inbound", cost_cents=cost).verdict for cost in (5, 5.01)] == ["audit", "deny"]

    def test_only_tools_that_no_call_could_use_are_never_allowed(self):
        policy = policy_of(
            {"tool": "wipe", "verdict": "deny"},
            {"tool": "db", "verdict": "deny", "when": {"context.env": {"eq": "prod"}}},
            self.SMALL,
            {"tool": ["wipe", "db", "unlisted"], "verdict": "pending_approval"},
            default_verdict="deny",
            allowed_tools=["wipe", "db", "pay", "other"],
        )
        hidden = [tool for tool in ("wipe", "db", "pay", "other", "unlisted") if policy.never_allows(Call(tool))]
        assert hidden == ["wipe", "other", "unlisted"]


def test_the_trace_says_why_each_rule_was_passed_over():
    policy = policy_of(
        {"verdict": "deny", "enabled": False},
        {"verdict": "deny", "tool": "other"},
        {"verdict": "deny", "stage": "response"},
        {"verdict": "deny", "args_match": {"clauses": [{"path": "$.n", "op": "gt", "value": 1}]}},
        {"verdict": "deny", "when": {"arguments.m": {"gt": 1}}},
        {"verdict": "pending_approval", "when": {"arguments.n": {"gt": 1}}, "label": "large"},
        {"verdict": "allow"},
        {"verdict": "deny"},
    )
    decision = policy.evaluate("t", {"n": "lots"}, trace=True)
    assert decision.reason == (
        "`arguments.n` cannot be read for certain as a number. Write it out plainly. "
        "As it stands, rule `large` cannot be ruled out"
    )
    assert [(step.outcome, step.why) for step in decision.trace] == [
        ("passed", "it is switched off"),
        ("passed", "it is for tool `other`"),
        ("passed", "it is for stage `response`"),
        ("passed", "`$.n` is text, and this `gt` reads only a number"),
        ("passed", "`arguments.m` is absent"),
        ("doubt", "`arguments.n` cannot be read for certain as a number"),
        ("fired", "all its matchers hold"),
    ]


def test_an_internal_error_is_a_denial():
    class Hostile(dict):
        def get(self, key):
            raise KeyError(AWS_KEY)

    decision = deny_when({"gt": 1}).evaluate("t", Hostile(v=0))
    assert (decision.verdict, decision.reason) == ("deny", "internal error while judging the call (KeyError)")


def test_ever_new_tool_names_do_not_grow_the_cache():
    policy = policy_of({"verdict": "allow", "tool": "t*"})
    assert all(policy.evaluate(f"t{number}").verdict == "allow" for number in range(30_000))
    assert len(policy._index.plans["mcp"]) < 15_000


def test_a_misspelt_field_is_the_programmer_s_error():
    with pytest.raises(TypeError, match="agnet"):
        policy_of().evaluate("t", agnet="bot")


def test_defaults_come_from_the_member_of_a_union_that_the_value_is():
    members = {
        "Preview": {"properties": {"kind": {"const": "preview"}, "dry": {"default": True}}},
        "Apply": {"properties": {"kind": {"enum": ["apply"]}, "dry": {"default": False}}},
        "Read": {"properties": {"kind": {"const": "read"}}},
    }
    schema = {"$defs": members, "oneOf": [{"$ref": f"#/$defs/{name}"} for name in members]}
    policy = deny_when({"eq": False}, "arguments.dry")
    verdicts = [policy.evaluate("t", {"kind": kind}, schema=schema).verdict for kind in ("preview", "apply", "read")]
    assert verdicts == ["audit", "deny", "audit"]


def test_a_value_outside_its_enum_does_not_hide_the_defaults():
    schema = {"properties": {"mode": {"enum": ["fast"]}, "v": {"default": 9}}}
    assert deny_when({"gt": 5}).evaluate("t", {"mode": "FAST"}, schema=schema).verdict == "deny"


def test_doubt_does_not_end_the_search_among_shadow_rules():
    hold = {"verdict": "pending_approval", "shadow": True, "when": {"arguments.v": {"gt": 1}}}
    policy = policy_of(hold, {"verdict": "deny", "shadow": True})
    assert [policy.evaluate("t", {"v": v}).would_verdict for v in (2, "two")] == ["pending_approval", "deny"]


def test_an_empty_list_holds_no_value_and_an_empty_matcher_holds_for_all():
    policies = [deny_when({"in": []}), clause("in", []), deny_when({"not_in": []})]
    policies += [
        policy_of({"verdict": "deny", "tool_name_glob": []}),
        policy_of({"action": "BLOCK", "tool_target": []}),
    ]
    assert [policy.evaluate("t", {"v": 1}).verdict for policy in policies] == ["audit"] * 2 + ["deny"] * 3


def test_a_schema_that_its_owner_changes_is_read_anew():
    policy, declared = clause("gt", 1), {"type": "string"}
    schema = {"properties": {"v": declared}}
    assert policy.evaluate("t", {"v": "5"}, schema=schema).verdict == "audit"
    declared["type"] = "number"
    assert policy.evaluate("t", {"v": "5"}, schema=schema).verdict == "deny"


def test_tools_that_no_rule_names_share_one_plan():
    index = policy_of({"verdict": "audit", "shadow": True}, {"verdict": "deny", "tool": "a.*"})._index
    assert index.plan("x", "mcp") is index.plan("y.z", "mcp") is not index.plan("a.b", "mcp")
