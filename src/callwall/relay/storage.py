"""The routes to what a shared key stores at a provider: notes who makes each thing, and lists only one's own files."""

import re
import secrets

from aiohttp import ClientResponse

from callwall.readers.json_text import write_json
from callwall.relay.dialect import Problem
from callwall.relay.fields import Json, Uninspectable, object_at, objects_at, parse_object, parse_request, text_at
from callwall.relay.ownership import Ownership, in_container, names_at
from callwall.relay.reply import MAX_HELD_BYTES
from callwall.relay.sending import Sender

MAX_PAGES = 500

Cursor = dict[str, str]

_MAKING = re.compile(r"/(files|uploads|uploads/[^/]+/complete|conversations|cachedContents)$")


class Storage:
    def __init__(self, ownership: Ownership, sender: Sender) -> None:
        self._ownership, self._sender = ownership, sender
        self._request, self._route = sender.request, sender.route
        self._uploading: list[str] = []

    async def admit(self, body: bytes) -> bytes:
        """The body to send. Raises Problem if the request names what another has made."""
        if "/upload/" in self._route.path and self._request.header(b"x-goog-upload-command") == "start":
            body = await self._name_upload(body)
        if names := self._uploading + await names_at(self._route, body):
            await self._ownership.require_own(names)
        return body

    async def _name_upload(self, body: bytes) -> bytes:
        """Gemini's clients send the bytes past the relay, which would never learn a name that Gemini chose."""
        try:
            start = await parse_request(body)
            file = start["file"] = object_at(start, "file")
            named = text_at(file, "name")
        except Uninspectable:
            return body
        name = file["name"] = named or f"files/{secrets.token_hex(16)}"
        self._uploading = [name]
        return write_json(start)

    async def answer(self, response: ClientResponse) -> bytes:
        """The whole reply, if it tells of something new or lists files. Nothing is read of any other."""
        method, route = self._request.scope["method"], self._route
        if response.status >= 400:
            return b""
        if method == "POST" and _MAKING.search(route.path):
            body = await self._whole(response)
            made = parse_object(body) if body.strip() else {}  # the reply to the start of an upload is empty
            holders = (each for each in (made, made.get("file")) if type(each) is dict)
            await self._ownership.claim([*self._uploading, *filter(None, map(_id_of, holders))])
            return body
        if method == "GET" and route.path.endswith("/files") and not in_container(route):
            return await self._own_page(await self._whole(response))
        return b""

    async def _own_page(self, body: bytes) -> bytes:
        """Clients stop or fail at an empty page, so those are passed over."""
        page, files, _ = await self._next_own(body, {})
        for key, position in (("first_id", 0), ("last_id", -1)):
            if key in page:
                page[key] = _id_of(files[position]) if files else None
        if page.get("nextPageToken"):
            # Gemini's SDK fails even at an empty last page, so only a page with files is promised.
            cursor = self._cursor(page, files)
            _, later, cursor = await self._next_own(await self._fetch(cursor), cursor)
            page["nextPageToken"] = cursor["pageToken"] if later else None
        return write_json(page)

    async def _next_own(self, body: bytes, cursor: Cursor) -> tuple[Json, list[Json], Cursor]:
        """From `body` on, the first page that has files of its own, or the last: the page, those, and its cursor."""
        for _ in range(MAX_PAGES):
            page = parse_object(body)
            files = objects_at(page, "files" if "files" in page else "data")
            following = self._cursor(page, files)
            own = await self._ownership.has_made([_id_of(file) for file in files])
            files[:] = [file for file, is_own in zip(files, own, strict=True) if is_own]
            if files or not following:
                return page, files, cursor
            body = await self._fetch(cursor := following)
        raise Uninspectable(f"{MAX_PAGES} pages in a row hold only others' files: ask for larger pages")

    def _cursor(self, page: Json, files: list[Json]) -> Cursor:
        """The parameters that ask for the page after this one."""
        for key, parameter in (("nextPageToken", "pageToken"), ("next_page", "page")):
            if page.get(key):
                return {parameter: str(page[key])}
        if not (page.get("has_more") and files):
            return {}
        if self._request.query("before_id"):
            return {"before_id": _id_of(files[0])}
        return {"after_id" if self._route.family == "anthropic" else "after": _id_of(files[-1])}

    async def _fetch(self, cursor: Cursor) -> bytes:
        async with await self._sender.send(self._sender.new_bill(), b"", cursor) as response:
            if (status := response.status) != 200:
                raise Problem(502, "upstream_failed", f"The provider answered a later page with HTTP {status}.")
            return await self._whole(response)

    async def _whole(self, response: ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            self._sender.writer.hold(len(body))
            if len(body) > MAX_HELD_BYTES:
                raise Uninspectable("it is too large")
        return bytes(body)


def _id_of(stored: Json) -> str:
    found = stored.get("id") or stored.get("name")
    return found if type(found) is str else ""
