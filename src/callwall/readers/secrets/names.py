"""The names under which secrets are kept, and what kind of secret each promises."""

import re
from functools import lru_cache
from typing import Literal

from callwall.readers.names import name_words
from callwall.readers.regex import utf8
from callwall.readers.scanning import byte_pattern

Kind = Literal[
    "password",  # anything that a person may have chosen
    "header",  # a scheme and a token, or cookies; and the groups, such as `credentials`
    "token",  # made by a machine, so not short
    "vague",  # often no secret at all: it counts only if it looks random
    "signature",  # part of a link that is meant to be followed
    "digits",
]

# These count at the end of a word too, as in `PGPASSWORD`.
_ENDINGS: dict[Kind, tuple[str, ...]] = {
    "password": (
        "password", "passwd", "passphrase", "passcode", "secret", "requirepass", "sshpass", "storepass", "keypass",
        "masterauth", "bindpw", "rootpw",
    ),
    "header": ("authorization", "cookie", "cookies", "credential", "credentials", "secrets", "passwords"),
    "token": ("token", "apikey", "apikeys", "accesskey", "secretkey", "privatekey"),
}  # fmt: skip
_WORDS: dict[Kind, tuple[str, ...]] = {
    "password": ("pass", "pwd", "pw", "psk"),
    "header": ("creds",),
    "vague": ("auth", "tokens", "pat", "jwt", "bearer"),
    "signature": ("sig", "signature"),
    "digits": ("cvv", "cvc", "pin", "otp"),
}
_SECRET_KEYS = frozenset({
    "auth", "signing", "sign", "encryption", "master", "license", "licence", "account", "subscription", "app",
    "application", "client", "admin", "service", "role", "shared", "preshared", "deploy", "hmac", "consumer",
    "functions", "webhook", "ssh", "jwt", "aes",
})  # fmt: skip
# The word before, where it shows that the value is a handle or a name.
_NOT_SECRET = frozenset({
    "page", "next", "prev", "continuation", "pagination", "cursor", "sync", "delta", "resume", "idempotency", "public",
    "pub", "publishable", "site", "cache", "primary", "foreign", "partition", "sort", "object", "gpg", "host",
    "existing", "pull", "first", "second", "render", "cancellation",
})  # fmt: skip
# After the name, these change nothing: `password_confirmation`, `SECRET_KEY_BASE`, `API_KEY_PROD`.
_AFTERWORDS = (
    "confirmation", "confirm", "repeat", "again", "base", "b", "hex", "raw", "plain", "text", "string", "value", "data",
    "old", "new", "prod", "production", "staging", "dev", "live", "test",
)  # fmt: skip
# These say something about a secret, and do not hold it.
DESCRIBES = r"(?i)(?:name|id|arn|type|ur[il]|ref|path|file|version|_at|date|description|address|hash|chars|pattern)$"

_ALL = [word for table in (_ENDINGS, _WORDS) for words in table.values() for word in words]
# RE2 patterns. Every name that has a kind ends in one of them, but for a lone `key` in a URL's query.
_CUE = rf"(?i:{'|'.join(_ALL)}|[a-z0-9][_. -]?keys?)"
_LEADING = "(?:PASSWORD|SECRET|TOKEN|API_KEY)(?:_[A-Z]+)+"  # a variable such as `TOKEN_GITHUB`
NAME_END = rf"(?:{_CUE}(?i:[_.-]?(?:{'|'.join(_AFTERWORDS)}))*|{_LEADING})[_-]?\d*"
_FIELD_END = rf"{NAME_END}[\]_:]?"
FIELD_HINT = rf"""{_FIELD_END}(?:["\x00]|$)"""


@lru_cache(maxsize=4096)
def field_kind(name: str) -> Kind | None:
    """Of a field in JSON, where a `signature` is no part of a link, and a key may be a package or a file."""
    if (kind := kind_of(name)) in (None, "signature") or name.startswith(("node_modules/", "@")):
        return None
    return kind if byte_pattern(f"{_FIELD_END}$").search(utf8(name)) else None


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    words = list(name_words(name))
    while words and words[-1] in _AFTERWORDS:
        words.pop()
    if not words:
        return None
    before, last = ["", *words][-2:]
    if before in _NOT_SECRET:
        return None
    for kind, endings in _ENDINGS.items():
        if last.endswith(endings) or (last in ("key", "keys") and (before + last).endswith(endings)):
            return kind
    if last in ("key", "keys"):
        return "token" if before in _SECRET_KEYS else "vague" if before and name.isupper() else None
    leads = re.search(_LEADING, name) and not re.search(DESCRIBES, last)
    return next((kind for kind, known in _WORDS.items() if last in known), "vague" if leads else None)
