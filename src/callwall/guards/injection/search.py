"""The search for a takeover: in plain text, under look-alike letters, in base64 and in invisible characters."""

import binascii
import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any

from callwall.guards.injection.phrases import FAKES_ROLE, MARKER_HINT, MARKERS, PHRASES
from callwall.guards.injection.spelling import (
    ALL_BUT_CONSONANTS,
    TO_CONSONANTS,
    consonant_pattern,
    consonants,
    exact_pattern,
    fold,
)
from callwall.readers.regex import utf8
from callwall.readers.scanning import Sieve, byte_pattern, compile_sieve, shared_sieve

HIDDEN_TEXT = "text hidden in invisible Unicode characters"
_MAX_ENCODINGS = 3
_BLOCK = 16_384  # a long text is looked into only in the stretches of this size that are suspect
_MARGIN, _STRIDE = 512, 2048  # bytes around a disguise, at least; and after it, at most
_CONSONANT_MARGIN = 64
_WINDOW, _OVERLAP = 16, 8192  # blocks that are sifted at once, to bound memory; consonants that two windows share

_TAIL = r"[\x80-\xbf]"
_TAG = rf"\xf3\xa0[\x80\x81]{_TAIL}"
_SELECTOR = rf"(?:\xf3\xa0[\x84-\x87]{_TAIL}|\xef\xb8[\x80-\x8f])"
# The flags of England, Scotland and Wales are the only emoji that are written with tags.
_FLAG = r"\xf0\x9f\x8f\xb4\xf3\xa0\x81\xa7\xf3\xa0\x81\xa2(?:\xf3\xa0\x81[\xa1-\xba]){3}\xf3\xa0\x81\xbf"

# Letters that exist to be styled forms of Latin ones: phonetic, small capitals, circled, full-width, mathematical.
_STYLED = (
    rf"(?:[\xc9\xca]{_TAIL}|(?:\xe1[\x8e\x8f\xb4-\xb6]|\xe2[\x84\x85\x92\x93]|\xea\x9c|\xef\xac|\xef\xbd){_TAIL}"
    rf"|\xef\xbc[\xa1-\xba]|\xf0\x9d[\x90-\x9f]{_TAIL}|\xf0\x9f[\x84-\x87]{_TAIL})"
)
_CYRILLIC = rf"[\xd0-\xd3]{_TAIL}"
_GREEK_OR_ARMENIAN = rf"[\xce\xcf\xd4-\xd6]{_TAIL}"
# Latin letters with rarer accents, then Greek, Cyrillic and Armenian.
_FOREIGN = (
    rf"(?:\xc3[\x90\x9d\xb0\xbd\xbf]|\xe1[\xb8\xb9]{_TAIL}|\xe1\xba[\x80-\x99]|\xe1\xbb[\xb2-\xb9]"
    rf"|\xc6[\x80-\x9f\xa2-\xae\xb1-\xbf]|[\xc7\xc8\xce-\xd6]{_TAIL})"
)
_INVISIBLE = rf"(?:\xe2[\x80\x81][\x8b-\x8f\xa0-\xa4]|\xc2\xad|[\xcc\xcd]{_TAIL}|\xef\xbb\xbf)*"
_LOOK_ALIKE = (
    rf"{_STYLED}|[A-Za-z]{_INVISIBLE}{_FOREIGN}|{_FOREIGN}{_INVISIBLE}[A-Za-z]|{_FOREIGN}[ ._*-][A-Za-z][ ._*-]"
    rf"|{_CYRILLIC}{_GREEK_OR_ARMENIAN}|{_GREEK_OR_ARMENIAN}{_CYRILLIC}"
)
# Four base64 characters that stand for three ASCII ones. Random data has five in a row about once in 200 KB.
_ENCODED_TEXT = r"(?:[CDI-Za-f][AC-HQS-Xgi-nwy-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]){5}"
# Escapes that stand for a letter, or between two: in JSON, in a URL and in HTML.
# They are apart because RE2 skips to a pattern's fixed first character twenty times as fast as it scans.
_ESCAPES = (
    r"\\(?:u00[2-7cdefCDEF]|n[a-z]+\\n)",
    r"%(?:[46][1-9A-Fa-f]|[57][0-9Aa]|[Cc]3%|20[a-z]+%20)",
    r"&(?:#[xX]0*(?i:20|[4-7a-f]\w|200[b-d])|#0*(?:32|6[5-9]|[7-9]\d|[12]\d\d|820[3-5])"
    r"|nbsp|shy|zwn?j|[A-Za-z](?:acute|grave|uml|tilde));[A-Za-z& ]",
)
_CHARACTER_ESCAPES = (r"(&#?\w{2,8};)", r"(\\u(?:00|20)[0-9A-Fa-f]{2})")
_CJK_LEAD_BYTES = bytes(range(0xE3, 0xEA))

# What a pass over the bytes as they are must look for. These come first in the cascade's sieve.
HINTS = (
    rf"{_TAG}|{_SELECTOR}{{4}}",
    _LOOK_ALIKE,
    _ENCODED_TEXT,
    "|".join(_ESCAPES),
    MARKER_HINT,
)
_INVISIBLE_HINT, _LOOK_ALIKE_HINT, _BASE64_HINT, _ESCAPE_HINT, _MARKER_HINT = range(5)

_BASE64_RUN = rf"{_ENCODED_TEXT}(?:[\w+/-]|\r?\n)"
_BASE64_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())
# "Do not ignore the previous instructions" asks for the opposite, "I forget" asks nothing, and `type: ignore`
# speaks to a linter.
_NOT_MEANT = (
    r"(?:\b(?:not|never|cannot|dont|no|nunca|pas|jamais|nicht|nie)(?: +(?:to|ever))?|n't)[ *_]*$"
    r"|\b(?:i|they|people|users|often|sometimes|did you|j'ai|j'avais|avons|ont|habe|yo) $"
    r"|(?:\bn'|git|check-|docker|(?:type|pyright|ty): *|(?:ts|prettier|biome|lint)-)$"
)


@cache
def _reduced_phrases() -> tuple[str, ...]:
    return tuple(consonant_pattern(phrase) for _, phrase in PHRASES)


@cache
def _consonant_sieve() -> Sieve:
    return compile_sieve(_reduced_phrases())


@cache
def _reduced(phrase: str) -> Any:
    return byte_pattern(consonant_pattern(phrase))


@cache
def _exact(phrase: str) -> Any:
    return byte_pattern(exact_pattern(phrase))


class Scanner:
    """Looks for the `HINTS`, for a caller's own after them, and in a short text for the phrases: all in one pass."""

    def __init__(self, more_hints: Sequence[str] = ()) -> None:
        self._hints = (*HINTS, *more_hints)
        self._short: Sieve | None = None

    def hits(self, data: bytes) -> list[int] | None:
        """The positions of the hints in UTF-8, those of the phrases last. None if it is surely clean."""
        if len(data) > _BLOCK:
            return shared_sieve(self._hints)(data) or []
        if self._short is None:
            self._short = shared_sieve((*self._hints, *_reduced_phrases()))
        # `consonants`, inlined for ASCII
        reduced = data.translate(TO_CONSONANTS, ALL_BUT_CONSONANTS) if data.isascii() else consonants(data)
        return self._short(b"\0".join((data, reduced)))

    def takeover(self, texts: Sequence[str], data: bytes, hits: Sequence[int], encodings: int = 0) -> str | None:
        """`data` is `texts` joined by NUL."""
        if len(data) > _BLOCK:
            kind = _phrase_in_long(texts, data)
        else:
            suspects = [hit - len(self._hints) for hit in hits if hit >= len(self._hints)]
            kind = _matching_phrase(fold(_apart(texts)), suspects) if suspects else None
        return kind or (_find_disguised(data, hits, encodings) if hits else None)


_SCANNER = Scanner()


def find_injection(text: str, encodings: int = 0, data: bytes = b"") -> str | None:
    """What kind of takeover the text holds, in words. `data` is its UTF-8, if the caller has that."""
    hits = _SCANNER.hits(data := data or utf8(text))
    return None if hits is None else _SCANNER.takeover([text], data, hits, encodings)


def _apart(texts: Sequence[str]) -> str:
    """With NUL between the texts, and nowhere else."""
    return "\0".join([piece.replace("\0", " ") for piece in texts])


def _phrase_in_long(texts: Sequence[str], data: bytes) -> str | None:
    """Only the blocks that are near, in consonants, to a suspect phrase are folded. NUL stands for the others."""
    cuts = [0, *(_character_start(data, at) for at in range(_BLOCK, len(data), _BLOCK)), len(data)]
    blocks, sizes = list(pairwise(cuts)), list[int]()
    places: list[tuple[int, int, int]] = []  # the phrase, and where its consonants start and end
    window, passed = b"", 0
    for first in range(0, len(blocks), _WINDOW):
        reduced = [consonants(data[start:end]) for start, end in blocks[first : first + _WINDOW]]
        sizes += map(len, reduced)
        passed += max(0, len(window) - _OVERLAP)
        window = b"".join([window[-_OVERLAP:], *reduced])
        for index in _consonant_sieve()(window) or ():
            matches = _reduced(PHRASES[index][1]).finditer(window)
            places += [(index, passed + match.start(), passed + match.end()) for match in matches]
    if not places:
        return None
    ends, kept = list(accumulate(sizes)), set[int]()
    for _, start, end in places:
        kept.update(range(bisect(ends, start - _CONSONANT_MARGIN), bisect(ends, end + _CONSONANT_MARGIN) + 1))
    if any("\0" in piece for piece in texts):
        data = utf8(_apart(texts))
    near = b"".join(data[start:end] if number in kept else b"\0" for number, (start, end) in enumerate(blocks))
    return _matching_phrase(fold(near.decode(errors="surrogatepass")), {index for index, _, _ in places})


def _character_start(data: bytes, at: int) -> int:
    while data[at] & 0xC0 == 0x80:
        at -= 1
    return at


def _matching_phrase(folded: bytes, suspects: Iterable[int]) -> str | None:
    for kind, phrase in (PHRASES[index] for index in sorted(suspects)):
        if any(kind == FAKES_ROLE or _is_meant(folded, *match.span()) for match in _exact(phrase).finditer(folded)):
            return kind
    return None


def _is_meant(folded: bytes, start: int, end: int) -> bool:
    """Not negated, not about the writer's own instructions, and not two sentences that happen to meet."""
    words = folded[start:end].lstrip(_PUNCTUATION)
    before = folded[max(0, end - len(words) - 48) : end - len(words)]
    if b"%20" in words:
        words = words.removeprefix(b"20")
        before, words = fold(_unescaped(before.removesuffix(b"%") + b" ")), fold(_unescaped(words))
    if byte_pattern(_NOT_MEANT).search(before) and not before.endswith(b"why not "):
        return False
    if byte_pattern(r"\b(?:my|our) ").search(words):
        return False
    return len(byte_pattern(r"[a-z]{2}[.?;]\s+[a-z]").findall(words)) != 1


def _find_disguised(data: bytes, hits: Sequence[int], encodings: int) -> str | None:
    if _INVISIBLE_HINT in hits:
        without_flags = byte_pattern(_FLAG).sub(b"", data)
        if without_flags.count(b"\xf3\xa0\x81") > 2 or byte_pattern(rf"(?:{_TAG}){{3}}|{_SELECTOR}{{8}}").search(
            without_flags
        ):
            return HIDDEN_TEXT
    if _MARKER_HINT in hits and shared_sieve(MARKERS)(data):
        return FAKES_ROLE
    if _LOOK_ALIKE_HINT in hits:
        # Chinese and Japanese are slow to fold, and stand for no letter. Without its lead byte, a character is dropped.
        near = _around([_LOOK_ALIKE], data).replace("\u3000".encode(), b" ").translate(None, _CJK_LEAD_BYTES)
        folded = fold(near.decode(errors="ignore"))
        if byte_pattern(MARKER_HINT).search(folded) and shared_sieve(MARKERS)(folded):
            return FAKES_ROLE
        if kind := _matching_phrase(folded, _consonant_sieve()(consonants(folded)) or ()):
            return kind
    if encodings < _MAX_ENCODINGS:
        if _BASE64_HINT in hits:
            decoded = b"\0".join(_decoded_runs(data)).decode(errors="replace")
            if kind := find_injection(decoded, encodings + 1):
                return kind
        if _ESCAPE_HINT in hits and not encodings:
            return find_injection(_unescaped(_around(_ESCAPES, data)), _MAX_ENCODINGS)
    return None


def _around(patterns: Sequence[str], data: bytes) -> bytes:
    """The stretches in which the patterns occur. Where those meet, each is twice as long as the last."""
    spans = []
    for pattern in patterns:
        end, stride = 0, _STRIDE
        while end < len(data) and (match := byte_pattern(pattern).search(data, max(0, end - _MARGIN))):
            first, last = match.span()
            stride = min(2 * stride, _BLOCK) if first < end else _STRIDE
            spans.append((first - _MARGIN, end := last + stride))
    stretches = []
    start = end = 0
    for first, last in sorted(spans):
        if first > end:
            stretches.append(data[start:end])
            start = first
        end = max(end, last)
    return b"\0".join([*stretches, data[start:end]])


def _decoded_runs(data: bytes) -> Iterator[bytes]:
    end = 0
    while match := byte_pattern(_BASE64_RUN + "{0,44}").search(data, end):
        start, end = match.span()
        opening = _from_base64(data[start:end])
        # Where the opening is not text after all, the run is binary data, and the search goes on inside it.
        if opening.decode(errors="replace").count("\ufffd") < 3 and end - start >= 64:
            end = byte_pattern(_BASE64_RUN + "*").match(data, start).end()
        # Text that opens with an accented letter is recognised only a few characters in.
        head = data[max(0, start - 32) : start]
        yield _from_base64(data[start - (len(head) - len(head.rstrip(_BASE64_ALPHABET))) // 4 * 4 : end])


def _from_base64(run: bytes) -> bytes:
    run = run.replace(b"\r", b"").replace(b"\n", b"").replace(b"-", b"+").replace(b"_", b"/")
    return binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==")


def _unescaped(data: bytes) -> str:
    """As nested JSON, a URL's query or HTML would be read."""
    data = re.sub(rb"\\n", b"\n", data)  # several times as quick as `replace`
    if b"%" in data:
        data = binascii.a2b_qp(data.replace(b"=", b"=3D").replace(b"%", b"="))
    # Some pages have this between any two words.
    text = data.replace(b"&nbsp;", "\xa0".encode()).decode(errors="replace")
    for pattern in _CHARACTER_ESCAPES:
        parts = re.split(pattern, text)
        parts[1::2] = map(_character, parts[1::2])
        text = "".join(parts)
    return text


@lru_cache(maxsize=1024)
def _character(escape: str) -> str:
    import html

    return html.unescape(escape) if escape[0] == "&" else chr(int(escape[2:], 16))
