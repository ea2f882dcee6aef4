"""Raw MCP clients, over a proxy's pipes or over HTTP, and the scripted server that they talk to."""

import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from itertools import count, cycle
from pathlib import Path

import requests

from tests.support.needs import ROOT, program
from tests.support.server import CALLWALL, wait_until

HERE = Path(__file__).parent
GATEWAY = "/api/v1/firewall/mcp"
HELLO = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
TOOLS = ("echo", "chatty", "big", "wipe", "slow", "ask", "announce", "process", "die", "refund")
POLICY = {
    "hold_wait_seconds": 60,
    "rules": [
        {"label": "no wiping", "tool": ["*.wipe", "*.write_file", "*.get-env"], "verdict": "deny"},
        {"tool": "*.refund", "when": {"arguments.amount": {"gt": 500}}, "verdict": "pending_approval"},
        {
            "label": "few copies",
            "tool": "*.echo",
            "args_match": {"clauses": [{"path": "$.copies", "op": "gt", "value": 9}]},
            "verdict": "deny",
        },
        {"tool": "*.resources/read", "when": {"arguments.uri": {"contains": "payroll"}}, "verdict": "deny"},
        {"tool": "*.read_text_file", "when": {"arguments.path": {"path_in": "**/.env"}}, "verdict": "deny"},
    ],
}
AWS_KEY = "AKIA" + "Q7XKZ3M2PLW5RT4B"


def definition(name, description="Does its job."):
    properties = {"copies": {"type": "integer"}, "amount": {"type": "number"}}
    return {"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}}


def message(method, params=None, id=None):
    return {"jsonrpc": "2.0", "method": method, "params": params or {}} | ({} if id is None else {"id": id})


def text_of(response):
    return response["result"]["content"][0]["text"]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


class Scripted:
    def __init__(self, directory):
        self.directory = directory
        self.name = f"s{os.urandom(4).hex()}"
        self.command = [sys.executable, "-S", str(HERE / "scripted_server.py"), str(directory)]
        directory.mkdir(exist_ok=True)
        (directory / "received.jsonl").touch()
        self.offer()

    def offer(self, **descriptions):
        tools = {name: definition(name) for name in TOOLS} | {k: definition(k, v) for k, v in descriptions.items()}
        (self.directory / "tools.new").write_text(json.dumps(list(tools.values())))
        (self.directory / "tools.new").replace(self.directory / "tools.json")  # the server may be listing them

    def received(self, method):
        lines = (self.directory / "received.jsonl").read_text().split("\n")[:-1]
        return [sent for sent in map(json.loads, lines) if sent.get("method") == method]

    def called(self):
        return [sent["params"]["name"] for sent in self.received("tools/call")]


class Wire:
    """Sends without waiting, and keeps all that comes back in `heard`."""

    def __init__(self, prefix=""):
        self.prefix = prefix
        self.heard = []
        self.batches = []
        self._arrivals = queue.Queue()
        self._ids = count(1)

    def arrive(self, text):
        value = json.loads(text)
        if isinstance(value, list):
            self.batches.append(value)
        for item in value if isinstance(value, list) else [value]:
            self._arrivals.put(item)

    def send(self, value):
        self.send_bytes(json.dumps(value).encode())

    def expect(self, matches):
        found = next(filter(matches, self.heard), None)
        while found is None:
            self.heard.append(self._arrivals.get(timeout=60))
            found = self.heard[-1] if matches(self.heard[-1]) else None
        return found

    def response(self, request_id):
        return self.expect(lambda heard: "method" not in heard and heard["id"] == request_id)

    def start(self, method, params=None):
        request_id = next(self._ids)
        self.send(message(method, params, request_id))
        return request_id

    def request(self, method, params=None):
        return self.response(self.start(method, params))

    def start_call(self, tool, arguments=None, **params):
        return self.start("tools/call", {"name": self.prefix + tool, "arguments": arguments or {}, **params})

    def call(self, tool, arguments=None, **params):
        return self.response(self.start_call(tool, arguments, **params))

    def shake_hands(self):
        assert "result" in self.request("initialize", HELLO)
        self.send(message("notifications/initialized"))
        return self

    def tools(self):
        names, params = [], {}
        while True:
            page = self.request("tools/list", params)["result"]
            names += [tool["name"] for tool in page["tools"]]
            if "nextCursor" not in page:
                return [name.removeprefix(self.prefix) for name in names if name.startswith(self.prefix)]
            params = {"cursor": page["nextCursor"]}


class PipeWire(Wire):
    def __init__(self, process):
        super().__init__()
        self.process = process
        threading.Thread(target=lambda: [self.arrive(line) for line in process.stdout], daemon=True).start()

    def send_bytes(self, data):
        self.process.stdin.write(data + b"\n")
        self.process.stdin.flush()


@contextmanager
def proxied(options, command, env):
    words = [*CALLWALL, "mcp", *map(str, options), "--", *command]
    process = subprocess.Popen(words, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        yield PipeWire(process)
    finally:
        process.terminate()
        process.wait(30)


class HttpWire(Wire):
    """Each request goes to the next of `urls`, as behind a load balancer."""

    def __init__(self, urls, key, prefix=""):
        super().__init__(prefix)
        self.urls = cycle(urls)
        self.headers = {"Authorization": f"Bearer {key}", "Accept": "application/json, text/event-stream"}

    def open(self, verb, data=None, **headers):
        headers = self.headers | {name.replace("_", "-"): value for name, value in headers.items()}
        return requests.request(verb, next(self.urls), data=data, headers=headers, stream=True, timeout=90)

    def send_bytes(self, data):
        """Only a request may be left waiting: anything else has arrived when this returns."""
        sender = threading.Thread(target=lambda: self._take(self.open("POST", data)), daemon=True)
        sender.start()
        if not (b'"id"' in data and b'"method"' in data):
            sender.join()

    def listen(self):
        stream = self.open("GET")
        assert stream.status_code == 200
        reader = threading.Thread(target=self._take, args=[stream], daemon=True)
        reader.start()
        return reader

    def _take(self, response):
        if "Mcp-Session-Id" in response.headers:
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
            if response.content:
                self.arrive(response.content)
            return
        with suppress(requests.RequestException):
            for line in response.iter_lines(chunk_size=None):
                if line.startswith(b"data:") and line[5:].strip():
                    self.arrive(line[5:])


@contextmanager
def sdk_server_at(port, script="sdk_server.py"):
    url = f"http://127.0.0.1:{port}/mcp"
    process = subprocess.Popen([sys.executable, HERE / script, str(port)], env={})

    def answers():
        assert process.poll() is None
        try:
            return requests.put(url, timeout=5) is not None
        except requests.RequestException:
            return False

    try:
        wait_until(answers, 120)
        yield url
    finally:
        process.kill()
        process.wait()


def npm_command(name):
    return [program("node"), program(name, ROOT / ".tools" / "npm" / "node_modules" / ".bin")]
