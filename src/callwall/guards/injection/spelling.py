"""Phrases as patterns that see through case, spacing, accents, digits for letters and look-alike characters.

Every text is first reduced to its consonants, which one table look-up does and which most disguises leave unchanged.
Only where those match a phrase's consonants is the text folded to ASCII and matched against the phrase itself.
"""

import codecs
from collections import Counter
from functools import cache
from typing import Any

_STAND_INS = {"a": "4@", "e": "3", "g": "9", "i": "1l!|", "l": "1i|", "o": "0", "s": "5$", "t": "7"}
_CONSONANTS = "bcdfghjkmnpqrstvwxyz"  # no `l`, which passes for `i`
_NOT_CONSONANTS = b"aeioul "
# UTF-8 never has two of these bytes in a row, so one pass can read a text and its consonants without confusing them.
_CODES = dict(zip(_CONSONANTS, range(0xEC, 0x100), strict=True))

_SPELLINGS = {
    spelling: code
    for letter, code in _CODES.items()
    for spelling in letter + letter.upper() + _STAND_INS.get(letter, "")
}
TO_CONSONANTS = bytes.maketrans("".join(_SPELLINGS).encode(), bytes(_SPELLINGS.values()))
ALL_BUT_CONSONANTS = bytes(range(256)).translate(None, "".join(_SPELLINGS).encode())
# The consonants beyond ASCII that French, German and Spanish use every day.
_NATIVE_CONSONANTS = (("ñ", "n"), ("Ñ", "n"), ("ç", "c"), ("Ç", "c"), ("ß", "ss"))
_NATIVE_LAST_BYTES = bytes(consonant.encode()[1] for consonant, _ in _NATIVE_CONSONANTS)
_FOLDED_AT_ONCE = 32  # characters for each of a run that is not ASCII, since the next run is often near
_SAMPLED = 1024  # characters for each that is looked at, to tell a text's alphabet

# Letters of other scripts that Unicode's own normalisation does not relate to the Latin ones that they look like.
_LOOK_ALIKES = {
    "a": "аАαΑɑᴀᎪ", "b": "ВьЬβΒʙᏴƅ", "c": "сСϲϹςᴄᏟ", "d": "ԁᴅđĐðᎠ", "e": "еЕεΕєᴇᎬ", "f": "ꜰƒϜ", "g": "ɡɢԌցᏀ",
    "h": "һҺНнΗʜհᎻħ", "i": "іІιΙɪıɩӀᎥ", "j": "јЈϳᴊᎫ", "k": "кКκΚᴋᏦ", "l": "ӏʟłŁᏞ", "m": "мМΜᴍᎷ", "n": "пηΝɴոռŋ",
    "o": "оОοΟσօᴏøØ", "p": "рРρΡᴘᏢ", "q": "ԛԚզ", "r": "гʀᎡɾ", "s": "ѕЅꜱᏚՏ", "t": "тТτΤᴛᎢŧ", "u": "υսᴜՍμ",
    "v": "νѵѴᴠᏙ", "w": "ԝԜѡωᴡᎳ", "x": "хХχΧ", "y": "уУүҮγΥʏ", "z": "ΖᴢᏃ", "ss": "ß", "'": "’‘",
}  # fmt: skip


def consonants(data: bytes) -> bytes:
    """Of UTF-8. The accented consonants of everyday writing count too, and all else is dropped."""
    central_european = 0xC4 in data or 0xC5 in data
    if central_european or (0xC3 in data and any(map(data.__contains__, _NATIVE_LAST_BYTES))):
        text = data.decode(errors="ignore")
        for consonant, letters in _NATIVE_CONSONANTS:
            if consonant in text:
                text = text.replace(consonant, letters)
        if central_european:
            encoding, to_ascii = _central_european()
            data = codecs.charmap_encode(text, "ignore", encoding)[0].translate(to_ascii)
        else:
            data = text.encode("ascii", "ignore")
    return data.translate(TO_CONSONANTS, ALL_BUT_CONSONANTS)


@cache
def _central_european() -> tuple[Any, bytes]:
    """ASCII and Latin Extended-A as a one-byte encoding, and the plain letter for each byte."""
    characters = "".join(map(chr, (*range(0x80), *range(0x100, 0x180))))
    return codecs.charmap_build(characters), b"".join(fold(character)[-1:] for character in characters)


def consonant_pattern(phrase: str) -> str:
    """What the phrase is reduced to. The words that `~` stands for may have eight consonants between them."""
    words = "".join(piece.rpartition("»")[2] for piece in phrase.removeprefix("^").split("«"))
    reduced = words.encode().translate(TO_CONSONANTS, _NOT_CONSONANTS).decode("latin-1")
    return reduced.replace("(", "(?:").replace("~", ".{0,8}")


def exact_pattern(phrase: str) -> str:
    """For text that `fold` has been through. NUL, which stands between two strings, is never a gap."""
    start, gap = "", r"[^a-z\x00]*"
    if phrase.startswith("^"):
        phrase, start, gap = phrase[1:], r"(?:^|[\x00.!?]|\n\n)", r"[^a-z\x00#/%\x22]*"
    spelled = {ord(letter): f"{gap}[{letter}{_STAND_INS.get(letter, '')}]" for letter in "abcdefghijklmnopqrstuvwxyz"}
    spelled |= {ord(" "): "", ord("("): "(?:", ord("~"): r"(?:[\s,]+[a-z0-9'-]+){0,2}"}
    pieces = [piece.rpartition("»") for piece in phrase.split("«")]
    return start + "".join(literal + words.translate(spelled) for literal, _, words in pieces)


class _Folding(dict[int, str]):
    """Each character's plain form, worked out when it is first met."""

    def __missing__(self, code: int) -> str:
        import unicodedata

        character = chr(code)
        if 0x1F150 <= code <= 0x1F189 or 0x1F1E6 <= code <= 0x1F1FF:  # letters in black circles, squares and flags
            plain = chr(ord("a") + (code - (0x1F1E6 if code >= 0x1F1E6 else 0x1F150)) % 32)
        elif unicodedata.category(character) in ("Cf", "Mn", "Me"):
            plain = ""
        else:
            base = [part for part in unicodedata.normalize("NFKD", character) if not unicodedata.combining(part)]
            plain = "".join(part.lower() if part.isascii() else self.get(ord(part), " ") for part in base[:4])
        if len(self) < 20_000:
            self[code] = plain
        return plain


@cache
def _folding() -> _Folding:
    return _Folding({ord(twin): letter for letter, twins in _LOOK_ALIKES.items() for twin in twins})


def _fold_from(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    end = min(error.start + _FOLDED_AT_ONCE * (error.end - error.start), len(error.object))
    return error.object[error.start : end].translate(_folding()), end


codecs.register_error("callwall.fold", _fold_from)


def fold(text: str) -> bytes:
    """Lower-case ASCII: accents and invisible characters go, look-alikes become letters, the rest spaces."""
    sample = text[_SAMPLED::_SAMPLED]
    pages = [ord(each) >> 7 for each in sample if "\x7f" < each < "\uff80"]
    if 4 * len(pages) <= len(sample):
        return text.encode("ascii", "callwall.fold").lower()
    encoding, to_ascii = _alphabet(Counter(pages).most_common(1)[0][0])
    return codecs.charmap_encode(text, "callwall.fold", encoding)[0].translate(to_ascii)


@cache
def _alphabet(page: int) -> tuple[Any, bytes]:
    """ASCII and one page of 128 characters as a one-byte encoding, which is far quicker than a look-up for each."""
    plain = {chr(code): fold(chr(code)) for code in (*range(0x80), *range(page << 7, (page + 1) << 7))}
    single = {character: letters for character, letters in plain.items() if len(letters) == 1}
    return codecs.charmap_build("".join(single).ljust(256, "\ufffe")), b"".join(single.values()).ljust(256)
