"""`callwall serve` as users run it: a real process on loopback, in a scratch home."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import requests

CALLWALL = [sys.executable, "-m", "callwall"]
EVALUATE = "/api/v1/firewall/evaluate"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.03)
    return value


def free_port():
    """It is left in TIME_WAIT, so for a minute it goes only to a server that asks for it by its number."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


class Server:
    program = CALLWALL

    def __init__(self, home, policy, args, env, workers, port):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "CALLWALL_HOME": str(self.home), **(env or {})}
        self.port = port or free_port()
        self.url = f"http{'s' if '--tls-cert' in args else ''}://127.0.0.1:{self.port}"
        self.verify = args[args.index("--tls-cert") + 1] if "--tls-cert" in args else True
        self.policy_file = self.home / "policy.yaml"
        self._output = self.home / f"output-{self.port}.txt"
        self._words = ["serve", "--port", str(self.port), "--workers", str(workers)]
        for name in ("openai", "anthropic", "gemini"):
            self._words += ["--upstream", f"{name}=http://127.0.0.1:{free_port()}"]
        if policy is not None:
            self.policy_file.write_text(policy if isinstance(policy, str) else json.dumps(policy), encoding="utf-8")
            self._words += ["--policy", str(self.policy_file)]
        self._words += map(str, args)

    def start(self):
        with self._output.open("ab") as output:
            self.process = subprocess.Popen([*self.program, *self._words], env=self.env, stdout=output, stderr=output)
        wait_until(self._answers, 120)

    def _answers(self):
        assert self.process.poll() is None, self.output()
        try:
            return self.request("GET", "/healthz").ok
        except requests.RequestException:
            return False

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(45)
        finally:
            self.process.kill()

    def output(self):
        return self._output.read_text()

    def cli(self, *words):
        done = subprocess.run([*CALLWALL, *map(str, words)], env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def key(self, name="agent", agent=None):
        return self.cli("key", "add", name, *(["--agent", agent] if agent else []))

    def token(self, role):
        return self.cli("user", "add", f"{role}-{os.urandom(3).hex()}", "--role", role)

    def request(self, method, path, json=None, key=None, headers=None, **options):
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        options = {"timeout": 60, "verify": self.verify, **options}
        return requests.request(method, self.url + path, json=json, headers=headers, **options)

    def begin(self, path, body, key, headers=None):
        """Posts, and gives the connection without waiting for the answer. To close it is to leave."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {key}", **(headers or {})})
        return closing(connection)

    def evaluate(self, key, tool, arguments=None, **fields):
        return self.request("POST", EVALUATE, {"tool": tool, "arguments": arguments, **fields}, key)

    def events(self):
        return [json.loads(line) for line in self.cli("audit", "export").split("\n") if line]


@contextmanager
def serve(home, policy=None, args=(), env=None, workers=1, port=None):
    server = Server(home, policy, list(args), env, workers, port)
    try:
        server.start()
        yield server
    finally:
        server.stop()
