"""Spares most calls the import and the parser of self-protection."""

import re

from callwall.readers.arguments import Arguments
from callwall.readers.tool_kinds import PATH_ENDINGS, SCRIPT_ARGUMENTS, TEXT_ARGUMENTS

_WATCHED_ENDINGS = SCRIPT_ARGUMENTS + TEXT_ARGUMENTS + PATH_ENDINGS
_MAX_UNWATCHED = 8192
_unwatched: set[str] = set()
# Text with none of these neither spells nor puts together the name of anything that is protected.
# The leading class lets the search skip plain text quickly.
_suspect = re.compile(
    r"""[$`'"\\{*?\[|Ww./](?:(?<=[Ll][Ww])[Aa]|(?<=\.)[CcGg]|(?<=/)(?:etc|Library)/|(?<![Ww./]))"""
).search


def may_endanger(arguments: Arguments, disk_is_seen: bool) -> bool:
    """On a disk that is seen, any script or path may: it could lead there by a link."""
    for fields in arguments.objects:
        for name in fields:
            if name in _unwatched:
                continue
            if not name.lower().endswith(_WATCHED_ENDINGS):
                if len(name) <= 128 and len(_unwatched) < _MAX_UNWATCHED:
                    _unwatched.add(name)
            elif disk_is_seen or type(value := fields[name]) is not str or _suspect(value):
                return True
    return False
