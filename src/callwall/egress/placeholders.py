"""Credentials that a program knows only by their placeholders, and where in a request the real value may go.

It goes only where a server expects a key. In a body, a path or any other field it could be stored, and then read back
in a form that is not searched, or published.
"""

import binascii
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote_plus

from callwall.egress.messages import Headers, ProxyRequest
from callwall.guards.finding import CREDENTIAL_GUARD, Finding
from callwall.readers.hosts import Destination
from callwall.readers.names import name_words
from callwall.web.credentials import Credential

if TYPE_CHECKING:
    from callwall.egress.replies import ReplyScrubber
    from callwall.egress.spellings import Spellings

_KEY_WORDS = frozenset({"authorization", "auth", "key", "apikey", "token", "secret", "password", "appid", "pat"})
_STORED_WORDS = frozenset(
    {"meta", "metadata", "idempotency", "cache", "partition", "routing", "websocket", "forward", "forwarded"}
)
_BEFORE_A_KEY = r'(?:[A-Za-z-]{1,24} +)?(?:[\w-]{1,24}=)?"?'  # a scheme, as in `Bearer` and `Token token="`


class Placeholders:
    def __init__(self, credentials: Sequence[tuple[str, Credential]] = ()) -> None:
        """Each with its name. A credential's `header`, if it has one, is the only header or parameter to take it."""
        self._credentials = [credential for _, credential in credentials]
        self.names = {credential.placeholder: name for name, credential in credentials}
        self._told: set[tuple[str, Destination, str]] = set()

    def bound_to(self, destination: Destination) -> list[Credential]:
        return [credential for credential in self._credentials if credential.goes_to(destination)]

    @cached_property
    def scrubber(self) -> "ReplyScrubber":
        from callwall.egress.replies import ReplyScrubber
        from callwall.egress.spellings import Spellings

        return ReplyScrubber(Spellings({each.value: each.placeholder for each in self._credentials}))

    @cached_property
    def _spellings(self) -> "Spellings":
        from callwall.egress.spellings import Spellings

        return Spellings({placeholder: placeholder for placeholder in self.names})

    def found_in(self, data: bytes) -> set[str]:
        return self._spellings.secrets_in(data) if self.names else set()

    def found_in_head(self, target: bytes, headers: Headers) -> set[str]:
        return self.found_in(b"\n".join([target, *(b"%b: %b" % header for header in headers)]))

    def named(self, placeholders: set[str]) -> str:
        return ", ".join(sorted(f"`{self.names[each]}`" for each in placeholders))

    def strays(self, request: ProxyRequest, destination: Destination, *, safe: bool) -> tuple[Finding, ...]:
        """For those in the request's head that may not go there. It is `safe` over TLS and to loopback."""
        found = self.found_in_head(request.target, request.headers)
        own = {each.placeholder for each in self.bound_to(destination)}
        if not (strays := found - own if safe else found):
            return ()
        where = "in clear, and its value goes only over TLS" if strays <= own else "to a host that it is not for"
        reason = f"the placeholder of {self.named(strays)} was sent {where}"
        return (Finding("deny", reason, guard=CREDENTIAL_GUARD, severity="high"),)

    def is_news(self, placeholder: str, destination: Destination, matter: str) -> bool:
        """True the first time only. A conversation that has seen a placeholder repeats it in every request."""
        if len(self._told) > 4096:
            self._told.clear()
        known = len(self._told)
        self._told.add((placeholder, destination, matter))
        return len(self._told) > known


def filled(credentials: Sequence[Credential], method: bytes, path: bytes, headers: Headers) -> tuple[bytes, Headers]:
    """The request's path with its query, and its headers, with the real values in."""
    for credential in credentials:
        headers = [(name, _in_header(credential, name, value)) for name, value in headers]
        # Many servers read a write's query as its form: `POST /hooks?url=...&token=...` would have the value sent on.
        if credential.header or method in (b"GET", b"HEAD"):
            start, mark, query = path.partition(b"?")
            path = start + mark + b"&".join(_in_query(credential, query))
    return path, headers


def _takes(credential: Credential, field: str) -> bool:
    return field.lower() == credential.header if credential.header else _is_for_keys(field)


@lru_cache(256)
def _is_for_keys(field: str) -> bool:
    words = name_words(field)
    return not _KEY_WORDS.isdisjoint(words[-1:]) and _STORED_WORDS.isdisjoint(words)


def _in_header(credential: Credential, name: bytes, value: bytes) -> bytes:
    placeholder, secret = credential.placeholder.encode(), credential.value.encode()
    is_basic = value[:6].lower() == b"basic "
    if not (is_basic or placeholder in value) or not _takes(credential, name.decode("latin-1")):
        return value
    if is_basic and placeholder not in value:
        try:
            pair = b64decode(value[6:].strip(), validate=True).split(b":", 1)
        except binascii.Error:
            return value
        return value[:6] + b64encode(b":".join(secret if part == placeholder else part for part in pair))
    # Amid other text, a server that quotes only the start of a bad key could be made to quote any part of it.
    alone = re.fullmatch(_BEFORE_A_KEY.encode() + placeholder + b'"?', value.strip())
    return value.replace(placeholder, secret) if alone or credential.header else value


def _in_query(credential: Credential, query: bytes) -> Iterator[bytes]:
    for field in query.split(b"&"):
        name, _, value = field.partition(b"=")
        takes = value == credential.placeholder.encode() and _takes(credential, unquote_plus(name.decode("latin-1")))
        yield name + b"=" + quote(credential.value, safe="").encode() if takes else field
