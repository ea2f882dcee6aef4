"""The decision API: judge a call, dry-run a plan, and follow or decide a hold."""

import asyncio
import time
from typing import Any

import msgspec

from callwall.admin.errors import AdminError
from callwall.admin.slack_clicks import receive_click
from callwall.enforcement.approvals.callback import CallbackRefused, receive_callback
from callwall.enforcement.approvals.review import AlreadyDecided
from callwall.enforcement.client import LinksNeeded, UnknownHold
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.client.wire import LINKS_NEEDED, STATUS_OF, Extras
from callwall.engine.call import SERVERS_OWN, Call, InvalidCall, read_call, refuse_unjudged
from callwall.policy.model import STRICTNESS
from callwall.readers.arguments import MAX_BYTES
from callwall.web.agents import agent_client
from callwall.web.asgi import HttpError, Request, Send, parse_json, send_json

MAX_PLAN_CALLS = 1000
MAX_WAIT_SECONDS = 300
_MAX_CALLBACK_BYTES = 64 * 1024
_MAX_CLICK_BYTES = 1024 * 1024  # a click quotes its whole message, percent-encoded
_EXTRAS = frozenset(Extras.__struct_fields__)
_PARSED_OFF_THE_LOOP_BYTES = 256 * 1024


class DecisionApi:
    def __init__(self, keys: AgentKeys) -> None:
        self._keys = keys

    async def epoch(self, request: Request, send: Send) -> None:
        firewall = await agent_client(self._keys, request.bearer_token())
        await send_json(send, 200, {"epoch": await firewall.current_epoch()})

    async def request_rules(self, request: Request, send: Send) -> None:
        firewall = await agent_client(self._keys, request.bearer_token())
        await firewall.current_epoch()
        await send_json(send, 200, {"rules": msgspec.to_builtins(await firewall.request_rules())})

    async def evaluate(self, request: Request, send: Send) -> None:
        firewall = await agent_client(self._keys, request.bearer_token())
        body = await request.body()
        call = _read_call(await _parsed(body), request)
        try:
            outcome = await firewall.decide_sized(call, len(body))
        except LinksNeeded as needed:
            error = {"code": "links_needed", "message": str(needed)}
            await send_json(send, LINKS_NEEDED, {"error": error, "paths": needed.paths})
            return
        request.scope["callwall.outcome"] = outcome
        await send_json(send, STATUS_OF[outcome.decision.verdict], outcome.as_json())

    async def evaluate_plan(self, request: Request, send: Send) -> None:
        firewall = await agent_client(self._keys, request.bearer_token())
        body = await _parsed(await request.body())
        listed = body.get("calls") if isinstance(body, dict) else None
        if not isinstance(listed, list):
            raise HttpError(400, "invalid_call", 'a plan is an object with a list of calls: {"calls": [...]}')
        if len(listed) > MAX_PLAN_CALLS:
            raise HttpError(413, "plan_too_long", f"the plan is over the limit of {MAX_PLAN_CALLS} calls")
        calls = [_read_call(fields, request, f"calls[{number}]: ") for number, fields in enumerate(listed)]
        decisions = await firewall.plan_async(calls)
        verdict = max((decision.verdict for decision in decisions), key=STRICTNESS.__getitem__, default="allow")
        await send_json(send, 200, {"verdict": verdict, "decisions": [decision.as_json() for decision in decisions]})

    async def approval(self, request: Request, send: Send) -> None:
        firewall = await agent_client(self._keys, request.bearer_token())
        hold_id = request.scope["path"].rpartition("/")[2]
        deadline = time.monotonic() + _wait_seconds(request)
        left = asyncio.create_task(request.disconnected())
        try:
            while True:
                state = await firewall.wait_async(hold_id, min(max(deadline - time.monotonic(), 0), 1))
                draining = request.scope["callwall.draining"].is_set()
                if state != "pending" or time.monotonic() >= deadline or draining or left.done():
                    break
        except UnknownHold as error:
            raise HttpError(404, "not_found", str(error)) from None
        finally:
            left.cancel()
        await send_json(send, 200, {"id": hold_id, "state": state})

    async def callback(self, request: Request, send: Send) -> None:
        hold_id = request.scope["path"].split("/")[-2]
        headers, body = _headers(request), await request.body(_MAX_CALLBACK_BYTES)
        try:
            hold = await asyncio.to_thread(receive_callback, self._keys.service.store, hold_id, headers, body)
        except CallbackRefused as error:
            raise HttpError(error.status, "callback_refused", str(error)) from None
        except AlreadyDecided as error:
            raise HttpError(409, "already_decided", str(error)) from None
        await send_json(send, 200, {"id": hold.id, "state": hold.state})

    async def slack_click(self, request: Request, send: Send) -> None:
        target_id, body = request.scope["path"].rpartition("/")[2], await request.body(_MAX_CLICK_BYTES)
        try:
            act = await asyncio.to_thread(receive_click, self._keys.service.store, target_id, _headers(request), body)
        except AdminError as error:
            raise HttpError(error.status, error.code, str(error)) from None
        await send_json(send, 200, {})
        await asyncio.to_thread(act)


def _headers(request: Request) -> dict[str, str]:
    return {name.decode(): value.decode(errors="replace") for name, value in request.headers.items()}


async def _parsed(body: bytes) -> Any:
    return parse_json(body) if len(body) < _PARSED_OFF_THE_LOOP_BYTES else await asyncio.to_thread(_parse_large, body)


def _parse_large(body: bytes) -> Any:
    """Measures the fields before it builds them: 60 MB of `[],` would take seconds and gigabytes to read."""
    if not _oversized(body):
        return parse_json(body)
    try:
        fields = {name: bytes(raw) for name, raw in msgspec.json.decode(body, type=dict[str, msgspec.Raw]).items()}
    except (msgspec.DecodeError, RecursionError) as error:
        raise HttpError(400, "invalid_json", f"the request body is not a JSON object: {error}") from None
    bulk = max(("arguments", "result", "text"), key=lambda name: len(fields.get(name, b"")))
    arguments = fields.pop(bulk, b"")
    if _oversized(b"".join(fields.values())):
        raise HttpError(413, "body_too_large", "apart from a call's `arguments`, the body is over the limit of 8 MB")
    if not _oversized(arguments):
        return parse_json(body)
    # As text, the engine denies them for their size alone.
    text = arguments[: MAX_BYTES + 1].decode("latin-1")
    return {**{name: parse_json(raw) for name, raw in fields.items()}, bulk: text}


def _oversized(text: bytes) -> bool:
    """Even if each escape stands for one byte."""
    return len(text) - 5 * text.count(b"\\u") - text.count(b"\\") > MAX_BYTES


def _read_call(fields: Any, request: Request, where: str = "") -> Call:
    if isinstance(fields, dict):
        for name in SERVERS_OWN:
            fields.pop(name, None)
    try:
        call = read_call(fields)
        refuse_unjudged(call, fields)
    except InvalidCall as error:
        raise HttpError(400, "invalid_call", f"{where}{error}") from None
    if not _EXTRAS.isdisjoint(fields):
        try:
            msgspec.convert({key: fields[key] for key in _EXTRAS if fields.get(key) is not None}, Extras).complete(call)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise HttpError(400, "invalid_call", f"{where}{error}") from None
    return request.fill(call)


def _wait_seconds(request: Request) -> float:
    try:
        seconds = float(request.query("wait") or 0)
    except ValueError:
        seconds = -1
    if not seconds >= 0:
        raise HttpError(400, "invalid_query", "`wait` must be a number of seconds")
    return min(seconds, MAX_WAIT_SECONDS)
