"""What a tool does, as far as its name and the names of its arguments tell. Every guard and entry point asks here."""

from functools import lru_cache
from typing import Any, NamedTuple

from callwall.readers.names import name_words

_SHELL_WORDS = frozenset({"sh", "zsh"})
_SHELL_PARTS = ("bash", "shell", "terminal", "exec_command", "execute_command", "run_command", "runcommand")
_SHELL_NAMES = ("exec", "monitor")
_EDITING = ("write", "edit", "replace", "create", "patch", "insert", "append", "save")
_FILE_WORDS = frozenset({"file", "files", "patch", "notebook", "editor"})
_BARE_EDITORS = frozenset({*_EDITING, "multi", "str", "string", "based", "tool"})
_REMOVING = ("delete", "remove", "move", "rename")
_READING = ("read", "view", "grep", "glob", "search", "list", "find", "get", "stat", "info", "tree", "fetch", "lsp")
_DIRECTORY_ARGUMENTS = ("workdir", "cwd", "dir_path", "directory", "working_directory")
SCRIPT_ARGUMENTS = ("command", "cmd", "commands", "script")
TEXT_ARGUMENTS = ("input", "patch", "diff")  # a script for a shell, and perhaps a patch for any tool
PATH_ENDINGS = (
    "path", "paths", "file", "files", "filename", "dir", "directory", "folder",
    "source", "src", "destination", "dest", "target", "include", "uri", "url", "notebook",
)  # fmt: skip


class ToolKind(NamedTuple):
    shell: bool
    editor: bool  # saves text in a file; `create_issue` does not
    only_reads: bool
    sweeps: bool  # given a directory, it reads or removes what is under it


@lru_cache(maxsize=4096)
def tool_kind(tool: str) -> ToolKind:
    own = tool.rpartition("__")[2].rpartition(".")[2]
    name, words = own.lower(), set(name_words(own))
    in_name = any(part in tool.lower() for part in _SHELL_PARTS) or not _SHELL_WORDS.isdisjoint(name_words(tool))
    edits, removes = (any(word in name for word in group) for group in (_EDITING, _REMOVING))
    return ToolKind(
        shell=in_name or name in _SHELL_NAMES,
        editor=edits and (not words.isdisjoint(_FILE_WORDS) or (own == tool and words <= _BARE_EDITORS)),
        only_reads=not (edits or removes) and (name in ("ls", "rg") or any(word in name for word in _READING)),
        sweeps=removes or any(word in name for word in ("grep", "search_file", "read_many")),
    )


def only_reads(tool: str, arguments: dict[str, Any]) -> bool:
    return arguments.get("command") == "view" if "str_replace" in tool else tool_kind(tool).only_reads


def working_directory(tool: str, arguments: dict[str, Any]) -> str:
    """The directory in which a shell tool is told to run its command, or nothing."""
    directories = (arguments.get(name) for name in _DIRECTORY_ARGUMENTS if tool_kind(tool).shell)
    return next((directory for directory in directories if directory and isinstance(directory, str)), "")
