"""Reads `grep` and its kin: the pattern is no path, and a recursive search reads what is under its directories."""

from msgspec import Struct

from callwall.readers.activity import Command
from callwall.readers.marks import DEEP, SPLIT
from callwall.readers.shell.programs.find import name_glob
from callwall.readers.shell.programs.options import Options, read_options

_SHARED = "-e -f -m -A -B -C --regexp --file --max-count --after-context --before-context --context"
_GREP = f"{_SHARED} -d -D --include --exclude --exclude-dir --exclude-from --label --directories"
_RIPGREP = (
    f"{_SHARED} -g -t -T -j -M -r -E -d --glob --iglob --type --type-not --type-add --replace --max-depth --sort --pre"
)
SEARCHERS = dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "ggrep"), _GREP) | dict.fromkeys(
    ("rg", "ag", "ack"), _RIPGREP
)
_MAX_NAMES = 8


class Search(Struct, gc=False):
    options: Options
    files: list[str]


def read_search(command: Command) -> Search:
    valued = SEARCHERS[command.program or ""]
    options = read_options(command.words[1:], valued)
    files = options.operands
    if files and not options.has("-e -f --regexp --file --files") and SPLIT not in files[0]:
        files = files[1:]
    if valued == _GREP:
        recursive = options.has("-r -R --recursive --dereference-recursive") or "recurse" in options.values(
            "-d --directories"
        )
    else:
        recursive = bool(files) or command.feed is None
    if not recursive:
        return Search(options, files)
    names = [name_glob(glob) for glob in options.values("--include -g --glob --iglob") if not glob.startswith("!")]
    if not 0 < len(names) <= _MAX_NAMES:
        names = [""]
    return Search(options, [*files, *(f"{directory}/{DEEP}{name}" for directory in files or ["."] for name in names)])
