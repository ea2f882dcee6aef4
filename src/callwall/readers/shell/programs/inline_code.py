"""The paths in a one-line program, such as `python -c`: only literals handed straight to a file function."""

import re

from callwall.readers.activity import Use
from callwall.readers.marks import with_home
from callwall.readers.shell.programs.uses import tree

_REMOVING = "rmtree|rm_rf|rm_r|rmSync|rmdirSync"
_CHANGING = "os\\.remove|unlink(?:Sync)?|(?:write|append)File(?:Sync)?|File\\.(?:write|delete)|file_put_contents"
_OPENING = "open|Path|readFile(?:Sync)?|File\\.read|file_get_contents|expanduser|load_dotenv|dotenv_values"
_CALL = (
    rf"\b(?:({_REMOVING})|({_CHANGING})|{_OPENING})\(\s{{0,9}}(?:(?:os\.path\.)?expanduser\()?r?"
    r"""(['"])([^'"\n]{1,999})\3\)?(\s{0,9},\s{0,9}(?:mode=)?['"](?:[wax]|r\+)|(?:\.expanduser\(\))?\.(?:write_|unlink))?"""
)


def code_uses(code: str) -> list[Use]:
    uses = []
    for removing, changing, _, literal, for_writing in re.findall(_CALL, code):
        path = with_home(literal)
        uses.append(
            Use(
                tree(path) if removing else path,
                "delete" if removing else "write" if changing or for_writing else "read",
            )
        )
    return uses
