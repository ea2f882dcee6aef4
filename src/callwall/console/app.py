"""The console's routes: its pages, its static files, and what a browser is shown when a request fails."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from litestar import MediaType, Request, Response, Router
from litestar.datastructures import CacheControlHeader
from litestar.exceptions import MethodNotAllowedException, NotFoundException
from litestar.static_files import create_static_files_router

from callwall.admin.errors import NotSignedIn
from callwall.console import pages
from callwall.console.rendering import compile_ahead, link, render
from callwall.console.routing import ROUTES
from callwall.console.visit import Answer, redirect, referrer, theme_of, wants_part
from callwall.console.wording import sentence_case
from callwall.server.management.errors import error_response

_TITLES = {
    403: "Not allowed",
    404: "Not found",
    405: "Not found",
    409: "Something changed",
    503: "The store is unavailable",
}


def console_routes() -> list[Router]:
    for module in iter_modules(pages.__path__):
        import_module(f"{pages.__name__}.{module.name}")
    import_module("callwall.readers.shell.interpret.walk")  # reviews and comparisons would wait for it
    compile_ahead()
    return [
        Router(
            "/",
            route_handlers=ROUTES,
            include_in_schema=False,
            exception_handlers={NotSignedIn: _to_sign_in, Exception: _explain, 500: _explain},
        ),
        create_static_files_router(
            "/static", [Path(__file__).with_name("static")], cache_control=CacheControlHeader(max_age=600)
        ),
    ]


def _to_sign_in(request: Request[Any, Any, Any], error: Exception) -> Answer:
    wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    if request.method == "GET":
        return redirect(link("/sign-in", next=wanted if wanted != "/" else ""))
    return redirect(link("/sign-in", next=referrer(request), unsent=1))


def _explain(request: Request[Any, Any, Any], error: Exception) -> Answer:
    refusal = error_response(request, error)
    status, message = refusal.status_code or 500, refusal.content["error"]["message"]
    if isinstance(error, NotFoundException | MethodNotAllowedException):
        message = "There is no page at this address."
    if wants_part(request):
        text = sentence_case(message).encode(errors="backslashreplace")
        return Response(text, status_code=status, media_type=MediaType.TEXT)
    title = _TITLES.get(status, "That did not work")
    body = render("refused.html", theme=theme_of(request), title=title, message=message, back=referrer(request))
    return Response(body, status_code=status, media_type=MediaType.HTML)
