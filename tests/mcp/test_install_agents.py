import sys

import pytest

from callwall.settings_files import SettingsEdit
from tests.support.hooked import Hooked

SERVERS = '// mine\n{"mcpServers": {"files": {"command": "npx", "args": ["files"]}}}'
FILES = {
    "codex": (".codex/config.toml", '# mine\n[mcp_servers.files]\ncommand = "npx"\nargs = ["files"]\n'),
    "copilot": (".copilot/mcp-config.json", SERVERS),
    "gemini": (".gemini/settings.json", SERVERS),
    "opencode": (
        ".config/opencode/opencode.jsonc",
        '// mine\n{"mcp": {"files": {"type": "local", "command": ["npx", "files"]},}}',
    ),
}


@pytest.mark.parametrize("agent", FILES)
def test_servers_are_wrapped_and_comments_kept(tmp_path, agent):
    hooked = Hooked(tmp_path, {"rules": []})
    path, original = hooked.home / FILES[agent][0], FILES[agent][1]
    path.parent.mkdir(parents=True)
    path.write_text(original)

    hooked.cli("mcp", "install", agent)

    (servers,) = SettingsEdit.open(path).settings.values()
    entry = servers["files"]
    words = entry["command"] if agent == "opencode" else [entry["command"], *entry["args"]]
    assert (words[0], words[-3:]) == (sys.executable, ["--", "npx", "files"])
    assert "mine" in path.read_text()
    hooked.cli("mcp", "uninstall", agent)
    assert path.read_text() == original
