"""The shapes of personal data, their checksums, and how an id differs from a card or a social security number."""

import re
from collections.abc import Iterator

from callwall.readers.names import name_words
from callwall.readers.scanning import byte_pattern
from callwall.readers.secrets.shapes import NUMBER_END, NUMBER_START, WORD_END, WORD_START, Candidate, SecretShape

# A space or a dash, also of the kinds that word processors put in.
_GAP = r"(?:[ -]|\xc2\xa0|\xe2\x80[\x87-\x93\xaf])"
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_NOT_IN_ROWS = _NOT_DIGITS.replace(b"\n", b"")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")

_ISSUERS = (
    rb"4\d{12}(?:\d{3}){0,2}"  # Visa
    rb"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    rb"|3[47]\d{13}"  # American Express
    rb"|3(?:0[0-59]|[689]\d)\d{11}(?:\d\d)?"  # Diners Club
    rb"|(?:6011|64[4-9]\d|6[25]\d\d|352[89]|35[3-8]\d|220[0-4])\d{12,15}"  # Discover, UnionPay, JCB, Mir
    rb"|(?:5018|5020|5038|5893|6304|6759|676[1-3])\d{12,15}"  # Maestro
)
_ID_WORDS = frozenset({
    "id", "ids", "identifier", "token", "tokens", "uuid", "guid", "sku", "imei", "isbn", "ean", "gtin", "upc",
    "barcode", "timestamp", "nonce", "seed", "rng", "cursor", "hash", "checksum", "offset", "amount", "size", "bytes",
})  # fmt: skip
_PERSONAL_IDS = frozenset({"tax", "taxpayer", "national", "government", "personal", "security", "ssn"})
_NUMBERED_THINGS = (
    "order", "invoice", "serial", "ticket", "tracking", "part", "transaction", "booking", "confirmation", "shipment",
    "commande", "facture", "suivi", "bestell", "bestellung", "rechnung", "rechnungs", "sendungs", "pedido", "factura",
)  # fmt: skip
# As in "order #", "invoice no." and "Bestellnummer:".
_NUMBER_LABEL = rf"(?i)\b(?:{'|'.join(_NUMBERED_THINGS)}) ?(?:number|nummer|no|nr|n\xc2[\xb0\xba])?(?: is)?[ .:#]+$"
_IBAN_LENGTHS = {
    15: "NO", 16: "BE", 18: "DK FI FK FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK", 21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL", 24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST", 26: "IS TR", 27: "BI DJ FR GR IT MC MR SM", 28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA", 30: "JO KW MU YE", 31: "MT SC", 32: "LC", 33: "RU",
}  # fmt: skip
_IBAN = "|".join(
    f"(?:{countries.replace(' ', '|')})\\d\\d(?:{_GAP}?[A-Z0-9]){{{length - 4}}}"
    for length, countries in _IBAN_LENGTHS.items()
)
# Letters of the Latin, Greek and Cyrillic scripts count as part of an address; punctuation and CJK text do not.
_LETTER = r"[A-Za-z0-9]|[\xc3-\xd3][\x80-\xbf]"


def _digits(text: bytes) -> bytes:
    return text.translate(None, _NOT_DIGITS)


def _is_card(text: bytes) -> bool:
    digits = text if text.isdigit() else _digits(text)
    total = sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - 0x30 * len(digits)
    return total % 10 == 0 and re.fullmatch(_ISSUERS, digits) is not None


def _cards_in_rows(rows: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    for row, digits in zip(rows.split(b"\n"), rows.translate(None, _NOT_IN_ROWS).split(b"\n"), strict=True):
        if len(digits) <= 24 or len(digits) % 16 == 0:
            yield from ((start + first, start + last) for first, last in _cards_in_row(row, digits))
        start += len(row) + 1


def _cards_in_row(row: bytes, digits: bytes) -> list[tuple[int, int]]:
    """Groups of four digits: a card, perhaps beside a year or two, or nothing but cards. Any other row is a table."""
    if len(digits) <= 24:
        firsts = [first for first in range(len(digits) // 4 - 3) if _is_card(digits[first * 4 : first * 4 + 16])][:1]
    elif all(_is_card(digits[at : at + 16]) for at in range(0, len(digits), 16)):
        firsts = list(range(0, len(digits) // 4, 4))
    else:
        return []
    groups = [group.span() for group in re.finditer(rb"\d{4}", row)] if firsts else []
    return [(groups[first][0], groups[first + 3][1]) for first in firsts]


def _is_ssn(text: bytes) -> bool:
    digits = _digits(text)
    area, group, serial = int(digits[:3]), int(digits[3:5]), int(digits[5:])
    return area not in (0, 666) and area < 900 and group > 0 and serial > 0


def _is_nir(text: bytes) -> bool:
    digits = _digits(text.upper().replace(b"2A", b"19").replace(b"2B", b"18"))  # Corsica
    return 97 - int(digits[:13]) % 97 == int(digits[13:])


def _is_iban(text: bytes) -> bool:
    code = re.sub(rb"[^A-Za-z0-9]", b"", text).decode()
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1


def _is_phone(text: bytes) -> bool:
    return 8 <= len(_digits(text)) <= 15


def _is_mailbox(text: bytes) -> bool:
    return not re.search(rb"@\dx\.(?:png|jpe?g|gif|webp|svg)$", text)


def _names_an_id(name: str) -> bool:
    *others, last = name_words(name) or ("",)
    if others and others[-1] in _PERSONAL_IDS and not last.startswith("token"):
        return False
    if last in ("number", "numbers", "no", "num") and others:
        return others[-1] in _NUMBERED_THINGS or others[-1] in _ID_WORDS
    return last in _ID_WORDS or last == "tracking"


def _follows_ids(candidate: Candidate) -> bool:
    """In a list of numbers as long as a card, one in thirty passes for one. The two before it then do not."""
    size = len(candidate.text)
    listed = size > 12 and re.search(rb"\b(\d{%d})\W+(\d{%d})\W+\Z" % (size, size), candidate.before)
    named = byte_pattern(_CARD_CUE).search(candidate.before + candidate.name.encode(errors="replace"))
    return bool(listed and not named and _is_card(candidate.text) and not any(map(_is_card, listed.groups())))


def _is_id(candidate: Candidate) -> object:
    """Digits that are part of a longer code, or a run without spaces that is named as an id or is in a URL's path."""
    digits, before = candidate.text, candidate.before
    if b" " not in digits and _names_an_id(candidate.name):
        return True
    if re.search(rb"(?i)(?:cards?|cc|pan|visa|ssn|nir)[-_/]\Z", before[-6:]):
        return False
    if re.search(rb"[A-Za-z0-9][-_]\Z", before[-2:]) or re.match(rb"-[0-9]", candidate.after):
        return True
    if b" " in digits:
        return False
    if byte_pattern(_NUMBER_LABEL).search(before) and not byte_pattern(_CARD_CUE).search(before):
        return True
    if _follows_ids(candidate):
        return True
    label = before.rstrip(b"\\\"' :=#(")
    is_named = label != before and label[-1:].isalpha() and _names_an_id(label.decode("latin-1"))
    return is_named or re.search(rb"/[a-z_-]+/\Z", before)


def _is_bare(candidate: Candidate) -> bool:
    """Only its check digit speaks for a card: no word of payment is near, and it is not a test card's few digits."""
    near = candidate.before + b" " + candidate.name.encode(errors="replace")
    return len(set(candidate.text)) > 3 and not byte_pattern(f"{_CARD_CUE}|{_PAYMENT_CUE}").search(near)


def _number(pattern: str) -> str:
    return f"{NUMBER_START}({pattern}){NUMBER_END}"


_GROUPED = rf"\d{{4}}{_GAP}\d{{4}}{_GAP}\d{{4}}{_GAP}\d"
_ROW = rf"\d{{4}}(?:{_GAP}\d{{4}}){{3,}}\b"
# Barcodes and 64-bit ids have these lengths far more often than cards do.
_RARE_LENGTH = _number(r"4\d{12}|[2-6]\d{16,18}")
_CARD_CUE = r"(?i:card|carte|karte|tarjeta|visa|\bcc\b|\bpan\b)"
_PAYMENT_CUE = r"(?i:amex|credit|debit|charge|\bcc|\bpay\b)"
_NIR = rf"[12]{_GAP}?\d\d{_GAP}?\d\d{_GAP}?(?:\d\d|2[ABab]){_GAP}?\d{{3}}{_GAP}?\d{{3}}(?:{_GAP}| ?/ ?)?\d\d"

SHAPES = (
    SecretShape("iban", f"(?i){WORD_START}({_IBAN}){WORD_END}", rf"[A-Za-z]{{2}}\d\d{_GAP}?\w{{4}}", _is_iban),
    SecretShape("credit_card", _number(r"3\d{13,14}|[2-6]\d{15}"), valid=_is_card, harmless=_is_id, doubtful=_is_bare),
    SecretShape("credit_card", _RARE_LENGTH, _RARE_LENGTH, _is_card, cue=_CARD_CUE, harmless=_is_id),
    SecretShape("credit_card", _RARE_LENGTH, valid=_is_card, on_request=True),
    # With no group, a long row of numbers is passed over in one step, and so are the rows below it.
    SecretShape("credit_card", rf"(?:\b|\\n|_){_ROW}(?:\r?\n{_ROW})*", _GROUPED, parts=_cards_in_rows, harmless=_is_id),
    SecretShape(
        "credit_card",
        rf"\b[2-6]\d{{3}}(?:{_GAP}\d{{4}}){{3}}{_GAP}\d{{3}}\b",
        rf"{_GROUPED}\d{{3}}{_GAP}\d{{3}}\b",
        _is_card,
        cue=_CARD_CUE,
    ),
    SecretShape(
        "credit_card",
        _number(
            rf"3\d{{3}}{_GAP}(?:\d{{6}}{_GAP}\d{{4,5}}|\d{{4}}{_GAP}\d{{4}}{_GAP}\d{{3}})|\d{{4}}(?:\.\d{{4}}){{3}}"
        ),
        valid=_is_card,
        harmless=_is_id,
    ),
    SecretShape("nir_fr", _number(_NIR), valid=_is_nir, harmless=_is_id),
    SecretShape("ssn_us", _number(r"\d{3}-\d\d-\d{4}"), valid=_is_ssn, harmless=_is_id),
    SecretShape(
        "ssn_us",
        _number(rf"\d{{3}}{_GAP}?\d\d{_GAP}?\d{{4}}"),
        valid=_is_ssn,
        cue=r"(?:^|[^a-zA-Z])(?:ssn|Ssn)|SSN|[a-z]Ssn|(?i:social.?security)",
    ),
    SecretShape(
        "email",
        # The `n` of an escaped newline is no part of the address.
        rf"(?:\\n)?((?:{_LETTER}|_)(?:{_LETTER}|[._%+'-])*"
        rf"@(?:(?:{_LETTER}|-)+\.)+(?:xn--[a-z0-9-]+|[A-Za-z]{{2,}}))",
        "@",
        _is_mailbox,
    ),
    SecretShape(
        "phone", _number(rf"\+[1-9]\d{{0,2}}(?:(?:{_GAP}|\.)?(?:\(\d{{1,4}}\)|\d)){{6,14}}"), r"\+[1-9]", _is_phone
    ),
    # North America, then the countries that dial a leading zero.
    SecretShape(
        "phone", _number(rf"(?:1[ .-])?(?:\([2-9]\d\d\){_GAP}?|[2-9]\d\d(?:{_GAP}|\.))\d{{3}}(?:{_GAP}|\.)\d{{4}}")
    ),
    SecretShape(
        "phone", _number(rf"0[1-9](?:(?:{_GAP}?\d\d){{4}}|(?:\.\d\d){{4}})|0[1-9]\d{{1,3}}[ /]\d{{3,4}} ?\d{{3,4}}")
    ),
    SecretShape("phone", _number(r"\d(?:[ .-]?\d){6,13}"), cue=r"(?i:phone|mobile|\btel\b|\bfax\b|\bcell\b)"),
)
