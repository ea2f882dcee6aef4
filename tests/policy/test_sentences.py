import pytest

from callwall.policy.load.documents import parse_document
from callwall.policy.write.sentences import describe_list_rule, describe_rule


@pytest.mark.parametrize(
    ("rule", "sentence"),
    [
        ("{verdict: audit, enabled: false}", "Allow and record any use of any tool (disabled)."),
        (
            "{tool: refund, agent_scope: bot, when: {arguments.amount: {gt: 500.00}}, verdict: pending_approval}",
            "Hold for approval calls to `refund` by `bot` when `arguments.amount` is over 500.",
        ),
        (
            "{egress: {deny: ['*'], allow: [a.example]}, verdict: deny}",
            "Deny connections made by any tool to any host, except `a.example`.",
        ),
        (
            "{tool: [a, b], outside_hours: {start: '08:30', end: '19:00', days: [mon]}, verdict: deny, shadow: true}",
            "Deny calls to `a` or `b` outside 08:30 to 19:00 on Mon (in shadow).",
        ),
        (
            "{sequence: {window_seconds: 600, steps: [{match: mail, min_count: 3}], per: agent}, verdict: deny}",
            "Deny any use of any tool when the agent reaches 3 calls to `mail` within 10 minutes.",
        ),
        (
            "{verdict: cap_cost, cap_cost_cents: 250}",
            "Deny any use of any tool when the spend of the run goes over $2.50.",
        ),
    ],
)
def test_sentences(rule, sentence):
    assert describe_rule(parse_document(rule).rules[0]) == sentence


@pytest.mark.parametrize(
    ("action", "operator", "meaning"),
    [
        ("BLOCK", "IN_LIST", "a deny-list"),
        ("BLOCK", "NOT_IN_LIST", "an allow-list"),
        ("ALERT", "IN_LIST", "stops nothing"),
    ],
)
def test_what_a_list_rule_does(action, operator, meaning):
    rule = f"{{action: {action}, condition: {{field: arguments.x, operator: {operator}, value: [a]}}}}"
    assert meaning in describe_list_rule(parse_document(rule).rules[0])
