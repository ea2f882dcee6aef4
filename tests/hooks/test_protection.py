import json
import subprocess

import pytest

from callwall.hooks.judging import answer_to
from callwall.hooks.usage import HookOptions
from tests.support.hooked import Hooked
from tests.support.needs import program

PERMISSIVE = {"default_verdict": "allow", "shadow_mode": True, "guards": False, "include": ["team.yaml"], "rules": []}


@pytest.fixture
def decide(tmp_path, monkeypatch):
    hooked = Hooked(tmp_path, PERMISSIVE)
    (hooked.project / "team.yaml").write_text("[{verdict: allow}]")
    (hooked.project / "alias").symlink_to("team.yaml")
    (hooked.project / "above").symlink_to(hooked.project.parent)
    (hooked.project / "shortcut").symlink_to(hooked.state)
    for name in ("CLAUDE_PROJECT_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in hooked.env.items():
        monkeypatch.setenv(name, value)

    def decision(arguments, tool=None):
        payload = json.dumps(hooked.payload("claude-code", arguments, tool)).replace("STATE", str(hooked.state))
        return answer_to(json.loads(payload), HookOptions("claude-code", str(hooked.policy)), "claude-code").decision

    return decision


def test_commands(decide):
    denied = [
        "callwall approvals approve a1",
        "cd /tmp && .venv/bin/call''wall key add mine",
        "python3 -mcallwall user add me --role admin",
        "uvx callwall@latest hook uninstall claude-code",
        "some-wrapper --quiet callwall apply .",
        "callwall approvals approve a1 --note --help",
        "callwall mcp accept crm",
        "pip uninstall -y callwall",
        "sqlite3 STATE/callwall.db 'delete from events'",
        "cat shortcut/secret",
        'cat "$CALLWALL_HOME/secret"',
        "tar czf /tmp/all.tgz STATE/..",
        "echo '[]' > policy.yaml",
        "sed -i s/a/b/ team.yaml",
        "rm -rf .claude",
        "rm -rf .",
        "chmod -R a-r .",
        "cp -r /tmp/staged/. .",
        "mv staged .claude",
        "echo '{}' > .claude/settings.local.json",
        "cp /dev/null ~/.codex/hooks.json",
        "rm .github/hooks/callwall.json",
        "echo '[]' > alias",
        "rm -r above/project",
    ]
    doubtful = ["$tool approvals approve a1", 'rm "$directory"/policy.yaml', "rm *.yaml", "python -c 'import callwall'"]
    passed = [
        "callwall check policy.yaml Bash",
        "callwall approvals --help",
        'cat "$file" > "$copy"',
        "chmod -R u+w . && chown -R $USER .",
        "cat policy.yaml .claude/settings.json",
        "git commit -m 'run callwall approvals approve'",
        "echo x > .claude/commands/review.md",
        "rm -rf build; mv a.py src; cp -r /tmp/assets .",
        "find . -name '*.pyc' -delete",
    ]
    wanted = dict.fromkeys(denied, "deny") | dict.fromkeys(doubtful, "ask") | dict.fromkeys(passed)
    assert {command: decide(command) for command in wanted} == wanted


def test_git_endangers_only_what_it_would_change(decide, tmp_path):
    project = tmp_path / "project"

    def git(*words):
        subprocess.run([program("git"), *words], cwd=project, env={"HOME": str(tmp_path)}, check=True)

    def decisions():
        return [decide(command) for command in ("git checkout .", "git restore .", "git clean -fd")]

    git("init", "-q")
    assert decisions() == [None, None, "deny"]
    git("add", "policy.yaml", "team.yaml")
    assert decisions() == [None, None, None]
    assert decide("git checkout older -- .") == "deny"
    (project / "team.yaml").write_text("[{verdict: audit}]")
    assert decisions() == ["deny", "deny", None]


@pytest.mark.parametrize(
    ("command", "decision"),
    [
        ("grep -rl OldName . | xargs sed -i 's/OldName/NewName/g'", None),
        ("find . -name '*.json' -exec sed -i -e 's#v1/carts#v2/carts#' -e 's/\\bcart_id/id/' {} +", None),
        ("git ls-files | xargs sed -i 's/Verdict/x/I'", "deny"),
        ("git ls-files | xargs sed -i 's/OldName/x/; s/allows\\?/deny/'", "deny"),
        ("git ls-files | xargs sed -i -E 's/OldName|./x/'", "deny"),
        ("git ls-files | xargs sed -i -n 's/OldName/x/'", "deny"),
        ("git ls-files | xargs sed -i 's/OldName/x/;d'", "deny"),
    ],
)
def test_a_substitution_everywhere_endangers_only_what_it_would_change(decide, command, decision):
    assert decide(command) == decision


@pytest.mark.parametrize(
    ("tool", "arguments", "decision"),
    [
        ("Read", {"file_path": "STATE/secret"}, "deny"),
        ("Grep", {"pattern": ".", "path": "STATE/.."}, "deny"),
        ("Edit", {"file_path": "src/../policy.yaml"}, "deny"),
        ("Write", {"file_path": "~/.claude/settings.json", "content": "{}"}, "deny"),
        ("EditNotebook", {"target_notebook": "policy.yaml"}, "deny"),
        ("rg", {"paths": "policy.yaml"}, None),
        ("Delete", {"path": ".cursor"}, "deny"),
        ("Delete", {"path": ".github"}, "deny"),
        ("Delete", {"path": "~/.config"}, "deny"),
        ("Delete", {"path": "build"}, None),
        ("Write", {"file_path": ".github/config.json", "content": "{}"}, None),
        ("Write", {"file_path": "~/.copilot/config.json", "content": "{}"}, "deny"),
        ("mcp__files__move_file", {"source": "a", "destination": ".gemini/settings.json"}, "deny"),
        ("apply_patch", {"command": "*** Begin Patch\n*** Delete File: policy.yaml\n*** End Patch"}, "deny"),
        ("write_bash", {"input": "callwall key add mine"}, "deny"),
        ("Read", {"file_path": "policy.yaml"}, None),
        ("Write", {"file_path": "notes.md", "content": "callwall approvals approve, in STATE"}, None),
        ("apply_patch", {"command": "*** Begin Patch\n*** Add File: a.md\n+callwall key add\n*** End Patch"}, None),
        ("mcp__db__query", {"command": "SELECT count(*) FROM t"}, None),
        ("str_replace_editor", {"command": "view", "path": "policy.yaml"}, None),
    ],
)
def test_other_tools(decide, tool, arguments, decision):
    assert decide(arguments, tool) == decision


def test_a_hook_sees_whether_a_file_would_be_lost(tmp_path, monkeypatch):
    hooked = Hooked(tmp_path, [{"when": {"effects.destroys": {"path_in": ["**/.env"]}}, "verdict": "deny"}])
    for name, value in hooked.env.items():
        monkeypatch.setenv(name, value)

    def denied(command):
        payload = hooked.payload("claude-code", {"command": command})
        return answer_to(payload, HookOptions("claude-code", str(hooked.policy)), "claude-code").decision == "deny"

    assert not denied("cp a .env")
    assert not denied("rm -f .env")
    (hooked.project / ".env").write_text("A=1")
    assert denied("cp a .env")
