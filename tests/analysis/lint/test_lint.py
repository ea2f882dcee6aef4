import json
from itertools import product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from callwall.analysis.lint.checks import lint
from callwall.analysis.lint.known_tools import KnownTool, read_tool_list
from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import STAGES, Call
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.policy.load.documents import parse_document, read_document
from tests.support.policies import ARGUMENT_VALUES, RULES, TOOLS, loads


def found(*rules, tools=(), settings=""):
    return lint(parse_document(f"{settings}\nrules: [{', '.join(rules)}]"), tools)


def on_x(tests, verdict="deny"):
    return f"{{tool: t, when: {{$.x: {tests}}}, verdict: {verdict}}}"


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("{tool: 'db.*', verdict: allow}", "{tool: db.drop, verdict: deny}", "hidden"),
        ("{tool: 'db.*', verdict: allow}", "{tool: 'mcp__db__*', verdict: deny}", "hidden"),
        ("{tool: '*.exec', verdict: allow}", "{tool: exec, verdict: deny}", "hidden"),
        ("{tool: t, agent_scope: 'ops-*', verdict: deny}", "{tool: t, agent_scope: ops-1, verdict: allow}", "hidden"),
        ("{verdict: cap_cost, cap_cost_cents: 100}", "{verdict: cap_cost, cap_cost_cents: 500}", "hidden"),
        (on_x("{gt: 100}"), on_x("{gt: 500}", "pending_approval"), "hidden"),
        (on_x("{gt: 100}", "pending_approval"), on_x("{gt: 500}"), "outranked"),
        (on_x("{lte: 500}", "allow"), on_x("{lt: 100}", "audit"), "hidden"),
        (on_x("{in: [a, b]}"), on_x("{eq: a}"), "hidden"),
        (on_x("{not_in: [a]}"), on_x("{not_in: [a, b]}"), "hidden"),
        (on_x("{contains: DROP}"), on_x("{contains: DROP TABLE}"), "hidden"),
        (on_x("{runs: git push}"), on_x("{runs: git push -f}"), "hidden"),
        (on_x("{path_in: /srv}"), on_x("{path_in: /srv/keys}"), "hidden"),
        (on_x("{cidr_match: 10.0.0.0/8}"), on_x("{cidr_match: 10.1.0.0/16}"), "hidden"),
        (on_x("{regex: ^prod}", "allow"), on_x("{eq: production}"), "outranked"),
        (
            on_x("{gt: 100}"),
            "{tool: t, args_match: {clauses: [{path: $.x, op: gt, value: 500}]}, verdict: deny}",
            "hidden",
        ),
    ],
)
def test_a_hidden_rule_is_found_with_the_rule_that_hides_it(first, second, kind):
    assert [(each.kind, each.rule, each.hidden_by) for each in found(first, second)] == [(kind, "#2", ("#1",))]
    assert [each for each in found(second, first) if each.kind == "hidden"] == []


def hours(start, end, verdict="deny"):
    return f"{{tool: t, outside_hours: {{start: '{start}', end: '{end}'}}, verdict: {verdict}}}"


def egress(lists, verdict):
    return f"{{egress: {{{lists}}}, verdict: {verdict}}}"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (on_x("{runs: git}", "allow"), on_x("{runs: 'git push -f|--force'}")),
        (on_x("{runs: 'git push|pull'}"), on_x("{runs: git pull --rebase}", "allow")),
        (on_x("{not_runs: [git, ls]}"), on_x("{runs: npm test}", "allow")),
        (on_x("{runs: git push}"), on_x("{eq: git push origin}", "allow")),
        (on_x("{not_sql_kind: read}"), on_x("{sql_kind: insert}", "pending_approval")),
        (on_x("{sql_table: 'user*'}"), on_x("{sql_table: Users}", "allow")),
        (on_x("{not_path_in: /srv}"), on_x("{path_in: /tmp}", "allow")),
        (on_x("{path_in: '**/keys'}"), on_x("{path_in: /srv/keys/public}", "allow")),
        (on_x("{touches: ~/.ssh}"), on_x("{writes: ~/.ssh/config}", "pending_approval")),
        (on_x("{not_host_in: '*.example.com'}"), on_x("{host_in: example.org}", "allow")),
        (hours("09:00", "17:00"), hours("08:00", "18:00", "allow")),
        (hours("22:00", "06:00"), hours("20:00", "07:00", "allow")),
        (egress("deny: ['*'], allow: [a.example]", "deny"), egress("allow: [b.example]", "allow")),
        (egress("allow: ['*.example.com']", "allow"), egress("deny: [admin.example.com]", "deny")),
    ],
)
def test_a_rule_that_loses_all_that_it_names_is_found(first, second):
    assert [(each.rule, each.hidden_by) for each in found(first, second)] == [("#2", ("#1",))]


def test_each_entry_of_a_list_may_be_taken_by_another_rule():
    rules = on_x("{eq: a}"), on_x("{eq: b}")
    assert [each.hidden_by for each in found(*rules, on_x("{in: [a, b]}", "allow"))] == [("#1", "#2")]
    assert found(*rules, on_x("{in: [a, b, c]}", "allow")) == []


@pytest.mark.parametrize(
    "rules",
    [
        # Its steps make a model's call pair with its run, which decides how often a cost is counted.
        (
            "{verdict: cap_cost, cap_cost_cents: 5}",
            "{verdict: cap_cost, cap_cost_cents: 5, sequence: {steps: [{match: t}]}}",
        ),
        # With no agent, the denial before it waits for the call, and this one refuses the offer.
        (
            on_x("{eq: 1}", "allow"),
            "{agent_scope: 'ops-*', verdict: deny}",
            "{agent_scope: ops-1, stage: inbound, verdict: deny}",
        ),
    ],
)
def test_a_rule_that_still_sways_a_decision_is_not_called_removable(rules):
    assert [each.kind for each in found(*rules) if each.position == len(rules)] == ["outranked"]


def test_a_rule_whose_count_another_may_read_is_not_called_removable():
    counting = "{tool: t, agent_scope: bot, total: {path: $.x, over: 5}, verdict: %s}"
    findings = found(counting % "allow", "{tool: t, verdict: deny}", counting % "deny")
    assert [(finding.kind, finding.rule) for finding in findings] == [("outranked", "#3")]


def test_several_rules_can_hide_one_between_them():
    (finding,) = found("{tool: a, verdict: allow}", "{tool: b, verdict: allow}", "{tool: [a, b], verdict: deny}")
    assert finding.hidden_by == ("#1", "#2")


@pytest.mark.parametrize(
    "rules",
    [
        (on_x("{gt: 500}"), on_x("{gt: 100}", "pending_approval")),
        (on_x("{gt: 100}"), on_x("{gte: 100}", "audit")),
        (on_x("{gt: 100, lt: 500}"), on_x("{gte: 5, lte: 5}")),
        ("{tool: t, args_match: {clauses: [{path: $.x, op: gt, value: 100}]}, verdict: deny}", on_x("{gt: 100}")),
        ("{tool: t, verdict: deny, shadow: true}", "{tool: t, verdict: allow}"),
        ("{tool: t, verdict: deny, enabled: false}", "{tool: t, verdict: allow}"),
        ("{verdict: cap_cost, cap_cost_cents: 100}", "{tool: t, verdict: deny}"),
        ("{tool: t, stage: mcp, verdict: allow}", "{tool: t, verdict: deny}"),
        ("{tool: t, stage: inbound, verdict: deny}",),
        (on_x("{runs: git push}"), on_x("{runs: git}", "allow")),
        (on_x("{runs: git status}", "allow"), on_x("{runs: git}")),
        (on_x("{not_runs: git status}"), on_x("{runs: git}", "allow")),
        (on_x("{runs: 'a*'}"), on_x("{runs: '* --force'}", "pending_approval")),
        (on_x("{not_path_in: /srv}"), on_x("{path_in: /srv/keys}", "pending_approval")),
        (on_x("{not_path_in: /srv/app}"), on_x("{path_in: /srv}", "allow")),
        (on_x("{not_sql_kind: [read, insert]}"), on_x("{sql_kind: insert}", "pending_approval")),
        (on_x("{runs: git, not_runs: git}"),),
        (hours("08:00", "18:00"), hours("09:00", "17:00", "pending_approval")),
        (egress("deny: ['*'], allow: ['*.example.com']", "deny"), egress("allow: [a.example.com]", "allow")),
        (egress("deny: ['*'], allow: [10.0.0.0/8]", "deny"), egress("allow: [wiki.example]", "allow")),
        ("{tool: t, when: {'$.x[*]': {gt: 500, lt: 100}}, verdict: deny}",),
    ],
)
def test_a_sound_policy_is_silent(rules):
    assert found(*rules) == []


@pytest.mark.parametrize(
    "tests",
    [
        "{gt: 500, lt: 100}",
        "{gt: 5, lte: 5}",
        "{eq: a, not_in: [a, b]}",
        "{in: [1, 2], gt: 2}",
        "{exists: false, eq: 1}",
        "{sql_kind: read, not_sql_kind: [read, ddl]}",
        "{host_in: a.example.com, not_host_in: '*.example.com'}",
        "{contains: password, not_contains: pass}",
    ],
)
def test_contradictions(tests):
    assert [finding.kind for finding in found(on_x(tests, "allow"))] == ["contradiction"]


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("{stage: egress, verdict: sanitize, sanitize: {presets: [email]}}", "does nothing at stage `egress`"),
        ("{tool: a, sequence: {steps: [{match: b}]}, verdict: deny}", "not among its tools"),
        ("{stage: call, sequence: {steps: [{match: b, egress: true}]}, verdict: deny}", "a connection"),
        ("{tool: 'bash|sh', verdict: deny}", "that very punctuation"),
        ("{tool: 'delete_.*', verdict: deny}", "that very punctuation"),
    ],
)
def test_idle_rules(rule, said):
    (finding,) = found(rule)
    assert finding.kind == "idle" and said in finding.message


def test_a_rule_cannot_let_through_a_tool_that_is_not_listed():
    rules = [f"{{tool: {tool}, verdict: allow}}" for tool in ("mcp__crm__find", "refund")]
    (finding,) = found(*rules, "{tool: wipe, verdict: deny}", settings="allowed_tools: ['crm.*']")
    assert (finding.rule, finding.kind) == ("#2", "idle")


def test_a_stage_that_fails_whole_requests():
    (held,) = found("{tool_name_glob: wipe, verdict: pending_approval}")
    assert (held.kind, held.fails, held.proof["stage"]) == ("whole_request", True, "inbound")
    (denied,) = found("{tool_name_glob: wipe, verdict: deny}")
    assert not denied.fails and "on_inbound_deny" in denied.hint
    assert found("{tool_name_glob: wipe, verdict: deny}", settings="on_inbound_deny: strip") == []
    assert found(on_x("{eq: 1}", "allow"), "{tool_name_glob: t, verdict: deny}") == []


SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"type": "string"},
        "to": {"type": "array", "items": {"$ref": "#/$defs/person"}},
        "extra": {"type": "object"},
        "order": {"type": "object", "properties": {"currency": {"enum": ["EUR", "USD"]}}},
        "cmd": {"type": "string"},
    },
    "$defs": {"person": {"type": "object", "properties": {"email": {"type": "string"}}}},
}
LISTS = {
    "mcp": {"jsonrpc": "2.0", "result": {"tools": [{"name": "refund", "inputSchema": SCHEMA}]}},
    "openai": [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}],
    "anthropic": {"tools": [{"name": "refund", "input_schema": SCHEMA}]},
    "gemini": [{"functionDeclarations": [{"name": "refund", "parameters": SCHEMA}]}],
}


def tools_of(kind, server=None):
    return read_tool_list(json.dumps(LISTS[kind]).encode("utf-16"), "tools.json", server)


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize(
    ("rule", "hint"),
    [
        ("tool: refnud", "did you mean `refund`?"),
        ("tool: refund, when: {arguments.amout: {gt: 1}}", "did you mean `amount`?"),
        ("tool: refund, when: {'arguments.to[*].mail': {eq: a}}", "did you mean `email`?"),
        ("tool: refund, when: {arguments.to.email: {eq: a}}", "[*]"),
        ("tool: refund, when: {arguments.currency: {eq: EUR}}", "did you mean `order.currency`?"),
        ("tool: refund, when: {arguments.order.currency: {eq: eur}}", "did you mean `EUR`?"),
        ("tool: refund, when: {arguments.order.currency: {in: [EUR, BTC]}}", None),
        ("tool: refund, when: {arguments.script: {runs: rm}}", "did you mean `cmd`?"),
        ("tool: refund, when: {arguments.amount_in_whole_cents: {gt: 1}}", "did you mean `amount`?"),
        ("tool: refund, total: {path: arguments.Amount, over: 1}", "did you mean `amount`?"),
        ("tool: refund, args_match: {clauses: [{path: $.amount, op: gt, value: 1}]}", "numbers in text"),
        ("tool: [refund, pay_back], when: {'arguments.to[*].email': {eq: a}, $.extra.any: {eq: 1}}", None),
    ],
)
def test_names_and_paths_are_checked_against_known_tools(kind, rule, hint):
    findings = found(f"{{{rule}, verdict: deny}}", tools=tools_of(kind))
    assert [hint in finding.hint for finding in findings] == ([True] if hint else [])


def test_a_near_miss_is_found_among_many_tools():
    tools = [KnownTool(f"server{number % 30}.tool{number}") for number in range(600)] + [KnownTool("shop.refund")]
    rules = ["{tool: shop.refnud, verdict: deny}", "{tool: ['*.refund', 'server1*', '*ol59*'], verdict: audit}"]
    assert [finding.hint for finding in found(*rules, tools=tools)] == ["did you mean `shop.refund`?"]


def test_an_mcp_list_fits_any_server_unless_one_is_named():
    assert found("{tool: shop.refund, verdict: deny}", tools=tools_of("mcp")) == []
    assert found("{tool: shop.refunt, verdict: deny}", tools=tools_of("mcp"))[0].hint == "did you mean `shop.refund`?"
    assert found("{tool: shop.refund, verdict: deny}", tools=tools_of("mcp", "bank"))[0].kind == "unknown_tool"


@pytest.mark.parametrize("raw", [b"{", b"{}", b"[1]", b"\xff\xff\xff"])
def test_a_bad_tool_list(raw):
    with pytest.raises(UserError, match=r"tools\.json"):
        read_tool_list(raw, "tools.json")


def many_calls():
    random = Random(0)
    for value, tool in product(ARGUMENT_VALUES, TOOLS):
        stage = random.choice((*STAGES, "mcp", "mcp"))
        yield Call(
            random.choice([tool] * 9 + [""]),
            random.choice([{"x": value}] * 9 + ["{broken"]),
            stage,
            agent=random.choice([None, "ops-1", "ops-2", "guest"]),
            skill=random.choice([None, "web"]),
            context={"x": random.choice([value, *ARGUMENT_VALUES[:9]])},
            destination=random.choice(["10.1.1.1", "a.example.com", "b.example.com"]) if stage == "egress" else None,
            run_id=random.choice("rs"),
            cost=random.choice([0, 0, 0, 500_000]),
            at=1_799_000_000_000_000 + random.randrange(7 * 86400) * 1_000_000,
            provider_run=stage == "inbound" and random.random() < 0.2,
        )


CALLS = sorted(many_calls(), key=lambda call: call.at)


def decisions(document):
    judged = map(DryRun(Policy(document)).decide, CALLS)
    return [(decision.verdict, decision.rule, decision.would_verdict, decision.arguments) for decision in judged]


# Rules drawn apart seldom hide each other, so half of the policies end in a rule that builds on an earlier one.
POLICIES = st.lists(RULES, min_size=2, max_size=6) | st.builds(
    lambda others, first, more: [*others, first, first | more], st.lists(RULES, max_size=3), RULES, RULES
).filter(lambda rules: loads(rules[-1]))


def test_removing_a_hidden_rule_never_changes_a_decision():
    removed = []

    @settings(max_examples=250)
    @given(POLICIES, st.sampled_from(["deny", "audit"]))
    def check(rules, default):
        document = read_document({"rules": rules, "default_verdict": default, "guards": False})
        for finding in lint(document, strict=True):
            if finding.kind == "hidden":
                others = tuple(rule for rule in document.rules if rule.position != finding.position)
                assert decisions(structs.replace(document, rules=others)) == decisions(document)
                removed.append(finding)

    check()
    assert len(removed) > 50


def test_no_pair_of_conditions_is_wrongly_called_hidden():
    operands = {"gt": [1, 5], "lte": [1, 5], "in": [[5], [5, "a"], ["a", True]], "contains": ["a", "ab"]}
    operands |= {
        "runs": ["git", "git push"],
        "path_in": ["/srv", "/srv/keys"],
        "host_in": ["10.0.0.0/8", "10.1.0.0/16"],
    }
    tests = [{no + op: value} for op in operands for value in operands[op] for no in ("", "not_")] + [{"exists": True}]
    matchers = [{"when": {"$.x": test}} for test in tests]
    for op in ("gt", "in", "contains"):
        matchers += [{"args_match": {"clauses": [{"path": "$.x", "op": op, "value": value}]}} for value in operands[op]]
    calls = [Call("t", {"x": value}) for value in ARGUMENT_VALUES] + [Call("t", "{broken")]
    hidden = 0
    for first, second in product(matchers, repeat=2):
        for verdicts in product(("allow", "pending_approval"), ("audit", "pending_approval", "deny")):
            rules = [{**first, "verdict": verdicts[0]}, {**second, "verdict": verdicts[1]}]
            document = read_document({"rules": rules, "guards": False})
            if any(finding.kind == "hidden" for finding in lint(document)):
                hidden += 1
                both, one = Policy(document), Policy(structs.replace(document, rules=document.rules[:1]))
                assert [both.decide(call).reason for call in calls] == [one.decide(call).reason for call in calls], (
                    rules
                )
    assert hidden > 100


@pytest.mark.parametrize(
    ("op", "entries", "plain_values"),
    [
        ("runs", ["git", "git push", "git push|pull", "g*", "rm"], ["git", "git push", "git pull", "go", "rm"]),
        ("path_in", ["/a", "/a/b", "/ab", "**/b", "/"], ["/a", "/a/c", "/a/b", "/ab", "/c/b", "/c"]),
        (
            "host_in",
            ["a.example", "*.a.example", "b.a.example", "10.0.0.0/8", "10.1.0.0/16", "*"],
            ["a.example", "b.a.example", "c.a.example", "10.1.0.1", "10.2.0.1", "c.example"],
        ),
        ("sql_table", ["a", "a*", "ab", "s.a"], [f"SELECT 1 FROM {table}" for table in ("t.a", "s.a", "t.ab", "t.ac")]),
    ],
)
def test_a_rule_that_is_called_outranked_decides_no_plain_value(op, entries, plain_values):
    rules = [
        {"when": {"$.x": {no + op: entry}}, "verdict": verdict}
        for no, entry, verdict in product(("", "not_"), entries, ("allow", "deny"))
    ]
    reported = 0
    for pair in product(rules, repeat=2):
        document = read_document({"rules": list(pair), "guards": False})
        if lint(document):
            reported += 1
            assert "#2" not in {Policy(document).evaluate("t", {"x": value}).rule for value in plain_values}, pair
    assert reported > len(rules)
