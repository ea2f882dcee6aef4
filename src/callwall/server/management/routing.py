"""How a management route is declared, and how its JSON is read and written."""

import asyncio
from collections.abc import Callable
from functools import partial, wraps
from inspect import Signature, cleandoc, iscoroutinefunction, signature
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args, get_origin
from urllib.parse import parse_qsl, urlencode

import msgspec
from litestar import Request, Response
from litestar.concurrency import sync_to_thread
from litestar.di import NamedDependency
from litestar.handlers import BaseRouteHandler, HTTPRouteHandler
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import Struct

from callwall.admin.actor import Role
from callwall.admin.errors import Invalid
from callwall.admin.policies.saved import MAX_NUMBER
from callwall.readers.json_text import write_json
from callwall.server.management.browser import AnyRequest, actor_of
from callwall.server.management.synonyms import in_own_names
from callwall.web.asgi import parse_json

PREFIX = "/api/workspace/firewall"
MAX_PAGE = 1000
_SOURCES = {"data": JSONBody, **dict.fromkeys(("actor", "enforcer", "site", "store"), NamedDependency)}

_Method = Literal["GET", "POST", "PUT", "DELETE"]
Item = TypeVar("Item")
Limit = Annotated[int, QueryParameter(ge=1, description=f"The most items to return. A page holds {MAX_PAGE} at most.")]
Cursor = Annotated[int | None, QueryParameter(ge=0, le=MAX_NUMBER, description="The `next` of the page before.")]


# Objects that the policy writer makes. `openapi` holds a schema under each of these names.
PolicyJson = Annotated[dict[str, Any], "Policy"]
RuleJson = Annotated[dict[str, Any], "SavedRule"]
DecisionJson = Annotated[dict[str, Any], "Decision"]


class Page(Struct, Generic[Item]):
    items: list[Item]
    next: int | str | None = None


class Body(Struct, forbid_unknown_fields=True):
    """A misspelt field is refused: ignoring it could leave a key on the wrong policy."""


class JsonRequest(Request[Any, Any, Any]):
    async def json(self) -> Any:
        body = await asyncio.to_thread(parse_json, await self.body())
        return in_own_names(body, self.route_handler.opt.get("fields", ())) if isinstance(body, dict) else body


class JsonResponse(Response[Item]):
    """Keeps exact numbers, and any text that a call can hold."""

    def render(self, content: Any, media_type: str, enc_hook: Any = None) -> bytes:
        return b"" if content is None else write_json(content)


def api(
    method: _Method, path: str, role: Role, *, status: int = 200, body: str | None = None
) -> Callable[[Callable[..., Any]], HTTPRouteHandler]:
    """`role` is checked before the body is read; the service checks again. `body` names a schema of `openapi`."""

    def declare(respond: Callable[..., Any]) -> HTTPRouteHandler:
        kinds = respond.__annotations__
        parameters = [_query_name(name, kind) for name, kind in kinds.items()]

        async def admit(request: AnyRequest, _: BaseRouteHandler) -> None:
            (await asyncio.to_thread(actor_of, request)).require(role)
            query = dict(parse_qsl(request.scope["query_string"].decode(errors="replace"), keep_blank_values=True))
            request.scope["query_string"] = urlencode(in_own_names(query, parameters)).encode()

        summary, _, more = cleandoc(respond.__doc__ or "").partition("\n")
        route = HTTPRouteHandler(
            PREFIX + path,
            http_method=method,
            status_code=status,
            guards=[admit],
            opt={
                "role": role,
                "body": body,
                "fields": _field_names(kinds.get("data")),
                "answer": getattr(kinds["return"], "__metadata__", ()),
            },
            response_class=JsonResponse,
            operation_id=respond.__name__,
            summary=summary,
            description=f"{more.strip()}\n\nLeast role: `{role}`.".strip(),
            tags=[path.split("/")[1]],
        )
        return route(_as_handler(respond, path))

    return declare


def expose(method: _Method, path: str, role: Role, service: Callable[..., Any], status: int = 200) -> HTTPRouteHandler:
    """A service as a route: its docstring opens with the summary, its `fields` are the body, a list is a page."""
    kinds = {"data" if name == "fields" else name: kind for name, kind in service.__annotations__.items()}
    *names, _ = kinds
    listing = get_origin(answer := kinds["return"]) is list

    def respond(**given: Any) -> Any:
        result = service(*(given[name] for name in names))
        return Page(result) if listing else result

    respond.__name__, respond.__doc__ = service.__name__, (service.__doc__ or "").splitlines()[0]
    respond.__annotations__ = kinds | ({"return": Page[get_args(answer)[0]]} if listing else {})  # type: ignore[misc]
    parameters = [
        each.replace(name=name) for name, each in zip(names, signature(service).parameters.values(), strict=True)
    ]
    respond.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return api(method, path, role, status=204 if answer is None else status)(respond)


def _query_name(name: str, kind: Any) -> str:
    return getattr(getattr(kind, "__metadata__", [None])[0], "name", None) or name


def _field_names(kind: Any) -> list[str]:
    return [name for each in (kind, *get_args(kind)) for name in getattr(each, "__struct_fields__", ())]


def _as_handler(respond: Callable[..., Any], path: str) -> Callable[..., Any]:
    """Litestar's `sync_to_thread` wraps a function again for each other method on its path, and then never runs it."""
    run = respond if iscoroutinefunction(respond) else partial(sync_to_thread, respond)

    @wraps(respond)
    async def handler(**arguments: Any) -> Any:
        if "limit" in arguments:
            arguments["limit"] = min(arguments["limit"], MAX_PAGE)
        return await run(**arguments)

    handler.__annotations__ = {name: _sourced(name, kind, path) for name, kind in respond.__annotations__.items()}
    return handler


def _sourced(name: str, kind: Any, path: str) -> Any:
    """The annotation, marked with where Litestar is to find the argument."""
    if name == "return" or hasattr(kind, "__metadata__"):
        return kind
    source: Any = _SOURCES.get(name) or (FromPath if f"{{{name}:" in path else FromQuery)
    return source[kind]


def take(fields: dict[str, Any], name: str, kind: Any, *, required: bool = False) -> Any:
    """Removes a field from a body whose other fields belong to a policy, a rule or a call."""
    value = fields.pop(name, None)
    if value is None or value == "":
        if required:
            raise Invalid(f"`{name}` is missing", name)
        return None
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"`{name}` is not valid: {error}", name) from None
