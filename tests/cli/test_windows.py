"""With the platform forced: what Windows cannot run says so before it changes anything, and the rest still loads."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from callwall.cli.group import callwall

# As on Windows, these modules cannot be imported. The libraries that would look for Windows' own load first.
WITHOUT_POSIX = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd", "grp", "uvloop"]))
import asyncio, click, logging, subprocess, uvicorn, shutil, ssl, tempfile, platformdirs, zoneinfo
sys.platform = "win32"
from callwall.cli.group import callwall
for name in callwall.list_commands(None):
    assert callwall.get_command(None, name)
"""


@pytest.mark.parametrize(
    "words",
    [
        "serve --port 0",
        "demo --exit",
        "mcp --name files -- some-server",
        "mcp proxy --name files -- some-server",
        "mcp add files -- some-server",
    ],
)
def test_an_unsupported_command_refuses(words, monkeypatch, tmp_path):
    monkeypatch.setenv("CALLWALL_HOME", str(tmp_path / "unused"))
    monkeypatch.setattr("callwall.machine.sys", SimpleNamespace(platform="win32"))
    done = CliRunner().invoke(callwall, words.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and "needs Linux or macOS" in done.stderr
    assert not (tmp_path / "unused").exists()


def test_every_command_loads_far_enough_to_say_so():
    done = subprocess.run([sys.executable, "-c", WITHOUT_POSIX], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
