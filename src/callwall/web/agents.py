"""Agent keys, and enforcement's refusals, in HTTP's terms."""

from callwall.enforcement.client import KeyRevoked, Overloaded, Unavailable
from callwall.enforcement.client.keys import AgentKeys, KeyClient
from callwall.web.asgi import HttpError
from callwall.web.in_flight import NoRoom

_CHALLENGE = [(b"www-authenticate", b"Bearer")]
_RETRY_SOON = [(b"retry-after", b"1")]


async def agent_client(keys: AgentKeys, key: str | None) -> KeyClient:
    """Raises HttpError 401, or Unavailable."""
    if not key:
        raise HttpError(401, "unauthorized", "send an agent key as `Authorization: Bearer KEY`", _CHALLENGE)
    firewall = await keys.authenticate_async(key)
    if firewall is None:
        message = "this is not a valid agent key: it is unknown, revoked or expired; `callwall key add NAME` makes one"
        raise HttpError(401, "unauthorized", message, _CHALLENGE)
    return firewall


def as_http_error(error: Unavailable | NoRoom) -> HttpError:
    if isinstance(error, KeyRevoked):
        return HttpError(401, "unauthorized", str(error), _CHALLENGE)
    code = "overloaded" if isinstance(error, Overloaded | NoRoom) else "firewall_unavailable"
    return HttpError(503, code, str(error), _RETRY_SOON)
