"""Agents that share a provider's key do not share what it stores: files, uploads, conversations, responses and caches.

Each is noted under its maker, and refused to every other. One that was made past the relay has no known maker: it is
in no list, and is open to whoever has its id.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence
from typing import Any

from yarl import URL

from callwall.enforcement.client.keys import KeyClient
from callwall.ids import DAY
from callwall.readers.json_text import write_json
from callwall.readers.regex import compile_regex
from callwall.relay.dialect import Problem, Reader
from callwall.relay.fields import Json, Uninspectable, parse_request
from callwall.relay.routes import Route
from callwall.shared_state.owners import owner_writer, owners_of

NOT_OWNER = "firewall_not_owner"
MAX_NAMES = 10_000
RESPONSE_LASTS = 30 * DAY  # as long as OpenAI keeps one

_IN_PATH = re.compile(r"/(?:files|uploads|conversations|responses|cachedContents)/[^/]+")
_IN_FORM = compile_regex(r'(?i)name="?file_id\b[^\r\n]*\r?\n(?:[^\r\n]+\r?\n)*\r?\n([\w.@-]+)')
_HISTORIES = ("previous_response_id", "conversation", "thread")
_FILES = frozenset(("file_id", "file_ids", "fileUri", "file_uri", "cachedContent", "cached_content"))  # at any depth
# Spares most requests the walk. A key may also be spelled with escapes.
_may_name_files = compile_regex(rf'"(?:{"|".join(_FILES)})"|\\u00[5-7]').search
_may_name_any = compile_regex(rf'"(?:{"|".join((*_HISTORIES, *_FILES))})"|\\u00[5-7]').search


class Ownership:
    def __init__(self, firewall: KeyClient, base: str) -> None:
        self._firewall, self._base = firewall, base
        self._claimed = ""

    def _owner(self) -> str:
        """An agent keeps what it has made when its key is replaced."""
        caller = self._firewall.caller
        who = [self._firewall.workspace, caller.agent, caller.person] if caller.agent else [caller.key_id]
        return self._firewall.store.digest("owner", write_json(who))

    def _digests(self, names: Sequence[str]) -> list[str]:
        """Two upstreams may lead to one provider."""
        origin, digest = URL(self._base).host_port_subcomponent, self._firewall.store.digest
        return [digest("owned", write_json([origin, _bare(name)])) for name in names]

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

    async def has_made(self, names: Sequence[str]) -> list[bool]:
        owner = self._owner()
        return [owner in owners for owners in await self._owners(names)]

    async def claim(self, names: Sequence[str]) -> None:
        if names and (failure := await asyncio.shield(self._write(names, None))):
            raise failure

    def claim_response(self, reader: Reader[Any]) -> None:
        """Queued once, if the provider keeps it."""
        if reader.turn and reader.id != self._claimed:
            self._claimed = reader.id
            self._write([reader.id], RESPONSE_LASTS)

    def _write(self, names: Sequence[str], lasting: int | None) -> "asyncio.Future[Any]":
        return self._firewall.write_unhurried(owner_writer(self._digests(names), self._owner(), lasting))


def in_container(route: Route) -> bool:
    """A container is known only to whoever got the reply that made it. A file can be copied into it, and read there."""
    return "/containers/" in route.path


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
    copies = in_container(route)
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
                if type(named := value[key]) is str and key.startswith("cached"):
                    named = f"cachedContents/{named}"
                yield from named if type(named) is list else (named,)


def _bare(name: str) -> str:
    """Gemini's ids come as paths, and as URLs. A file's may be chosen, so it must not pass for a cache's."""
    path, _, last = name.partition("?")[0].rstrip("/").rpartition("/")
    return "cache/" * path.endswith("cachedContents") + last.partition(":")[0]
