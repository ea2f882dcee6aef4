"""The recipients in an address field, and the links in a text."""

import re
from collections.abc import Iterable

from callwall.readers.hosts.destinations import lazy_pattern
from callwall.readers.wildcards import wildcard_match

# A quoted display name is dropped, and a quoted mailbox, which some servers route by, is kept.
_DISPLAY_NAME = r'"(?:[^"\\]|\\.)*+"(?!@)'
_EMAIL = r"[\w.+'=#&/-]+@[\w-]+(?:\.[\w-]+)*"
_URL = r"""(?i)(?<![\w+.-])([a-z][\w+.-]{1,30}+://[^\s<>"'`\])]++)"""
_BARE_LINK = r"""(?<![\w@.-])(?<![\w.]/)([\w-]++(?:\.[\w-]++)++)(:\d{1,5}+)?+([/?][^\s<>"'`\])]*+)?+(?!@)"""
# With no scheme, `report.pdf` and `os.path` look like hosts too, so a bare name needs one of these endings.
_TOP_LEVEL = r"(?i)com|org|net|edu|gov|info|biz|xyz|app|dev|site|online|top|link|click|cloud|shop|example|[a-z]{2}"
_FILE_ENDINGS = r"(?i)py|js|ts|md|sh|rs|rb|go|cs|cc|gz|db|ps|pl|hs|kt|ml|mk|so|rc|el|ex|id"


def split_recipients(text: str) -> list[str]:
    """`Jo <jo@a.example>, b@b.example` is two. Mail libraries differ, so every address outside quotes counts."""
    found = []
    if re.fullmatch(r"""(?s)\s*+\[\s*+["'].*["']\s*+\]\s*+""", text):  # a list that a model sent as text
        text = re.sub(r"""(?<!\w)["']|["'](?![\w@])""", ",", text.strip()[1:-1].replace("\\u0040", "@"))
    for part in re.split(r"[,;\r\n]", re.sub(_DISPLAY_NAME, " ", text) if len(text) < 10_000 else text):
        pieces = re.split(r"[\s<>()]+", part)
        addresses = [re.sub("(?i)^(?:mailto|user|group|smtp):", "", piece) for piece in pieces if "@" in piece]
        bracketed = re.findall(r"<([^<>@]+)>", part)
        found += [*addresses, *bracketed] or [part.strip()]
    return [recipient for recipient in found if recipient] or [text.strip()] * bool(text.strip())


def links_in(text: str) -> list[str]:
    others, links = text, []
    if "://" in text:
        pieces = lazy_pattern(_URL).split(text)
        others, links = " ".join(pieces[::2]), pieces[1::2]
    for host, port, rest in lazy_pattern(_BARE_LINK).findall(others) if "." in others else ():
        ending = host.rpartition(".")[2]
        known = lazy_pattern(_TOP_LEVEL).fullmatch(ending) and not lazy_pattern(_FILE_ENDINGS).fullmatch(ending)
        is_address = (port or rest) and re.fullmatch(r"(?:\d{1,3}\.){3}\d{1,3}", host)
        if known or is_address or (ending.isalpha() and (rest[1:] or host.lower().startswith("www."))):
            links.append(f"https://{host}{port}{rest}")
    return list(dict.fromkeys([link.rstrip(".,;:!?*") for link in links]))


class EmailGlobs:
    """Each is matched with the whole address, in any letter case."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._globs = [glob.lower().split("*") for glob in globs]

    def fact(self, recipient: str) -> bool | None:
        if "@" not in recipient:
            return False
        if not re.fullmatch(_EMAIL, recipient):
            return None
        # Not `lower` alone, which would make the Kelvin sign a `k`.
        address = "".join(char.lower() if char.isascii() else char for char in recipient)
        return any(wildcard_match(glob, address) for glob in self._globs)
