"""The way out for Authlib's client, which is httpx2's. Both are the `oidc` extra, so import this on first use."""

import http.client
import time
from contextlib import closing
from typing import Any

import httpx2

from callwall.outbound.connection import Connection

MAX_ANSWER_BYTES = 1024 * 1024


def client_options(seconds: float, *, public_only: bool = False) -> dict[str, Any]:
    return {"transport": _Transport(seconds, public_only), "trust_env": False}


class _Transport(httpx2.BaseTransport):
    """For small documents: an answer is read whole, and is not decompressed."""

    def __init__(self, seconds: float, public_only: bool) -> None:
        self._seconds, self._public_only = seconds, public_only

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.url.scheme not in ("http", "https"):
            raise httpx2.UnsupportedProtocol("its address is no http or https URL")
        try:
            return self._exchange(request)
        except OSError as error:
            raise httpx2.ConnectError(str(error)) from None
        except (http.client.HTTPException, ValueError) as error:
            raise httpx2.ProtocolError(f"the exchange failed ({type(error).__name__})") from None

    def _exchange(self, request: httpx2.Request) -> httpx2.Response:
        deadline, body = time.monotonic() + self._seconds, b""
        headers = dict(request.headers) | {"accept-encoding": "identity"}
        with closing(Connection(str(request.url), self._seconds, public_only=self._public_only)) as connection:
            connection.request(request.method, connection.target, request.read() or None, headers)
            with connection.getresponse() as answer:
                while chunk := answer.read1(65536):
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES or time.monotonic() > deadline:
                        raise OSError("its answer is over 1 MB, or too slow")
        kept = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in answer.getheaders()]
        kept = [(name, value) for name, value in kept if name.lower() != b"content-encoding"]
        return httpx2.Response(answer.status, headers=kept, content=body)
