"""A secret that is bound to its destination. The relay, the MCP gateway and the egress proxy all send this one kind.

No `repr`, `str` or error holds the value: only `value` and `header_for` give it.
"""

import os
import re
from base64 import b64encode
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, Self

from callwall.errors import UserError
from callwall.readers.hosts import Destination, read_destination

MIN_LENGTH, MAX_LENGTH = 8, 8192  # behind a placeholder: a shorter one would be found in ordinary text
_destination = lru_cache(1024)(read_destination)


class Misdirected(ValueError):
    """A credential was about to go somewhere other than its destination."""


class Credential:
    """Presented in `header`, after any `scheme`. One with a `placeholder` goes where a program put that."""

    __slots__ = ("destination", "header", "placeholder", "scheme", "value")

    def __init__(
        self, url: str, value: str, header: str = "authorization", scheme: str = "", *, placeholder: str = ""
    ) -> None:
        """`url` may be a `host:port`. Only its host and port count."""
        self.destination: Destination | None = read_destination(url)  # None goes nowhere
        self.value, self.header, self.scheme, self.placeholder = value, header.lower(), scheme, placeholder

    @classmethod
    def bearer(cls, url: str, token: str) -> Self:
        return cls(url, token, scheme="Bearer")

    @classmethod
    def basic(cls, url: str, user: str, password: str) -> Self:
        return cls(url, b64encode(f"{user}:{password}".encode()).decode(), scheme="Basic")

    def in_header(self, header: str, scheme: str = "") -> Self:
        """The same value for the same destination, presented another way."""
        other = object.__new__(type(self))
        other.destination, other.value, other.placeholder = self.destination, self.value, self.placeholder
        other.header, other.scheme = header.lower(), scheme
        return other

    def goes_to(self, destination: Destination | None) -> bool:
        return destination is not None and destination == self.destination

    def header_for(self, url: str) -> tuple[str, str]:
        """The header's name and value, for a request to `url`, or to any URL that starts with it."""
        if not self.goes_to(_destination(url)):
            raise Misdirected(f"this credential is for `{self.destination}` alone")
        return self.header, f"{self.scheme} {self.value}" if self.scheme else self.value

    def __repr__(self) -> str:
        return f"<Credential for {self.destination}>"


def new_placeholder(value: str) -> str:
    """Letters, digits and `_`, which no escaping changes. In base64 it ends at the same offset as the value."""
    return f"placeholder_{os.urandom(16).hex()}"[: 39 + len(value) % 3]


def behind_placeholder(name: str, place: str, value: str, placeholder: str) -> Credential:
    """`place` is `[FIELD@]HOST[:PORT]`, by default on port 443."""
    field, _, host = place.rpartition("@")
    if not re.fullmatch(r"(?a)[A-Za-z_]\w{0,63}", name):
        raise UserError("a credential's name is that of its variable, such as GITHUB_TOKEN")
    credential = Credential(f"https://{host}", value, field, placeholder=placeholder)
    if not credential.destination or re.search(r"[/\\?#*,\s]", host) or not re.fullmatch(r"(?a)[\w.$-]*", field):
        raise UserError(f"`{name}` needs one exact host, such as api.github.com, localhost:8080 or appid@example.com")
    if not (is_header_safe(value) and MIN_LENGTH <= len(value) <= MAX_LENGTH):
        raise UserError(f"the value of `{name}` must be one line of {MIN_LENGTH} to {MAX_LENGTH:,} ASCII characters")
    return credential


def is_loopback(host: str) -> bool:
    """There a value may go without TLS, to whoever listens."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def is_header_safe(text: Any) -> bool:
    return isinstance(text, str) and bool(text) and text.isascii() and text.isprintable()
