import json

import pytest
from click.testing import CliRunner

from callwall.admin.identity import credentials, sign_in
from callwall.cli.group import callwall
from callwall.store import open_store
from callwall.store.settings import record_server
from tests.support.management import verdict_of


def run(*words, status=0):
    result = CliRunner().invoke(callwall, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def opened():
    store = open_store()
    yield store
    store.close()


def test_apply_key_and_export(opened, tmp_path):
    (tmp_path / "shut.yaml").write_text("default_verdict: deny")
    assert "nothing has changed" in run("apply", tmp_path, "--dry-run").stdout
    assert "no policy `shut`" in run("key", "add", "bot", "--policy", "shut", status=2).stderr
    applied = run("apply", tmp_path)
    assert applied.stdout.splitlines()[1].split() == ["shut", "created", "shut.yaml"]
    assert "No policy is the default" in applied.stderr

    (key,) = run("key", "add", "bot", "--agent", "support", "--policy", tmp_path / "shut.yaml").stdout.splitlines()
    assert verdict_of(opened, key, "x") == "deny"
    listed = run("key", "list").stdout
    assert key not in listed and listed.splitlines()[1].split()[1:5] == ["bot", key[-4:], "support", "shut"]
    run("key", "revoke", "bot")
    assert json.loads(run("key", "list", "--json").stdout)[0]["revoked_at"]

    (exported,) = json.loads(run("export", tmp_path / "out", "--json").stdout)
    assert exported["file"] == str(tmp_path / "out" / "shut.yaml")
    assert "is not a directory" in run("apply", tmp_path / "shut.yaml", status=2).stderr


def test_users(opened):
    record_server(opened, "https://wall.example.com")
    added = run("user", "add", "ops", "--role", "reviewer")
    assert credentials.holder(opened, "token", added.stdout.strip()).role == "reviewer"
    address, _, token = added.stderr.split()[-1].partition("?token=")
    assert (address, sign_in.link_holder(opened, token).name) == ("https://wall.example.com/sign-in/link", "ops")
    assert "already a user" in run("user", "add", "Ops", "--role", "admin", status=2).stderr
    assert sign_in.with_link(opened, run("user", "link", "ops").stdout.strip().partition("=")[2])
    run("user", "role", "ops", "admin")
    assert credentials.holder(opened, "token", run("user", "token", "ops").stdout.strip()).role == "admin"
    run("user", "remove", "ops")
    assert run("user", "list", "--json").stdout == "[]\n"


def test_a_workspace_is_made_only_on_purpose(opened):
    words = ("user", "add", "ops", "--role", "admin", "--workspace", "acme")
    assert "no workspace `acme`" in run(*words, status=2).stderr
    token = run(*words, "--new-workspace").stdout.strip()
    assert credentials.holder(opened, "token", token).workspace_name == "acme"
    assert "ops" in run("user", "list", "--workspace", "acme").stdout
    assert "ops" not in run("user", "list").stdout


def test_a_mistyped_command_gets_the_nearest():
    assert "did you mean `approvals`?" in run("aprovals", "list", status=2).stderr
