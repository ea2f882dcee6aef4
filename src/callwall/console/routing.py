"""Turns a plain blocking function of a `Visit` and the path's parameters into a route."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, Literal

from litestar import MediaType, Request, Response
from litestar.datastructures import Cookie
from litestar.di import NamedDependency
from litestar.handlers import HTTPRouteHandler
from msgspec import msgpack

from callwall.admin.actor import Role
from callwall.admin.sent_forms import act_once
from callwall.console.visit import Answer, PageRequest, read_form
from callwall.errors import UserError
from callwall.ids import SECOND, now
from callwall.readers.json_text import write_json
from callwall.server.management.site import Site
from callwall.store import Store
from callwall.store.db.database import StoreError

View = Callable[..., Answer]

ROUTES: list[HTTPRouteHandler] = []
_DOUBLE_CLICK = 3 * SECOND


def _route(
    method: Literal["GET", "POST"], path: str, role: Role | None, form_on: View | None = None, once: bool = True
) -> Callable[[View], View]:
    """Answers `role` and those above it; with None, anyone.

    After a mistake, the page `form_on` is shown again with the cause and all that was typed.
    A form acts `once`, however often it is sent; that is needless for one that changes nothing.
    """

    def register(view: View) -> View:
        def answer(visit: PageRequest) -> Answer:
            parameters = visit.request.path_params
            if role:
                visit.actor.require(role)
            try:
                if once and role and "once" in visit.form and not visit.wants_part:
                    return _acting_once(visit, lambda: view(visit, **parameters))
                return view(visit, **parameters)
            except UserError as error:
                if not form_on or isinstance(error, StoreError):
                    raise
                visit.refusal = error
                return form_on(visit, **parameters)

        async def handle(
            request: Request[Any, Any, Any], store: NamedDependency[Store], site: NamedDependency[Site]
        ) -> Answer:
            form = read_form(await request.body() if method == "POST" else b"")
            return await asyncio.to_thread(answer, PageRequest(request, store, site, form))

        route = HTTPRouteHandler(path, http_method=method, status_code=200, opt={"role": role})
        ROUTES.append(route(handle))
        return view

    return register


def _acting_once(visit: PageRequest, act: Callable[[], Answer]) -> Answer:
    """A repetition gets the first answer again, a one-time secret included."""
    answers: list[Answer] = []
    form = write_json([visit.request.url.path, *visit.form.items()])

    def first() -> bytes:
        answers.append(answer := act())
        return msgpack.encode((now(), answer.headers.get("location"), [*map(asdict, answer.cookies)], answer.content))

    if (earlier := act_once(visit.actor, form, first)) is None:
        return answers[0]
    at, location, cookies, body = msgpack.decode(earlier)
    if not location:
        return Response(body, media_type=MediaType.HTML)
    if now() - at > _DOUBLE_CLICK:  # what was confirmed then may no longer be so
        return visit.go(location, "That form was sent before.", ["Nothing was done again."])
    answer = visit.go(location)
    answer.cookies.extend(Cookie(**cookie) for cookie in cookies)
    return answer


page, action = partial(_route, "GET"), partial(_route, "POST")
