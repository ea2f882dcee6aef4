"""The built-in detectors' own RE2 patterns. They read UTF-8 as plain bytes, which compiles and scans fastest."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

import re2

from callwall.readers.regex import re2_options

# Gives the positions, in the list, of the patterns that occur in the bytes, or None if none does.
Sieve = Callable[[bytes], list[int] | None]


def _options() -> Any:
    options = re2_options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.dot_nl = True
    return options


@cache
def byte_pattern(pattern: str) -> Any:
    return re2.compile(pattern.encode("latin-1"), _options())


@cache
def plain_pattern(pattern: str) -> Any:
    """Without its groups, which take RE2 many times as long to place as the match itself."""
    options = _options()
    options.never_capture = True
    return re2.compile(pattern.encode("latin-1"), options)


def compile_sieve(patterns: Iterable[str]) -> Sieve:
    """One pass over the text, however many patterns there are."""
    patterns_set = re2.Set.SearchSet(_options())
    for pattern in patterns:
        patterns_set.Add(pattern.encode("latin-1"))
    patterns_set.Compile()
    sieve: Sieve = patterns_set.Match
    return sieve


@lru_cache(maxsize=256)
def shared_sieve(patterns: tuple[str, ...]) -> Sieve:
    return compile_sieve(patterns)
