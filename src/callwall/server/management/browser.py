"""Who sent a request: by access token, or by a session cookie together with the token that proves our page sent it."""

import asyncio
import hashlib
import hmac
from typing import Any
from urllib.parse import parse_qsl

from litestar import Request, Response
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from callwall.admin.actor import Actor
from callwall.admin.errors import Forbidden, NotSignedIn
from callwall.admin.identity import credentials
from callwall.server.management.site import Site

AnyRequest = ASGIConnection[Any, Any, Any, Any]

CSRF_FIELD = "csrf_token"
CSRF_HEADER = "X-CSRF-Token"
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_MAX_FORM_FIELDS = 10_000


def actor_of(request: AnyRequest) -> Actor:
    """Blocks on the store, once a request."""
    if "actor" not in request.state:
        request.state["actor"] = credentials.holder(request.app.state.store, *_credential(request))
    actor: Actor = request.state["actor"]
    return actor


def _credential(request: AnyRequest) -> tuple[credentials.Kind, str]:
    if token := _bearer_token(request):
        return "token", token
    if session := session_of(request):
        return "session", session
    raise NotSignedIn("sign in, or send `Authorization: Bearer` with an access token; `callwall user add` makes one")


def _bearer_token(request: AnyRequest) -> str | None:
    """Another scheme is not ours: a proxy in front may well use Basic."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def session_of(request: AnyRequest) -> str | None:
    return request.cookies.get(cookie_name(request.app.state.site, "session"))


def cookie_name(site: Site, purpose: str) -> str:
    """With the prefix, browsers let no sibling domain set the cookie."""
    return f"{'__Host-' if site.secure else ''}callwall_{purpose}"


def set_cookie(response: Response[Any], site: Site, purpose: str, value: str, seconds: int) -> None:
    """Lax, so that a link in a notification arrives signed in."""
    name = cookie_name(site, purpose)
    response.set_cookie(name, value, max_age=seconds, secure=site.secure, httponly=True, samesite="lax")


def set_session(response: Response[Any], site: Site, token: str) -> None:
    set_cookie(response, site, "session", token, credentials.SESSION_SECONDS)


def clear_session(response: Response[Any], site: Site) -> None:
    set_cookie(response, site, "session", "", 0)


def address_of(request: AnyRequest) -> str:
    return request.client.host if request.client else ""


def local_path(path: str | None) -> str:
    """The path if a browser would stay on this site with it, else the front page."""
    stays = path and path.startswith("/") and path[1:2] != "/" and "\\" not in path and path.isprintable()
    return path if path and stays else "/"


def csrf_token(request: AnyRequest) -> str:
    session = session_of(request)
    return csrf_token_of(session) if session else ""


def csrf_token_of(session: str) -> str:
    """Derived from the session, which no other site can read."""
    return hmac.new(session.encode(errors="replace"), b"csrf", hashlib.sha256).hexdigest()


async def refuse_forgery(request: AnyRequest, _: BaseRouteHandler) -> None:
    """A guard on every route. Without a live session there is nothing to forge, and the Origin check is enough."""
    assert isinstance(request, Request)
    if request.method in _SAFE_METHODS or _bearer_token(request) or not session_of(request):
        return
    try:
        await asyncio.to_thread(actor_of, request)
    except NotSignedIn:
        return
    sent = request.headers.get(CSRF_HEADER) or await asyncio.to_thread(_token_in_form, await request.body())
    if not hmac.compare_digest(sent.encode(errors="replace"), csrf_token(request).encode()):
        raise Forbidden("the request lacks this session's CSRF token; reload the page and try again", code="csrf")


def _token_in_form(body: bytes) -> str:
    try:
        return dict(parse_qsl(body.decode("latin-1"), max_num_fields=_MAX_FORM_FIELDS)).get(CSRF_FIELD, "")
    except ValueError:
        return ""
