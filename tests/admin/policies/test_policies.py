from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall.admin import events
from callwall.admin.actor import local_admin
from callwall.admin.errors import Conflict, Invalid, NotFound
from callwall.admin.identity import keys
from callwall.admin.policies import catalog, dry_runs, policies, revisions, rules, tools, transfer, versions
from callwall.engine.call import Call
from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import parse_document, read_document
from callwall.policy.model import Document
from callwall.policy.templates import template_names
from callwall.store import open_store
from tests.support.management import judged, verdict_of

BOUNDARY = """
- {name: note it, tool_target: "*", action: ALERT}
- name: big refunds
  tool_target: refund
  condition: {field: arguments.amount, operator: GREATER_THAN, value: 100}
  action: QUARANTINE
"""


def labels(policy):
    return [saved.rule.label for saved in policy.rules]


def test_each_edit_governs_the_next_call_and_is_logged(admin, policy):
    _, key = keys.add_key(admin, "bot")
    assert verdict_of(admin.store, key, "mail.send") == "audit"
    _, added = rules.add_rule(admin, policy.id, {"tool": "mail.*", "verdict": "deny"})
    assert judged(admin.store, key, "mail.send").decision.rule == str(added.id)
    rules.update_rule(admin, added.id, {"verdict": "allow"})
    assert verdict_of(admin.store, key, "mail.send") == "allow"
    rules.delete_rule(admin, added.id)
    assert verdict_of(admin.store, key, "mail.send") == "audit"
    changes = [event for event in events.find_events(admin).items if event.action.startswith("rule.")]
    assert [(event.action, event.author, event.details["version"]) for event in changes] == [
        ("rule.delete", admin.name, 4),
        ("rule.update", admin.name, 3),
        ("rule.add", admin.name, 2),
    ]
    assert events.verify_log(admin).ok


def test_equal_priorities_are_tried_in_the_order_of_ids(admin, policy):
    _, late = rules.add_rule(admin, policy.id, {"label": "late", "verdict": "deny", "priority": 5})
    saved, _ = rules.update_rule(admin, late.id, {"priority": 20})
    assert labels(saved) == ["reads", "writes", "late", "rest"]


def test_an_update_keeps_what_it_does_not_name(admin, policy):
    fields = {
        "tool": "db.query",
        "when": {"arguments.sql": {"sql_kind": ["ddl"]}},
        "verdict": "sanitize",
        "sanitize_json": '{"presets": ["email"]}',
    }
    _, before = rules.add_rule(admin, policy.id, fields)
    _, after = rules.update_rule(admin, before.id, {"verdict": "deny", "tool_name_glob": "db.*"})
    assert (after.rule.tools, after.rule.stage, after.rule.sanitize) == (("db.*",), "call", None)
    assert after.rule.conditions == before.rule.conditions
    assert rules.update_rule(admin, before.id, {"when": None})[1].rule.conditions == ()
    assert rules.update_rule(admin, before.id, {"verdict": "audit"}, replace=True)[1].rule.tools == ()
    with pytest.raises(PolicyError, match="needs `cap_cost_cents`"):
        rules.update_rule(admin, before.id, {"verdict": "cap_cost"})


def test_true_in_place_of_one_is_a_change(admin, policy):
    saved, rule = rules.add_rule(admin, policy.id, {"when": {"arguments.x": {"eq": 1}}, "verdict": "deny"})
    after, changed = rules.update_rule(admin, rule.id, {"when": {"arguments.x": {"eq": True}}})
    assert changed.rule.conditions[0].value is True
    assert versions.diff_versions(admin, policy.id, saved.version, after.version).changed == [rule.id]


def test_a_refused_or_idle_edit_makes_no_version(admin, policy):
    with pytest.raises(PolicyError, match="unknown verdict"):
        rules.add_rule(admin, policy.id, {"verdict": "dney"})
    exemption = {"tool_target": "x", "action": "ALLOW", "condition": {"field": "$.a", "operator": "EQUALS", "value": 1}}
    with pytest.raises(PolicyError, match="stops nothing"):
        rules.add_rule(admin, policy.id, exemption)
    rules.update_rule(admin, policy.rules[0].id, {"verdict": "allow"})
    assert policies.update_policy(admin, policy.id, {"shadow_mode": False}).version == 1


def test_two_editors_cannot_overwrite_each_other(admin, policy):
    first, second, _ = policy.rules
    rules.update_rule(admin, first.id, {"notes": "mine"}, policy.version)
    stale_edits = (
        lambda: rules.update_rule(admin, first.id, {"notes": "yours"}, policy.version),
        lambda: rules.update_rule(admin, first.id, {"notes": "yours"}, updated_at=first.updated_at),
        lambda: rules.delete_rule(admin, first.id, policy.version),
        lambda: rules.move_rule(admin, second.id, 0, policy.version),
        lambda: policies.update_policy(admin, policy.id, {"shadow_mode": True}, policy.version),
        lambda: policies.delete_policy(admin, policy.id, policy.version),
        lambda: versions.revert(admin, policy.id, 1, policy.version),
        lambda: transfer.import_rules(admin, policy.id, "[]", replace=True, version=policy.version),
    )
    for edit in stale_edits:
        with pytest.raises(Conflict) as refused:
            edit()
        assert refused.value.code == "stale_version"
    saved, _ = rules.update_rule(admin, second.id, {"notes": "another rule"}, policy.version)
    assert [each.rule.notes for each in saved.rules] == ["mine", "another rule", None]


def test_editors_in_separate_processes_lose_nothing(admin, policy, monkeypatch):
    class NoLocks(dict):
        def __missing__(self, workspace):
            return revisions.threading.Lock()

    monkeypatch.setattr(revisions, "_editing", NoLocks())
    with ThreadPoolExecutor(6) as pool:
        added = list(
            pool.map(lambda n: rules.add_rule(admin, policy.id, {"label": f"r{n}", "verdict": "deny"})[1], range(12))
        )
    saved = policies.get_policy(admin, policy.id)
    assert saved.version == 13
    assert [saved.rule(each.id).rule.label for each in added] == [f"r{n}" for n in range(12)]


def test_revert_brings_back_rules_with_their_ids(admin, policy):
    gone = policy.rules[1].id
    rules.delete_rule(admin, gone)
    _, added = rules.add_rule(admin, policy.id, {"label": "new", "verdict": "deny"})
    policies.update_policy(admin, policy.id, {"name": "renamed", "default_verdict": "deny"})
    diff = versions.diff_versions(admin, policy.id, 1, 4)
    assert (diff.added, diff.removed, diff.settings) == ([added.id], [gone], ["default_verdict", "name"])
    assert {"-default_verdict: audit", "+default_verdict: deny", "-  label: writes"} <= set(diff.text.splitlines())

    reverted = versions.revert(admin, policy.id, 1)
    assert (reverted.version, reverted.name, reverted.default_verdict) == (5, "renamed", "audit")
    assert [each.id for each in reverted.rules] == [each.id for each in policy.rules]
    assert versions.get_version(admin, policy.id, 4).default_verdict == "deny"
    assert [each.version for each in versions.list_versions(admin, policy.id, before=4, limit=2)] == [3, 2]
    assert rules.add_rule(admin, policy.id, {"verdict": "deny"})[1].id > added.id
    with pytest.raises(NotFound, match="no version 9"):
        versions.revert(admin, policy.id, 9)


@settings(max_examples=25)
@given(
    priorities=st.lists(st.sampled_from([-5, 0, 1, 2, 40, 10**10 + 1]), min_size=1, max_size=5),
    moves=st.lists(st.tuples(st.none() | st.integers(0, 4), st.integers(-1, 7)), max_size=4),
)
def test_a_rule_lands_where_it_is_put(priorities, moves):
    admin = local_admin(open_store())
    written = [{"label": str(n), "verdict": "deny", "priority": priority} for n, priority in enumerate(priorities)]
    policy = policies.create_policy(admin, read_document({"rules": written}), name="moved")
    expected = labels(policy)
    for which, index in moves:
        if which is None:
            label = f"new {len(expected)}"
            policy, _ = rules.add_rule(admin, policy.id, {"label": label, "verdict": "deny"}, index=index)
        else:
            label = expected.pop(which % len(expected))
            policy = rules.move_rule(admin, policy.rules[which % len(policy.rules)].id, index)
        expected.insert(max(index, 0), label)
        assert labels(policy) == expected
    policies.delete_policy(admin, policy.id)


def test_reordering_names_every_rule_once(admin, policy):
    ids = [each.id for each in policy.rules]
    assert labels(rules.reorder_rules(admin, policy.id, ids[::-1])) == ["rest", "writes", "reads"]
    assert versions.diff_versions(admin, policy.id, 1, 2).reordered
    with pytest.raises(Invalid, match="each of the policy's 3 rules once"):
        rules.reorder_rules(admin, policy.id, [ids[0], *ids[:2]])


def test_a_policy_with_keys_stays(admin, policy):
    key, _ = keys.add_key(admin, "bot", policy_id="support")
    with pytest.raises(Conflict, match="cannot be deleted while keys"):
        policies.delete_policy(admin, policy.id)
    with pytest.raises(Conflict, match="`support` cannot be disabled while keys"):
        policies.update_policy(admin, policy.id, {"enabled": False})
    keys.revoke_key(admin, key.id)
    policies.update_policy(admin, policy.id, {"enabled": False})
    with pytest.raises(Conflict, match="is disabled"):
        keys.add_key(admin, "late", policy_id=policy.id)
    policies.delete_policy(admin, policy.id)
    with pytest.raises(NotFound):
        rules.get_rule(admin, policy.rules[0].id)
    assert policies.create_policy(admin, Document(name="support")).id != policy.id


def test_there_is_one_default_and_a_key_may_name_another(admin, policy):
    _, plain = keys.add_key(admin, "plain")
    pinned, pinned_secret = keys.add_key(admin, "pinned", policy_id=policy.id)
    policies.create_policy(admin, Document(name="shut", default_verdict="deny"), is_default=True)
    assert [(each.is_default, each.version) for each in policies.list_policies(admin)] == [(False, 2), (True, 1)]
    assert [verdict_of(admin.store, key, "crm.read") for key in (plain, pinned_secret)] == ["deny", "allow"]
    keys.set_key_policy(admin, pinned.id, None)
    assert verdict_of(admin.store, pinned_secret, "crm.read") == "deny"
    with pytest.raises(Conflict, match="already a policy `shut`"):
        policies.update_policy(admin, policy.id, {"name": "shut"})


def test_import_and_export_in_each_format(admin, policy):
    imported = policies.create_policy(admin, transfer.read_text(BOUNDARY), name="imported")
    for format in transfer.FORMATS:
        document = parse_document(transfer.export_policy(admin, imported.id, format))
        verdicts = [
            dry_runs.dry_run(admin, Call("refund", {"amount": amount}), draft=document).verdict for amount in (5, 500)
        ]
        assert (document.default_verdict, verdicts) == ("allow", ["audit", "pending_approval"])
    assert "action: QUARANTINE" in transfer.export_policy(admin, imported.id, "boundary")
    assert '"tool_name_glob": "crm.read"' in transfer.export_policy(admin, policy.id, "gateway")
    with pytest.raises(Conflict, match="cannot say `reads`"):
        transfer.export_policy(admin, policy.id, "boundary")

    appended = transfer.import_rules(admin, policy.id, BOUNDARY)
    assert (labels(appended)[3:], appended.default_verdict) == (["big refunds", "note it"], "audit")
    text = transfer.export_policy(admin, policy.id, "gateway")
    assert transfer.import_rules(admin, policy.id, text, replace=True).version == appended.version
    assert labels(transfer.import_rules(admin, policy.id, BOUNDARY, replace=True)) == ["big refunds", "note it"]


def test_an_import_reads_no_file(admin, policy, tmp_path):
    (tmp_path / "other.yaml").write_text("verdict: deny")
    with pytest.raises(PolicyError, match="only a policy that is loaded from a file"):
        transfer.import_rules(admin, policy.id, f"include: [{tmp_path}/other.yaml]")


def test_templates(admin, policy):
    for name in template_names():
        assert catalog.apply_template(admin, name).name == (f"{name}-2" if name == policy.name else name)
    once = catalog.apply_template(admin, "baseline", policy_id=policy.id)
    assert once.rule_count == 3 + policies.get_policy(admin, "baseline").rule_count
    assert catalog.apply_template(admin, "baseline", policy_id=policy.id).version == once.version


def test_a_dry_run_and_a_draft_store_nothing(admin, policy):
    before = events.find_events(admin).items
    draft = rules.draft_with_rule(admin, policy.id, {"tool": "crm.read", "verdict": "pending_approval"}, index=0)
    assert dry_runs.dry_run(admin, Call("crm.read"), draft=draft).verdict == "pending_approval"
    decision = dry_runs.dry_run(admin, Call("crm.drop"))
    assert [(step.rule, step.outcome) for step in decision.trace] == [("reads", "passed"), ("writes", "fired")]
    assert events.find_events(admin).items == before
    assert tools.list_tools(admin) == []


def test_a_tool_is_covered_only_by_a_live_rule_that_picks_it_out(admin, policy):
    _, key = keys.add_key(admin, "bot")
    rules.add_rule(admin, policy.id, {"tool": "mail.*", "verdict": "deny", "shadow": True})
    rules.add_rule(admin, policy.id, {"label": "plugins", "skill": "plug*", "verdict": "audit"})
    for tool, skill in (("mcp__crm__read", None), ("mail.send", None), ("zip", "plugin")):
        judged(admin.store, key, tool, skill=skill)
    found = {tool.name: (tool.covered, [rule.name for rule in tool.rules]) for tool in tools.list_tools(admin)}
    assert found == {
        "mcp__crm__read": (True, ["reads", "writes"]),
        "mail.send": (False, []),
        "zip": (True, ["plugins"]),
    }


def test_a_rule_on_effects_covers_the_tools_that_can_have_them(admin):
    written = [
        {"label": "keys", "when": {"effects.reads": {"path_in": ["~/.ssh"]}}, "verdict": "deny"},
        {"label": "data", "when": {"effects.risks": {"in": ["destroys_data"]}}, "verdict": "deny"},
        {"label": "ours", "when": {"effects.writes": {"path_in": ["."]}}, "verdict": "allow"},
    ]
    policies.create_policy(admin, read_document(written), name="main", is_default=True)
    _, key = keys.add_key(admin, "bot")
    expected = {
        "Bash": ["keys", "data", "ours"],
        "Read": ["keys"],
        "Write": ["ours"],
        "acme.drop_database": ["data"],
        "acme.save_note_file": [],  # a guess never permits
        "files.show": ["keys"],
        "acme.get_weather": [],
    }
    for tool in expected:
        judged(admin.store, key, tool)
    found = {tool.name: (tool.covered, [rule.name for rule in tool.rules]) for tool in tools.list_tools(admin)}
    assert found == {name: (bool(labels), labels) for name, labels in expected.items()}
