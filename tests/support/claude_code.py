"""Runs the real Claude Code binary against a scripted provider, in a network namespace that has only loopback.

    session = ClaudeCode(tmp_path)
    session.callwall("hook", "install", "claude-code")
    run = session.run([Use("Bash", {"command": "touch a"})], ["Done."])

Each argument of `run` is one reply of the model. With `relay_policy`, `callwall serve` stands between the two.
The environment is empty but for a scratch home and a made-up key. Script only harmless commands: they really run.
"""

import json
import pickle
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import model_wire
from tests.support.loopback import QuietHandler
from tests.support.needs import ROOT, program
from tests.support.server import serve

MADE_UP_KEY = "made-up-provider-key"


class Run(NamedTuple):
    output: dict  # what `claude --output-format json` printed
    requests: list[dict]  # the bodies that reached the provider, for the main conversation
    events: list[dict]  # the relay's log, if there was one

    @property
    def tool_results(self):
        """What the model was told about its calls, in order."""
        blocks = [block for message in self.requests[-1]["messages"] for block in message["content"]]
        return [block for block in blocks if isinstance(block, dict) and block["type"] == "tool_result"]


class ClaudeCode:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.home, self.project, self.state = (self.directory / name for name in ("home", "project", "state"))
        self.home.mkdir()
        self.project.mkdir()
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "TMPDIR": str(self.directory)}
        bundled = Path(find_spec("claude_agent_sdk").origin).parent / "_bundled"
        self.binary, self.ip = program("claude", bundled), program("ip", "/usr/sbin", "/sbin")
        self.isolate = [program("unshare"), "--map-root-user", "--net"]
        if subprocess.run([*self.isolate, "true"], capture_output=True).returncode:
            pytest.skip("this machine gives no unprivileged network namespaces")

    def callwall(self, *words):
        env = {**self.env, "CALLWALL_HOME": str(self.state)}
        command = [sys.executable, "-m", "callwall", *map(str, words)]
        done = subprocess.run(command, env=env, cwd=self.project, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, *replies, relay_policy=None, allowed_tools="Bash,Read,Write,Edit"):
        job = pickle.dumps((self, replies, relay_policy, allowed_tools))
        inside = [sys.executable, "-c", "from tests.support.claude_code import inside; inside()"]
        done = subprocess.run([*self.isolate, *inside], input=job, env=self.env, cwd=ROOT, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return Run(*json.loads(done.stdout))


def provider(replies, requests):
    class Provider(QuietHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            turn, script = 0, ["ok"]
            if request.get("tools") and "count_tokens" not in self.path:
                turn = len(requests)
                script = replies[turn] if turn < len(replies) else ["Done."]
                requests.append(request)
            streams = request.get("stream")
            body = (model_wire.streamed if streams else model_wire.whole)("anthropic", *script, turn=turn)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def enter_namespace(session):
    subprocess.run([session.ip, "link", "set", "lo", "up"], check=True)
    routes = subprocess.run([session.ip, "route"], check=True, capture_output=True)
    assert not routes.stdout, "the namespace has a way out"


def inside():
    """The namespace's first process."""
    session, replies, relay_policy, allowed_tools = pickle.load(sys.stdin.buffer)
    enter_namespace(session)
    requests = []
    url, key, relay = provider(replies, requests), MADE_UP_KEY, None
    with ExitStack() as stack:
        if relay_policy is not None:
            options = {"args": ["--upstream", f"anthropic={url}"], "env": {"ANTHROPIC_API_KEY": MADE_UP_KEY}}
            relay = stack.enter_context(serve(session.state, relay_policy, **options))
            url, key = relay.url, relay.key()
        env = {**session.env, "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": key}
        env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        words = ["--print", "Go on.", "--output-format", "json", "--model", model_wire.MODELS["anthropic"]]
        done = subprocess.run(
            [session.binary, *words, "--permission-mode", "default", "--allowedTools", allowed_tools],
            env=env,
            cwd=session.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=240,
        )
        assert done.stdout, done.stderr
        result = [json.loads(done.stdout), requests, relay.events() if relay else []]
    json.dump(result, sys.stdout)
