"""Spares most calls the import and the parser of self-protection."""

import re

from callwall.effects.guesses import INPUT_NAMES, PATH_NAMES, PLACE_NAMES, SCRIPT_NAMES
from callwall.readers.arguments import Arguments

_WATCHED_ENDINGS = (*SCRIPT_NAMES, *INPUT_NAMES, *PATH_NAMES, *PLACE_NAMES, "file_name")
_MOST_NAMES = 8192
_is_watched: dict[str, bool] = {}
# Text with none of these neither spells nor puts together the name of anything that is protected, or of an agent.
# The leading class lets the search skip plain text quickly.
_suspect = re.compile(
    r"""[$`'"\\{*?\[|WwDd./](?:(?<![WwDd./])|(?<=/)(?:etc|Library)/"""
    r"|(?i:(?<=lw)a|(?<=\.)[cg]|(?<=claud|vscod)e|(?<=opencod)e|(?<=cod)ex))"
).search


def may_endanger(arguments: Arguments, disk_is_seen: bool, described: frozenset[str]) -> bool:
    """On a disk that is seen, any script or path may: it could lead there by a link. So may the `described`."""
    for fields in arguments.objects:
        for name in fields:
            if (watched := _is_watched.get(name)) is None:
                watched = name.lower().endswith(_WATCHED_ENDINGS)
                if len(name) <= 128 and len(_is_watched) < _MOST_NAMES:
                    _is_watched[name] = watched
            if (watched or name in described) and (
                disk_is_seen or type(value := fields[name]) is not str or _suspect(value)
            ):
                return True
    return False
