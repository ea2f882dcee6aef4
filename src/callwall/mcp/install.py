"""MCP clients' configuration files: where they are, and how their servers are put behind the proxy and back."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from callwall.errors import UserError
from callwall.guards.agent_settings import AGENT_SETTINGS
from callwall.shared_state.server_names import policy_name

CLIENTS = ("claude-desktop", "claude-code", "codex", "copilot", "cursor", "gemini", "opencode", "vscode")
# `-P`: a `callwall` directory in the project that the client has open must not stand in for the package.
_LAUNCH = ["-P", "-m", "callwall", "mcp"]
_WINDOWS_PROGRAM = re.compile(r"(?i)[a-z]:[\\/]|\\\\|%\w+%|(cmd|wsl|powershell|[^/]*\.(exe|cmd|bat))\Z")


class ConfigEdit(NamedTuple):
    changed: list[str]
    skipped: dict[str, str]  # with the reason


def configuration_files(client: str, project: Path) -> list[Path]:
    """Where the client keeps servers, for the user and for this project."""
    home = Path.home()
    if sys.platform == "darwin":
        applications = home / "Library" / "Application Support"
    elif sys.platform == "win32":
        applications = Path(os.environ.get("APPDATA") or home / "AppData" / "Roaming")
    else:
        applications = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    codex, copilot, gemini, opencode = (
        [Path(AGENT_SETTINGS[agent].in_home()), Path(AGENT_SETTINGS[agent].in_project(str(project)))]
        for agent in ("codex", "copilot", "gemini", "opencode")
    )
    return {
        "codex": [directory / "config.toml" for directory in codex],
        "copilot": [copilot[0] / "mcp-config.json", project / ".mcp.json", copilot[1] / "mcp.json"],
        "gemini": [directory / "settings.json" for directory in gemini],
        "opencode": [each / f"opencode.{ending}" for each in (*opencode, project) for ending in ("json", "jsonc")],
        "claude-desktop": [applications / "Claude" / "claude_desktop_config.json"],
        "claude-code": [Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json", project / ".mcp.json"],
        "cursor": [home / ".cursor" / "mcp.json", project / ".cursor" / "mcp.json"],
        "vscode": [applications / "Code" / "User" / "mcp.json", project / ".vscode" / "mcp.json"],
    }[client]


def check_not_for_windows(path: Path) -> None:
    """WSL sees the settings of Windows programs, which could not start a command of this system's."""
    if {"appdata", "roaming"} <= {part.lower() for part in path.resolve().parts}:
        raise UserError(f"{path} belongs to a Windows program, and the stdio proxy needs Linux or macOS")


def wrap_servers(settings: dict[str, Any], options: Sequence[str], only: Sequence[str] = ()) -> ConfigEdit:
    """A server that is wrapped already gets the new options."""
    change = ConfigEdit([], {})
    for name, entry in _servers(settings, only):
        command = _own_command(entry)
        if command is None:
            remote = any(key in entry for key in ("url", "serverUrl", "httpUrl"))
            change.skipped[name] = (
                "it is reached over HTTP; register it with the gateway (`callwall mcp add`)"
                if remote
                else "its `command` and `args` are not text"
            )
        elif _WINDOWS_PROGRAM.match(command[0]):  # seen from WSL, or in a project that a team shares
            change.skipped[name] = "its `command` is for Windows, where the proxy does not run"
        elif " " in command[0] and shutil.which(command[0].partition(" ")[0]) and not os.path.exists(command[0]):
            change.skipped[name] = "its `command` holds arguments; move them to `args`"
        elif _runs_the_proxy(command):
            change.skipped[name] = "it already runs through callwall"
        else:
            _set_command(entry, [sys.executable, *_LAUNCH, *options, f"--name={policy_name(name)}", "--", *command])
            change.changed.append(name)
    return change


def unwrap_servers(settings: dict[str, Any], original: dict[str, Any], only: Sequence[str] = ()) -> ConfigEdit:
    """`original` is the backup's settings, which tell an empty `args` from none."""
    change = ConfigEdit([], {})
    had_args = {name for name, entry in _servers(original, ()) if "args" in entry}
    for name, entry in _servers(settings, only):
        if _is_wrapped(entry) and (command := _own_command(entry)):
            _set_command(entry, command)
            if entry.get("args") == [] and name not in had_args:
                del entry["args"]
            change.changed.append(name)
    return change


def server_names(settings: dict[str, Any]) -> set[str]:
    return {name for name, _ in _servers(settings, ())}


def _servers(settings: dict[str, Any], only: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Claude Code keeps each project's own servers under `projects`; VS Code's settings keep theirs under `mcp`,
    where opencode has the servers themselves.
    """
    for name, entry in settings["mcp"].items() if isinstance(settings.get("mcp"), dict) else ():
        if isinstance(entry, dict) and entry.get("type") in ("local", "remote") and (not only or name in only):
            yield name, entry
    projects = settings.get("projects")
    for holder in (settings, settings.get("mcp"), *(projects.values() if isinstance(projects, dict) else ())):
        for key in ("mcpServers", "mcp_servers", "servers"):
            servers = holder.get(key) if isinstance(holder, dict) else None
            if servers and not isinstance(servers, dict):
                raise UserError(f"`{key}` must be an object of servers by name")
            for name, entry in (servers or {}).items():
                if isinstance(entry, dict) and (not only or name in only):
                    yield name, entry


def _command(entry: dict[str, Any]) -> list[Any]:
    """opencode keeps the program and its arguments in one list."""
    command, arguments = entry.get("command"), entry.get("args") or []
    return command if isinstance(command, list) else [command, *arguments] if isinstance(arguments, list) else []


def _set_command(entry: dict[str, Any], words: list[str]) -> None:
    entry |= {"command": words} if isinstance(entry["command"], list) else {"command": words[0], "args": words[1:]}


def _is_wrapped(entry: dict[str, Any]) -> bool:
    words = _command(entry)
    return words[1 : len(_LAUNCH) + 1] == _LAUNCH and "--" in words


def _own_command(entry: dict[str, Any]) -> list[str] | None:
    words = _command(entry)
    words = words[words.index("--") + 1 :] if _is_wrapped(entry) else words
    return words if words and words[0] and all(isinstance(word, str) for word in words) else None


def _runs_the_proxy(command: list[str]) -> bool:
    return any(Path(word).name == "callwall" and after == "mcp" for word, after in pairwise(command))
