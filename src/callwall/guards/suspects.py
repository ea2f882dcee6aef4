"""Spares most calls the import and the parser of self-protection."""

import re

from callwall.effects.guesses import INPUT_NAMES, PATH_NAMES, PLACE_NAMES, SCRIPT_NAMES
from callwall.readers.arguments import Arguments

_WATCHED_ENDINGS = (*SCRIPT_NAMES, *INPUT_NAMES, *PATH_NAMES, *PLACE_NAMES, "file_name")
_MAX_UNWATCHED = 8192
_unwatched: set[str] = set()
# Text with none of these neither spells nor puts together the name of anything that is protected.
# The leading class lets the search skip plain text quickly.
_suspect = re.compile(
    r"""[$`'"\\{*?\[|Ww./](?:(?<=[Ll][Ww])[Aa]|(?<=\.)[CcGg]|(?<=/)(?:etc|Library)/|(?<![Ww./]))"""
).search


def may_endanger(arguments: Arguments, disk_is_seen: bool, described: frozenset[str]) -> bool:
    """On a disk that is seen, any script or path may: it could lead there by a link. So may the `described`."""
    for fields in arguments.objects:
        for name in fields:
            if name in _unwatched and name not in described:
                continue
            if name not in described and not name.lower().endswith(_WATCHED_ENDINGS):
                if len(name) <= 128 and len(_unwatched) < _MAX_UNWATCHED:
                    _unwatched.add(name)
            elif disk_is_seen or type(value := fields[name]) is not str or _suspect(value):
                return True
    return False
