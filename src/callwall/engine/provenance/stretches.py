"""Where in a long text an address, a URL, an account or a number may stand. `values` then reads only those places."""

import re
from collections.abc import Iterator
from itertools import islice

from callwall.readers.scanning import byte_pattern

_SHORT = 4096
_WINDOW = 128 * 1024  # bytes that are copied at once
_STRIDE = 256  # bytes after the sign of a number that are searched with it, at least
_CUT = re.compile(rb"\n|(?<=[a-z]) [a-z]")  # no number goes on past this

_BLANK = r"\t\n\f\r "
# From a link's sign to the end of its word. None looks for a dot past the next sign, so that time is linear.
_LINK_SIGNS = {
    "@": rf"@(?<=[^{_BLANK}]@)[^{_BLANK}][^{_BLANK}.@]*+@?\.[^{_BLANK}]*+",
    "%40": rf"%40(?<=[^{_BLANK}]%40)[^{_BLANK}](?:(?!%40)[^{_BLANK}.])*+(?:%40)?\.[^{_BLANK}]*+",
    "://": rf"://[^{_BLANK}]*+",
    r"www\.": rf"www\.[^{_BLANK}]*+",
}
_BLANKS_ALIKE = bytes.maketrans(b"\t\n\f\r", b"    ")
_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"0" * 9)
# Part of each number but `acct_...`. RE2 skips to a pattern's fixed first character twenty times as fast as it scans.
_NUMBER_SIGN = r"0(?:(?:[ ().-]{0,2}0){5}|0 ?[A-Z0]{4}|x\w{40})"
_MAY_BE_NUMBER = r"\S*(?:0(?:[ ().-]{0,2}0){5}|[A-Z]{2}00 ?[A-Z0]{4}|acct_|0x\w{40})[0A-Z ().-]*\S*"
_TIMESTAMP, _NO_NUMBER = b"0000-00-00[T ]00:00:00", b"yyyy-mm-ddthh:mm:ss"


def likely_addresses(data: bytes, most: int) -> str:
    """Of UTF-8, the first stretches that may hold an address or a URL, and the first with a number."""
    words = {start: end for sign in _LINK_SIGNS for start, end in islice(_words_with(sign, data), most)}
    stretches = [data[start : words[start]] for start in sorted(words)[:most]]
    stretches += islice(_numbers(data), most)
    return b"\n".join(dict.fromkeys(stretches)).decode(errors="replace")


def _words_with(sign: str, data: bytes) -> Iterator[tuple[int, int]]:
    """In a long text RE2 is the quicker to find the first, and `re` to go from one to the next."""
    end = 0
    if first := (byte_pattern(sign) if len(data) > _SHORT else re.compile(sign.encode())).search(data):
        for match in re.compile(_LINK_SIGNS[sign].encode()).finditer(data, first.start()):
            start, (at, end) = end, match.span()
            start = data.rfind(b" ", start, at) + 1 or start
            yield at - len(data[start:at].translate(_BLANKS_ALIKE).rpartition(b" ")[2]), end


def _numbers(data: bytes) -> Iterator[bytes]:
    end = 0
    while (start := end) < len(data):
        window = data[start : (end := _cut(data, start + _WINDOW))]
        shape = window.translate(_DIGITS_ALIKE)
        for first, last in [(0, len(shape))] if byte_pattern("acct_").search(shape) else _lines_with_numbers(shape):
            # A log has a timestamp on every line, and those would crowd out its numbers.
            lines, shaped = window[first:last], re.sub(_TIMESTAMP, _NO_NUMBER, shape[first:last])
            yield from (lines[slice(*match.span())] for match in byte_pattern(_MAY_BE_NUMBER).finditer(shaped))


def _lines_with_numbers(shape: bytes) -> Iterator[tuple[int, int]]:
    """Where numbers are close together, each span is longer than the last."""
    end, stride = 0, _STRIDE
    while sign := byte_pattern(_NUMBER_SIGN).search(shape, end):
        at = sign.start()
        stride = 4 * stride if at - end < 4 * _STRIDE else _STRIDE
        yield shape.rfind(b"\n", end, at) + 1 or end, (end := _cut(shape, at + stride))


def _cut(data: bytes, at: int) -> int:
    cut = at < len(data) and _CUT.search(data, at)
    return cut.start() + 1 if cut else len(data)
