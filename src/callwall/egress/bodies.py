"""A request's body, as far as its verdict depends on it: it may override the method, and a reviewer must see it."""

import asyncio
import hashlib
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cached_property
from typing import Any
from urllib.parse import unquote_to_bytes

from callwall.egress import forwarding
from callwall.egress.channels import Channel
from callwall.egress.messages import ProxyRequest, Refusal, read_body
from callwall.readers.http_requests import ANY_METHOD, method_named

MAX_READ = 1024 * 1024
_MAX_SHOWN = 64 * 1024
_OVERLAP = 2048
_OVERRIDE_HEADERS = (b"x-http-method-override", b"x-http-method", b"x-method-override")
# Rails, Laravel and Spring take `_method` from the body of a POST. Rack 2 ignores brackets around it.
# The value is read only where it is plain.
_IN_FORM = re.compile(rb"(?:^|[&;])[ +\[\]]*[._]method\]*=(\w+(?=$|&))?")
_IN_PARTS = re.compile(rb"""(?i:name)\*?=\s*(?:["']|[\w-]+'')?[ \[\]]*[._]method\b(?:"\r\n\r\n(\w+)\r\n)?""")
_IN_JSON = re.compile(rb'"_method"(?:\s{0,8}:\s{0,8}"(\w+)")?')
_JSON_ESCAPE = re.compile(rb"\\u00([5-7][0-9a-fA-F])")


class Body:
    def __init__(self, client: Channel, request: ProxyRequest) -> None:
        self._client, self._request = client, request
        self._rest = read_body(client, request.length)
        self._start, self._whole = b"", not request.length
        self._watches_method = False
        self.continued = False  # the client has been told to send it

    async def methods(self) -> list[str]:
        """Each that some server would take the request for, its own first."""
        request = self._request
        found = [request.method.decode(), *(["WEBSOCKET"] if request.is_websocket else [])]
        for name, value in request.headers:
            if name.lower().replace(b"_", b"-") in _OVERRIDE_HEADERS:
                found.append(method_named(value.decode("latin-1")))
        if request.method == b"POST" and request.length and self._patterns:
            if _IN_FORM in self._patterns and set(request.words(b"content-encoding")) - {b"identity"}:
                return [found[0], ANY_METHOD]  # Express inflates a form before it looks for `_method`
            await self._read_start()
            in_body = self._overrides(self._start)
            found += in_body if self._whole else [ANY_METHOD] * bool(in_body)
            self._watches_method = not self._whole and not in_body
        found = list(dict.fromkeys(found))
        return found if len(found) < 8 else [found[0], ANY_METHOD]

    async def shown(self) -> dict[str, Any]:
        """What a reviewer approves. A body that is too long to read is approved for this one attempt."""
        await self._read_start()
        if not self._whole:
            return {"body_not_shown": "it is over 1 MB", "attempt": os.urandom(8).hex()}
        text = self._start[:_MAX_SHOWN].decode(errors="replace")
        if text.encode() == self._start:
            return {"body": text} if text else {}
        return {"body_start": text, "size": len(self._start), "sha256": hashlib.sha256(self._start).hexdigest()}

    async def pieces(self, inspect: Callable[[bytes], Awaitable[None]] | None) -> AsyncIterator[bytes]:
        """All of it. `inspect` sees each piece before it passes, with the end of the one before."""
        if self._start:
            if inspect:
                await inspect(self._start)
            yield self._start
        window = self._start
        async for piece in self._rest:
            if inspect or self._watches_method:
                window = window[-_OVERLAP:] + piece
                if self._watches_method and self._overrides(b" ?" + window):
                    raise Refusal(403, "firewall_blocked", "the body overrides the method, past the 1 MB that is read")
                if inspect:
                    await inspect(window)
            yield piece

    async def _read_start(self) -> None:
        if self._whole or self._start:
            return
        if self._request.words(b"expect") == [b"100-continue"]:
            self.continued = True
            await self._client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        start = bytearray()
        async with asyncio.timeout(forwarding.IDLE_SECONDS):
            async for piece in self._rest:
                start += piece
                if len(start) > MAX_READ:
                    break
            else:
                self._whole = True
        self._start = bytes(start)

    @cached_property
    def _patterns(self) -> list[re.Pattern[bytes]]:
        """By the type that the server gets. Without one, Rack reads a form."""
        types = [value for name, value in self._request.passed_on() if name.lower() == b"content-type"]
        kind = b",".join(each if b"/" in each else b"urlencoded" for each in types or [b""]).lower()
        kinds = {b"urlencoded": _IN_FORM, b"multipart/": _IN_PARTS, b"/json": _IN_JSON, b"+json": _IN_JSON}
        return [pattern for mark, pattern in kinds.items() if mark in kind]

    def _overrides(self, data: bytes) -> list[str]:
        found = []
        for pattern in self._patterns:
            if pattern is _IN_JSON:
                text = _JSON_ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()), data)
            else:
                text = unquote_to_bytes(data) if pattern is _IN_FORM else data.replace(b"\\", b"")
            found += [method_named(value.decode()) for value in pattern.findall(text)] if b"method" in text else []
        return found
