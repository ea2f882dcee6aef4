import pytest

from callwall.admin import agents, approvals, events, notifications, settings, workspaces
from callwall.admin.errors import Conflict, Forbidden, Invalid
from callwall.admin.identity import keys, users
from callwall.admin.policies import rules
from callwall.errors import UserError
from tests.support.management import actor_with, judged, verdict_of

PRIVATE_URL = "http://127.0.0.1:9/hooks/a-private-part"


def test_a_developer_cannot_shorten_retention(admin):
    developer, _ = actor_with(admin.store, "developer")
    shown = settings.get_settings(developer)
    assert settings.update_settings(developer, shown | {"hold_seconds": 60}) == shown | {"hold_seconds": 60}
    with pytest.raises(Forbidden, match="retention_days"):
        settings.update_settings(developer, {"retention_days": 1, "hold_seconds": 5})
    with pytest.raises(UserError, match="is no setting"):
        settings.update_settings(admin, {"served_url": "http://127.0.0.1:9"})
    assert settings.get_settings(admin) == shown | {"hold_seconds": 60}


def test_no_secret_is_stored_or_shown_in_the_clear(admin):
    _, signing = notifications.add_target(admin, "hook", "webhook", PRIVATE_URL, topics=["hold"])
    notifications.add_target(admin, "pager", "pagerduty", PRIVATE_URL, "a-routing-key")
    user = users.add_user(admin, "ops", "admin", "a long password")
    secrets = [signing, "a-private-part", "a-routing-key", "a long password", settings.set_callback_secret(admin)]
    secrets += [keys.add_key(admin, "bot")[1], users.new_token(admin, user.id)[1], users.new_link(admin, user.id)]
    with admin.store.read() as tx:
        everything = repr([tx.all(f"SELECT * FROM {table}") for table in tx.tables()])
    everything += repr([notifications.list_targets(admin), settings.get_settings(admin), keys.list_keys(admin)])
    assert "127.0.0.1:9" in everything
    assert [secret for secret in secrets if secret in everything] == []
    assert settings.get_settings(admin)["callback_enabled"]
    settings.disable_callback(admin)
    assert not settings.get_settings(admin)["callback_enabled"]


def test_targets_are_checked(admin):
    for kind, url, secret, topics, field in (
        ("pigeon", PRIVATE_URL, "", (), "kind"),
        ("slack", "file:///tmp/x", "", (), "url"),
        ("slack", "", "", (), "url"),
        ("pagerduty", PRIVATE_URL, "", (), "secret"),
        ("webhook", PRIVATE_URL, "whsec_short", (), "secret"),
        ("webhook", PRIVATE_URL, "", ("gossip",), "topics"),
    ):
        with pytest.raises(Invalid) as refused:
            notifications.add_target(admin, "x", kind, url, secret, topics)
        assert refused.value.field == field
    tenant = workspaces.create_workspace(admin, "acme", "ops")
    with pytest.raises(Forbidden, match="not a public https URL"):
        notifications.add_target(tenant, "x", "slack", PRIVATE_URL.replace("http", "https"))
    target, _ = notifications.add_target(admin, "x", "slack", PRIVATE_URL)
    changed = notifications.update_target(admin, target.id, enabled=False, topics=["rule"])
    assert (changed.enabled, changed.topics) == (False, ["rule"])
    notifications.remove_target(admin, target.id)
    assert notifications.list_targets(admin) == []


def test_suspending_and_resuming(admin):
    _, key = keys.add_key(admin, "key", agent="bot")
    agents.suspend(admin, "bot", "looping")
    assert verdict_of(admin.store, key, "search") == "deny"
    assert [(each.agent, each.reason) for each in agents.list_suspended(admin)] == [("bot", "looping")]
    agents.resume(admin, "bot")
    assert verdict_of(admin.store, key, "search") == "audit"


def test_a_key_is_revoked_by_name_only_if_that_is_clear(admin):
    old, new = keys.add_key(admin, "bot")[0], keys.add_key(admin, "bot")[0]
    with pytest.raises(Conflict, match=old.id):
        keys.revoke_key(admin, "bot")
    keys.revoke_key(admin, old.id)
    assert keys.revoke_key(admin, "bot").id == new.id


def test_a_reviewer_decides_once_in_their_own_name(admin, policy):
    rules.add_rule(admin, policy.id, {"tool": "refund", "verdict": "pending_approval"})
    _, key = keys.add_key(admin, "bot")
    reviewer, _ = actor_with(admin.store, "reviewer")
    hold = judged(admin.store, key, "refund", {"amount": 600}, run_id="r1").approval_id
    assert [(each.id, each.arguments) for each in approvals.list_holds(reviewer)] == [(hold, {"amount": 600})]
    assert approvals.decide_hold(reviewer, hold, True).reviewer == "reviewer"
    with pytest.raises(Conflict, match="already approved"):
        approvals.decide_hold(reviewer, hold, False)
    assert verdict_of(admin.store, key, "refund", {"amount": 600}, run_id="r1") == "allow"
    trace = [event.verdict for event in events.run_trace(admin, "r1").items if event.kind == "decision"]
    assert trace == ["pending_approval", "allow"]
