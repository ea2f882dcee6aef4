"""`callwall mcp install` and the commands on the registry, in a scratch home and a scratch project."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from callwall.cli.group import callwall
from callwall.settings_files import SettingsEdit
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


COMMENTED = {
    "mcp.json": """{ // top
  "servers": {
    "files": { /* block */
      "command": "npx", // after
      "args": [
        // before
        "-y", // between
        "https://a.example//files", // last
      ],
    },
    "bare": {"command": "server",},
  },
}
""",
    "config.toml": """model = "m" # top
[mcp_servers."my files"] # block
command = 'npx' # after
args = [
  # before
  "-y", # between
  'C:\\files', # last
]
[mcp_servers."my files".env]
A = "1"
[mcp_servers]
bare = { command = "server" }
""",
}


@pytest.mark.parametrize("name", COMMENTED)
def test_every_comment_outlasts_install_and_uninstall(home, name):
    path, words = home / name, ("top", "block", "after", "before", "between", "last")
    path.write_text(COMMENTED[name])
    original = SettingsEdit.open(path).settings
    mcp("install", "--file", path)
    assert path.read_text().count('"callwall"') == 2 and all(word in path.read_text() for word in words)
    path.with_name(f"{name}.callwall-backup").unlink()
    mcp("uninstall", "--file", path)
    assert SettingsEdit.open(path).settings == original and all(word in path.read_text() for word in words)


def test_on_windows_install_refuses_and_uninstall_mends(home, monkeypatch):
    path = home / "Roaming/Claude/claude_desktop_config.json"
    original = write(path, {"mcpServers": SERVERS})
    mcp("install", "--file", path)
    wrapped = path.read_bytes()
    monkeypatch.setenv("APPDATA", str(home / "Roaming"))
    for module in ("callwall.machine", "callwall.mcp.install"):
        monkeypatch.setattr(f"{module}.sys", SimpleNamespace(platform="win32"))
    assert "needs Linux or macOS" in mcp("install", "claude-desktop", status=2)
    assert path.read_bytes() == wrapped
    mcp("uninstall", "claude-desktop")
    assert path.read_bytes() == original


def test_what_is_for_windows_is_left_alone_elsewhere(home):
    programs = ("cmd", "C:\\Program Files\\nodejs\\node", "d:/tools/server", "NPX.CMD", "uvx.exe", "%APPDATA%\\npm\\x")
    original = write(path := home / "mcp.json", {"mcpServers": {name: {"command": name} for name in programs}})
    assert mcp("install", "--file", path).count("is for Windows") == len(programs)
    assert path.read_bytes() == original
    write(path := home / "AppData/Roaming/Claude/claude_desktop_config.json", {"mcpServers": SERVERS})
    assert "belongs to a Windows program" in mcp("install", "--file", path, status=2)
