"""Whether what stands under a secret's name is the secret, or only code, a reference or a placeholder.

`thorough` is for the log, where a mask too many costs little. Without it, as for a result that an agent must work
with, a doubt is settled the other way.
"""

import re

from callwall.readers.secrets.names import Kind

JUDGED = 400  # a value is judged by this much of it, so that text full of names is still read in linear time
_SHORTEST_TOKEN = 12  # of letters alone: under this, a "token" is more likely a currency or a word
_WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])"
_ABOUT_SECRETS = r"(?i)pass|pwd?(?![a-z])|secret|token|key|cred|auth|cookie"
_REFERENCE = (
    r"(?i)\$\{[\w{!#]|\$\([\w<]|\{\{.*\}\}|\{%|[#%]\{\w|<%|<\?|\$env:"  # filled in by a shell or a template
    r"|(?:^|[ :=])(?:\{[\w.\[\]'\"()!:]*\}|<[^<>]*>|%(?:\(\w+\))?[sdrvq]|%\w+%|\$\d|\?)(?:$|[ :;&\\])"
    r"|^(?:[a-z][a-z0-9+]*://|arn:|(?:env|file|vault|ssm|secretref):|\$?ENC\[|![A-Z][a-z]+$)"
    r"|^(?:~|\.\.?|[a-z]:)[/\\]|^/(?:[a-z_.-]+\d*(?:/|$))"  # a path
)
_PLACEHOLDER = (
    r"(?i)^(?:[\W_]{0,3}|(.)\1*|\[[a-z_ :]+\])$"
    r"|^[<>=^~v ]*\d+\.[\dx*]+(?:[.,|<>=^~ -][\w.,|<>=^~ -]*)?$"  # a version
    r"|x{5}|\*{3}|\.\.\.|\xe2\x80[\xa6\xa2]|placeholder|change[-_ ]?(?:me|this|it)|replace[-_ ]?(?:me|with|this)"
    r"|(?:^|[-_. ])(?:your|example|dummy|fake|sample|insert|here|redacted|todo|x{3,})(?:[-_. ]|$)"
    r"|^your[a-z]+$|example(?:key)?$"
)
# What examples and tests write where a password goes.
_FILLER = r"(?i)(?:foo|bar|baz|blah|spam|eggs)+|python|sekrit|wrong|bogus|doesnotexist|nonexistent|whatever"
_KEYWORDS = frozenset(
    """none null nil undefined true false yes no on off required optional default empty unset hidden masked inherit
    str string bytes int integer bool boolean text any object unknown never number char varchar self this await new not
    lambda function async yield return if in is or and to for the of with as option options flag argument value
    prompt stdin include omit same-origin read write enabled disabled missing invalid incorrect expired denied
    failed ok""".split()  # noqa: SIM905
)


def is_words(text: str) -> bool:
    """`db_password` and `getAccessToken` are; random letters change case more often, and have fewer vowels."""
    if not re.fullmatch(r"[A-Za-z_. /:'-]+", text):
        return False
    words = re.findall(_WORD, text)
    letters = "".join(words)
    if len(letters) < 9:
        return len(letters) < 6 or len(letters) >= 2.5 * len(words)
    if text not in (text.lower(), text.upper()) and re.search(r"[b-df-hj-np-tv-xz]{6}|q[a-km-tv-z]", text):
        return False
    # Names of secrets are full of these words, which are short of vowels.
    vowels = re.findall("(?i)[aeiouy]|(?<=pass)w|http", letters)
    return len(letters) >= 3 * len(words) and len(vowels) * 5 >= len(letters)


def is_variable(text: str) -> bool:
    """Words, perhaps with a number among them, as in `b64_token` and `OAuth2Token`."""
    plain = re.sub(r"\d+(?=[_A-Z])", "", text, count=2)
    return text.isidentifier() and (is_words(text) or (is_words(plain) and ("_" in text or names_a_secret(plain))))


def is_opaque(text: str) -> bool:
    """One piece, which would be a secret more often than a word, a name or a scrap of code."""
    mixed = re.search(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][!@#$][a-zA-Z]", text) and not re.search(
        r"""[\s\\"'`]|=.|\(.*\)""", text.rstrip("=")
    )
    return (len(text) >= 6 and bool(mixed) and not is_variable(text)) or (is_random(text) and "(" not in text)


def is_random(text: str) -> bool:
    pieces = re.findall(r"[A-Za-z0-9+]{8,}", text) if len(text) >= 16 and " " not in text else ()
    for piece in pieces:
        parts = re.split(r"[\d+]+", piece)
        unbroken = len(piece) >= 24 and len(parts) > 1 and not re.search("[KT](?:ey|oken)|Auth|Pass|Cred|Secret", piece)
        if unbroken or len(parts) > 3 or not is_words("".join(parts) or "a"):
            return True
    return False


def names_a_secret(text: str) -> bool:
    """As a variable, a field or a label does."""
    return is_words(text) and re.search(_ABOUT_SECRETS, text) is not None


def is_code(text: str, following: str) -> bool:
    """Of a value without quotes: a call, an index, an attribute or the like, which no plain setting looks like."""
    word = re.split(r"[)\]}|,;]", text, maxsplit=1)[0]
    if word.lower() in _KEYWORDS or re.match(
        r"(?i:u?int\d\d?(?:array)?$)|[(\[{]|[*&!:@]+[A-Za-z_.]+\d?$|--?[a-z][a-z-]*(?:=|$)", text
    ):
        return True
    head = re.match(r"[*&!@$]*([A-Za-z_]\w*)((?:(?:\??\.|::|->)[A-Za-z_]\w*)*)!?([(\[<)\]}]|$)", text)
    if not head or is_random(head[0]):
        return False
    if not head[3]:
        return bool(head[2]) and not re.search(r"\d{3}$", text)
    rest = text[head.end() :] + following[:1]
    return (
        bool(head[2]) or rest[:1] in "\"')" or (is_words(re.sub(r"\d+", "", head[1], count=1)) and not is_opaque(rest))
    )


def is_secret(kind: Kind, text: str, *, thorough: bool, single_quoted: bool = False) -> bool:
    """Of a value that is known to be literal text."""
    if kind == "digits":
        return re.fullmatch(r"[0-9]{3,8}", text) is not None
    if len(text) < (1 if kind == "password" or (kind == "header" and thorough) else 8) or text.lower() in _KEYWORDS:
        return False
    if variable := re.fullmatch(r"\$([A-Za-z_][\w.]*?)\d{0,2}", text):
        name = variable[1]
        if names_a_secret(name) or re.fullmatch("[A-Z_]+", name) or (is_words(name) and not single_quoted):
            return False
    if re.search(_REFERENCE, text) or re.search(_PLACEHOLDER, text):
        return False
    if kind in ("vague", "signature"):
        return is_random(text) and (thorough or kind == "vague")
    if thorough:
        return kind != "token" or len(text) >= _SHORTEST_TOKEN or is_opaque(text)
    if kind == "password":
        prose = " " in text and not re.search(r"^[a-z ]+$|[A-Za-z]\d|\d[A-Za-z]", text)
        return len(text) >= 4 and not (prose or re.fullmatch(_FILLER, text)) and not names_a_secret(text.rstrip(":?. "))
    if re.fullmatch(r"[a-z]{16,}|[0-9]{12,}", text):
        return not names_a_secret(text)
    return is_random(text) or (is_opaque(text) and re.fullmatch(r"[\w.~+/=:@!#$-]+", text) is not None)
