"""Turns a plain blocking function of a `Visit` and the path's parameters into a route."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from litestar import Request
from litestar.di import NamedDependency
from litestar.handlers import HTTPRouteHandler

from callwall.admin.actor import Role
from callwall.console.visit import Answer, PageRequest, read_form
from callwall.errors import UserError
from callwall.server.management.site import Site
from callwall.store import Store
from callwall.store.db.database import StoreError

View = Callable[..., Answer]

ROUTES: list[HTTPRouteHandler] = []


def _route(
    method: Literal["GET", "POST"], path: str, role: Role | None, form_on: View | None = None
) -> Callable[[View], View]:
    """Answers `role` and those above it; with None, anyone.

    After a mistake, the page `form_on` is shown again with the cause and all that was typed.
    """

    def register(view: View) -> View:
        def answer(visit: PageRequest) -> Answer:
            parameters = visit.request.path_params
            if role:
                visit.actor.require(role)
            try:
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


page, action = partial(_route, "GET"), partial(_route, "POST")
