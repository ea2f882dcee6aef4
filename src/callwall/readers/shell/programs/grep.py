"""Reads `grep` and its kin: the pattern is no path, and a recursive search reads what is under its directories."""

from callwall.readers.marks import DEEP, SPLIT
from callwall.readers.shell.programs.find import name_glob
from callwall.readers.shell.programs.invocation import Invocation

_MAX_NAMES = 8


def search_patterns(search: Invocation) -> list[str]:
    return search.options.values("-e --regexp") or search.options.operands[:1]


def searched_files(search: Invocation) -> list[str]:
    options, files = search.options, search.options.operands
    if files and not options.has("-e -f --regexp --file --files") and SPLIT not in files[0]:
        files = files[1:]
    if search.program.recursive == "*":
        recursive = bool(files) or search.command.feed is None
    else:
        recursive = options.has(search.program.recursive) or "recurse" in options.values("-d --directories")
    if not recursive:
        return files
    names = [name_glob(glob) for glob in options.values("--include -g --glob --iglob") if not glob.startswith("!")]
    if not 0 < len(names) <= _MAX_NAMES:
        names = [""]
    return [*files, *(f"{directory}/{DEEP}{name}" for directory in files or ["."] for name in names)]
