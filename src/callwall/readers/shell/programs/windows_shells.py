"""The script that a command line gives to `pwsh`, `powershell` or `cmd`."""

import base64
import re
from collections.abc import Sequence

from callwall.readers.marks import SPLIT, UNKNOWN, unglobbed, unmarked

# Each by its shortest spelling and in full.
_TAKING_A_VALUE = (
    ("ex", "executionpolicy"), ("ep", "ep"), ("w", "windowstyle"), ("wo", "workingdirectory"), ("wd", "wd"),
    ("inp", "inputformat"), ("if", "if"), ("o", "outputformat"), ("of", "of"), ("v", "version"),
    ("config", "configurationname"), ("settings", "settingsfile"), ("psc", "psconsolefile"),
    ("encodeda", "encodedarguments"), ("ea", "ea"), ("cus", "custompipename"),
)  # fmt: skip


def decoded(encoded: str, encoding: str) -> str:
    try:
        return unmarked(base64.b64decode(encoded).decode(encoding))
    except ValueError:
        return UNKNOWN


def launched_script(program: str, arguments: Sequence[str], fed: str | None) -> tuple[str, str] | None:
    """Its language and its text. A script in a file is not read, so it gives nothing."""
    arguments = [unglobbed(word).replace(SPLIT, UNKNOWN) for word in arguments]
    if program == "cmd":
        for at, word in enumerate(arguments):
            if found := re.fullmatch(r"(?is)(?:/[a-z])*?//?[ckr](.*)", word):
                rest = list(filter(None, [found[1], *arguments[at + 1 :]]))
                return "cmd", " ".join(f'"{word}"' if " " in word and len(rest) > 1 else word for word in rest)
        return None if fed is None else ("cmd", fed)
    at, start = 0, ""
    while at < len(arguments) and (option := re.fullmatch(r"(?:--?|[/\u2013\u2014])([A-Za-z]+)", arguments[at])):
        name, at = option[1].lower(), at + 1
        value = "".join(arguments[at : at + 1])
        if "command".startswith(name) or name in ("cwa", "commandwithargs"):
            program = "powershell"
            break
        if "encodedcommand".startswith(name) or name == "ec":
            return "powershell", start + decoded(value, "utf-16-le")
        if "file".startswith(name):
            program = "pwsh"
            break
        if name == "wd" or (len(name) > 1 and "workingdirectory".startswith(name)):
            start = "Set-Location '" + value.replace("'", "''") + "'\n"
        at += any(name.startswith(least) and whole.startswith(name) for least, whole in _TAKING_A_VALUE)
    if arguments[at:] in ([], ["-"]):
        return None if fed is None else ("powershell", start + fed)
    # What follows the options is a file to `pwsh`, and a command to Windows PowerShell.
    return None if program == "pwsh" else ("powershell", start + " ".join(arguments[at:]))
