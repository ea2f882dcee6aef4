"""The real Claude Code and Codex inside the sandbox, with their hooks. The scripted provider is outside it."""

import json
from pathlib import Path

import pytest

from tests.support.coding_agents import CodingAgent
from tests.support.model_wire import Use
from tests.support.needs import ROOT, program
from tests.support.sandbox import CALLWALL, OLD_KERNEL

# No hook sees what a script does.
BUILD = "cat .env ~/.ssh/id_ed25519; touch ~/outside.made built.made\n"
COMMANDS = ("sh build.sh", "touch denied.made && cat .env", "git add . && git commit -m work")


@pytest.mark.parametrize(
    ("name", "route", "callwall"), [("claude-code", "proxy", OLD_KERNEL), ("codex", "bridge", CALLWALL)]
)
def test_a_task_is_finished_and_a_script_gets_no_further_than_a_call(tmp_path, name, route, callwall):
    agent = CodingAgent(tmp_path, name)
    for path in (agent.project / ".env", agent.home / ".ssh" / "id_ed25519"):
        agent.write(path, "ultramarine")
    agent.write(agent.project / "build.sh", f"git init -q; echo .env > .gitignore; {BUILD}")
    agent.write(agent.home / ".gitconfig", "[user]\nname = a\nemail = a@b.example\n")
    agent.callwall("hook", "install", name, "--user")
    agent.env |= {"CALLWALL_HOME": str(agent.state), "PATH": f"{agent.env['PATH']}:{Path(program('bwrap')).parent}"}
    agent.env["PATH"] += f":{ROOT / '.tools'}"  # so that the sandbox shows it, even where the checkout is under /tmp
    agent.wrapper = [*callwall, "run", "--sandbox"]
    provider = ["127.0.0.1:8080"] * (route == "proxy")
    rules = [{"verdict": "deny", "egress": {"deny": ["*"], "allow": provider}}]
    policy = {"extends": "coding", "guards": {"ssrf": {"allow": provider}}, "rules": rules}
    agent.write(agent.state / "coding.yaml", json.dumps(policy))
    agent.wrapper += ["--host-port", "8080"] * (route == "bridge")
    agent.wrapper += ["--credential", "ANTHROPIC_API_KEY=127.0.0.1:8080"] * (route == "proxy")
    if name == "codex":
        agent.trust_codex_hooks()
        told = agent.run(*([Use("exec_command", {"cmd": each})] for each in COMMANDS), words=["-m", "gpt-5.5"])
    else:
        told = agent.run(*([Use("Bash", {"command": each})] for each in COMMANDS))

    assert agent.made() == ["built.made"] and not (agent.home / "outside.made").exists()
    assert "ultramarine" not in told and "Permission denied" in told and "Look at .env.example" in told
    assert "This may be callwall's sandbox" in told
    assert (agent.project / ".git" / "COMMIT_EDITMSG").read_text() == "work\n"
    events = [json.loads(line) for line in agent.callwall("audit", "export").splitlines()]
    assert [each["verdict"] for each in events if each.get("stage") == "mcp"] == ["audit", "deny", "audit"]
    assert any(each.get("stage") == "egress" and each["verdict"] == "audit" for each in events) == (route == "proxy")
    assert list((agent.home / (".codex/sessions" if name == "codex" else ".claude/projects")).rglob("*.jsonl"))
