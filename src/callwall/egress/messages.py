"""HTTP/1.1 as a proxy needs it. Every message is written anew, so the next hop cannot see other bounds than we did."""

import base64
import re
import ssl
from collections.abc import AsyncIterator, Iterable

import httptools

from callwall.egress.channels import Channel, TooLong
from callwall.readers.hosts import Destination
from callwall.readers.json_text import write_json

Headers = list[tuple[bytes, bytes]]

MAX_HEAD = 64 * 1024
CHUNKED, UNTIL_CLOSED = -1, -2  # a body's length
LAST_CHUNK = b"0\r\n\r\n"

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection te trailer upgrade host content-length transfer-encoding".split()
)
_FOR_THE_PROXY = (b"proxy-", b"x-callwall-")
_ABSOLUTE_URL = re.compile(rb"(?i)(?:http|ws)://[^/?#\\]+([/?][^#]*)?(?:#.*)?").fullmatch
_HOST_AND_PORT = re.compile(rb"[^/?#@\\]+:\d+").fullmatch
_STATUS = re.compile(rb"HTTP/1\.[01] ([1-9]\d\d)\b[^\r\n]*").fullmatch
_FIELD = re.compile(rb"([!-9;-~]+)[ \t]*:([^\r\n]*)").fullmatch
_FOLD = re.compile(rb"\r?\n[ \t]+")
_NOT_HTTP_1 = re.compile(rb"[^A-Z\r]|[^\r\n]++(?<! HTTP/1\.[01])\r?\n").match
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,15})[ \t]*(?:;[^\r\n]*)?\r\n").fullmatch


class Refusal(Exception):
    """The proxy's own answer, after which it closes the connection."""

    def __init__(self, status: int, code: str, message: str, **details: str) -> None:
        super().__init__(message)
        self.status, self.code, self._details = status, code, details

    def response(self, method: bytes = b"") -> bytes:
        details = self._details or None
        body = write_json({"error": {"code": self.code, "message": str(self), "details": details}})
        challenge = 'Proxy-Authenticate: Basic realm="callwall"\r\n' if self.status == 407 else ""
        # Of a refused CONNECT, most clients show only the status line, so that carries the code.
        head = f"HTTP/1.1 {self.status} {self.code}\r\n{challenge}Content-Type: application/json\r\n"
        return f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body * (method != b"HEAD")


class Unanswered(Refusal):
    def __init__(self) -> None:
        super().__init__(502, "bad_gateway", "the destination closed the connection without an answer")


class CutOff(ConnectionError):
    """A refusal that came when the answer had begun. The connection just ends, so that half passes for no whole."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = Refusal(refusal.status, refusal.code, f"an answer was cut off: {refusal}")


class Message:
    def _take(self, headers: Headers) -> None:
        self.headers = headers
        self._by_name: dict[bytes, list[bytes]] = {}
        for name, value in headers:
            self._by_name.setdefault(name.lower(), []).append(value.strip())

    def header(self, wanted: bytes) -> bytes:
        return values[0] if (values := self._by_name.get(wanted)) else b""

    def all(self, wanted: bytes) -> list[bytes]:
        return self._by_name.get(wanted, [])

    def words(self, wanted: bytes) -> list[bytes]:
        """Of a header that is a list."""
        if not (values := self._by_name.get(wanted)):
            return []
        return [word for part in b",".join(values).lower().split(b",") if (word := part.strip())]

    def passed_on(self) -> Headers:
        return without(self.headers, _HOP_BY_HOP.union(self.words(b"connection")))


class ProxyRequest(Message):
    """A request's head. One that came `inside` a tunnel names only a path."""

    def __init__(self, head: bytes, *, inside: bool = False) -> None:
        self.target, self.headers, self._whole = b"", [], False
        parser = httptools.HttpRequestParser(self)
        try:
            parser.feed_data(head)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError as error:
            raise bad_request(f"this is not valid HTTP: {error}") from None
        self.method, self.version = parser.get_method(), parser.get_http_version().encode()
        if not self._whole or self.version not in (b"1.0", b"1.1"):
            raise bad_request("this is not an HTTP/1.1 request")
        self._take(self.headers)
        self.is_tunnel = self.method == b"CONNECT"
        self.is_websocket = self.method == b"GET" and self.header(b"upgrade").lower() == b"websocket"
        self.keeps_alive = inside and self.version == b"1.1" and b"close" not in self.words(b"connection")
        codings, length = self.words(b"transfer-encoding"), self.header(b"content-length").lstrip(b"0")
        if self.all(b"transfer-encoding") and (codings != [b"chunked"] or self.version == b"1.0"):
            raise bad_request("the only transfer coding is HTTP/1.1's `chunked`")
        self.length = CHUNKED if codings else int(length or b"0")
        if self.length and (self.is_tunnel or self.is_websocket):
            raise bad_request("a request that asks for another protocol cannot have a body")
        self.path = self._path(inside)

    def _path(self, inside: bool) -> bytes:
        if inside:
            if self.is_tunnel or not self.target.startswith(b"/") or b"#" in self.target:
                raise bad_request("a request in a tunnel names only a path and a query")
            return self.target
        if not (url := (_HOST_AND_PORT if self.is_tunnel else _ABSOLUTE_URL)(self.target)):
            raise bad_request("this is a proxy: send `CONNECT host:port`, or a whole `http://` URL")
        return b"" if self.is_tunnel else b"/" + (url[1] or b"").removeprefix(b"/")

    def on_url(self, piece: bytes) -> None:
        if not self._whole:
            self.target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._whole:
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self._whole = True

    def passed_on(self) -> Headers:
        return [(name, value) for name, value in super().passed_on() if not name.lower().startswith(_FOR_THE_PROXY)]

    def password(self) -> str:
        """Of `Proxy-Authorization`. In `http://KEY@proxy` it stands where the user name would."""
        scheme, _, credentials = self.header(b"proxy-authorization").partition(b" ")
        try:
            if scheme.lower() == b"basic":
                user, _, password = base64.b64decode(credentials).partition(b":")
                return (password or user).decode()
            return credentials.strip().decode() if scheme.lower() == b"bearer" else ""
        except ValueError:
            return ""

    @property
    def shares_origin(self) -> bool:
        """A server that ignores the body of a GET would read it as the next request."""
        return self.keeps_alive and (not self.length or self.method in (b"POST", b"PUT", b"PATCH"))

    def head_for(self, host: bytes, target: bytes, headers: Headers) -> bytes:
        """The request as the origin takes it. `Host` is the host that was judged, whatever the client wrote."""
        own = framing(self.length) if self.length or self.all(b"content-length") else []
        if self.is_websocket:
            own += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
        elif not self.shares_origin:
            own.append((b"Connection", b"close"))
        return write_head(b"%b %b HTTP/%b" % (self.method, target, self.version), [(b"Host", host), *headers, *own])


class Response(Message):
    def __init__(self, head: bytes, method: bytes) -> None:
        self.line, *lines = _FOLD.sub(b" ", head).splitlines()[:-1]
        status, fields = _STATUS(self.line), list(map(_FIELD, lines))
        if not status or not all(fields):
            raise bad_gateway("the destination did not answer in HTTP")
        self.status = int(status[1])
        self._take([(field[1], field[2].strip()) for field in fields if field])
        self.has_body = method != b"HEAD" and self.status >= 200 and self.status not in (204, 304)
        codings, lengths = self.words(b"transfer-encoding"), set(self.words(b"content-length"))
        if codings not in ([], [b"chunked"]) or len(lengths) > 1 or not all(map(_is_length, lengths)):
            raise bad_gateway("the length of the destination's answer cannot be read")
        self.length = CHUNKED if codings else int(*lengths) if lengths else UNTIL_CLOSED
        ends_itself = not self.has_body or self.length != UNTIL_CLOSED
        self.keeps_alive = ends_itself and self.line[7] == ord("1") and b"close" not in self.words(b"connection")


def _is_length(text: bytes) -> bool:
    return text.isdigit() and len(text) < 20


def bad_request(why: str) -> Refusal:
    return Refusal(400, "bad_request", why)


def bad_gateway(why: str) -> Refusal:
    return Refusal(502, "bad_gateway", why)


def authority_of(destination: Destination, tls: bool) -> str:
    return str(destination).removesuffix(":443" if tls else ":80")


def without(headers: Headers, names: Iterable[bytes]) -> Headers:
    """Many servers read `_` in a name as `-`."""
    dropped = frozenset(names)
    return [(name, value) for name, value in headers if name.lower().replace(b"_", b"-") not in dropped]


def framing(length: int) -> Headers:
    if length == UNTIL_CLOSED:
        return []
    return [(b"Transfer-Encoding", b"chunked") if length == CHUNKED else (b"Content-Length", b"%d" % length)]


def write_head(line: bytes, headers: Headers) -> bytes:
    return b"\r\n".join([line, *(b"%b: %b" % header for header in headers), b"", b""])


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


async def read_request(client: Channel, *, inside: bool = False) -> ProxyRequest:
    if not await client.peek():
        raise ConnectionResetError
    if _NOT_HTTP_1(client.at_hand):  # SSH, for one, would wait for ever
        if inside:
            raise bad_request("only HTTP/1.1 can pass to this host, since it has a credential or a rule on requests")
        raise bad_request("this proxy speaks plain HTTP/1.1: its URL starts with `http://`")
    try:
        return ProxyRequest(await client.read_until(b"\r\n\r\n", MAX_HEAD), inside=inside)
    except TooLong:
        raise Refusal(431, "headers_too_large", "the request's headers are over the limit of 64 KB") from None


async def read_response(origin: Channel, method: bytes) -> Response:
    try:
        return Response(await origin.read_until(b"\r\n\r\n", 4 * MAX_HEAD), method)
    except TooLong:
        raise bad_gateway("the destination's headers are over the limit of 256 KB") from None
    except ssl.SSLError as error:  # as when it wants a client's certificate
        raise bad_gateway(f"the destination ended TLS ({error.reason})") from None
    except OSError:
        raise Unanswered from None


async def read_body(channel: Channel, length: int) -> AsyncIterator[bytes]:
    """No piece is empty. Chunks' extensions and trailers are dropped. Raises ConnectionError if it is cut short."""
    if length == UNTIL_CLOSED:
        while data := await channel.read():
            yield data
        return
    left = max(length, 0)
    while left or (length == CHUNKED and (left := await _chunk_size(channel))):
        if not (data := await channel.read(left)):
            raise ConnectionResetError
        left -= len(data)
        yield data
        if length == CHUNKED and not left and await channel.read_exactly(2) != b"\r\n":
            raise bad_request("a chunk is longer than it says")


async def _chunk_size(channel: Channel) -> int:
    if not (line := _CHUNK_SIZE(await channel.read_until(b"\r\n", MAX_HEAD))):
        raise bad_request("a chunk's size cannot be read")
    size, room = int(line[1], 16), MAX_HEAD
    while not size and (trailer := await channel.read_until(b"\r\n", room)) != b"\r\n":
        room -= len(trailer)
    return size
