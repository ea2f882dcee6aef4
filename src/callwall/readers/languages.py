"""Reads a program in any known language into an `Activity`. A language's reader is imported on first use.

A reader is `read(source, scope)`. It tells the scope what the program does, hands it the programs that this one starts,
spends `scope.budget`, and may raise `Unreadable`: what it has told by then is kept.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from callwall.readers.activity import (
    EFFECTS,
    UNKNOWN_COMMAND,
    Activity,
    Connect,
    Doubt,
    Effect,
    Loss,
    Risk,
    RiskName,
    Sql,
    Use,
    UseKind,
    shown,
)
from callwall.readers.marks import DEEP, NAME, SPLIT, START, UNKNOWN, is_unknown, joined_path, spelled, unmarked
from callwall.readers.work import TOO_DEEP, Unreadable, WorkBudget

Source = str | tuple[str, ...]  # only `shell` takes a tuple, which is an argv list
Reader = Callable[[Any, "Scope"], None]

# Each reader as `module:function`, under `callwall.readers`.
LANGUAGES = {
    "shell": "shell.reader:read_shell",
    "patch": "patches:read_patch",
    "python": "code.python:read_python",
    "javascript": "code.javascript:read_javascript",
    "ruby": "code.one_liners:read_ruby",
    "perl": "code.one_liners:read_perl",
    "php": "code.one_liners:read_php",
    "other": "code.one_liners:read_other",
    "powershell": "powershell.reader:read_powershell",
    "cmd": "powershell.windows:read_cmd",
}
URL_START = r"[A-Za-z][A-Za-z0-9+.-]{0,30}://"
_THIS_MACHINE = r"(?i)(?:\w+://)?(?:(?:[\w.-]+\.)?localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1\])(?::\d*)?(?:[/?#]|$)"
_WRITING = (
    r"(?<!std(?:out|err))(?:\.|->)(?:[sS]end(?:all|to|file|line|_[bjst]\w+)?|[wW]rite(?:[lL]ines?|Async)?|end|emit|put\w*|stor[bl]\w+|upload\w*"
    r"""|print)[( ]\s*+[^\s)]|\.pipe\((?!process\.)|\b(?:fwrite|fputs|syswrite)\b|\bprint\s++\{?\$\w+\}? +[\w$@<"']"""
    r"""|\.request\(\s*+["'](?:P[AOU]|GET["'],[^,)?]{0,200}+\?)"""
)
_SQL_TEXT = r"'[^']*+'?|--.*|/\*(?s:.*?)(?:\*/|\Z)"  # strings and comments
_DESTROYING_SQL = (
    r"(?i)(?:^|;)\s*+(?!drop\s+database\s+(?:if\s+exists\s+)?\w+_test\s*(?:;|\Z))"
    r"(drop\s+(?:table|database|schema|keyspace|owned|tablespace)\b[^;]*+|truncate\s[^;]*+"
    r"|alter\s+table\s[^;]*?\bdrop\s+(?:column|partition)\b"
    r"|(?:delete\s+from|update)\s(?:(?!\bwhere\b)[^;])*+(?:where\s+(?:true|1\s*=\s*1)\s*+)?(?=;|\Z))"
)


def read_program(
    language: str,
    source: Source,
    directories: tuple[str, ...] = (START,),
    budget: WorkBudget | None = None,
    reader: Reader | None = None,
) -> Activity:
    """For a call's own argument. Never raises. It may run in any of `directories`, which are marked paths."""
    scope = Scope(Activity(), budget or WorkBudget(), directories)
    scope.read(language, unmarked(source) if isinstance(source, str) else tuple(map(unmarked, source)), reader=reader)
    return scope.activity


class Scope(Struct, frozen=True, gc=False):
    """Where a program runs, and where its reader puts what it finds. Every text given to it may hold marks."""

    activity: Activity
    budget: WorkBudget
    directories: tuple[str, ...] = (START,)  # each directory in which it might run
    contained: bool = False  # in a container, whose paths are not this machine's
    arguments: tuple[str, ...] = ()  # what follows the program on its command line

    def read(self, language: str, source: Source, arguments: Iterable[str] = (), reader: Reader | None = None) -> None:
        """A program that this one starts. Never raises."""
        try:
            with self.budget:
                (reader or _reader(language))(source, replace(self, arguments=tuple(arguments)))
        except Unreadable as error:
            self.note(error.doubt)
        except RecursionError:
            self.note(TOO_DEEP)

    def moved(self, directory: str) -> "Scope":
        return replace(self, directories=tuple(joined_path(each, directory) for each in self.directories))

    def use(self, path: str, kind: UseKind = "read", *, swept: bool = False, loss: Loss = "replace") -> None:
        """With `swept`, all that is under the path too. A leading `~` must have become HOME."""
        if path:
            self.add_uses([Use(f"{path}/{DEEP}" if swept else path, kind, follows_link=kind != "delete", loss=loss)])

    def add_uses(self, uses: list[Use]) -> None:
        for directory in () if self.contained else self.directories:
            self.activity.uses += [replace(use, path=joined_path(directory, use.path)) for use in uses]

    def connect(
        self,
        destination: str,
        *,
        method: str = "",
        sends: bool = False,
        texts: Iterable[str] = (),
        extras: Iterable[str] = (),
    ) -> None:
        """To a URL or `host[:port]`. An HTTP `DELETE` to another machine is also a risk."""
        settled = settled_address(destination)
        if settled:
            self.activity.connects.append(
                Connect(settled, sends, tuple(map(spelled, texts)), tuple(map(spelled, extras)))
            )
        else:
            self.doubt(f"the address {shown(destination)} cannot be known beforehand", "write its host out", "connects")
        if method.upper() == "DELETE" and not is_this_machine(settled):
            self.risk("destroys_data", f"an HTTP DELETE to {shown(destination.partition('?')[0])}")

    def query(self, text: str, dialect: str | None = None, *, scratch: bool = False) -> None:
        """SQL that drops or empties a table is also a risk, unless the database is a `scratch` one."""
        if is_unknown(text):
            self.doubt("part of the SQL cannot be known beforehand", "write the query out in full", "queries")
        if not scratch and (found := re.search(_DESTROYING_SQL, re.sub(_SQL_TEXT, " ", text))):
            self.risk("destroys_data", f"the SQL {shown(found[1])}")
        self.activity.queries.append(Sql(spelled(re.sub(f"[{NAME}{UNKNOWN}{SPLIT}]", "1", text)), dialect))

    def risk(self, name: RiskName, what: str, *, certain: bool = True) -> None:
        self.activity.risks.append(Risk(name, what, certain))

    def doubt(self, what: str, advice: str, *opens: Effect) -> None:
        """With no `opens`, the program may do anything."""
        self.note(Doubt(what, advice, frozenset(opens) or EFFECTS))

    def note(self, doubt: Doubt) -> None:
        if doubt not in self.activity.doubts[:20]:
            self.activity.doubts.append(doubt)
            self.activity.commands += [UNKNOWN_COMMAND] * ("commands" in doubt.opens)


def writes_to_stream(source: str) -> bool:
    """Whether code that opens a socket does more than probe it. A socket is passed around too freely to be followed."""
    if re.search(r"\bimport socket\b", source) and not re.search("makefile|wrap_socket|asyncio|fileno", source):
        source = source.replace(".write(", "")  # a plain socket of Python's has no such method
    return bool(re.search(_WRITING, source))


def is_this_machine(destination: str) -> bool:
    return bool(re.match(_THIS_MACHINE, settled_address(destination)))


@cache
def _reader(language: str) -> Reader:
    module, _, name = LANGUAGES[language].partition(":")
    reader: Reader = getattr(import_module(f"callwall.readers.{module}"), name)
    return reader


def settled_address(destination: str) -> str:
    """Without marks, or nothing if the host is not spelled out."""
    scheme, rest = destination.split("://", 1) if re.match(URL_START, destination) else ("", destination)
    authority = re.split(
        "[/?#]", spelled(rest.replace(SPLIT, "\0").replace(UNKNOWN, "\0").replace(NAME, "1")), maxsplit=1
    )[0]
    if "\0" not in authority:
        return spelled(destination.replace(NAME, "1"))
    # `localhost:$PORT` and `10.0.0.1$ROUTE` still name their host.
    host = authority.rpartition("@")[2].partition("\0")[0]
    if not (host.endswith(":") or host == "localhost" or re.fullmatch(r"(\d+\.){3}\d+(:\d+)?|.*:\d+", host)):
        return ""
    return f"{scheme}://{host.rstrip(':')}" if scheme else host.rstrip(":")
