"""The program as a process: its status, streams, signals and terminal; and the refusals."""

import fcntl
import os
import select
import shlex
import signal
import socket
import struct
import subprocess
import sys
import termios

import pytest

from callwall.sandbox.bubblewrap import explain_failure
from tests.support.needs import program
from tests.support.sandbox import CALLWALL


def test_the_streams_carry_only_the_programs_bytes_and_its_status_is_passed_on(box):
    data = os.urandom(1_000_000)
    done = box.run("cat; sleep 600 & exit 7", input=data, text=False)
    assert (done.stdout == data, done.returncode) == (True, 7)
    assert box.run("kill -9 $$").returncode == 128 + signal.SIGKILL
    afresh = ["env", "--default-signal", *CALLWALL]
    ignored = int(box.run("grep SigIgn /proc/self/status; kill 0", callwall=afresh).stdout.split()[1], 16)
    assert not ignored & 0x7FFFFFFF  # the next two are the C library's own, which `make` leaves ignored


def test_the_report_names_each_way_past_the_proxy(box):
    said = box.run("true", "--dry-run", "--host-port", 45001, "--publish", 45002).stderr
    assert "unjudged: the host's port 45001, published port 45002" in said and "only the proxy" not in said


def test_signals_reach_the_program(box):
    script = "trap 'echo int' INT; trap 'echo term; exit 3' TERM; echo; while :; do sleep 0.05; done"
    with box.start(script) as running:
        running.stdout.readline()
        for number, said in ((signal.SIGINT, "int\n"), (signal.SIGTERM, "term\n")):
            running.send_signal(number)
            assert running.stdout.readline() == said
        assert running.wait(60) == 3


class Shell:
    """An interactive bash on a terminal of the test's own."""

    def __init__(self, box):
        self.master, terminal = os.openpty()
        self.resize(24, 80)
        command = ["env", "--default-signal", "setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        self.process = subprocess.Popen(command, env=box.env | {"PS1": "outer> "}, cwd=box.project, **streams)
        os.close(terminal)
        self.seen = ""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys, expected):
        os.write(self.master, keys.encode())
        while expected not in self.seen:
            assert select.select([self.master], [], [], 30)[0], self.seen
            self.seen += os.read(self.master, 4096).decode()
        self.seen = self.seen.partition(expected)[2]

    def close(self):
        os.close(self.master)
        self.process.wait(30)


def test_a_terminal_has_its_size_its_keys_and_job_control(box):
    box.write(
        {
            # `print` raises in a signal handler that interrupts it, and Python may miss a signal just before a read.
            "program.py": "import os, signal\n"
            "signal.signal(signal.SIGINT, signal.SIG_DFL)\n"
            "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])\n"
            "while (size := os.get_terminal_size()) == (80, 24):\n"
            "    print('size', *size)\n"
            "    signal.sigwait([signal.SIGWINCH])\n"
            "print('size', *size)\n"
            "for line in open('/dev/tty'): print(line.upper())\n",
            "typing.sh": f"{sys.executable} -c 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b\"x\")'",
        }
    )
    shell = Shell(box)
    try:
        shell.type(shlex.join(box.command([sys.executable, "program.py"])) + "\n", "size 80 24")
        shell.resize(30, 100)
        shell.type("", "size 100 30")
        shell.type("\x1a", "Stopped")
        shell.type("stty -a | grep -o ' icanon' | tr a-z A-Z\n", " ICANON")
        shell.type("fg\nback\n", "BACK")
        shell.type("\x03", "outer> ")
        shell.type("echo status $?\n", "status 130")
        shell.type(shlex.join(box.command("PS1=inner'> ' exec bash --norc")) + "\n", "inner> ")
        shell.type("sh -c 'echo $((6 * 7)); exec sleep 600'\n", "42")
        shell.type("\x1a", "Stopped")
        shell.type("kill -9 %1; exit 5\nexit 5\n", "outer> ")
        # In a pipeline the program has the real terminal, and cannot type into it.
        shell.type(shlex.join(box.command(["sh", "typing.sh"])) + " | cat\n", "Operation not permitted")
    finally:
        shell.close()


def test_what_cannot_be_sandboxed_is_refused_and_not_run(box):
    touch = ["/usr/bin/touch", "ran"]
    elsewhere = [sys.executable, "-c", "import click, sys; sys.platform = 'darwin'; import callwall.__main__"]
    box.write({"real.yaml": "rules: []"})
    (box.project / "link.yaml").symlink_to("real.yaml")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for done, cause in (
            (box.run(touch, env={"PATH": "/nowhere"}), "apt install bubblewrap"),
            (box.run(touch, callwall=elsewhere), "needs Linux"),
            (box.run(["nothing"]), "`nothing` cannot be run"),
            (box.run(touch, "--socket", "real.yaml"), "is not a Unix socket"),
            (box.run(touch, "--publish", taken.getsockname()[1]), "already in use"),
            (box.run(touch, env={"XDG_CACHE_HOME": "/dev/null"}), "Set XDG_CACHE_HOME"),
            (box.run(touch, "--policy", "link.yaml"), "use its real path"),
        ):
            assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert not (box.project / "ran").exists()


def test_fault_1_without_user_namespaces_it_says_how_to_get_them(box):
    without = [program("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", *CALLWALL]
    done = box.run("touch ran", callwall=without)
    assert done.returncode == 2 and "nothing was run" in done.stderr and "user namespaces" in done.stderr
    assert not (box.project / "ran").exists()


@pytest.mark.parametrize("said", ["setting up uid map: Permission denied", "loopback: Failed RTM_NEWADDR"])
def test_fault_1_apparmor_is_named_with_its_profile(tmp_path, said):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel" / "apparmor_restrict_unprivileged_userns").write_text("1\n")
    assert "bwrap-userns-restrict" in str(explain_failure(f"bwrap: {said}", str(tmp_path)))
    assert "AppArmor" not in str(explain_failure("bwrap: Can't find source path", str(tmp_path)))
