"""A scripted model provider on loopback. It speaks all four APIs, and refuses a history that a real one would."""

import json
import re
import select
import threading
from collections import deque
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from typing import NamedTuple

from tests.support.loopback import QuietHandler
from tests.support.model_wire import Thought, events, whole

BREAK = object()  # drop the connection here
AWAIT_HANG_UP = object()  # send nothing more, and note when the other side closes
EVENT_STREAM = {"content-type": "text/event-stream"}


class Raw(NamedTuple):
    """An answer as it goes on the wire. A chunk that is a function is called, to pause there."""

    chunks: list
    status: int = 200
    headers: dict = EVENT_STREAM


class Received(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def api(self):
        endings = {"completions": "chat", "responses": "responses", "messages": "anthropic"}
        if "/publishers/anthropic/" in self.path or re.search(r"anthropic\.claude|profile.*/invoke", self.path):
            return "anthropic"
        return endings.get(self.path.partition("?")[0].rpartition("/")[2], "gemini")


class Provider:
    def __init__(self, url):
        self.url = url
        self.reset()

    def reset(self):
        self.turns = deque()
        self.received = []
        self.tokens = (20, 10)
        self.hung_up = threading.Event()
        self._stored = {}

    def script(self, *turns):
        """Each turn is a Raw, a list of text and calls, or a function from the request to either."""
        self.turns += turns

    def answer(self, request):
        self.received.append(request)
        turn = self.turns.popleft() if self.turns else ["Done."]
        turn = turn(request) if callable(turn) else turn
        if isinstance(turn, Raw):
            return turn
        api, body, number = request.api, request.json, len(self.received)
        if thread := body.get("thread"):
            if thread["type"] == "continue" and body.keys() & {"tools", "system"}:
                return Raw([b'{"error": {"message": "a thread keeps its tools"}}'], 400)
            body["messages"] = [*self._stored.get(thread.get("previous_message_id"), ()), *body["messages"]]
        if fault := self._history_fault(api, body):
            return Raw([json.dumps({"error": {"message": fault}}).encode()], 400, {"content-type": "application/json"})
        stored = whole(api, *turn, tokens=self.tokens, turn=number)
        if thread:
            self._stored[f"msg_{number}"] = [*body["messages"], json.loads(stored)]
        if api == "responses":
            self._stored[f"resp_{number}"] = self._stored[body.get("conversation")] = json.loads(stored)["output"]
        if body.get("stream") or "streamGenerate" in request.path or request.path.endswith("-stream"):
            silent = api == "chat" and not body.get("stream_options")
            answer = Raw(events(api, *turn, tokens=None if silent else self.tokens, turn=number))
        else:
            answer = Raw([stored], headers={"content-type": "application/json"})
        if conversation := body.get("conversation"):
            echo = b'"conversation": {"id": "%b"}, "output"' % conversation.encode()
            answer.chunks[:] = [chunk.replace(b'"output"', echo) for chunk in answer.chunks]
        return answer

    def _history_fault(self, api, body):
        if api == "chat":
            messages = body["messages"]
            calls = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
            results = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
            if any(message.get("tool_calls") == [] for message in messages):
                return "an empty list of tool calls"
        elif api == "responses":
            earlier = body.get("previous_response_id") or body.get("conversation")
            given = body["input"] if isinstance(body["input"], list) else []
            items = [*(self._stored.get(earlier, ()) if earlier else ()), *given]
            calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
            results = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
            known = {item["id"] for output in self._stored.values() for item in output}
            if any(item.get("id") and item["id"] not in known for item in given):
                return "an item with an unknown id"
            for item, following in zip(given, [*given[1:], {}], strict=False):
                if item.get("type") == "reasoning":
                    turn, number = item["id"].split("_")[1:]
                    if not following.get("id", "").endswith(f"_{turn}_{int(number) + 1}"):
                        return "reasoning without its following item"
        elif api == "anthropic":
            turns = [message["content"] for message in body["messages"] if isinstance(message["content"], list)]
            calls = [block["id"] for blocks in turns for block in blocks if block["type"] == "tool_use"]
            results = [block["tool_use_id"] for blocks in turns for block in blocks if block["type"] == "tool_result"]
            if any(blocks[-1]["type"] == "text" and "tool_use" in [one["type"] for one in blocks] for blocks in turns):
                return "text between a call and its result"
            for blocks in turns:
                thoughts = [(n, block) for n, block in enumerate(blocks) if block["type"] == "thinking"]
                if any(n or block["signature"] != Thought(block["thinking"]).signature for n, block in thoughts):
                    return "thinking blocks cannot be modified"
        else:
            turns = [content["parts"] for content in body["contents"]]
            calls = [part["functionCall"]["name"] for parts in turns for part in parts if "functionCall" in part]
            results = [
                part["functionResponse"]["name"] for parts in turns for part in parts if "functionResponse" in part
            ]
            firsts = [next((part for part in parts if "functionCall" in part), None) for parts in turns]
            if any(first and "thoughtSignature" not in first for first in firsts):
                return "the first call has no signature"
        return None if sorted(calls) == sorted(results) else "calls and results do not match"


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        provider = self.server.provider
        hung_up = provider.hung_up
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = provider.answer(Received(self.command, self.path, headers, body))
        try:
            self._send(answer)
        except ConnectionError:
            self.close_connection = True
            hung_up.set()

    do_GET = do_POST = do_DELETE = do_HEAD = serve

    def _send(self, answer):
        self.send_response(answer.status)
        for name, value in {**answer.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in answer.chunks:
            if chunk is AWAIT_HANG_UP and select.select([self.connection], [], [], 60)[0]:
                raise ConnectionResetError
            if chunk is BREAK or chunk is AWAIT_HANG_UP:
                self.close_connection = True
                return
            if callable(chunk):
                chunk()
            else:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


@contextmanager
def scripted_provider(kind=Provider):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
    server.request_queue_size = 128
    server.block_on_close = False
    server.server_bind()
    server.server_activate()
    server.provider = kind(f"http://127.0.0.1:{server.server_port}")
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield server.provider
    finally:
        server.shutdown()
        server.server_close()
