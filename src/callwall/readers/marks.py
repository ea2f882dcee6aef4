"""Marks that stand, inside an expanded word, for text that only the running shell would know.

They are lone surrogates, which `unmarked` removes from all input, so a script cannot forge one.
"""

import re
from collections.abc import Mapping

HOME = "\ud800"  # the home directory
START = "\ud801"  # the directory in which the script starts
UNKNOWN = "\ud802"  # any text, within one word
SPLIT = "\ud803"  # any text, and any number of words
NAME = "\ud804"  # a generated name or number, such as a date: no slash, no flag, no code
DEEP = "\ud805"  # as a whole path segment: any number of segments
STAR = "\ud806"  # an unquoted `*`
ONE = "\ud807"  # an unquoted `?`
BRACKET = "\ud808"  # an unquoted `[` that opens a set
ANY = "\ud809"  # a `*` that also matches a leading dot
TEMPORARY = "\ud80a"  # `$TMPDIR`, which only the call's context can settle
ROOT = "\ud80b"  # the top of the repository in which the script starts
# Within the shell reader alone, one of these may follow unknown text, to say where it came from.
FETCHED = "\ud80c"  # the network
SECRET = "\ud80d"  # a store of credentials, or a variable that is named as one
ENVIRONMENT = "\ud80e"  # the whole environment
INHERITED = "\ud80f"  # some of the environment
ORIGINS = FETCHED + SECRET + ENVIRONMENT + INHERITED
INSTALLED = "\ud81f"  # some directory of installed packages, such as `$(go env GOMODCACHE)`

# A path that starts with one is not taken for relative.
ANCHORS = ("/", HOME, START, ROOT, INSTALLED, TEMPORARY, UNKNOWN, SPLIT)


def translation(changes: Mapping[str, str | None]) -> dict[int, int | str | None]:
    """A table for `str.translate`, which is twice as quick if it also lists the characters that stay."""
    same: dict[int, int | str | None] = {code: code for code in range(128)}
    return same | {ord(character): new for character, new in changes.items()}


GLOBS = translation({"*": STAR, "?": ONE, "[": BRACKET})
_WILDCARDS = frozenset((NAME, DEEP, STAR, ONE, BRACKET, ANY))
_AS_TYPED = {STAR: "*", ONE: "?", BRACKET: "[", ANY: "*"}
_UNGLOBBED = translation(_AS_TYPED)
_SPELLED = translation(
    {**_AS_TYPED, HOME: "~", START: ".", ROOT: ".", DEEP: "**"}
    | dict.fromkeys(ORIGINS, "")
    | dict.fromkeys((UNKNOWN, SPLIT, NAME, TEMPORARY, INSTALLED), "$_")
)


def unmarked(text: str) -> str:
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def is_unknown(word: str) -> bool:
    return UNKNOWN in word or SPLIT in word


def origins(text: str) -> str:
    return "" if text.isascii() else "".join(filter(text.__contains__, ORIGINS))


def has_wildcard(word: str) -> bool:
    return not word.isascii() and not _WILDCARDS.isdisjoint(word)


def is_exact(word: str) -> bool:
    return word.isascii() or not (is_unknown(word) or has_wildcard(word))


def unglobbed(word: str) -> str:
    """The word as it stays when its globs match no file."""
    return word if word.isascii() else word.translate(_UNGLOBBED)


def spelled(word: str) -> str:
    """The word as plain text, much as a person would type it."""
    return word if word.isascii() else word.translate(_SPELLED)


def with_home(word: str) -> str:
    """Many programs expand a leading `~` themselves."""
    return HOME + word[1:] if word == "~" or word.startswith("~/") else word


def home_of(user: str) -> str:
    return "/root" if user == "root" else f"{HOME}/../{user}"


def joined_path(directory: str, path: str) -> str:
    """`path` as seen from `directory`."""
    return path if path.startswith(ANCHORS) else f"{directory}/{path}"
