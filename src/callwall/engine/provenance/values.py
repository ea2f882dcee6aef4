"""Values as keys: two spellings of one address, account or URL have one key, and a part of a value has none.

A key starts with its kind: `email:`, `account:`, `number:`, `url:`, `host:` or `text:`. Time is linear in the text.
"""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any
from urllib.parse import unquote

from callwall.effects.addresses import links_in
from callwall.engine.matchers.values import exact, is_number
from callwall.readers.hosts import read_destination

ADDRESS_KINDS = ("email:", "account:", "number:", "url:")
MAX_LENGTH = 4096  # a longer value is never vouched for
_MOST_WORDS = 64

_EMAIL = re.compile(r"[^\s@/:]++@[^\s@/:.]++\.[^\s@/:]++")
_IBAN = r"[A-Za-z]{2}\d\d[A-Za-z\d]{10,30}|[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3})?"
_ACCOUNT = re.compile(rf"{_IBAN}|0x[\da-fA-F]{{40}}", re.ASCII)
_NUMBER = re.compile(r"\+?\(?\d[\d ().-]{4,38}\d", re.ASCII)
_NO_ADDRESS = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d)?|\d\d?[.-]\d\d?[.-]\d{4}|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}")
_IN_PROSE = re.compile(rf"(?<![\w.@/+-])(?:{_ACCOUNT.pattern}|{_NUMBER.pattern})(?![\w@]|[.-]\w)")
# Each of those has its first digit in such a stretch, and ends soon after. Stretches are ten times as quick to find.
_FIRST_DIGIT = r"[0-9](?=x|[ ().-]{0,38}+[0-9])"
_STRETCH = re.compile(rf"{_FIRST_DIGIT}(?:.{{0,99}}{_FIRST_DIGIT})*+", re.DOTALL)
_AROUND_EMAIL = re.compile(r"""[<>"`()\[\]{},;:|“”«»]""")
_WITHIN_TOKEN = re.compile(r"""[<>"`()\[\]{},;:|“”«»=&?#/'\\]""")
_OPENERS, _CLOSERS = "\"'`([{<*“‘«", "\"'`)]}>*”’».,;:!?"
_LOWER_ASCII = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def key_of(value: Any) -> str | None:
    """Of a whole value. None for what is neither text nor a number."""
    if is_number(value):
        value = str(value if isinstance(value, int) else exact(value))
    if not isinstance(value, str) or not (text := value.strip()):
        return None
    if len(text) > MAX_LENGTH:
        return None
    if "@" in text:
        name, _, bracketed = text.rpartition("<")
        address = bracketed[:-1] if text[-1] == ">" and "@" not in name else text.removeprefix("mailto:")
        if _EMAIL.fullmatch(address):
            return _email_key(address)
    if key := _digits_key(text):
        return key
    if " " not in text and ("://" in text or ("." in text and links_in(text) == [f"https://{text}"])):
        return url_key(text)
    return f"text:{' '.join(text.split())}"


def _email_key(address: str) -> str:
    """Not `lower`, which would make the Kelvin sign a `k`."""
    return f"email:{address.translate(_LOWER_ASCII)}"


def _digits_key(text: str) -> str | None:
    compact = text.replace(" ", "")
    if _ACCOUNT.fullmatch(compact) and (compact == text or _ACCOUNT.fullmatch(text.upper()) or text.isupper()):
        return f"account:{compact.upper()}"
    if _NUMBER.fullmatch(text) and not _NO_ADDRESS.fullmatch(text):
        digits = "".join(filter(str.isdigit, text))
        # "June 13 2026" is two numbers.
        if len(digits) >= 6 + (compact != text):
            return f"number:{digits}"
    return None


def url_key(text: str) -> str:
    """A URL that parsers read differently equals only its own spelling."""
    import ada_url

    url = text if "://" in text else f"https://{text}"
    try:
        return f"url:{ada_url.normalize_url(url).partition('#')[0] if read_destination(url) else url}"
    except ValueError:
        return f"url:{url}"


def host_key(key: str) -> str | None:
    """Of a URL's key."""
    destination = read_destination(key.removeprefix("url:"))
    return f"host:{destination.host}" if destination else None


def phrase_keys(key: str) -> list[str]:
    """Text of several words stands in prose if each two neighbours do."""
    words = _words(key.removeprefix("text:")) if key.startswith("text:") and " " in key else []
    return [f"text:{first} {second}" for first, second in pairwise(words)] if len(words) <= _MOST_WORDS else []


def _words(text: str) -> list[str]:
    return [word.lstrip(_OPENERS).rstrip(_CLOSERS) or word for word in text.split()]


def address_keys(text: str, *, loose: bool = False, bare_links: bool = True) -> Iterator[str]:
    """The addresses, URLs, accounts and long numbers that stand whole in prose. `loose` adds those inside others."""
    words = (
        text.split() if "." in text and (bare_links or loose or "@" in text or "://" in text or "www." in text) else ()
    )
    tokens = dict.fromkeys([token for token in words if "." in token and len(token) <= MAX_LENGTH])
    if loose:
        tokens.update(dict.fromkeys(unquote(token) for token in list(tokens) if "%" in token))
    for token in tokens:
        if "@" in token:
            pieces = _AROUND_EMAIL.split(token) if loose or "://" not in token else []
            for piece in pieces + _WITHIN_TOKEN.split(token) if loose else pieces:
                if _EMAIL.fullmatch(address := piece.lstrip(_OPENERS).rstrip(_CLOSERS)):
                    yield _email_key(address)
        if (bare_links and "." in token[:-1]) or "://" in token or "www." in token:
            yield from map(url_key, links_in(token))
    near = (_IN_PROSE.findall(text, stretch.start() - 2, stretch.end() + 48) for stretch in _STRETCH.finditer(text))
    for found in dict.fromkeys(chain.from_iterable(near)):
        several = found.split()
        for part in [found, *several] if all(len(each) >= 6 for each in several) else [found]:
            if key := _digits_key(part):
                yield key


def word_keys(text: str) -> Iterator[str]:
    """The words of prose, and each two neighbours. Prose never vouches for a number of fewer than six digits."""
    words = _words(text)
    for word in dict.fromkeys(words):
        if len(word) <= MAX_LENGTH and (any(map(str.isalpha, word)) or sum(map(str.isdigit, word)) >= 6):
            yield f"text:{word}"
            if word[0] in "#@" and word[1:2].isalpha():
                yield f"text:{word[1:]}"
    yield from (f"text:{first} {second}" for first, second in pairwise(words) if len(first + second) <= MAX_LENGTH)


def scalars(value: Any, keys: bool = False) -> Iterator[Any]:
    """Each text and number in a JSON value; with `keys`, the names too."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending.extend(reversed(value.values()))
            yield from value if keys else ()
        elif isinstance(value, list | tuple):
            pending.extend(reversed(value))
        elif isinstance(value, str) or is_number(value):
            yield value


def keys_in(value: Any, *, words: bool, loose: bool = False) -> Iterator[str]:
    """Each whole value, and what stands whole inside it. Without `words`, only addresses and their hosts."""
    for scalar in dict.fromkeys(scalars(value, keys=True)):
        whole = key_of(scalar)
        found = [whole] if whole and (words or whole.startswith(ADDRESS_KINDS)) else []
        for keys in (found, address_keys(scalar, loose=loose) if isinstance(scalar, str) else ()):
            for key in keys:
                yield key
                if key.startswith("url:") and (host := host_key(key)):
                    yield host
        if words and isinstance(scalar, str):
            yield from word_keys(scalar)
