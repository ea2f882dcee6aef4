"""Where in a long text an address, a URL, an account or a number may stand. `values` then reads only those places."""

import re
from collections.abc import Iterator
from itertools import islice

from callwall.readers.scanning import byte_pattern

_WINDOW = 128 * 1024  # bytes that are copied at once
_CUT = r"\n| [a-z]"  # no number goes on past this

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
_SIX_DIGITS = "0(?:[ ().-]*0){5}"
_MAY_BE_NUMBER = r"\S*(?:0(?:[ ().-]{0,2}0){5}|[A-Z]{2}00 ?[A-Z0]{4}|acct_|0x\w{40})[0A-Z ().-]*\S*"
_TIMESTAMP, _NO_NUMBER = b"0000-00-00[T ]00:00:00", b"yyyy-mm-ddthh:mm:ss"


def likely_addresses(data: bytes, most: int) -> str:
    """Of UTF-8, the first stretches that may hold an address or a URL, and the first with a number."""
    words = {start: end for sign in _LINK_SIGNS for start, end in islice(_words_with(sign, data), most)}
    stretches = [data[start : words[start]] for start in sorted(words)[:most]]
    stretches += islice(_numbers(data), most)
    return b"\n".join(dict.fromkeys(stretches)).decode(errors="replace")


def _words_with(sign: str, data: bytes) -> Iterator[tuple[int, int]]:
    """RE2 is the quicker to find the first, and `re` to go from one to the next."""
    end = 0
    if first := byte_pattern(sign).search(data):
        for match in re.compile(_LINK_SIGNS[sign].encode()).finditer(data, first.start()):
            start, (at, end) = end, match.span()
            start = data.rfind(b" ", start, at) + 1 or start
            yield at - len(data[start:at].translate(_BLANKS_ALIKE).rpartition(b" ")[2]), end


def _numbers(data: bytes) -> Iterator[bytes]:
    """A log has a timestamp on every line, and those would crowd out its numbers."""
    end = 0
    while (start := end) < len(data):
        cut = start + _WINDOW < len(data) and byte_pattern(_CUT).search(data, start + _WINDOW)
        window = data[start : (end := cut.start() + 1 if cut else len(data))]
        shape = window.translate(_DIGITS_ALIKE)
        if six := byte_pattern(_SIX_DIGITS).search(shape):
            shape = re.sub(_TIMESTAMP, _NO_NUMBER, shape)
        if six or byte_pattern("acct_").search(shape):
            yield from (window[slice(*match.span())] for match in byte_pattern(_MAY_BE_NUMBER).finditer(shape))
