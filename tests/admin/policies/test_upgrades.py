"""A saved policy follows the templates that it extends."""

import json

import pytest

from callwall.admin.identity import keys
from callwall.admin.policies import catalog, policies, revisions, rules, transfer, upgrades, versions
from callwall.policy import templates
from callwall.policy.load.documents import read_document
from tests.support.management import verdict_of


def rule(name, verdict="deny"):
    return {"label": name, "tool": name, "verdict": verdict}


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """Stands for installing a release whose template `shop` is this."""
    (tmp_path / "templates" / "parts").mkdir(parents=True)
    monkeypatch.setattr(templates, "_DIRECTORY", str(tmp_path / "templates"))

    def release(*written, **settings):
        (tmp_path / "templates" / "shop.yaml").write_text(json.dumps({"rules": written, **settings}))
        revisions.shipped_text.cache_clear()

    yield release
    revisions.shipped_text.cache_clear()


def extending(admin, *own, **settings):
    document = read_document({"extends": "shop", "rules": list(own), **settings})
    return policies.create_policy(admin, document, name="main", is_default=True)


def upgrade(admin):
    return list(upgrades.upgrade_policies(admin.store))


def test_an_upgrade_reaches_what_the_policy_has_not_changed(admin, ship):
    ship(*map(rule, ("kept", "tightened", "replaced", "edited", "deleted", "dropped")), hold_wait_seconds=5)
    policy = extending(admin, rule("own"), rule("replaced", "audit"), guards={"ssrf": {"allow": ["localhost"]}})
    ids = {saved.rule.label: saved.id for saved in policy.rules}
    rules.update_rule(admin, ids["edited"], {"verdict": "allow"})
    rules.delete_rule(admin, ids["deleted"])
    assert upgrade(admin) == []

    later = [rule(name, "pending_approval") for name in ("tightened", "replaced", "edited", "deleted")]
    guards = {"ssrf": {"verdict": "audit"}, "injection": {"verdict": "deny"}}
    ship(rule("kept"), rule("new"), *later, rule("last"), hold_wait_seconds=9, guards=guards)
    assert "as version 4" in upgrade(admin)[0]
    after = policies.get_policy(admin, policy.id)
    assert [(saved.rule.label, saved.rule.verdict) for saved in after.rules] == [
        *(("own", "deny"), ("kept", "deny"), ("new", "deny"), ("tightened", "pending_approval")),
        *(("replaced", "audit"), ("edited", "allow"), ("last", "deny")),
    ]
    assert all(ids.get(saved.rule.label, saved.id) == saved.id for saved in after.rules)
    settings = after.document.hold_wait_seconds, after.document.guards.ssrf, after.document.guards.injection.verdict
    assert settings == (9, policy.document.guards.ssrf, "deny")
    assert (after.updated_by, upgrade(admin)) == ("upgrade", [])
    assert verdict_of(admin.store, keys.add_key(admin, "bot")[1], "new", {}) == "deny"

    ship(rule("kept", "audit"), rule("new", "audit"))
    assert upgrade(admin) and policies.get_policy(admin, policy.id).rules[2].rule.verdict == "audit"


def test_a_revert_stands_and_an_import_without_the_template_ends_the_following(admin, ship):
    ship(rule("a"))
    policy = extending(admin)
    ship(rule("a", "audit"))
    assert upgrade(admin)
    versions.revert(admin, policy.id, 1)
    assert not upgrade(admin) and policies.get_policy(admin, policy.id).rules[0].rule.verdict == "deny"
    assert not transfer.import_rules(admin, policy.id, transfer.export_policy(admin, policy.id), replace=True).follows
    ship(rule("b"))
    assert not upgrade(admin)


def test_a_template_that_is_gone_leaves_the_policy_as_it_is(admin, ship, tmp_path):
    ship(rule("a"))
    policy = extending(admin)
    ship()
    (tmp_path / "templates" / "shop.yaml").unlink()
    assert "stays as it is" in upgrade(admin)[0]
    assert policies.get_policy(admin, policy.id) == policy


@pytest.mark.parametrize("name", templates.extendable_names())
def test_a_shipped_template_is_merged_with_itself_into_itself(admin, name):
    policy = policies.create_policy(admin, read_document({"extends": name, "rules": []}), name="main")
    labels = [saved.rule.label for saved in policy.rules]
    assert policy.follows == [name] and all(labels) and len({*labels}) == len(labels)
    if name in templates.template_names():
        assert catalog.apply_template(admin, name).follows == [name]
    with admin.store.write() as tx:
        tx.run("UPDATE policies SET followed = followed || ' '")
    assert upgrade(admin) == []
