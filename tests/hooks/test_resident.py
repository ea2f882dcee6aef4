"""The resident process, which hooks use when they are given `--home`, as installed ones are."""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import callwall
from tests.support.hooked import Hooked
from tests.support.server import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the process through its socket")

POLICY = {"rules": [{"when": {"arguments.command": {"contains": "release"}}, "verdict": "pending_approval"}]}
# Fails if the call is judged in the hook's own process, so it waits for a resident one that is slow to answer.
_PATIENT = "import callwall.hooks.client as c; c._READY_SECONDS = 60; import callwall.__main__"
THIN = [sys.executable, "-P", "-c", f"import sys; sys.modules['msgspec'] = None; {_PATIENT}"]
WHOLE = [sys.executable, "-P", "-m", "callwall"]


def has_ended(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    return True


class Resident(Hooked):
    def ask(self, command, *options, program=THIN):
        return self.send("codex", self.payload("codex", command), "--home", self.state, *options, program=program)

    def warm(self):
        """Gives the process's id."""
        self.state.mkdir(exist_ok=True)
        self.ask("ls", program=WHOLE)
        pid = wait_until(self.listening)
        self.ask("ls")
        return pid

    def listening(self):
        for path in self.state.glob("hook-*.sock"):
            directory = os.open(self.state, os.O_RDONLY)
            with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.connect(f"/proc/self/fd/{directory}/{path.name}")
                os.close(directory)
                return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        return None


@pytest.fixture
def hooked(tmp_path):
    (directory := tmp_path / ("long" * 30)).mkdir()
    return Resident(directory, POLICY)


def test_it_follows_the_policy_and_the_clients_environment_and_ends_with_its_home(hooked):
    pid = hooked.warm()
    assert [path.stat().st_mode & 0o777 for path in hooked.state.glob("hook-*.sock")] == [0o600]
    hooked.env["TMPDIR"] = "/var/tmp/mine"
    assert hooked.ask("ls").decision is None
    del hooked.env["TMPDIR"]
    hooked.policy.write_text(json.dumps({"verdict": "deny"}))
    assert hooked.ask("ls").decision == "deny"
    shutil.copy(hooked.policy, hooked.home / "here.yaml")
    hooked.policy.write_text(json.dumps(POLICY))
    assert hooked.ask("ls", "--policy", "here.yaml").decision == "deny"
    assert [event["context"].get("tmpdir") for event in hooked.decisions()] == [None, None, "/var/tmp/mine", None, None]
    shutil.rmtree(hooked.state)
    wait_until(lambda: has_ended(pid))


def test_one_that_is_stopped_or_killed_costs_no_call_and_doubles_none(hooked):
    pid = hooked.warm()
    os.kill(pid, signal.SIGSTOP)
    try:
        assert hooked.ask("stopped", program=WHOLE).decision is None
    finally:
        os.kill(pid, signal.SIGCONT)
    assert hooked.ask("woken", program=WHOLE).decision is None
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: has_ended(pid))
    assert hooked.ask("killed", program=WHOLE).decision is None
    assert wait_until(hooked.listening) != pid
    assert [event["arguments"]["command"] for event in hooked.decisions()][2:] == ["stopped", "woken", "killed"]


@pytest.mark.parametrize("victim", ["hook", "resident"])
def test_a_waiting_call_ends_with_either_process(hooked, victim):
    pid = hooked.warm()
    options = "--home", hooked.state, "--on-hold", "wait"
    with hooked.start("codex", hooked.payload("codex", "release"), *options, program=THIN) as waiting:
        wait_until(lambda: len(hooked.decisions()) == 3)
        assert hooked.ask("ls", program=WHOLE).decision is None
        os.kill(waiting.pid if victim == "hook" else pid, signal.SIGKILL)
        wait_until(lambda: has_ended(pid))
        assert (waiting.wait(), waiting.stdout.read()) == (-9 if victim == "hook" else 2, b"")
    assert len(hooked.decisions()) == 4


def test_an_upgrade_governs_the_next_call(hooked, tmp_path):
    package = shutil.copytree(Path(callwall.__file__).parent, tmp_path / "site" / "callwall")
    hooked.env["PYTHONPATH"] = str(package.parent)
    pid = hooked.warm()
    judging = package / "hooks" / "judging.py"
    judging.write_text(judging.read_text().replace("callwall is holding", "a new callwall is holding"))
    assert "a new callwall" in hooked.ask("release", program=WHOLE).reason
    wait_until(lambda: has_ended(pid))


def test_a_store_that_is_replaced_is_opened_again(hooked):
    hooked.warm()
    for path in hooked.state.glob("callwall.db*"):
        path.unlink()
    hooked.cli("store", "migrate", "--afresh")
    assert hooked.ask("after", program=WHOLE).decision is None
    assert [event["arguments"]["command"] for event in hooked.decisions()] == ["after"]


def test_input_that_never_ends_blocks(hooked):
    hooked.warm()
    hasty = f"import callwall.hooks.client as c; c.DECIDING_SECONDS = 1; {_PATIENT}"
    command = [sys.executable, "-P", "-c", hasty, "hook", "codex", "--policy", hooked.policy, "--home", hooked.state]
    with subprocess.Popen(command, env=hooked.env, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert (process.wait(), b"did not end" in process.stderr.read()) == (2, True)


def test_what_a_hook_starts_ignores_the_projects_python_path(hooked):
    (hooked.project / "platform.py").write_text("print('the project ran')")
    code = (
        "import subprocess, types; from callwall.jobs.in_process import start_detached; subprocess.DEVNULL = None; "
        "start_detached(types.SimpleNamespace(home='.'), 'platform')"
    )
    environment = hooked.env | {"PYTHONPATH": str(hooked.project)}
    said = subprocess.run([sys.executable, "-E", "-c", code], env=environment, capture_output=True).stdout
    assert said.startswith(b"Linux")
