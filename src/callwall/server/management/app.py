"""The Litestar application that serves the management API and the console."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.datastructures import State
from litestar.di import Provide
from litestar.handlers import HTTPRouteHandler

from callwall.admin.actor import Actor
from callwall.enforcement.service import DecisionService
from callwall.server.management import (
    activity,
    analysis,
    devices,
    keys,
    mcp,
    oidc,
    people,
    policies,
    rules,
    settings,
    upstreams,
)
from callwall.server.management.browser import actor_of, refuse_forgery
from callwall.server.management.errors import MAX_BODY_BYTES, error_response
from callwall.server.management.openapi import openapi_route
from callwall.server.management.perimeter import guarded
from callwall.server.management.routing import JsonRequest
from callwall.server.management.site import Site

API_ROUTES = [
    route
    for module in (policies, rules, keys, devices, activity, analysis, settings, people, mcp, upstreams)
    for route in vars(module).values()
    if isinstance(route, HTTPRouteHandler)
]


def build_app(service: DecisionService, site: Site, extra_routes: Sequence[Router] = ()) -> Litestar:
    dependencies = {
        "actor": Provide(_actor),
        "enforcer": Provide(lambda: service, sync_to_thread=False),
        "site": Provide(lambda: site, sync_to_thread=False),
        "store": Provide(lambda: service.store, sync_to_thread=False),
    }
    # A router is copied when it is registered, so that applications share no handler.
    app = Litestar(
        [
            Router("/", route_handlers=API_ROUTES),
            openapi_route(API_ROUTES, dependencies),
            *oidc.oidc_routes(site),
            *extra_routes,
        ],
        dependencies=dependencies,
        state=State({"store": service.store, "site": site}),
        guards=[refuse_forgery],
        request_class=JsonRequest,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers={
            **dict.fromkeys((Exception, 500), error_response),
            **dict.fromkeys((404, 405), partial(_unrouted, extra_routes)),
        },
        openapi_config=None,
        logging_config=None,
        debug=False,
    )
    # Litestar's own middleware sees only requests that match a route.
    app.asgi_handler = guarded(app.asgi_handler, site)
    return app


def _unrouted(pages: Sequence[Router], request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    """No router claims this request. A browser is answered as the pages answer their own failures."""
    browsing = "text/html" in request.headers.get("accept", "") and not request.url.path.startswith("/api/")
    explain = pages[0].exception_handlers.get(Exception, error_response) if pages and browsing else error_response
    return explain(request, error)


async def _actor(request: Request[Any, Any, Any]) -> Actor:
    return actor_of(request) if "actor" in request.state else await asyncio.to_thread(actor_of, request)
