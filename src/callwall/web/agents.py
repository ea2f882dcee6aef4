"""Agent keys, and enforcement's refusals, in HTTP's terms."""

from callwall.enforcement.client import Unavailable
from callwall.enforcement.local import LocalClient
from callwall.enforcement.refusals import KeyRevoked, Overloaded
from callwall.enforcement.service import DecisionService
from callwall.web.asgi import HttpError

_CHALLENGE = [(b"www-authenticate", b"Bearer")]
_RETRY_SOON = [(b"retry-after", b"1")]


async def agent_client(service: DecisionService, key: str | None) -> LocalClient:
    """Raises HttpError 401, or Unavailable."""
    if not key:
        raise HttpError(401, "unauthorized", "send an agent key as `Authorization: Bearer KEY`", _CHALLENGE)
    firewall = await service.authenticate_async(key)
    if firewall is None:
        message = "this is not a valid agent key; `callwall key add NAME` makes one"
        raise HttpError(401, "unauthorized", message, _CHALLENGE)
    return firewall


def as_http_error(error: Unavailable) -> HttpError:
    if isinstance(error, KeyRevoked):
        return HttpError(401, "unauthorized", str(error), _CHALLENGE)
    code = "overloaded" if isinstance(error, Overloaded) else "firewall_unavailable"
    return HttpError(503, code, str(error), _RETRY_SOON)
