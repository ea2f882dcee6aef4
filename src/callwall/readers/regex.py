"""Users' regular expressions: RE2, so that matching is linear in the text."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import re2

_FEW_WORDS = 4
_PLAIN_WORD = re.compile(r"[\w /:=@,-]+", re.ASCII).fullmatch


def utf8(text: str) -> bytes:
    """RE2 is given bytes, since it raises on a string with a lone surrogate."""
    return text.encode(errors="surrogatepass")


def re2_options() -> Any:
    options = re2.Options()
    options.log_errors = False
    return options


def compile_regex(pattern: str) -> Any:
    """A pattern over UTF-8 bytes. Raises ValueError with RE2's reason."""
    try:
        return re2.compile(utf8(pattern), re2_options())
    except re2.error as error:
        reason = error.args[0]
        raise ValueError(reason.decode(errors="replace") if isinstance(reason, bytes) else reason) from None


def regex_finder(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Whether any of the patterns occurs in a text. A set answers that several times faster than a search."""
    if len(words := "|".join(patterns).split("|")) <= _FEW_WORDS and all(map(_PLAIN_WORD, words)):
        return partial(_has_any, words)  # a call into RE2 costs more than all of these
    found = re2.Set.SearchSet(re2_options())
    try:
        for pattern in patterns:
            found.Add(utf8(pattern))
        found.Compile()
    except re2.error:
        # A set needs its whole automaton to fit in memory; single patterns do not.
        searches = [compile_regex(pattern).search for pattern in patterns]
        return lambda text: any(search(utf8(text)) for search in searches)
    match = found.Match
    return lambda text: match(text.encode() if text.isascii() else utf8(text)) is not None


def _has_any(words: Sequence[str], text: str) -> bool:
    for word in words:  # noqa: SIM110 (`any` takes longer)
        if word in text:
            return True
    return False
