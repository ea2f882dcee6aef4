"""One request to the console: who asks, what they sent, and the ways to answer."""

from datetime import UTC, tzinfo
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, unquote
from zoneinfo import ZoneInfo

from litestar import MediaType, Request, Response
from multidict import MultiDict

from callwall.admin import approvals
from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.console.rendering import render
from callwall.errors import UserError
from callwall.server.management import browser
from callwall.server.management.site import Site
from callwall.store import Store

Answer = Response[bytes]

THEME_COOKIE = "callwall_theme"
_ZONE_COOKIE = "callwall_zone"
_DONE_COOKIE = "callwall_done"
_MOST_FIELDS = 5_000


def read_form(body: bytes) -> MultiDict[str]:
    try:
        fields = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS, errors="strict")
    except ValueError:
        raise Invalid(f"the form must be UTF-8, with at most {_MOST_FIELDS:,} fields") from None
    # Browsers send every line end as CRLF, whatever was typed.
    return MultiDict((name, value.replace("\r\n", "\n")) for name, value in fields)


def wants_part(request: Request[Any, Any, Any]) -> bool:
    """Whether a script asks for the part of the page that changes."""
    return "x-console-part" in request.headers


def theme_of(request: Request[Any, Any, Any]) -> str:
    return request.cookies.get(THEME_COOKIE, "system")


class PageRequest:
    def __init__(self, request: Request[Any, Any, Any], store: Store, site: Site, form: MultiDict[str]) -> None:
        self.request, self.store, self.site, self.form = request, store, site, form
        self.refusal: UserError | None = None  # why the form that is shown again was not accepted

    @property
    def actor(self) -> Actor:
        return browser.actor_of(self.request)

    @property
    def wants_part(self) -> bool:
        return wants_part(self.request)

    @property
    def user_id(self) -> str:
        """Of the person who is signed in. Only the command line acts without one."""
        return self.actor.user_id or ""

    @cached_property
    def csrf_token(self) -> str:
        return browser.csrf_token(self.request)

    @cached_property
    def zone(self) -> tzinfo:
        try:
            return ZoneInfo(unquote(self.request.cookies.get(_ZONE_COOKIE, "UTC")))
        except (KeyError, ValueError, OSError):
            return UTC

    @cached_property
    def holds_waiting(self) -> int:
        return approvals.count_pending(self.actor) if self.actor.can("reviewer") else 0

    def asked(self, name: str, default: str = "") -> str:
        """A value of the query."""
        return str(self.request.query_params.get(name, "")) or default

    def typed(self, name: str, default: Any = "") -> Any:
        """A value of the form."""
        return self.form.get(name, default)

    def ticked(self, name: str, default: bool = False) -> bool:
        return name in self.form if self.form else default

    def number(self, name: str) -> int | None:
        """A whole number of the form or the query."""
        text = (self.typed(name) or self.asked(name)).strip()
        if text and not (text.isascii() and text.isdigit() and len(text) < 19):
            raise Invalid(f"`{name}` must be a whole number", name)
        return int(text) if text else None

    def fault(self, name: str) -> str:
        """What is wrong with this field of the form."""
        return str(self.refusal) if isinstance(self.refusal, Invalid) and self.refusal.field == name else ""

    def show(self, template: str, **values: Any) -> Answer:
        done = "" if self.wants_part else unquote(self.request.cookies.get(_DONE_COOKIE, ""))
        status = getattr(self.refusal, "status", 400) if self.refusal else 200
        body = render(template, visit=self, theme=theme_of(self.request), done=done, **values)
        answer = Response(body, status_code=status, media_type=MediaType.HTML)
        if done:
            answer.delete_cookie(_DONE_COOKIE)
        return answer

    def go(self, path: str, done: str = "") -> Answer:
        """Sends the browser to a page, which will say what was `done`."""
        answer = redirect(path)
        if done:
            answer.set_cookie(_DONE_COOKIE, quote(done[:300], errors="replace"), max_age=30, httponly=True)
        return answer


def redirect(path: str) -> Answer:
    location = quote(browser.local_path(path), safe="/?&=#%+")
    return Response(b"", status_code=303, headers={"location": location}, media_type=MediaType.TEXT)
