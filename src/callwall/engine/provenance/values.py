"""Values as keys: two spellings of one address, account or URL have one key, and a part of a value has none.

A key starts with its kind: `email:`, `account:`, `number:`, `url:`, `host:` or `text:`. Time is linear in the text.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any
from urllib.parse import unquote

from callwall.effects.addresses import links_in
from callwall.engine.matchers.values import exact, is_number
from callwall.readers.hosts import read_destination
from callwall.readers.regex import utf8
from callwall.readers.scanning import shared_sieve

ADDRESS_KINDS = ("email:", "account:", "number:", "url:")
BUCKETS = ("s3://", "gs://")
MAX_LENGTH = 4096  # a longer value is never vouched for
_MOST_WORDS = 64
_AT_ONCE = 128  # words that are read together; a caller may stop after any key

_EMAIL = re.compile(r"[^\s@/:]++@[^\s@/:.]++\.[^\s@/:]++")
_IBAN = r"[A-Za-z]{2}\d\d[A-Za-z\d]{10,30}|[A-Za-z]{2}\d\d(?: [A-Za-z\d]{4}){2,7}(?: [A-Za-z\d]{1,3})?"
_ACCOUNT = re.compile(rf"{_IBAN}|0x[\da-fA-F]{{40}}", re.ASCII)
_NUMBER = re.compile(r"\+?\(?\d[\d ().-]{4,38}\d", re.ASCII)
_NO_ADDRESS = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d)?|\d\d?[.-]\d\d?[.-]\d{4}|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}")
_IN_PROSE = re.compile(rf"(?<![\w.@/+-])(?:{_ACCOUNT.pattern}|{_NUMBER.pattern})(?![\w@]|[.-]\w)")
# Each of those has its first digit in such a stretch, and ends soon after. Stretches are ten times as quick to find.
_FIRST_DIGIT = r"[0-9](?=x|[ ().-]{0,38}+[0-9])"
_STRETCH = re.compile(rf"{_FIRST_DIGIT}(?:.{{0,99}}{_FIRST_DIGIT})*+", re.DOTALL)
_ID = re.compile(
    r"(?=(?:\D*+\d){4}|\D*+\d.{8}|.{9}\D*+\d)(?=[\d_-]*+[A-Za-z])[A-Za-z\d][\w-]{4,62}[A-Za-z\d]", re.ASCII
)
_ID_IN_PROSE = re.compile(r"(?<![\w.@/+-])[A-Za-z_-]*+\d[\w-]*+(?![@/]|\.\w)")
_DIALLED = re.compile(r"(?i)^(?:tel|sms|whatsapp|fax):(?=[+(\d])|(?<=\d) ?\(0\)")
_INTERNATIONAL = re.compile(r"([17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3})(\d{7,})")
_NORTH_AMERICAN = re.compile(r"(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])[2-9]\d\d[ .-]\d{4}")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0e7f\u2e80-\ud7af\uff00-\uff1f]+")  # an address follows a word with no gap
_has_digit = re.compile("[0-9]").search
# RE2: what a text must have to hold an address or a URL; an account or a number; and an id.
_SIGNS = (
    r"\S\.\S|://|%",
    r"\d(?:[ ().-]*\d){5}|0x\w{8}|[A-Za-z]{2}\d\d(?:\w{8}| \w{4} \w{4})",
    r"[A-Za-z][_-]*\d|\d[_-]*[A-Za-z]",
)
_DOTTED, _DIGITS, _MIXED = range(3)
# No parser would respell this: a lower-case name with no port, then a path with nothing to encode or to resolve.
_NORMAL_URL = re.compile(r"https?://(?:[a-z\d-]++\.)*+[a-z][a-z\d-]*+(?:/(?!\.|%2)[\w!$%&(-.:;=?@~]*+)++", re.ASCII)
_AROUND_EMAIL = re.compile(r"""[<>"`()\[\]{},;:|“”«»—–…]|\.\.\.|['’]s\W*+$""")
_WITHIN_TOKEN = re.compile(r"""[<>"`()\[\]{},;:|“”«»=&?#/'\\]""")
# Only the first never cuts a URL, of which no part may be vouched for.
_CUTS = (re.compile(r'["<>`]'), re.compile(r"[,;|'()\[\]{}]"), _WITHIN_TOKEN)
_SETTING = re.compile(r"""(?i)-{0,2}(?:to|b?cc|\w*mail|address|recipient|user)='?(.+@.+)""")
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
    if key := _digits_key(_undialled(text)):
        return key
    if " " not in text and ("://" in text or ("." in text and links_in(text) == [f"https://{text}"])):
        return url_key(text)
    return f"text:{' '.join(text.split())}"


def _email_key(address: str) -> str:
    """Not `lower`, which would make the Kelvin sign a `k`."""
    return f"email:{address.lower() if address.isascii() else address.translate(_LOWER_ASCII)}"


def _undialled(text: str) -> str:
    return _DIALLED.sub("", text) if ":" in text or "(0)" in text else text


def _digits_key(text: str) -> str | None:
    compact = text.replace(" ", "")
    if _ACCOUNT.fullmatch(compact) and (compact == text or _ACCOUNT.fullmatch(text) or text.isupper()):
        return f"account:{compact.upper()}"
    if _NUMBER.fullmatch(text) and not _NO_ADDRESS.fullmatch(text):
        digits = text if text.isdigit() else "".join(filter(str.isdigit, text))
        # "June 13 2026" is two numbers.
        if len(digits) >= 6 + (compact != text):
            return f"number:{digits}"
    return None


def is_id(text: str) -> bool:
    """Letters with enough digits to name an account, such as `ACC-123456`. Its key is that of any other text."""
    return bool(_ID.fullmatch(text))


def spellings(text: str, key: str) -> list[str]:
    """The key, and for a phone number that shows its country, those of the other ways to dial it."""
    if not key.startswith("number:"):
        return [key]
    digits, text = key[7:], _undialled(text.strip())
    if text.lstrip("(")[:1] == "+" and (parts := _INTERNATIONAL.fullmatch(digits)):
        return [key, f"number:00{digits}", f"number:{'0' * (parts[1] != '1')}{parts[2]}"]
    return [key, f"number:1{digits}"] if _NORTH_AMERICAN.fullmatch(text) else [key]


def url_key(text: str) -> str:
    """A URL that parsers read differently equals only its own spelling."""
    url = text if "://" in text else f"https://{text}"
    if _NORMAL_URL.fullmatch(url):
        return f"url:{url}"
    import ada_url

    try:
        return f"url:{ada_url.normalize_url(url).partition('#')[0] if read_destination(url) else url}"
    except ValueError:
        return f"url:{url}"


def host_key(key: str) -> str | None:
    """Of a URL's key. A bucket has one owner, whatever the path, and counts as a host."""
    if key.startswith(BUCKETS, 4):
        return f"host:{key[4:9]}{key[9:].partition('/')[0]}"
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
    if not text.isascii() and (spaced := _UNSPACED_SCRIPT.sub(" ", text)) != text:
        yield from address_keys(spaced, loose=loose, bare_links=False)
    signs = shared_sieve(_SIGNS)(utf8(text)) or ()
    spelled = _DOTTED in signs and (bare_links or loose or "://" in text or "@" in text or "www." in text)
    words = dict.fromkeys(text.split() if spelled or _MIXED in signs else ())
    if spelled:
        yield from _spelled_keys(words, loose, bare_links)
    if _DIGITS in signs:
        yield from _number_keys(text)
    if _MIXED in signs:
        found = _ID_IN_PROSE.findall(" ".join(filter(_has_digit, words)))
        yield from (key for word in filter(_ID.fullmatch, dict.fromkeys(found)) if (key := key_of(word)))


def _spelled_keys(words: Iterable[str], loose: bool, bare_links: bool) -> Iterator[str]:
    tokens = [token for token in words if "." in token or "://" in token]
    if loose:
        tokens += [unquote(token) for token in tokens if "%" in token]
    if max(map(len, tokens), default=0) > MAX_LENGTH:
        tokens = list(dict.fromkeys(_cut_short(tokens, _CUTS if loose else _CUTS[:1])))
    for first in range(0, len(tokens), _AT_ONCE):
        some = tokens[first : first + _AT_ONCE]
        if with_at := [token for token in some if "@" in token and (loose or "://" not in token)]:
            yield from map(_email_key, _emails(with_at, loose))
        if linked := [
            token for token in some if "://" in token or "www." in token or (bare_links and "." in token[:-1])
        ]:
            yield from map(url_key, links_in(" ".join(linked)))


def _cut_short(tokens: Iterable[str], cuts: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """Compact JSON or HTML has no blanks, yet holds whole values."""
    for token in tokens:
        if len(token) <= MAX_LENGTH:
            yield token
        elif cuts:
            yield from _cut_short(cuts[0].split(token), cuts[1:])


def _emails(tokens: list[str], loose: bool) -> list[str]:
    pieces = [piece for piece in chain.from_iterable(map(_AROUND_EMAIL.split, tokens)) if "@" in piece]
    pieces += [part for piece in pieces if "/" in piece and piece.count("@") > 1 for part in piece.split("/")]
    if loose:
        pieces += chain.from_iterable(map(_WITHIN_TOKEN.split, tokens))
    pieces = [piece.lstrip(_OPENERS).rstrip(_CLOSERS) for piece in pieces]
    pieces = [piece.strip("_") if piece[:1] == "_" == piece[-1] else piece for piece in pieces]  # Markdown's emphasis
    found = list(filter(_EMAIL.fullmatch, pieces))
    return found + [setting[1] for address in found if "=" in address and (setting := _SETTING.fullmatch(address))]


def _number_keys(text: str) -> Iterator[str]:
    near = (_IN_PROSE.findall(text, stretch.start() - 2, stretch.end() + 48) for stretch in _STRETCH.finditer(text))
    for found in dict.fromkeys(chain.from_iterable(near)):
        several = found.split()
        if found[0].isalpha() and len(several) > 1:
            yield from _ibans(several)
            continue
        # A long number stands alone beside a short one, as an account does beside an amount.
        parts = [found]
        if len(several) > 1 and found[0] != "+":
            parts += several if min(map(len, several)) >= 6 else [each for each in several if len(each) >= 8]
        for part in parts:
            if key := _digits_key(_undialled(part)):
                yield from spellings(part, key)


def _ibans(groups: list[str]) -> Iterator[str]:
    """Short words after an IBAN look like more of its groups. Its checksum says where it ends."""
    texts = ["".join(groups[:count]).upper() for count in range(4, len(groups) + 1)]
    valid = [text for text in texts if int("".join(str(int(char, 36)) for char in text[4:] + text[:4])) % 97 == 1]
    whole = "".join(groups)
    return (f"account:{text}" for text in valid or [whole] * whole.isupper() if _ACCOUNT.fullmatch(text))


def word_keys(text: str) -> Iterator[str]:
    """The words of prose, and each two neighbours. Prose never vouches for a number of fewer than six digits."""
    words = _words(text)
    for word in dict.fromkeys(words):
        if len(word) <= MAX_LENGTH and (any(map(str.isalpha, word)) or sum(map(str.isdigit, word)) >= 6):
            yield f"text:{word}"
            if word[0] in "#@" and word[1:2].isalpha():
                yield f"text:{word[1:]}"
    yield from (f"text:{first} {second}" for first, second in pairwise(words) if len(first + second) <= MAX_LENGTH)


def scalars(value: Any, keys: bool = False) -> list[Any]:
    """Each text and number in a JSON value; with `keys`, the names too."""
    found: list[Any] = []
    _gather((value,), found, keys)
    return found


def _gather(items: Iterable[Any], found: list[Any], keys: bool) -> None:
    for item in items:
        if (kind := type(item)) is str or kind is int or kind is float:
            found.append(item)
        elif isinstance(item, dict):
            if keys:
                found += item
            _gather(item.values(), found, keys)
        elif isinstance(item, (list, tuple)):
            _gather(item, found, keys)
        elif isinstance(item, str) or is_number(item):
            found.append(item)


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
