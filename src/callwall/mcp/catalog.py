"""What one server offers in one session: its tools' definitions, and which of them are withheld."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from callwall.mcp.protocol.filter import Definition, named_entries
from callwall.mcp.protocol.messages import METHOD_NOT_FOUND, UNAVAILABLE, Message, ProtocolError

MAX_PAGES = 1000
LISTING_SECONDS = 60
# Calls to one tool that the server does not list make us list again, but not more often than this.
_RELIST_SECONDS = 1
# Not every server says it with the protocol's code.
_NO_SUCH_METHOD = re.compile(r"(?i)(unknown|unsupported|no such) method|method not (found|implemented|supported)")

Ask = Callable[[str, dict[str, Any]], Awaitable[Message]]
"""Sends a request of our own, as a method and its params, and returns the server's response."""


class Screening(Struct):
    """What callwall makes of a list of tools."""

    withheld: dict[str, str]  # until a person accepts them, each with the reason
    never_allowed: list[str]

    @property
    def hidden(self) -> set[str]:
        return {*self.withheld, *self.never_allowed}


Reviewer = Callable[[list[Definition]], Awaitable[Screening]]


async def list_all(ask: Ask, method: str, key: str, named_by: str = "name") -> list[Definition]:
    """The entries of every page. A server without that method has none. Raises ProtocolError."""
    entries: list[Definition] = []
    params: dict[str, Any] = {}
    try:
        async with asyncio.timeout(LISTING_SECONDS):
            for _ in range(MAX_PAGES):
                page = await ask(method, params)
                if page.error.get("code") == METHOD_NOT_FOUND or _NO_SUCH_METHOD.search(str(page.error.get("message"))):
                    return entries
                page.raise_if_error()
                entries += named_entries(page.result.get(key), named_by)
                if (cursor := page.result.get("nextCursor")) in (None, params.get("cursor", "")):
                    return entries
                params = {"cursor": cursor}
    except TimeoutError:
        raise ProtocolError(UNAVAILABLE, f"the server did not answer `{method}` in {LISTING_SECONDS} s") from None
    raise ProtocolError(UNAVAILABLE, f"the server's `{method}` is over the limit of {MAX_PAGES} pages")


class Catalog:
    def __init__(self) -> None:
        self.tools: dict[str, Definition] = {}
        self.withheld: dict[str, str] = {}
        self.epoch, self.since = -1, 0.0  # the configuration that it is trusted under, and from when
        self._changed = False
        self._sought: set[str] = set()
        self._sought_until = 0.0
        self._listing = asyncio.Lock()

    def mark_changed(self) -> None:
        self._changed = True

    async def learn(self, definitions: list[Definition], reviewer: Reviewer) -> Screening:
        """A tool is known only once it is reviewed, so no call can slip in between."""
        review = await reviewer(definitions)
        for definition in definitions:
            self.tools[definition["name"]] = definition
            self.withheld.pop(definition["name"], None)
        self.withheld |= review.withheld
        return review

    async def relist(self, ask: Ask, reviewer: Reviewer) -> tuple[list[Definition], Screening]:
        definitions = await list_all(ask, "tools/list", "tools")
        review = await reviewer(definitions)
        self.tools = {definition["name"]: definition for definition in definitions}
        self.withheld = dict(review.withheld)
        return definitions, review

    async def review_withheld(self, reviewer: Reviewer) -> bool:
        """Whether a person has accepted any of them since."""
        before = len(self.withheld)
        await self.learn([self.tools[name] for name in self.withheld], reviewer)
        return len(self.withheld) < before

    async def look_up(self, name: str, ask: Ask, reviewer: Reviewer) -> None:
        """Brings what is known of that tool up to date."""
        if self._changed or name not in self.tools or self._listing.locked():
            async with self._listing:
                if time.monotonic() > self._sought_until:
                    self._sought, self._sought_until = set(), time.monotonic() + _RELIST_SECONDS
                if self._changed or (name not in self.tools and name not in self._sought):
                    self._changed = False  # first, so that a change announced during the listing is not forgotten
                    try:
                        await self.relist(ask, reviewer)
                    except BaseException:
                        self._changed = True
                        raise
                    self._sought.add(name)
        if name in self.withheld:
            await self.review_withheld(reviewer)
