"""One HTTP POST to a notification's receiver. It follows no redirect, and reads no body."""

import http.client
import time
from contextlib import closing
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from callwall.outbound.connection import Connection

TIMEOUT_SECONDS = 10
# The receiver will never take this very message.
_HOPELESS = (400, 410, 413, 422)
# The address or its credential is wrong for good, unless a proxy answers so while the receiver is being deployed.
_REFUSED = (401, 403, 404, 405)


class Failure(NamedTuple):
    error: str  # never holds the URL, which is often a credential
    retry_after: int = 0
    hopeless: bool = False
    refused: bool = False


def retry_after(header: str) -> int:
    """The seconds to wait, which the header gives as such or as a date."""
    try:
        return max(int(mktime_tz(date) - time.time()) if (date := parsedate_tz(header)) else int(header), 0)
    except (ValueError, OverflowError):
        return 0


def post(url: str, body: bytes, headers: dict[str, str], *, public_only: bool) -> Failure | None:
    headers = {"User-Agent": "callwall"} | {name.title(): value for name, value in headers.items()}
    try:
        with closing(Connection(url, TIMEOUT_SECONDS, public_only=public_only)) as connection:
            connection.request("POST", connection.target, body, headers)
            answer = connection.getresponse()
            answer.close()
    except OSError as error:
        return Failure(f"the receiver was not reached: {error}")
    except (http.client.HTTPException, ValueError) as error:
        return Failure(f"the exchange with the receiver failed ({type(error).__name__})")
    if 200 <= answer.status < 300:
        return None
    seconds = retry_after(answer.getheader("retry-after", ""))
    return Failure(
        f"the receiver answered {answer.status}", seconds, answer.status in _HOPELESS, answer.status in _REFUSED
    )
