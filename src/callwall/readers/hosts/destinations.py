"""Where a URL, `host:port`, host or IP leads: as a browser reads it, unless another parser would go elsewhere."""

import re
from functools import cache

from msgspec import Struct

from callwall.readers.hosts.addresses import address_text, read_address

MAX_AUTHORITY = 8192
BLANKS = "".join(map(chr, range(0x21)))

# In these schemes a browser takes any number of slashes, and a backslash for a slash.
WEB_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
_PORTS = WEB_PORTS | {
    "ssh": 22, "sftp": 22, "telnet": 23, "smtp": 25, "gopher": 70, "ldap": 389, "ldaps": 636, "ftps": 990,
    "mysql": 3306, "postgres": 5432, "postgresql": 5432, "amqp": 5672, "redis": 6379, "git": 9418, "mongodb": 27017,
}  # fmt: skip
# What follows these is never connected to, whatever it looks like.
_HOSTLESS = frozenset({"about", "data", "file", "javascript", "mailto", "sqlite", "unix", "urn", "vbscript"})
_START = r"(?ai)(?:(?:view-source|jdbc|r2dbc|jar|blob|filesystem|feed):)*(?:([a-z][a-z0-9+.-]*+):)?([/\\]*)([^/?#]*)"
_PLAIN_NAME = r"(?a)(?:[\w-]*+\.)*+[a-z][\w-]*+"  # the last label starts with a letter, so it is no number in any base
lazy_pattern = cache(re.compile)


class Destination(Struct, frozen=True, gc=False):
    host: str  # lower-case ASCII, with no final dot and no brackets
    port: int | None = None  # as written, else the scheme's
    address: int | None = None  # None for a name

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Authority(Struct, frozen=True, gc=False):
    """The part of a text that says where it leads. `scheme` is empty if it has none."""

    scheme: str
    text: str  # as a browser cuts it
    written: str  # as RFC 3986 cuts it: tabs and newlines stay, and a backslash does not end it


def split_authority(text: str) -> Authority | None:
    """None for a text that names no host, such as a path or a `data:` URL."""
    written = text.strip(BLANKS)
    text = written if written.isprintable() else written.replace("\t", "").replace("\n", "").replace("\r", "")
    start = lazy_pattern(_START).match(text)
    assert start
    scheme, slashes, rest = start.groups("")
    scheme = scheme.lower()
    if scheme in _HOSTLESS or (len(scheme) == 1 and len(slashes) == 1):  # or a Windows drive
        return None
    if scheme not in WEB_PORTS and len(slashes) < 2:
        if (slashes and not scheme) or text.startswith("."):
            return None
        scheme, rest = "", text[: start.end()].partition("/")[0]
    elif scheme and scheme not in WEB_PORTS and len(slashes) > 2 and scheme not in _PORTS:
        return None
    seen_by_browser = rest.partition("\\")[0]
    if scheme and not slashes.startswith("/"):
        rest = seen_by_browser  # without a slash, other parsers see no host at all
    elif text is not written:
        rest = re.split("[/?#]", written.partition("//")[2] or written, maxsplit=1)[0]
    return Authority(scheme, seen_by_browser, rest)


def read_host(host: str, port: int | None = None) -> Destination | None:
    """A name or an address in any spelling that a browser or `inet_aton` takes; IPv6 is in brackets."""
    if host.isascii():
        name = host.lower().removesuffix(".")
        if lazy_pattern(_PLAIN_NAME).fullmatch(name):
            return Destination(name, port)
        if ":" not in name and (address := read_address(name)) is not None:
            return Destination(name, port, address)
    if not host or any(mark in host for mark in "/\\?#@\0") or (":" in host and host[-1] != "]"):
        return None
    import ada_url

    try:
        name = ada_url.URL(f"http://{host}/").hostname
    except ValueError:
        return None
    address = read_address(name.strip("[]"))
    return Destination(name.removesuffix("."), port) if address is None else at_address(address, port)


def at_address(address: int, port: int | None) -> Destination:
    return Destination(address_text(address), port, address)


def read_authority(authority: Authority) -> Destination | None:
    """The browser's reading, whatever other parsers make of it."""
    if len(authority.text) > MAX_AUTHORITY:
        return None
    host = authority.text.rpartition("@")[2]
    port = _PORTS.get(authority.scheme)
    if ":" in host and host[-1] != "]":
        if not authority.scheme and host.count(":") > 1 and (address := read_address(host)) is not None:
            return at_address(address, None)
        host, _, digits = host.rpartition(":")
        if digits.isascii() and digits.isdigit():
            digits = digits.lstrip("0") or "0"
            if len(digits) > 5 or (port := int(digits)) > 65535:
                return None
        elif digits and (authority.scheme or "@" not in authority.text or ":" in authority.text.rpartition("@")[0]):
            return None  # only `user@host:path`, as git and scp write it, has something else after the colon
    return read_host(host, port)


def _reachable(word: str) -> Destination | None:
    """A piece of an authority that is a destination in its own right, as a password or a stray word is not."""
    if not ("." in word or "[" in word or len(word) > 7) or word.startswith("."):
        return None
    found = read_authority(Authority("", word, word))
    if found and (found.address is not None or found.host == "localhost"):
        return found
    return found if found and "." in found.host and lazy_pattern(_PLAIN_NAME).fullmatch(found.host) else None


def is_disputed(authority: Authority, destination: Destination) -> bool:
    """Whether some parser in common use would connect to another host than a browser does."""
    written = authority.written
    is_plain = destination.address is not None or lazy_pattern(_PLAIN_NAME).fullmatch(destination.host)
    if is_plain and written == destination.host:
        return False
    if "\\" in written:
        # RFC 3986 reads on past a backslash, into what may be the real host or the rest of its name.
        beyond = written.partition("\\")[2]
        if "@" in beyond or "." in beyond:
            return True
    *credentials, place = written.split("@")
    rivals = credentials[1:]  # some parsers end the credentials at the first `@`
    if " " in written or not written.isprintable():
        rivals += [words[0] for part in (*credentials, place) if (words := part.split()) and words != [part]]
    if not is_plain:
        # Some stop at a character that no name has, and database drivers take a list of hosts.
        rivals += [re.split(r"[^\w.-]", destination.host)[0], *destination.host.split(",")[1:]]
    return any(rival and rival.host != destination.host for rival in map(_reachable, rivals))


def read_destination(text: str) -> Destination | None:
    """None if the text is unreadable, or if parsers disagree on its host."""
    authority = split_authority(text)
    if authority is None or (destination := read_authority(authority)) is None:
        return None
    return None if is_disputed(authority, destination) else destination
