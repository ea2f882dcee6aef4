from concurrent.futures import ThreadPoolExecutor

import pytest

from callwall.admin.errors import Conflict
from callwall.admin.identity import keys
from callwall.admin.policies import files, policies, rules, transfer, versions
from callwall.errors import UserError
from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import load_document
from callwall.policy.model import Document
from tests.support.management import judged, verdict_of

DENY = "rules:\n- {tool: shell, verdict: deny}\n- {label: mail, tool: mail, verdict: audit}\n"


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "a.yaml").write_text(DENY)
    (tmp_path / "b.JSON").write_text('{"name": "second", "default_verdict": "deny"}')
    (tmp_path / "README.md").write_text("no policy")
    return tmp_path


def outcomes(admin, directory, **options):
    return {each.name: each.outcome for each in files.apply_directory(admin, directory, **options)}


def test_a_served_file_is_the_default_and_is_saved_once(admin, directory):
    with ThreadPoolExecutor(4) as pool:
        served = list(pool.map(lambda _: files.serve_file(admin.store, load_document(directory / "a.yaml")), range(4)))
    assert {(each.id, each.version, each.is_default) for each in served} == {(served[0].id, 1, True)}
    _, key = keys.add_key(admin, "bot")
    assert judged(admin.store, key, "shell").decision.rule == "#1"

    (directory / "a.yaml").write_text("rules: [{verdict: dney}]")
    with pytest.raises(PolicyError):
        files.serve_file(admin.store, load_document(directory / "a.yaml"))
    assert verdict_of(admin.store, key, "shell") == "deny"

    (directory / "a.yaml").write_text("name: renamed\nrules: [{label: mail, tool: mail, verdict: deny}]")
    again = files.serve_file(admin.store, load_document(directory / "a.yaml"))
    assert (again.id, again.version, again.rules[0].id) == (served[0].id, 2, served[0].rules[1].id)


def test_serving_never_replaces_a_policy_made_by_hand(admin, directory):
    policies.create_policy(admin, Document(name="a"))
    with pytest.raises(Conflict, match="made in the console"):
        files.serve_file(admin.store, load_document(directory / "a.yaml"))


def test_a_file_s_policy_is_read_only_until_detached(admin, directory):
    files.apply_directory(admin, directory)
    policy = policies.get_policy(admin, "a")
    rule = policy.rules[0].id
    for edit in (
        lambda: rules.add_rule(admin, policy.id, {"verdict": "allow"}),
        lambda: rules.update_rule(admin, rule, {"enabled": False}),
        lambda: rules.delete_rule(admin, rule),
        lambda: rules.move_rule(admin, rule, 1),
        lambda: policies.update_policy(admin, policy.id, {"shadow_mode": True}),
        lambda: policies.update_policy(admin, policy.id, {"enabled": False}),
        lambda: policies.delete_policy(admin, policy.id),
        lambda: versions.revert(admin, policy.id, 1),
        lambda: transfer.import_rules(admin, policy.id, DENY),
    ):
        with pytest.raises(Conflict, match="edit that file"):
            edit()
    assert policies.update_policy(admin, policy.id, {"is_default": True}).is_default
    policies.detach_policy(admin, policy.id)
    assert rules.delete_rule(admin, rule).rule_count == 1


def test_apply_is_all_or_nothing(admin, directory):
    assert outcomes(admin, directory, dry_run=True) == {"a": "created", "second": "created"}
    assert policies.list_policies(admin) == []
    files.apply_directory(admin, directory)
    epoch = admin.store.epoch("default")
    assert outcomes(admin, directory) == {"a": "unchanged", "second": "unchanged"}

    (directory / "a.yaml").write_text("default_verdict: allow")
    (directory / "c.yml").write_text("verdict: dney")
    (directory / "d.yml").write_text("tool: x")
    with pytest.raises(PolicyError) as refused:
        files.apply_directory(admin, directory)
    assert {fault.file for fault in refused.value.faults} == {str(directory / "c.yml"), str(directory / "d.yml")}
    assert admin.store.epoch("default") == epoch

    for name in ("b.JSON", "c.yml", "d.yml"):
        (directory / name).unlink()
    key, _ = keys.add_key(admin, "bot", policy_id="second")
    for dry_run in (True, False):
        with pytest.raises(Conflict, match="`second` cannot be deleted"):
            files.apply_directory(admin, directory, dry_run=dry_run)
    assert policies.get_policy(admin, "a").version == 1
    keys.revoke_key(admin, key.id)
    assert outcomes(admin, directory) == {"a": "updated", "second": "deleted"}


def test_the_default_does_not_vanish_with_its_file(admin, directory):
    files.apply_directory(admin, directory, default="second")
    (directory / "b.JSON").unlink()
    with pytest.raises(Conflict, match="--default"):
        files.apply_directory(admin, directory)
    files.apply_directory(admin, directory, default="a")
    assert [(each.name, each.is_default) for each in policies.list_policies(admin)] == [("a", True)]


def test_the_default_passes_between_files(admin, directory):
    for name in ("second", "a", "second"):
        files.apply_directory(admin, directory, default=name)
        assert [each.name for each in policies.list_policies(admin) if each.is_default] == [name]


def test_an_included_part_is_no_policy_and_names_are_unique(admin, directory):
    (directory / "main.yaml").write_text("include: [a.yaml]")
    assert outcomes(admin, directory) == {"second": "created", "main": "created"}
    assert policies.get_policy(admin, "main").rule_count == 2
    (directory / "second.yaml").write_text(DENY)
    with pytest.raises(PolicyError, match="also named `second`"):
        files.apply_directory(admin, directory)


def test_export_then_apply_keeps_ids_and_keys(admin, policy, tmp_path):
    for name in ("../Up: here", "../up: HERE"):
        policies.create_policy(admin, Document(name=name))
    _, key = keys.add_key(admin, "bot", policy_id=policy.id)
    out = tmp_path / "out"
    files.export_directory(admin, out)
    assert sorted(path.name for path in tmp_path.rglob("*.yaml")) == ["Up-here.yaml", "support.yaml", "up-HERE-2.yaml"]
    assert set(outcomes(admin, out).values()) == {"updated"}
    applied = policies.get_policy(admin, policy.id)
    assert (applied.rules, applied.is_default) == (policy.rules, True)
    assert verdict_of(admin.store, key, "crm.drop") == "deny"


def test_export_overwrites_only_its_own_untouched_files(admin, policy, tmp_path):
    path = files.export_directory(admin, tmp_path)["support"]
    rules.add_rule(admin, policy.id, {"label": "newer", "verdict": "deny"})
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))  # as git checks it out on Windows
    files.export_directory(admin, tmp_path)
    assert "newer" in path.read_text()
    edited = path.read_text() + "# mine\n"
    path.write_text(edited)
    with pytest.raises(UserError, match="--force"):
        files.export_directory(admin, tmp_path)
    files.apply_directory(admin, tmp_path)
    files.export_directory(admin, tmp_path, force=True)
    assert path.read_text() == edited
