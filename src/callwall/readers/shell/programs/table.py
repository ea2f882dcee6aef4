"""The table of what programs do with their words. It is kept in `data/*.ini`, and an entry is parsed on first use.

A header names programs, and perhaps subcommands: `[docker|podman run|exec, kubectl exec]`. The subcommand `*` is
every one. A program may have several sections, and a key several lines, which add up. A key is a field of `Program`, or
one of `TAGS` with patterns (see `tags.py`) that are separated by `; `. `uploads` and `changes PATH` take patterns too.
"""

import os
from functools import cache
from typing import Any

from msgspec import Struct

from callwall.readers.activity import RISKS
from callwall.readers.shell.programs.tags import Pattern

# Besides the risks: it only shows what it would do; it prints a name or number; a directory of installed packages;
# where the program that its last operand names is; its own set-up script for `eval`.
TAGS = frozenset((*RISKS, "rehearsal", "prints_name", "prints_directory", "prints_program", "prints_setup"))
TRAITS = {
    "one_dash": "long options have one dash, so nothing is bundled",
    "whole": "how its options parse is not known, so none is taken apart",
    "unrehearsed": "it does not pass `--dry-run` on to what it runs",
    "hosts": "its first operand may be another program of the table",
    "joins": "it hands its operands, joined, to a shell",
    "assigns": "`NAME=value` may come before the command",
    "contained": "the command runs in a container",
    "downloads": "what it prints or saves comes from the network",
    "prints_settings": "it prints the settings that it has loaded",
    "shows": "it shows the files that it writes",
    "runs_operands": "it runs or installs the files that it is given",
    "globs": "it expands wildcards itself",
    "moves": "it removes what it has copied",
    "links": "it makes links, not copies",
    "remote": "`host:path` is on another machine",
    "images": "`host/name` is in a registry",
    "host_first": "its first operand is a host",
}
# `names`: mostly not the names of files. `input`: it may show them, but they need not be files. `copy` reads all but
# the last, into which it writes. `command` starts them as one. `script` runs the first as a file, and hands it the
# rest. Each of `scripts` is a shell script.
OPERANDS = (
    "none",
    "names",
    "load",
    "input",
    "read",
    "write",
    "delete",
    "copy",
    "command",
    "script",
    "scripts",
    "code",
    "sql",
)

_DIRECTORY = os.path.join(os.path.dirname(__file__), "data")
_VALUED = (
    "values", "reads", "loads", "writes", "target", "script", "directory", "code", "sql", "sends", "server", "store",
)  # fmt: skip
_SINGLE = frozenset(("operands", "skips", "reader", "language", "dialect"))
_Lines = list[tuple[str, str]]


class Program(Struct, frozen=True, gc=False):
    """A program, or one of its subcommands. Lists of options are separated by spaces; `*` stands for always."""

    operands: str = "names"  # one of OPERANDS
    skips: int = 0  # leading operands that are not of that kind
    unless: str = ""  # options with which none is skipped
    traits: frozenset[str] = frozenset()
    reader: str = ""  # for a grammar of its own: its key in the tables of operands, launching, outputs and fetches
    language: str = ""  # of its code
    dialect: str = ""  # of its SQL, or `any`
    store_address: str = ""  # in which `*` stands for the value of `store`
    # Options, by what their value is:
    values: str = ""  # none of those below
    reads: str = ""
    loads: str = ""
    writes: str = ""
    target: str = ""  # the directory to copy into
    script: str = ""  # a shell script
    directory: str = ""  # where it runs
    code: str = ""
    sql: str = ""
    sends: str = ""  # the body of a request
    server: str = ""  # where it uploads to
    store: str = ""  # the name of the bucket or account that it uploads to
    attached: str = ""  # none, unless it stands within the option's own word
    flags: str = ""  # none, whatever another section says
    # Options with which it:
    recursive: str = ""  # goes through directories
    in_place: str = ""  # writes its operands
    keeps: str = ""  # loses nothing of a file that it writes
    empties: str = ""  # loses all of it
    harmless: str = ""  # only reads them
    unshown: str = ""  # does not show what it reads
    starts: str = ""  # starts the command that follows
    idle: str = ""  # starts nothing
    shell: str = ""  # starts a shell if it is given no command
    # Worked out from the above:
    valued: str = ""
    subcommands: "dict[str, Program]" = {}
    patterns: tuple[Pattern, ...] = ()
    uploads: tuple[Pattern, ...] = ()  # with these it sends data to the addresses among its words
    changes: tuple[Pattern, ...] = ()  # the tag of each is a file that it changes without naming it


def find_program(name: str) -> Program | None:
    """`python3.12` and `npm.cmd` are found under their plain names."""
    if name not in sections():
        name = name.removesuffix(".cmd").removesuffix(".bat")
        if name.startswith(("python", "pypy", "pip", "perl", "ruby", "php", "node")):
            name = name.rstrip("0123456789.")
    return _listed(name) if name != "*" and name in sections() else None


def uploaders() -> list[str]:
    return [name for name, own in sections().items() if any("\nuploads = " in f"\n{body}" for _, body in own)]


@cache
def unlisted() -> Program:
    return _built({(): _lines(sections()["*"][0][1])}, ())


@cache
def sections() -> dict[str, list[tuple[str, str]]]:
    """For each program, the subcommands and the text of each of its sections."""
    found: dict[str, list[tuple[str, str]]] = {}
    for file in sorted(os.listdir(_DIRECTORY)):
        with open(os.path.join(_DIRECTORY, file), encoding="utf-8") as opened:
            texts = opened.read().split("\n[")[1:]
        for text in texts:
            header, _, body = text.partition("]\n")
            for heading in header.split(", "):
                names, _, subcommands = heading.partition(" ")
                section = subcommands, body
                for name in names.split("|"):
                    found.setdefault(name, []).append(section)
    return found


def _lines(body: str) -> _Lines:
    return [line.partition(" = ")[::2] for line in body.split("\n") if line and line[0] != "#"]


@cache
def _listed(name: str) -> Program:
    lines: dict[tuple[str, ...], _Lines] = {}
    patterns: dict[str, tuple[Pattern, ...]] = dict.fromkeys(("patterns", "uploads", "changes"), ())
    for subcommands, body in sections()[name]:
        paths: list[tuple[str, ...]] = [()]
        for choices in subcommands.split():
            paths = [(*path, choice) for path in paths for choice in choices.split("|")]
        for key, value in _lines(body):
            field, _, tag = ("patterns", "", key) if key in TAGS else key.partition(" ")
            if field in patterns:
                patterns[field] += tuple(Pattern(tag, f"{subcommands} {text}") for text in value.split("; "))
            for path in paths if field not in patterns else ():
                lines.setdefault(path, []).append((key, value))
    return _built(lines, (), **patterns)


def _built(lines: dict[tuple[str, ...], _Lines], path: tuple[str, ...], **fields: Any) -> Program:
    shared = lines.get((*path[:-1], "*"), []) if path and path[-1] != "*" else []
    for key, value in shared + lines.get(path, []):
        fields[key] = f"{fields[key]} {value}" if key in fields and key not in _SINGLE else value
    if (
        fields.get("operands", "names") in ("names", "load", "input")
        and not fields.get("reader")
        and "whole" not in fields.get("traits", "")
    ):
        for key in ("values", "loads"):
            fields[key] = f"{fields.get(key, '')} {getattr(unlisted(), key)}"
    valued = {*" ".join(fields.get(key, "") for key in _VALUED).split()} - {*fields.get("flags", "").split()}
    below = {other[len(path)] for other in lines if len(other) > len(path) and other[: len(path)] == path}
    fields |= {"skips": int(fields.get("skips", 0)), "traits": frozenset(fields.get("traits", "").split())}
    subcommands = {name: _built(lines, (*path, name)) for name in below}
    return Program(**fields, valued=" ".join(sorted(valued)), subcommands=subcommands)
