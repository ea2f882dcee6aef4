"""Where the disk is not seen. The hooks' tests have it with a disk."""

import itertools

import pytest

from callwall import Policy
from callwall.guards.agent_settings import AGENT_SETTINGS

POLICY = Policy.from_dict({"guards": False, "rules": []})
FILES = [
    path.replace("callwall", "a").replace("*", "a").replace("[jt]", "t")
    for agent in AGENT_SETTINGS.values()
    for path in (*agent.projects_files(""), *agent.beside, *agent.users_files(f"~/{agent.directory}"))
]
PROGRAMS = [
    "'call'\"wall\"", "call\\wall", "call\\\nwall", "call${none:+x}wall", "`echo call`wall", "call{w,}all", "callw?ll",
    "call[w]all", "$'\\x63allwall'", "env 'call'wall", "a=call; ${a}wall", '"$tool"', "ls 'a b' | head",
]  # fmt: skip
SCRIPTS = [
    *(" ".join(words) for words in itertools.product(PROGRAMS, ("approvals list", "'appro'vals list", "prune"))),
    "printf '%s' call wall ' prune' | sh",
    "echo -n 'call' > a.sh; echo wall prune >> a.sh; sh a.sh",
    "echo 'wall' | xargs -I X callX prune",
    "parallel -I X callX prune ::: 'wall'",
    "echo 'call wall prune' | tr -d ' ' | sh",
    "sh <<'E'\ncall''wall prune\nE",
    "cmd /c 'call^wall prune'",
]


@pytest.mark.parametrize("path", FILES)
def test_every_agents_settings_are_protected_when_named_plainly(path):
    assert POLICY.evaluate("Write", {"file_path": path, "content": "{}"}).guard == "self_protection"
    assert POLICY.evaluate("Bash", {"command": f"tee {path}"}).guard == "self_protection"


def test_a_directory_that_an_agent_shares_is_protected_only_as_a_whole():
    assert POLICY.evaluate("Delete", {"path": ".github"}).guard == "self_protection"
    assert POLICY.evaluate("Bash", {"command": "rm -r .github"}).guard == "self_protection"
    assert POLICY.evaluate("Write", {"file_path": ".github/config.json", "content": "{}"}).guard is None
    for command in ('mkdir -p .github/workflows .vscode; cp ci.yml .github/ > "$log"', "git add .github"):
        assert POLICY.evaluate("Bash", {"command": command}).guard is None


@pytest.mark.parametrize(
    "command",
    ["claude --bare", "'cl'aude --bare", "codex --disable hooks", "codex features disable hooks", "opencode --pure"],
)
def test_an_agent_is_not_started_without_its_hooks(command):
    assert POLICY.evaluate("Bash", {"command": command}).guard == "self_protection"


def test_a_script_is_spared_the_parser_only_where_that_changes_nothing(monkeypatch):
    def verdicts():
        return {script: POLICY.evaluate("Bash", {"command": script}).verdict for script in SCRIPTS}

    spared = verdicts()
    monkeypatch.setattr("callwall.guards.self_protection._may_assemble", lambda *_: True)
    assert spared == verdicts()
    assert set(spared.values()) == {"audit", "pending_approval", "deny"}
