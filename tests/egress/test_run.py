"""`callwall run` with its real connector. Every destination is a literal loopback address of this test's own."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.egress import origin
from tests.support.frameworks import logged
from tests.support.server import free_port, serve, wait_until

FETCH = "import sys, requests; print(*(requests.get(url).status_code for url in sys.argv[1:])); sys.exit(7)"


def callwall_run(*words):
    return [sys.executable, "-m", "callwall", "run", *map(str, words)]


def finished(command, **env):
    env = {"CALLWALL_HOME": os.environ["CALLWALL_HOME"], **env}
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.fixture
def policy_file(tmp_path):
    (tmp_path / "policy.json").write_text('{"rules": []}')
    return tmp_path / "policy.json"


@pytest.mark.parametrize("remote", [False, True])
async def test_a_programs_connections_are_judged(tmp_path, policy_file, remote):
    async with origin() as allowed, origin() as denied:
        policy = {"guards": {"ssrf": {"allow": [f"127.0.0.1:{allowed}"]}}}
        policy_file.write_text(json.dumps(policy))
        with ExitStack() as stack:
            server = stack.enter_context(serve(tmp_path / "server", policy)) if remote else None
            judge = ["--server", server.url] if server else ["--policy", policy_file]
            urls = [f"http://127.0.0.1:{port}/" for port in (allowed, denied)]
            command = callwall_run(*judge, "--run-id", "r1", "--", sys.executable, "-c", FETCH, *urls)
            done = await asyncio.to_thread(finished, command, NO_PROXY="*", CALLWALL_KEY=server.key() if server else "")
    assert (done.stdout, done.returncode) == ("200 403\n", 7)
    assert f"callwall: the GET request to `127.0.0.1:{denied}` is denied" in done.stderr
    assert [(event.verdict, event.run_id) for event in logged()] == (
        [] if remote else [("audit", "r1"), ("deny", "r1")]
    )


async def test_an_edit_of_the_policy_goes_into_force(policy_file):
    waits = "import sys, requests\nfor _ in sys.stdin: print(requests.get(sys.argv[1]).status_code, flush=True)"
    async with origin() as port:
        command = callwall_run("--policy", policy_file, "--", sys.executable, "-c", waits, f"http://127.0.0.1:{port}/")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env={"CALLWALL_HOME": os.environ["CALLWALL_HOME"]}, **pipes) as program:

            def status():
                os.write(program.stdin.fileno(), b"\n")
                return int(program.stdout.readline())

            assert await asyncio.to_thread(status) == 403
            policy_file.write_text(json.dumps({"guards": {"ssrf": {"allow": [f"127.0.0.1:{port}"]}}}))
            await asyncio.to_thread(wait_until, lambda: status() == 200)


async def test_the_servers_proxy_takes_an_agent_key_as_its_password(tmp_path):
    async with origin() as port:
        policy, proxy_port = {"guards": {"ssrf": {"allow": [f"127.0.0.1:{port}"]}}}, free_port()
        with serve(tmp_path / "server", policy, args=["--egress-port", str(proxy_port)]) as server:
            command = [sys.executable, "-c", FETCH, f"http://127.0.0.1:{port}/"]
            for key, status in ((server.key(), "200\n"), ("other", "407\n")):
                done = await asyncio.to_thread(
                    finished, command, http_proxy=f"http://agent:{key}@127.0.0.1:{proxy_port}"
                )
                assert done.stdout == status


def test_a_signal_reaches_the_program(policy_file):
    program = [sys.executable, "-c", "import time; print(flush=True); time.sleep(120)"]
    with subprocess.Popen(callwall_run("--policy", policy_file, "--", *program), stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.terminate()
        assert running.wait(60) == 128 + signal.SIGTERM


def test_so_does_one_that_comes_as_the_program_starts(policy_file):
    signalled = """
import os, signal, subprocess
class Popen(subprocess.Popen):
    def __init__(self, words, **more):
        super().__init__(words, **more)
        if words[0] == "/bin/sleep":
            os.kill(os.getpid(), signal.SIGTERM)
subprocess.Popen = Popen
import callwall.__main__
"""
    done = finished([sys.executable, "-c", signalled, "run", "--policy", policy_file, "--", "/bin/sleep", "60"])
    assert done.returncode == 128 + signal.SIGTERM


def test_mistakes_are_named_and_the_program_does_not_start(policy_file, tmp_path):
    program = [sys.executable, "-c", "print('ran')"]
    for words, cause in (
        (["--", *program], "either --policy FILE or --server URL"),
        (["--policy", tmp_path / "missing.yaml", "--", *program], "missing.yaml"),
        (["--policy", policy_file, "--", tmp_path / "nothing"], "cannot be run"),
    ):
        done = finished(callwall_run(*words))
        assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)
