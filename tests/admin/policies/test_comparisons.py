"""Two policies over past calls, and rules that join a policy from elsewhere."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall.admin import analysis
from callwall.admin.actor import local_admin
from callwall.admin.identity import keys
from callwall.admin.in_force import in_force
from callwall.admin.policies import policies, rules, transfer
from callwall.analysis.replay import steps
from callwall.analysis.replay.simulation import Simulator
from callwall.engine.policy import Policy
from callwall.policy.load.documents import read_document
from callwall.store.log.events import Event
from tests.support.credentials import noise
from tests.support.enforcing import run_sql
from tests.support.management import verdict_of

SECRET = "ghp_" + noise(36)
BOUNDARY = """
- {name: block, tool_target: a, action: BLOCK}
- {name: hold, tool_target: "*", action: QUARANTINE}
"""


@pytest.fixture
def admin(store):
    return local_admin(store)


@pytest.fixture
def call(admin):
    secret = keys.add_key(admin, "bot")[1]
    return lambda tool, **arguments: verdict_of(admin.store, secret, tool, arguments)


def default(admin, *written):
    return policies.create_policy(admin, read_document(list(written)), name="main", is_default=True)


def test_a_draft_is_not_blamed_for_earlier_edits(admin, call):
    policy = default(admin)
    call("a"), call("b")
    rules.add_rule(admin, policy.id, {"label": "no a", "tool": "a", "verdict": "deny"})
    idle = rules.draft_with_rule(admin, policy.id, {"tool": "c", "verdict": "deny"})
    assert analysis.compare(admin, idle, policy.id).changed == 0
    swapped = analysis.compare(admin, read_document([{"tool": "b", "verdict": "deny"}]))
    assert (swapped.newly_stopped, swapped.newly_passed) == (1, 1)
    assert {change.rule_before for change in swapped.changes} == {"no a", None}


_RULE = st.fixed_dictionaries(
    {
        "tool": st.sampled_from(["a", "b", "*", "s.*"]),
        "verdict": st.sampled_from(["allow", "deny", "pending_approval"]),
    },
    optional={"when": st.sampled_from([{"arguments.n": {"eq": value}} for value in (1, True, 2)])},
)


@settings(max_examples=60)
@given(old=st.lists(_RULE, max_size=3), new=st.lists(_RULE, max_size=3))
def test_a_comparison_counts_the_calls_that_the_two_policies_decide_differently(old, new):
    calls = [(tool, {"n": n}) for tool in ("a", "b", "s.c") for n in (1, 2, True)]
    logged = [
        Event(1, "decision", stage="mcp", tool=tool, verdict="audit", cause="default", arguments=json.dumps(arguments))
        for tool, arguments in calls
    ]
    before, after = ([Policy.from_dict(each).evaluate(*call).verdict for call in calls] for each in (old, new))
    comparison = Simulator(read_document(new), read_document(old)).replay(logged)
    assert comparison.changed == sum(map(str.__ne__, before, after))


def test_the_shadow_report_is_of_the_rules_as_they_are_now(admin, call):
    shadow = {"label": "same", "verdict": "deny", "shadow": True}
    policy = default(admin, *(shadow | {"tool": tool} for tool in "abc"), {"tool": "c", "verdict": "deny"})
    for tool in "aabc":
        call(tool)

    def counts():
        found = {entry.rule_id: entry.calls for entry in analysis.shadow_report(admin, policy.id).entries}
        return [found[saved.id] for saved in policy.rules[:3]]

    assert counts() == [2, 1, 0]
    rules.update_rule(admin, policy.rules[0].id, {"label": "renamed"})
    rules.update_rule(admin, policy.rules[1].id, {"tool": "never"})
    assert counts() == [2, 0, 0]


def test_the_shadow_report_counts_what_only_the_whole_call_showed(admin, call):
    rule = {"tool": "a", "when": {"arguments.card": {"contains": "4111"}}, "verdict": "deny", "shadow": True}
    policy = default(admin, rule)
    call("a", card="4111 1111 1111 1111")
    for _ in range(3):
        call("b")
    (entry,) = analysis.shadow_report(admin, policy.id, limit=2).entries
    assert (entry.rule_id, entry.calls) == (policy.rules[0].id, 1)


def test_a_candidate_takes_over_the_keys_of_the_policy_that_it_replaces(admin, call):
    default(admin)
    old = policies.create_policy(admin, read_document([]), name="old")
    key, secret = keys.add_key(admin, "own", policy_id=old.id)
    new = policies.create_policy(admin, read_document({"default_verdict": "deny", "shadow_mode": True}), name="new")
    verdict_of(admin.store, secret, "a"), call("a")
    assert analysis.try_candidate(admin, new.id, old.id).newly_stopped == 1
    assert "judges no call" in in_force(admin, new.id).caveats[0]
    policies.promote(admin, new.id, old.id)
    status = in_force(admin, new.id)
    assert (status.key_ids, status.caveats) == ([key.id], [])
    assert [verdict_of(admin.store, secret, "a"), call("a")] == ["deny", "audit"]


def test_added_rules_keep_their_zone_and_are_checked_with_the_policy(admin, call):
    policy = default(admin, {"tool_target": "a", "action": "BLOCK"})
    exemption = "{tool_target: a, action: ALLOW, condition: {field: arguments.n, operator: EQUALS, value: 1}}"
    hours = "{tool: b, verdict: deny, outside_hours: {start: '09:00', end: '17:00'}}"
    text = f"timezone: Asia/Tokyo\ndefault_verdict: audit\nrules: [{exemption}, {hours}]"
    document = transfer.import_rules(admin, policy.id, text).document
    assert [call("a", n=n) for n in (1, 2)] == ["allow", "deny"]
    assert [rule.hours.timezone for rule in document.rules if rule.hours] == ["Asia/Tokyo"]
    assert transfer.settings_left_out(document, text) == ["its default verdict `audit`"]


def test_a_new_rule_leaves_boundary_rules_in_their_format(admin, call):
    policy = policies.create_policy(admin, transfer.read_text(BOUNDARY), name="main", is_default=True)
    rules.add_rule(admin, policy.id, {"tool": "b", "verdict": "deny"}, index=2)
    transfer.import_rules(admin, policy.id, "{tool_target: c, action: BLOCK}")
    assert [call(tool) for tool in "abcd"] == ["deny", "deny", "deny", "pending_approval"]
    assert transfer.export_policy(admin, policy.id, "boundary").count("BLOCK") == 3
    rules.add_rule(admin, policy.id, {"tool": "a", "verdict": "allow"}, index=4)
    assert call("a") == "deny"


def summary(comparison):
    return [(each.before, each.after) for each in comparison.changes], [(gap.why, gap.guard) for gap in comparison.gaps]


def test_a_trial_says_what_a_masked_or_erased_log_does_and_does_not_tell(admin, call):
    leak = {"tool": "post", "when": {"arguments.text": {"contains": SECRET}}, "verdict": "deny"}
    off = {"guards": {"dlp": {"enabled": False}}}
    policies.create_policy(admin, read_document({"rules": [leak], **off}), name="main", is_default=True)
    assert (call("post", text=SECRET), call("note", text=SECRET), call("note", text="hi")) == ("deny", "audit", "audit")

    def trial(**candidate):
        return summary(analysis.compare(admin, read_document({"rules": [], **candidate})))

    # The log knows what the policy in force decided, though no longer why.
    assert trial(**off) == ([("deny", "audit")], [])
    # A guard that was off would have seen what the log has masked.
    assert trial() == ([], [("masked", "dlp")])
    run_sql(admin.store, "UPDATE events SET arguments = '' WHERE tool = 'note'")
    assert trial(rules=[leak], guards=off["guards"] | {"ssrf": {"allow": ["localhost"]}})[1][0] == ("erased", "ssrf")


def test_a_call_that_a_shared_guard_stopped_is_not_newly_stopped(admin, call):
    guards = {"dlp": {"verdict": "deny"}}
    policies.create_policy(admin, read_document({"rules": [], "guards": guards}), name="main", is_default=True)
    assert (call("post", text=SECRET), call("post", text="hi")) == ("deny", "audit")
    for verdict in ("deny", "allow"):
        draft = read_document({"rules": [{"tool": "post", "verdict": verdict}], "guards": guards})
        assert [(each.after, each.calls) for each in analysis.compare(admin, draft).changes] == [(verdict, 1)]


def test_the_steps_of_a_comparison_grow_to_the_whole(admin, call, monkeypatch):
    default(admin)
    for tool in "abab":
        call(tool)
    draft = read_document([{"tool": "a", "verdict": "deny"}])
    whole = analysis.compare(admin, draft)
    monkeypatch.setattr(steps, "FIRST_SECONDS", -1)
    monkeypatch.setattr(steps, "LATER_SECONDS", -1)
    found = list(analysis.compare_in_steps(admin, draft, None, 1000))
    assert [(each.simulation.changed, each.finished) for each in found] == [
        *zip((1, 1, 2, 2, 2), [False] * 4 + [True], strict=True)
    ]
    assert found[-1].simulation == whole
