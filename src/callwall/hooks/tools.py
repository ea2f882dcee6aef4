"""What a coding agent's tool does, as far as its name and the names of its arguments tell."""

from typing import Any

from callwall.readers.shell.facts.effects import runs_scripts

_EDITING = ("write", "edit", "replace", "create", "patch", "insert", "append", "save")
_REMOVING = ("delete", "remove", "move", "rename")
_READING = ("read", "view", "grep", "glob", "search", "list", "find", "get", "stat", "info", "tree", "fetch", "lsp")
_DIRECTORY_ARGUMENTS = ("workdir", "cwd", "dir_path", "directory", "working_directory")
_PATH_ENDINGS = (
    "path", "paths", "file", "files", "filename", "dir", "directory", "folder",
    "source", "src", "destination", "dest", "target", "include", "uri", "url", "notebook",
)  # fmt: skip


def _own_name(tool: str) -> str:
    return tool.rpartition("__")[2].lower()


def changes_files(tool: str) -> bool:
    """Whether it is a shell or a file editor. `create_issue` on an MCP server is neither."""
    name = _own_name(tool)
    about_files = not tool.startswith("mcp__") or "file" in name or "patch" in name
    return runs_scripts(name) or (about_files and any(word in name for word in _EDITING))


def only_reads(tool: str, arguments: dict[str, Any]) -> bool:
    name = _own_name(tool)
    if name.startswith("str_replace"):
        return arguments.get("command") == "view"
    changes = any(word in name for word in _EDITING + _REMOVING)
    return not changes and (name in ("ls", "rg") or any(word in name for word in _READING))


def sweeps_directories(tool: str) -> bool:
    """Whether, given a directory, it reads or removes what is under it."""
    return any(word in _own_name(tool) for word in ("grep", "search_file", "read_many", *_REMOVING))


def names_a_path(argument: str) -> bool:
    return argument.lower().endswith(_PATH_ENDINGS)


def working_directory(tool: str, arguments: dict[str, Any]) -> str:
    """The directory in which a shell tool is told to run its command, or nothing."""
    directories = (arguments.get(name) for name in _DIRECTORY_ARGUMENTS if runs_scripts(_own_name(tool)))
    return next((directory for directory in directories if directory and isinstance(directory, str)), "")
