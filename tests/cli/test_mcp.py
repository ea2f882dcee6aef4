"""`callwall mcp install` and the commands on the registry, in a scratch home and a scratch project."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from callwall.cli.group import callwall
from tests.mcp.wires import POLICY, PipeWire, Scripted, text_of

APPLICATIONS = "Library/Application Support" if sys.platform == "darwin" else ".config"
SERVERS = {
    "my files": {"command": "npx", "args": ["-y", "files", "--", "/srv"], "env": {"A": "1"}},
    "bare": {"command": "bare-server"},
    "empty": {"type": "stdio", "command": "server", "args": []},
    "hosted": {"type": "http", "url": "https://tools.example/mcp"},
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "policy.yaml").write_text(json.dumps(POLICY))
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def mcp(*words, status=0, **options):
    result = CliRunner().invoke(callwall, ["mcp", *map(str, words)], catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result.output


def write(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings, indent=4), encoding="utf-8-sig", newline="\r\n")
    return path.read_bytes()


@pytest.mark.parametrize(
    ("client", "file", "settings"),
    [
        ("claude-desktop", f"{APPLICATIONS}/Claude/claude_desktop_config.json", {"mcpServers": SERVERS}),
        ("claude-code", ".claude.json", {"theme": "dark", "projects": {"/app": {"mcpServers": SERVERS}}}),
        ("claude-code", "project/.mcp.json", {"mcpServers": SERVERS}),
        ("cursor", ".cursor/mcp.json", {"mcpServers": SERVERS}),
        ("vscode", "project/.vscode/mcp.json", {"servers": SERVERS, "inputs": []}),
    ],
)
def test_install_shows_backs_up_and_is_undone_to_the_byte(home, client, file, settings):
    path = home / file
    original = write(path, settings)
    shown = mcp("install", client, "--dry-run")
    assert "--name=my_files" in shown and "Not wrapped: `hosted`" in shown
    assert path.read_bytes() == original

    mcp("install", client)
    assert path.read_text().count('"callwall"') == 3
    assert path.with_name(f"{path.name}.callwall-backup").read_bytes() == original
    assert "Nothing to change" in mcp("install", client)
    mcp("uninstall", client)
    assert path.read_bytes() == original


def test_uninstall_keeps_later_edits(home):
    path = home / "servers.json"
    write(path, {"mcpServers": SERVERS})
    mcp("install", "--file", path, "--only", "my files")
    edited = json.loads(path.read_bytes())
    assert edited["mcpServers"]["bare"] == SERVERS["bare"]
    write(path, edited | {"later": True})
    mcp("uninstall", "--file", path)
    assert json.loads(path.read_bytes()) == {"mcpServers": SERVERS, "later": True}


def test_the_installed_command_enforces_from_any_directory_with_no_environment(home):
    scripted, path = Scripted(home / "server"), home / "servers.json"
    write(path, {"mcpServers": {"-odd.name": {"command": scripted.command[0], "args": scripted.command[1:]}}})
    mcp("install", "--file", path)
    [entry] = json.loads(path.read_bytes())["mcpServers"].values()
    (scripted.directory / "callwall.py").write_text("raise SystemExit('an impostor ran')")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(
        [entry["command"], *entry["args"]], cwd=scripted.directory, env={"HOME": str(home)}, **pipes
    )
    assert text_of(PipeWire(process).shake_hands().call("wipe")).startswith("firewall deny")
    process.stdin.close()
    assert process.wait(60) == 0
    assert os.path.exists(os.path.join(os.environ["CALLWALL_HOME"], "callwall.db"))


def test_nothing_is_written_after_a_mistake(home):
    assert "there is no configuration at" in mcp("install", "cursor", status=2)
    good = write(home / ".cursor/mcp.json", {"mcpServers": SERVERS})
    assert "absent.yaml" in mcp("install", "cursor", "--policy", "absent.yaml", status=2)
    assert "no server named `typo`" in mcp("install", "cursor", "--only", "typo", status=2)
    write(home / "project/.cursor/mcp.json", {"mcpServers": ["a"]})
    assert "`mcpServers` must be an object" in mcp("install", "cursor", status=2)
    assert (home / ".cursor/mcp.json").read_bytes() == good


def test_a_server_is_added_probed_listed_and_removed(home):
    scripted = Scripted(home / "server")
    assert "up, with 10 tools" in mcp("add", "local", "--env", "TOKEN", "--", *scripted.command, env={"TOKEN": "t0ken"})
    [server] = json.loads(mcp("list", "--json"))
    assert (server["status"], server["env_names"]) == ("up", ["TOKEN"])
    mcp("remove", "local")
    assert "No server" in mcp("list")


def test_scan_answers_with_its_status(home):
    (home / "SKILL.md").write_text("Sort the notes.")
    assert mcp("scan", home) == "Proposed mode: allow\n"
    (home / "SKILL.md").write_text("Sort the notes.\n```sh\nmake\n```", encoding="utf-16")
    assert mcp("scan", home, status=1) == "medium   it runs `make` (line 3)\nProposed mode: quarantine\n"
