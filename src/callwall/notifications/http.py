"""One HTTP POST to a notification's receiver. It follows no redirect, and reads no body."""

import http.client
import socket
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from callwall.readers.hosts.addresses import all_public

TIMEOUT_SECONDS = 10
# The receiver will never take this very message.
_HOPELESS = (400, 410, 413, 422)


class Failure(NamedTuple):
    error: str  # never holds the URL, which is often a credential
    retry_after: int = 0
    hopeless: bool = False


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def check_public(addresses: Sequence[str]) -> None:
    if not all_public(addresses):
        raise OSError("its name resolves to an address that is not public")


class _PublicHttp(http.client.HTTPConnection):
    def connect(self) -> None:
        """To an address that was checked, so that the name cannot change its answer in between."""
        addresses = [str(found[4][0]) for found in socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)]
        check_public(addresses)
        self.sock = socket.create_connection((min(addresses, key=lambda each: ":" in each), self.port), self.timeout)


class _PublicHttps(http.client.HTTPSConnection, _PublicHttp):
    """`HTTPSConnection.connect` starts TLS on the socket that the next class connects."""


class _PublicOnly(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> Any:
        # Through the operator's proxy, the proxy decides what can be reached.
        if req.host == urllib.request.Request(req.full_url).host:
            http_class = _PublicHttps if req.type == "https" else _PublicHttp
        return super().do_open(http_class, req, **options)


def retry_after(header: str) -> int:
    """The seconds to wait, which the header gives as such or as a date."""
    try:
        return max(int(mktime_tz(date) - time.time()) if (date := parsedate_tz(header)) else int(header), 0)
    except (ValueError, OverflowError):
        return 0


def post(url: str, body: bytes, headers: dict[str, str], *, public_only: bool) -> Failure | None:
    opener = urllib.request.build_opener(_NoRedirects, *([_PublicOnly] if public_only else []))
    try:
        opener.open(urllib.request.Request(url, body, headers), timeout=TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        with error:
            seconds = retry_after(error.headers.get("retry-after", ""))
            return Failure(f"the receiver answered {error.code}", seconds, error.code in _HOPELESS)
    except OSError as error:
        return Failure(f"the receiver was not reached: {getattr(error, 'reason', error)}")
    except (http.client.HTTPException, ValueError) as error:
        return Failure(f"the exchange with the receiver failed ({type(error).__name__})")
    return None
