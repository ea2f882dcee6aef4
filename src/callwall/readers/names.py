"""What an argument's or a tool's name says about it."""

import re
from functools import lru_cache


def name_words(name: str) -> tuple[str, ...]:
    """The last words of a name, in lower case: `baseURL`, `base_url` and `Base-Url2` all end in `url`."""
    return _words(name[-64:])


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def fold(name: str) -> str:
    """The spelling that lenient decoders, Go's and .NET's among them, compare. C's stop at a NUL."""
    return name.partition("\0")[0].strip().upper().casefold().replace("_", "").replace("-", "")


def look_alike(name: str, meant: str) -> str:
    return f"the tool might read `{name.partition(chr(0))[0][:80]}` as `{meant}`; write `{meant}`"
