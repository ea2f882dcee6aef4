"""Finds secrets in bytes, as they stand and in the common encodings, and writes another text in the same encoding.

The encodings are base64 at any offset, in either alphabet, and hex. In base64 and in the secret itself, signs
may be escaped as in a URL, JSON or HTML.
"""

import html
import re
import string
from base64 import b64encode
from collections.abc import Iterator, Mapping
from html.entities import html5
from typing import Any, NamedTuple
from urllib.parse import unquote

import re2

from callwall.readers.regex import re2_options

_BASE64 = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
_URL_SAFE = {"+": "-", "/": "_"}
_WORD = (string.ascii_letters + string.digits + "-_.~+/=%\\&#;").encode()
_ENTITIES = {char: name for name, char in sorted(html5.items(), reverse=True) if name.endswith(";")}
_ENTITIES |= {"&": "amp;", "<": "lt;", ">": "gt;", '"': "quot;", "'": "apos;"}
_LONGEST_ESCAPE = 20
_SHORT = 256
_MEMORY = 64 * 1024 * 1024


class _Spelling(NamedTuple):
    secret: str
    pattern: str
    replacement: str
    masks: tuple[int, int] | None = None  # of base64: the bits of its first and last character that are the secret's


class Spellings:
    def __init__(self, replacements: Mapping[str, str]) -> None:
        """By secret, all printable ASCII. Base64 stays readable where the lengths differ by a multiple of 3."""
        self._spellings = [each for pair in replacements.items() for each in _spellings_of(*pair)]
        self._compiled: dict[str, Any] = {}
        self._any = _compile("|".join(each.pattern for each in self._spellings))
        self.reach = _LONGEST_ESCAPE * (max(map(len, replacements)) + 2)  # no spelling is longer
        self.alphabet = _WORD + "".join(replacements).encode()

    def secrets_in(self, data: bytes) -> set[str]:
        return {self._which(match[0]).secret for match in self._any.finditer(data)}

    def replaced(self, data: bytes, before: int) -> tuple[bytes, bytes]:
        """What starts before that offset, with its secrets replaced, and the rest as it is."""
        pieces, at = [], 0
        while at < before and (match := self._any.search(data, at)) and match.start() < before:
            pieces += [data[at : match.start()], self._respelt(match[0])]
            at = match.end()
        end = max(at, before)
        return b"".join([*pieces, data[at:end]]) if pieces else data[:end], data[end:]

    def _which(self, found: bytes) -> _Spelling:
        for spelling in self._spellings:
            if spelling.pattern not in self._compiled:
                self._compiled[spelling.pattern] = _compile(spelling.pattern)
            if self._compiled[spelling.pattern].fullmatch(found):
                break
        return spelling

    def _respelt(self, found: bytes) -> bytes:
        spelling = self._which(found)
        if spelling.masks is None:
            return spelling.replacement.encode()
        # Base64's outer characters also hold bits of the bytes around the secret.
        text, new = _unescaped(found.decode()).translate(str.maketrans("-_", "+/")), spelling.replacement
        first, last = (
            _BASE64[_BASE64.index(text[end]) & ~mask | _BASE64.index(new[end]) & mask]
            for end, mask in zip((0, -1), spelling.masks, strict=True)
        )
        return f"{first}{new[1:-1]}{last}".encode()


class Scrubber:
    """For one stream, split anywhere.

    Only a word at the very end waits for more, so a line or an event is never delayed. Whether it waits does not depend
    on its being the start of a secret: a program that can have text echoed could otherwise guess one by the timing.
    """

    def __init__(self, spellings: Spellings) -> None:
        self._spellings, self._waiting = spellings, b""

    def feed(self, data: bytes) -> bytes:
        data = self._waiting + data
        tail = data[-self._spellings.reach :]
        settled = len(data) - len(tail) + len(tail.rstrip(self._spellings.alphabet))
        clean, self._waiting = self._spellings.replaced(data, settled)
        return clean

    def finish(self, data: bytes = b"") -> bytes:
        data, self._waiting = self._waiting + data, b""
        return self._spellings.replaced(data, len(data))[0]


def _compile(pattern: str) -> Any:
    options = re2_options()
    options.encoding, options.longest_match, options.max_mem = re2.Options.Encoding.LATIN1, True, _MEMORY
    return re2.compile(pattern.encode(), options)


def _spellings_of(secret: str, replacement: str) -> Iterator[_Spelling]:
    plain = "".join(_one_of(char, len(secret) <= _SHORT) for char in secret)
    yield _Spelling(secret, f"(?i:{plain})", replacement)  # a server may quote a user's name in lower case
    yield _Spelling(secret, f"(?i:{secret.encode().hex()})", replacement.encode().hex())
    for offset in range(3):
        own, masks = _in_base64(secret.encode(), offset)
        choices = (
            "".join(c + _URL_SAFE.get(c, "") for n, c in enumerate(_BASE64) if n & mask == _BASE64.index(char))
            for char, mask in zip(own, masks, strict=True)
        )
        pattern = "".join(map(_one_of, choices))
        yield _Spelling(secret, pattern, _in_base64(replacement.encode(), offset)[0], (masks[0], masks[-1]))


def _in_base64(data: bytes, offset: int) -> tuple[str, list[int]]:
    """The characters that hold it after `offset` other bytes, and which bits of each are its own."""
    text, ones = (b64encode(bytes(offset) + each).decode().rstrip("=") for each in (data, b"\xff" * len(data)))
    return text[offset:], [_BASE64.index(char) for char in ones[offset:]]


def _one_of(characters: str, letters_too: bool = False) -> str:
    """Encoders leave letters and digits alone, and their escapes would make a long secret's pattern too large."""
    ways = []
    for char in characters:
        code = ord(char)
        if char.isalnum() and not letters_too:
            ways.append(char)
            continue
        ways += [
            rf"\x{code:02x}",
            rf"(?i:(?:%|%25|\\u00|\\\\u00|\\x){code:02x}|&#x0{{0,2}}{code:x};)",
            f"&#0{{0,2}}{code};",
        ]
        if not char.isalnum():
            ways.append(rf"\\{{1,3}}\x{code:02x}" if char != " " else r"\+")
            ways += [f"&{_ENTITIES[char]}"] if char in _ENTITIES else []
    return f"(?:{'|'.join(ways)})"


def _unescaped(text: str) -> str:
    """Of base64, in which no `%`, `&` or backslash stands for itself."""
    return html.unescape(unquote(unquote(re.sub(r"(?i)\\+(?:u00|x)", "%", text)))).replace("\\", "")
