"""Agents that share a provider's key do not share what it stores: files, uploads, conversations, responses and caches.

Each is noted under its maker, and refused to every other. One that was made past the relay has no known maker: it is
in no list, and is open to whoever has its id.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from yarl import URL

from callwall.enforcement.client.keys import KeyClient
from callwall.ids import DAY
from callwall.readers.json_text import write_json
from callwall.readers.regex import compile_regex
from callwall.relay.dialect import Problem
from callwall.relay.fields import Json, Uninspectable, objects_at, parse_object, parse_request
from callwall.relay.routes import Route
from callwall.shared_state.owners import owner_writer, owners_of

NOT_OWNER = "firewall_not_owner"
MAX_NAMES = 10_000
MAX_PAGES = 500
RESPONSE_LASTS = 30 * DAY  # as long as OpenAI keeps one

Cursor = dict[str, str]
Fetch = Callable[[Cursor], Awaitable[bytes]]

_IN_PATH = re.compile(r"/(?:files|uploads|conversations|responses|cachedContents)/([^/]+)")
_MAKING = re.compile(r"/(files|uploads|uploads/[^/]+/complete|conversations|cachedContents)$")
_IN_FORM = compile_regex(r'(?i)name="?file_id\b[^\r\n]*\r?\n(?:[^\r\n]+\r?\n)*\r?\n([\w.@-]+)')
_HISTORIES = ("previous_response_id", "conversation", "thread", "cachedContent", "cached_content")
_FILES = frozenset(("file_id", "file_ids", "fileUri", "file_uri"))
# Spares most requests the walk. A key may also be spelled with escapes.
_may_name_files = compile_regex(r'"file(?:_ids?|_uri|Uri)"|\\u00[5-7]').search
_may_name_any = compile_regex(rf'"(?:{"|".join((*_HISTORIES, *_FILES))})"|\\u00[5-7]').search


class Ownership:
    def __init__(self, firewall: KeyClient, base: str) -> None:
        self._firewall, self._base = firewall, base

    def _owner(self) -> str:
        """An agent keeps what it has made when its key is replaced."""
        caller = self._firewall.caller
        who = [self._firewall.workspace, caller.agent, caller.person] if caller.agent else [caller.key_id]
        return self._firewall.store.digest("owner", write_json(who))

    def _digests(self, names: Sequence[str]) -> list[str]:
        """Gemini's ids come as paths, and as URLs. Two upstreams may lead to one provider."""
        origin, digest = URL(self._base).host_port_subcomponent, self._firewall.store.digest
        ids = (name.partition("?")[0].rstrip("/").rpartition("/")[2].partition(":")[0] for name in names)
        return [digest("owned", write_json([origin, each])) for each in ids]

    async def _owners(self, names: Sequence[str]) -> list[set[str]]:
        if len(names) > MAX_NAMES:
            raise Uninspectable(f"it names over {MAX_NAMES:,} files")
        return await self._firewall.read_async(owners_of, self._firewall.store, self._digests(names))

    async def require_own(self, names: Sequence[str]) -> None:
        """Raises Problem if another has made one of these."""
        owner = self._owner()
        if any(owners and owner not in owners for owners in await self._owners(names)):
            message = "The request names a file, conversation, response or cache that another agent key has made."
            raise Problem(403, NOT_OWNER, message)

    def claim(self, names: Sequence[str], lasting: int | None = None) -> "asyncio.Future[Any]":
        """The result is None, or the exception that stands for it."""
        return self._firewall.write_unhurried(owner_writer(self._digests(names), self._owner(), lasting))

    async def claim_made(self, reply: bytes) -> None:
        """Gemini's reply to the start of an upload is empty."""
        made = parse_object(reply) if reply.strip() else {}
        holders = (each for each in (made, made.get("file")) if type(each) is dict)
        names = [name for holder in holders if (name := _id_of(holder))]
        if names and (failure := await asyncio.shield(self.claim(names))):
            raise failure

    async def own_page(self, route: Route, backwards: bool, body: bytes, fetch: Fetch) -> bytes:
        """Of a list of files. Clients stop or fail at an empty page, so those are passed over."""
        page, files, _ = await self._next_own(route, backwards, body, {}, fetch)
        for key, position in (("first_id", 0), ("last_id", -1)):
            if key in page:
                page[key] = _id_of(files[position]) if files else None
        if page.get("nextPageToken"):
            # Gemini's SDK fails even at an empty last page, so only a page with files is promised.
            cursor = _cursor(page, files, route, backwards)
            _, later, cursor = await self._next_own(route, backwards, await fetch(cursor), cursor, fetch)
            page["nextPageToken"] = cursor["pageToken"] if later else None
        return write_json(page)

    async def _next_own(
        self, route: Route, backwards: bool, body: bytes, cursor: Cursor, fetch: Fetch
    ) -> tuple[Json, list[Json], Cursor]:
        """From `body` on, the first page that has files of its own, or the last: the page, those, and its cursor."""
        owner = self._owner()
        for _ in range(MAX_PAGES):
            page = parse_object(body)
            files = objects_at(page, "files" if "files" in page else "data")
            following = _cursor(page, files, route, backwards)
            owners = await self._owners([_id_of(file) for file in files])
            files[:] = [file for file, makers in zip(files, owners, strict=True) if owner in makers]
            if files or not following:
                return page, files, cursor
            body = await fetch(cursor := following)
        raise Uninspectable(f"{MAX_PAGES} pages in a row hold only others' files: ask for larger pages")


def makes_something(method: str, route: Route) -> bool:
    return method == "POST" and _MAKING.search(route.path) is not None


def lists_files(method: str, route: Route) -> bool:
    """A container is known only to whoever got the reply that made it."""
    return method == "GET" and route.path.endswith("/files") and "/containers/" not in route.path


def names_in(request: Json, body: bytes, *, files: bool = True) -> list[str]:
    """The ids of what the provider would read for this request."""
    names: list[Any] = []
    for key in _HISTORIES:
        if value := request.get(key):
            names += (value.get("id"), value.get("previous_message_id")) if type(value) is dict else (value,)
    if files and _may_name_files(body):
        names += _files_in(request)
    return list({name for name in names if type(name) is str}) if names else names


async def names_at(route: Route, body: bytes) -> list[str]:
    """Those in the path, and in a body that is not read as a request to a model."""
    names: list[str] = _IN_PATH.findall(route.path)
    if route.kind != "harmless" or not body or "/upload/" in route.path:
        return names
    copies = "/containers/" in route.path  # a file can be copied into a container, and read there
    if body.startswith(b"--"):
        return names + [name.decode() for name in (_IN_FORM.findall(body) if copies else ())]
    return names + names_in(await parse_request(body), body) if copies or _may_name_any(body) else names


def _files_in(request: Json) -> Iterator[Any]:
    pending: list[Any] = [request]
    while pending:
        if type(value := pending.pop()) is list:
            pending += value
        elif type(value) is dict:
            pending += value.values()
            for key in _FILES.intersection(value):
                yield from value[key] if type(value[key]) is list else (value[key],)


def _id_of(stored: Json) -> str:
    found = stored.get("id") or stored.get("name")
    return found if type(found) is str else ""


def _cursor(page: Json, files: list[Json], route: Route, backwards: bool) -> Cursor:
    """The parameters that ask for the page after this one."""
    for key, parameter in (("nextPageToken", "pageToken"), ("next_page", "page")):
        if page.get(key):
            return {parameter: str(page[key])}
    if not (page.get("has_more") and files):
        return {}
    if backwards:
        return {"before_id": _id_of(files[0])}
    return {"after_id" if route.family == "anthropic" else "after": _id_of(files[-1])}
