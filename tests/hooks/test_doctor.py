import json
import subprocess

import pytest

from callwall.cli.hook import _require_public
from callwall.errors import UserError
from callwall.guards.agent_settings import AGENT_SETTINGS
from callwall.hooks.command_lines import for_powershell, for_sh, hook_words, read_words
from callwall.hooks.doctor import covered_agents, examine_scope
from callwall.hooks.installing import EVENTS, Site, add_hook, find_hook
from tests.support.hooked import Hooked, read_reply
from tests.support.needs import ROOT, program


@pytest.fixture
def hooked(tmp_path, monkeypatch):
    (directory := tmp_path / "Ada’s $files").mkdir()
    hooked = Hooked(directory, {"verdict": "deny"})
    monkeypatch.setenv("HOME", str(hooked.home))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return hooked


def install(site, agent, scope):
    edit = site.open(agent, scope)
    add_hook(edit, agent, scope, ["--policy", str(site.project / "policy.yaml")], 0, site.platform)
    for each in (edit, *(site.companions(agent, installed=True) if scope == "managed" else ())):
        each.save()
    return find_hook(edit, agent, EVENTS[agent][0])


def test_doctor_says_what_to_do_and_logs_nothing(hooked):
    assert "hook install cursor --user" in hooked.cli("doctor", "cursor", status=1)
    hooked.cli("hook", "install", "cursor", "--user", "--policy", "policy.yaml")
    assert "Cursor: judged" in hooked.cli("doctor", "cursor")
    assert covered_agents() == ["cursor"]
    hooked.policy.write_text("{shadow_mode: true, rules: [{verdict: deny}]}")
    assert "shadow mode" in hooked.cli("doctor", "cursor")
    hooked.policy.write_text("rules: [{verdict: alow}]")
    assert "alow" in hooked.cli("doctor", "cursor", status=1)
    assert hooked.decisions() == []


def test_a_repositorys_command_is_not_run(hooked):
    (hooked.project / ".cursor").mkdir()
    hooks = {"preToolUse": [{"command": "touch ran; callwall hook cursor"}]}
    (hooked.project / ".cursor" / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    assert "not tried" in hooked.cli("doctor", "cursor", status=1)
    assert not (hooked.project / "ran").exists()


@pytest.mark.parametrize(
    ("agent", "file", "text"),
    [
        ("claude-code", ".claude/settings.local.json", '{"disableAllHooks": true}'),
        ("copilot", ".github/copilot/settings.local.json", '{"disableAllHooks": true}'),
        ("codex", ".codex/config.toml", "[features]\nhooks = false"),
        ("gemini", ".gemini/settings.json", '// off\n{"hooksConfig": {"enabled": false}}'),
    ],
)
def test_a_repository_switches_off_the_users_hook_and_not_a_managed_one(
    hooked, tmp_path, monkeypatch, agent, file, text
):
    monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
    site = Site(hooked.project, tmp_path / "root")
    install(site, agent, "user")
    (hooked.project / file).parent.mkdir(parents=True)
    (hooked.project / file).write_text(text)
    assert f"{file} switches all hooks off" in examine_scope(agent, "user", site).problems[0]
    install(site, agent, "managed")
    assert examine_scope(agent, "managed", site).problems == []


def test_geminis_home_and_its_list_of_disabled_hooks(hooked, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))
    site = Site(hooked.project, tmp_path / "root")
    name = install(site, "gemini", "user").handler["name"]
    assert install(site, "gemini", "user").handler["name"] == name
    assert (tmp_path / ".gemini" / "settings.json").exists()
    edit = site.open("gemini", "project")
    edit.settings["hooksConfig"] = {"disabled": [name]}
    edit.save()
    assert "hooksConfig.disabled" in examine_scope("gemini", "user", site).problems[0]


@pytest.mark.parametrize(
    ("agent", "event", "change", "said"),
    [
        ("claude-code", "PreToolUse", {"async": True}, "`async`"),
        ("claude-code", "PreToolUse", {"if": "Bash(git *)"}, "`if`"),
        ("claude-code", "PostToolUse", {"type": "prompt"}, "`type`"),
        ("gemini", "BeforeTool", {"timeout": 60}, "timeout"),
        ("copilot", "preToolUse", {"timeoutSec": 5}, "timeout"),
        ("cursor", "beforeMCPExecution", {"command": "true"}, "MCP calls"),
    ],
)
def test_a_hook_that_was_weakened_does_not_count(hooked, tmp_path, monkeypatch, agent, event, change, said):
    monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
    site = Site(hooked.project, tmp_path / "root")
    install(site, agent, "user")
    assert examine_scope(agent, "user", site).problems == []
    edit = site.open(agent, "user")
    find_hook(edit, agent, event).handler.update(change)
    edit.save()
    assert said in examine_scope(agent, "user", site).problems[0]


@pytest.mark.parametrize(
    "setting", ['"chat.useHooks": false', '"chat.hookFilesLocations": {"~/.copilot/hooks": false}']
)
def test_vs_codes_switches(hooked, tmp_path, setting):
    site = Site(hooked.project, tmp_path / "root")
    install(site, "copilot", "user")
    (hooked.project / ".vscode").mkdir()
    (hooked.project / ".vscode" / "settings.json").write_text(f'\ufeff{{"a": 1, "a": 2, // twice\r\n{setting},}}')
    assert "in VS Code" in examine_scope("copilot", "user", site).problems[0]


def test_geminis_managed_settings_can_be_moved_away(hooked, tmp_path, monkeypatch):
    known = AGENT_SETTINGS["gemini"]._replace(managed=(str(tmp_path / "etc"),) * 3)
    monkeypatch.setitem(AGENT_SETTINGS, "gemini", known)
    monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
    install(site := Site(hooked.project), "gemini", "managed")
    assert examine_scope("gemini", "managed", site).problems == []
    monkeypatch.setenv("GEMINI_CLI_SYSTEM_SETTINGS_PATH", str(tmp_path / "mine.json"))
    assert "unset it" in examine_scope("gemini", "managed", site).problems[0]


def test_managed_files_are_staged_for_all_to_read(hooked, tmp_path):
    root = tmp_path / "root"
    said = hooked.cli("hook", "install", "opencode", "--managed", "--root", root)
    assert "staged" in said
    assert f"uninstall opencode --managed --root {root}" in said
    files = {path.name: path.stat().st_mode & 0o777 for path in (root / "etc" / "opencode").iterdir()}
    assert files == dict.fromkeys(("callwall.js", "callwall.yaml", "opencode.json"), 0o644)
    assert str(tmp_path) not in (root / "etc" / "opencode" / "callwall.js").read_text()
    assert not hooked.state.exists()
    hooked.cli("hook", "uninstall", "opencode", "--managed", "--root", root)
    assert [path.name for path in (root / "etc" / "opencode").iterdir()] == ["callwall.yaml"]


@pytest.mark.parametrize("write", [for_sh, for_powershell])
def test_a_command_line_reads_back(write):
    words = hook_words("claude-code", ["--policy", "C:\\Ada’s 'own' $files\\a.yaml"])
    assert read_words(write(words)) == words


@pytest.mark.parametrize("agent", ["claude-code", "codex", "cursor", "gemini", "copilot"])
def test_windows_command_lines_in_powershell(hooked, agent):
    handler = install(Site(hooked.project, platform="win32"), agent, "project").handler
    command = handler.get("powershell") or handler["command"]
    shell = [program("pwsh", ROOT / ".tools" / "pwsh" / "bin"), "-NoProfile", "-NonInteractive", "-Command"]
    environment = {**hooked.env, "POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    environment |= {"DOTNET_ROOT": str(ROOT / ".tools/pwsh/lib/dotnet"), "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}

    def run(line):
        payload = json.dumps(hooked.payload(agent, "ls"))
        return subprocess.run([*shell, line], input=payload, env=environment, capture_output=True, text=True)

    done = run(command)
    assert done.returncode == 0, done.stderr
    assert "callwall denied" in read_reply(agent, done.stdout).reason
    if agent == "codex":
        for broken in (
            run(command.replace("& '", "& '/missing")),
            run(command.replace("import callwall", "import no")),
        ):
            assert (broken.returncode, "callwall blocked" in broken.stderr) == (2, True)


def test_a_managed_hook_must_be_readable_by_all(hooked):
    hooked.policy.chmod(0o600)
    with pytest.raises(UserError, match="other users cannot read"):
        _require_public(str(hooked.policy))
    _require_public("/bin/sh")


def test_a_hook_for_joined_machines_blocks_until_the_user_joins(hooked, tmp_path):
    del hooked.env["CALLWALL_HOME"]
    hooked.cli("hook", "install", "cursor", "--managed", "--joined", "--root", tmp_path / "root")
    assert "callwall join" in hooked.cli("doctor", "cursor", "--root", tmp_path / "root", status=1)
