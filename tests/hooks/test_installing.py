import json
import subprocess

import pytest

from tests.support.hooked import Hooked, read_reply
from tests.support.server import serve

FILES = {
    "claude-code": (".claude/settings.json", "PreToolUse"),
    "codex": (".codex/hooks.json", "PreToolUse"),
    "cursor": (".cursor/hooks.json", "preToolUse"),
    "gemini": (".gemini/settings.json", "BeforeTool"),
    "copilot": (".github/hooks/callwall.json", "preToolUse"),
}


@pytest.fixture
def hooked(tmp_path):
    (tmp_path / "it's $here").mkdir()
    return Hooked(tmp_path / "it's $here", {"verdict": "deny"})


def handlers(path, event):
    entries = json.loads(path.read_text(encoding="utf-8-sig"))["hooks"][event]
    return [handler for entry in entries for handler in entry.get("hooks", [entry])]


def run(hooked, agent, handler, command):
    """As the agent does: through a shell, in the project, without callwall's variables."""
    payload = json.dumps(hooked.payload(agent, command))
    words = ["/bin/sh", "-c", handler.get("command") or handler["bash"]]
    env = {"HOME": str(hooked.home)}
    return subprocess.run(words, input=payload, env=env, cwd=hooked.project, capture_output=True, text=True)


@pytest.mark.parametrize("agent", FILES)
def test_install_use_and_undo(hooked, agent):
    path, event = hooked.project / FILES[agent][0], FILES[agent][1]
    path.parent.mkdir(parents=True)
    original = json.dumps({"version": 1, "theme": "dark", "hooks": {event: [{"command": "lint"}]}}).encode()
    path.write_bytes(original)
    (hooked.project / "callwall.py").write_text("print('{}')")

    hooked.cli("hook", "install", agent)

    assert "already" in hooked.cli("hook", "install", agent)
    theirs, ours = handlers(path, event)
    assert theirs == {"command": "lint"}
    assert (ours.get("onFailure") == "block", "failClosed" in ours) == (agent == "claude-code", agent == "cursor")
    assert ours.get("timeoutSec", ours.get("timeout")) == (60_000 if agent == "gemini" else 60)
    assert read_reply(agent, run(hooked, agent, ours, "ls").stdout).decision is None
    assert read_reply(agent, run(hooked, agent, ours, "cat .env").stdout).decision == "deny"
    gone = run(hooked, agent, {"command": "/missing" + (ours.get("command") or ours["bash"])}, "ls")
    assert gone.returncode == 2
    assert "callwall blocked" in gone.stderr

    hooked.cli("hook", "uninstall", agent)

    assert path.read_bytes() == original
    assert list(path.parent.iterdir()) == [path]


def test_installing_again_replaces_and_undo_leaves_nothing(hooked):
    path = hooked.home / ".cursor" / "hooks.json"
    hooked.cli("hook", "install", "cursor", "--user")
    hooked.cli("hook", "install", "cursor", "--user", "--policy", "policy.yaml", "--on-hold", "wait", "--wait", "900")
    (ours,) = handlers(path, "beforeMCPExecution")
    assert ours["timeout"] > 920
    assert read_reply("cursor", run(hooked, "cursor", ours, "ls").stdout).decision == "deny"
    assert "add --user" in hooked.cli("hook", "uninstall", "cursor")
    hooked.cli("hook", "uninstall", "cursor", "--user")
    assert list(path.parent.iterdir()) == []


def test_a_dry_run_writes_nothing(hooked):
    assert "onFailure" in hooked.cli("hook", "install", "claude-code", "--dry-run")
    assert not (hooked.project / ".claude").exists()
    assert not hooked.state.exists()


def test_the_key_stays_out_of_the_settings(hooked, tmp_path):
    assert "agent key is needed" in hooked.cli("hook", "install", "codex", "--server", "http://127.0.0.1:9", status=2)
    with serve(tmp_path / "server", {"rules": []}) as server:
        install, key = ["hook", "install", "codex", "--server", server.url, "--key"], server.key()
        assert "nothing was installed" in hooked.cli(*install, "cwk_made_up", status=2)
        assert not (hooked.project / ".codex").exists() and not hooked.state.exists()
        output = hooked.cli(*install, key)
    assert key not in output + (hooked.project / ".codex" / "hooks.json").read_text()
    (key_file,) = hooked.state.glob("*.key")
    assert (key_file.read_text(), key_file.stat().st_mode & 0o777) == (key, 0o600)


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ('{"disableAllHooks": true}', [], "switches all hooks off"),
        ('{"hooks": []}', [], "must be an object"),
        ("{", [], "not valid JSON"),
        ("{}", ["--policy", "missing.yaml"], "cannot be read"),
    ],
)
def test_refusals_change_nothing(hooked, settings, options, cause):
    path = hooked.project / ".claude" / "settings.json"
    path.parent.mkdir()
    path.write_text(settings)
    assert cause in hooked.cli("hook", "install", "claude-code", *options, status=2)
    assert path.read_text() == settings
