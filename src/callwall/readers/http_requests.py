"""What an HTTP request asks for, in each way that servers read it. Where they differ, the answer is unknown."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import product
from urllib.parse import unquote, unquote_plus

from callwall.readers.hosts import Destination, HostList
from callwall.readers.hosts.addresses import read_address
from callwall.readers.regex import compile_regex, utf8

ANY_METHOD = "?"  # an override whose value cannot be read
MAX_PATH = 16 * 1024

_URL = re.compile(r"(?is)(?:https?|wss?)://[^/?#\\]*+(/[^?#]*+)?(?:\?([^#]*+))?(?:#.*)?").fullmatch
_PLAIN_PATH = re.compile(r"(?a)(?:/[\w~,:@=+.-]++(?<!\.))*+/?").fullmatch
_GLOB = re.compile(r"(?:/[^\s/?#\\]+)*/?").fullmatch
_UNREADABLE = re.compile("[\0-\x1f\x7f\ufffd]").search
# PHP reads a dot at the start of a name as `_`.
_OVERRIDE = re.compile(r"(?i) *(?:[._]method|\$httpMethod|\$method|x-(?:http-)?method(?:-override)?)").fullmatch


def method_named(text: str) -> str:
    return text.strip().upper() if re.fullmatch(r"\s*[A-Za-z-]{1,32}\s*", text) else ANY_METHOD


def methods_of(method: str, url: str) -> set[str]:
    """`method` is one, or several with `|` between them. The query may name more."""
    parts = _URL(url)
    fields = (field.partition("=") for field in re.split("[&;]", parts[2])) if parts and parts[2] else ()
    overrides = [unquote_plus(value) for name, _, value in fields if _OVERRIDE(unquote_plus(name))]
    return set(map(method_named, (*method.split("|"), *overrides)))


def paths_of(url: str) -> set[str] | None:
    """Decoded, and without a slash at the end. None if there is no path, or it cannot be read."""
    if not (parts := _URL(url)) or len(path := parts[1] or "") > MAX_PATH:
        return None
    if _PLAIN_PATH(path):
        return {path.removesuffix("/")}
    decoded = unquote(path)
    # A proxy in front of a server may decode once more.
    texts = {_segments_decoded(path), decoded, unquote(decoded)}
    if any(map(_UNREADABLE, texts)):
        return None
    texts |= {unicodedata.normalize("NFKC", text) for text in texts}
    texts |= {text.replace("\\", "/") for text in texts}
    texts |= {re.split("[?#]", text)[0] for text in texts}
    texts |= {re.sub(";[^/]*", "", text) for text in texts}
    texts |= {"/".join(part.rstrip(". ") or part.strip() for part in text.split("/")) for text in texts}  # as Windows
    merged = {re.sub("//+", "/", text) for text in texts}
    resolved = set(map(_without_dots, texts | merged))
    return {text.rstrip("/") for text in texts | merged | resolved | {re.sub("//+", "/", text) for text in resolved}}


def _segments_decoded(path: str) -> str:
    return "/".join(unquote(segment).replace("/", "%2F") for segment in path.split("/"))


def _without_dots(path: str) -> str:
    kept: list[str] = []
    for segment in path.split("/")[1:]:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join(kept)


class PathGlobs:
    """`*` is any text within one segment, and `**` any text. `/a/**` also matches `/a`."""

    def __init__(self, globs: Iterable[str]) -> None:
        patterns: list[str] = []
        for glob in globs:
            if not glob or not _GLOB(glob) or {".", ".."} & {*unquote(glob).split("/")}:
                raise ValueError(f"`{glob}` must start with `/`, and have no query, space, `//`, `.` or `..`")
            if re.search(r"\{.*\}", glob):
                raise ValueError(f"`{glob}` matches only those very braces: write `*` for a segment that varies")
            patterns += map(_pattern, {_segments_decoded(glob.rstrip("/")), unquote(glob.rstrip("/"))})
        either = "|".join(patterns)
        self._exact, self._folded = (compile_regex(f"(?{flags})^(?:{either})$") for flags in ("s", "si"))

    def facts(self, path: str) -> set[bool]:
        """Some servers ignore letter case."""
        data = utf8(path)
        return {True} if self._exact.match(data) else {False, bool(self._folded.match(data))}


def _pattern(glob: str) -> str:
    marks = {"/**": "(?:/.*)?", "**": ".*", "*": "[^/]*"}
    pieces = re.split(r"(/\*\*(?=/|$)|\*\*|\*)", glob)
    return "".join(marks.get(piece) or re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", piece) for piece in pieces)


class RequestPattern:
    """Without methods or paths, any will do."""

    def __init__(self, hosts: Sequence[str], methods: Sequence[str] = (), paths: Sequence[str] = ()) -> None:
        self._hosts, self._methods = HostList(hosts), frozenset(methods)
        self._paths = PathGlobs(paths) if paths else None
        self.names_addresses = self._hosts.has_ranges

    def host_fact(self, destination: Destination, addresses: Sequence[str] = ()) -> bool | None:
        if self._hosts.covers(destination):
            return True
        facts = {self._hosts.covers(destination, read_address(address.strip("[]"))) for address in addresses}
        if destination.port is None and self._hosts.fact(str(destination)) is None:
            return None
        return _settled(facts or {False})

    def request_fact(self, methods: set[str], paths: set[str] | None) -> bool | None:
        by_method = {method in self._methods or not self._methods for method in methods}
        by_method |= {True} if ANY_METHOD in methods else set()
        if not self._paths or by_method == {False}:
            return _settled(by_method)
        by_path = {True, False} if paths is None else set[bool]().union(*map(self._paths.facts, paths))
        return _settled({one and other for one, other in product(by_method, by_path)})


def _settled(facts: set[bool]) -> bool | None:
    return None if len(facts) > 1 else True in facts
