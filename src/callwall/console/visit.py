"""One request to the console: who asks, what they sent, and the ways to answer."""

import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl, quote, unquote
from zoneinfo import ZoneInfo

from litestar import MediaType, Request, Response
from litestar.response import Stream
from multidict import MultiDict

from callwall.admin import approvals
from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Invalid
from callwall.console.faults import faults_by_field
from callwall.console.rendering import render
from callwall.engine.call import microseconds, moment_of
from callwall.errors import UserError
from callwall.readers.json_text import read_json, write_json
from callwall.server.management import browser
from callwall.server.management.site import Site
from callwall.store import Store

Answer = Response[bytes]

THEME_COOKIE = "callwall_theme"
_ZONE_COOKIE = "callwall_zone"
DONE_COOKIE = "callwall_done"
_MOST_FIELDS = 5_000
_PART_HEADER = "x-console-part"
_END_OF_STEP = b"<!--step-->"


def read_form(body: bytes) -> MultiDict[str]:
    try:
        fields = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS, errors="strict")
    except ValueError:
        raise Invalid(f"the form must be UTF-8, with at most {_MOST_FIELDS:,} fields") from None
    # Browsers send every line end as CRLF, whatever was typed.
    return MultiDict((name, value.replace("\r\n", "\n")) for name, value in fields)


def wants_part(request: Request[Any, Any, Any]) -> bool:
    """Whether a script asks for the part of the page that changes."""
    return _PART_HEADER in request.headers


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
    def nonce(self) -> str:
        """Tells this showing of a form from every other."""
        return secrets.token_hex(12)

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

    def moment(self, name: str) -> int | None:
        """A time of the query: in microseconds, or as a field for a date and time sends it."""
        text = self.asked(name).strip()
        try:
            given = moment_of(int(text)) if text.isdecimal() else datetime.fromisoformat(text) if text else None
        except (ValueError, OverflowError):
            given = datetime.min
        if given and not 1970 <= given.year < 9000:
            raise Invalid(f"`{name}` must be a date and time, such as 2027-01-04T10:00", name)
        return microseconds(given if given.tzinfo else given.replace(tzinfo=self.zone)) if given else None

    def changes(self, typed: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
        """Those of the `typed` values that this person changed since the form, in its field `seen`, showed them.

        So a save undoes nothing of a colleague's. If both changed one value, it is refused once, with theirs.
        """
        stored = read_json(write_json(stored))
        given = _json_or_none(self.typed("seen"))
        seen = stored | given if isinstance(given, dict) else stored
        mine = {name: value for name, value in typed.items() if read_json(write_json(value)) != seen.get(name)}
        if clashes := [name for name in mine if stored.get(name) not in (seen.get(name), mine[name])]:
            self.form["seen"] = self.seen(seen | {name: stored.get(name) for name in clashes}, afresh=True)
            theirs = {name: f"someone has just changed it to `{self.seen(stored.get(name), True)}`" for name in clashes}
            details = [
                {"field": name, "message": f"{text}; save again to replace that"} for name, text in theirs.items()
            ]
            message = "; ".join(f"`{name}`: {text}" for name, text in theirs.items())
            raise Conflict(f"nothing was saved. {message}. Save again to replace that", details=details)
        return mine

    def seen(self, stored: Any, afresh: bool = False) -> str:
        """For a form's field `seen`. A form that comes back refused has still seen only what it saw at first."""
        return (not afresh and self.typed("seen")) or write_json(stored).decode(errors="replace")

    def version(self, current: int) -> int:
        """For a form's field `version`. Only someone who has been told of a colleague's change may save over it."""
        typed, told = self.typed("version"), getattr(self.refusal, "code", "") == "stale_version"
        return int(typed) if typed.isascii() and typed.isdigit() and len(typed) < 19 and not told else current

    def fault(self, name: str) -> str:
        """What is wrong with this field of the form."""
        return self._faults.get(name, "")

    @property
    def marks_fields(self) -> bool:
        """Whether all that is wrong stands beside the fields."""
        return bool(self._faults) and None not in self._faults

    @property
    def _faults(self) -> dict[str | None, str]:
        return faults_by_field(self.refusal, self.form) if self.refusal else {}

    def back(self, path: str) -> str:
        """The list at `path`, with the filter that it had if that is where the reader came from."""
        came_from = referrer(self.request)
        return came_from if came_from.partition("?")[0] == path else path

    def show(self, template: str, **values: Any) -> Answer:
        said = None if self.wants_part else _json_or_none(unquote(self.request.cookies.get(DONE_COOKIE, "")))
        done = [str(sentence) for sentence in said] if isinstance(said, list) else []
        status = getattr(self.refusal, "status", 400) if self.refusal else 200
        body = render(template, visit=self, theme=theme_of(self.request), done=done, **values)
        answer = Response(body, status_code=status, media_type=MediaType.HTML)
        if done:
            answer.delete_cookie(DONE_COOKIE)
        return answer

    def show_steps(self, template: str, steps: Iterator[dict[str, Any]]) -> Answer:
        """A part that takes long to work out. A script that asks for it `stepwise` gets each state as it is reached."""
        first = next(steps)  # a refusal comes by now, while it can still have its status
        if self.request.headers.get(_PART_HEADER) != "stepwise":
            return self.show(template, **[first, *steps][-1])
        parts = (render(template, visit=self, **values) + _END_OF_STEP for values in chain([first], steps))
        return Stream(parts, media_type=MediaType.HTML, headers={"x-accel-buffering": "no"})  # type: ignore[return-value]

    def go(self, path: str, done: str = "", caveats: Sequence[str] = ()) -> Answer:
        """Sends the browser to a page, which will say what was `done`, and what is nonetheless not so."""
        answer, longest = redirect(path), 600
        if done:
            # A cookie holds 4 kB.
            while len(text := quote(write_json([each[:longest] for each in (done, *caveats[:5])]))) > 3800:
                longest = longest * 3 // 4
            answer.set_cookie(DONE_COOKIE, text, max_age=30, httponly=True)
        return answer


def _json_or_none(text: str) -> Any:
    try:
        return read_json(text)
    except ValueError:
        return None


def referrer(request: Request[Any, Any, Any]) -> str:
    """The path and query of the page that the reader came from."""
    path = request.headers.get("referer", "").split("/", 3)[3:]
    return browser.local_path(f"/{path[0]}" if path else "")


def redirect(path: str) -> Answer:
    location = quote(browser.local_path(path), safe="/?&=#%+")
    return Response(b"", status_code=303, headers={"location": location}, media_type=MediaType.TEXT)
