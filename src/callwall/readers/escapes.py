"""Backslash escapes, as `$'...'` and `printf` read them."""

import re

from callwall.readers.marks import unmarked

_ESCAPE = (
    r"(?s)\\(?:([0-7]{1,3})|x([0-9A-Fa-f]{1,2})|u([0-9A-Fa-f]{1,4})|U([0-9A-Fa-f]{1,8})|x\{([0-9A-Fa-f]*)\}?|c(.)|(.))"
)
_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_BYTES = 0xDC00  # where `surrogateescape` keeps the bytes that are no text


def unescaped(text: str) -> str:
    if "\\" not in text:
        return text
    decoded = re.sub(_ESCAPE, _character, text)
    return re.sub(
        "[\udc80-\udcff]+", lambda run: run[0].encode(errors="surrogateescape").decode(errors="replace"), decoded
    )


def _character(escape: re.Match[str]) -> str:
    octal, byte, short, long, braced, control, letter = escape.groups()
    if letter:
        return _LETTERS.get(letter, escape[0])
    if control:
        return chr(ord(control) & 0x1F)
    if short or long:
        return unmarked(chr(min(int(short or long, 16), 0x10FFFF)))
    code = (int(octal, 8) if octal else int((byte or braced or "0")[-2:], 16)) & 0xFF
    return chr(code if code < 0x80 else _BYTES + code)
