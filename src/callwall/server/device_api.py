"""The routes of enrolled machines. Each takes the machine's key, or its invitation, as the bearer token."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from callwall.enforcement.devices.messages import HoldQuery, HoldRequest, Join, Leave, Report
from callwall.enforcement.devices.registry import UnknownDevice, enrol, find_device, release, report_silence
from callwall.enforcement.devices.reports import answer_report
from callwall.enforcement.devices.reviews import answer_hold, hold_status
from callwall.enforcement.service import DecisionService
from callwall.jobs import PeriodicJob
from callwall.readers.arguments import MAX_BYTES
from callwall.store import now
from callwall.web.asgi import AGENT_API, HttpError, Request, Send, parse_json, send_json

SILENCE = PeriodicJob("looking for silent devices", 60, lambda store: report_silence(store, now()))
_JOIN_BYTES = 4096

_Answer = Callable[[DecisionService, str, Any], Any]
_ROUTES: dict[str, tuple[type, _Answer]] = {
    "join": (Join, lambda service, token, join: enrol(service.store, token, join)),
    "leave": (Leave, lambda service, key, _: release(service.store, key)),
    "report": (Report, answer_report),
    "hold": (HoldRequest, answer_hold),
    "state": (HoldQuery, hold_status),
}


def device_routes(service: DecisionService) -> dict[str, Callable[[Request, Send], Awaitable[None]]]:
    return {f"{AGENT_API}/device/{name}": partial(_respond, service, *route) for name, route in _ROUTES.items()}


async def _respond(service: DecisionService, shape: type, answer: _Answer, request: Request, send: Send) -> None:
    token = request.bearer_token() or ""

    def authenticate() -> None:
        with service.store.read() as tx:
            find_device(tx, token)

    def work(body: bytes) -> Any:
        try:
            message: Any = msgspec.convert(parse_json(body), shape)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise HttpError(400, "invalid_request", str(error)) from None
        return answer(service, token, message)

    try:
        if shape is not Join:
            await asyncio.to_thread(authenticate)  # before a large body is read
        body = await request.body(_JOIN_BYTES if shape is Join else 2 * MAX_BYTES)
        await send_json(send, 200, await asyncio.to_thread(work, body))
    except UnknownDevice as error:
        raise HttpError(401, "unauthorized", str(error), [(b"www-authenticate", b"Bearer")]) from None
