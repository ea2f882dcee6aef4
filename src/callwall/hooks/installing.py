"""Puts the hook into an agent's settings, beside whatever is there, and takes it out again."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from callwall.errors import UserError
from callwall.guards.agent_settings import AGENT_SETTINGS
from callwall.hooks.agents import Json
from callwall.hooks.usage import DECIDING_SECONDS
from callwall.settings_files import SettingsEdit

_EVENTS = {  # the prompt's comes last
    "claude-code": ("PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit"),
    "codex": ("PreToolUse", "PostToolUse", "UserPromptSubmit"),
    # Only `beforeMCPExecution` names the MCP server, and only `beforeReadFile` can keep a file from the model.
    "cursor": (
        "preToolUse",
        "beforeMCPExecution",
        "beforeReadFile",
        "postToolUse",
        "postToolUseFailure",
        "beforeSubmitPrompt",
    ),
    "gemini": ("BeforeTool", "AfterTool", "BeforeAgent"),
    "copilot": ("preToolUse", "postToolUse", "postToolUseFailure", "userPromptSubmitted"),
}
_VERSIONED = ("cursor", "copilot")
_OURS = re.compile(r"""\bcallwall(?:\.exe)?['"]? hook (?:claude-code|codex|cursor|gemini|copilot)\b""")
_FAILED = "callwall blocked this call: its hook could not run. Tell the user."


def settings_path(agent: str, project: Path | None) -> Path:
    """The project's file, or with no project the user's."""
    known = AGENT_SETTINGS[agent]
    return Path(known.in_project(str(project)) if project else known.in_home(), known.hooks_file)


def add_hook(edit: SettingsEdit, agent: str, options: list[str], wait: float) -> None:
    """Replaces an earlier callwall hook. `wait` is how long the hook may wait for a reviewer."""
    _remove_entries(edit, agent)
    seconds = round(DECIDING_SECONDS + wait) + 40  # the hook's own deadline must come first
    # `-P` keeps the project off Python's path, where a file that the agent wrote could stand in for callwall.
    words = [sys.executable, "-P", "-m", "callwall", "hook", agent, *options]
    if agent in _VERSIONED:
        edit.settings.setdefault("version", 1)
    hooks = edit.settings.setdefault("hooks", {})
    for event in _EVENTS[agent]:
        entry = _entry(agent, [*words, "--mcp-apart"] if agent == "cursor" else words, seconds)
        if event == _EVENTS[agent][-1]:
            entry.pop("matcher", None)  # a prompt has no tool to match
        hooks.setdefault(event, []).append(entry)


def remove_hook(edit: SettingsEdit, agent: str) -> None:
    if not _remove_entries(edit, agent):
        return
    hooks = edit.settings["hooks"]
    for event in _EVENTS[agent]:
        if hooks.get(event) == []:
            del hooks[event]
    if not hooks:
        del edit.settings["hooks"]
        if agent in _VERSIONED and edit.settings.keys() == {"version"}:
            edit.settings.clear()


def switched_off(settings: Json) -> str | None:
    """The setting, if any, with which the agent runs no hook at all."""
    if settings.get("disableAllHooks"):
        return "disableAllHooks"
    sections = (name for name in ("hooksConfig", "hooks") if isinstance(settings.get(name), dict))
    return next((f"{name}.enabled" for name in sections if settings[name].get("enabled") is False), None)


def _entry(agent: str, words: list[str], seconds: int) -> Json:
    # Status 2 with a message blocks in every agent, so this also covers a missing or killed interpreter.
    posix = f"{shlex.join(words)} || {{ echo {shlex.quote(_FAILED)} >&2; exit 2; }}"
    command = posix if os.name == "posix" or agent == "claude-code" else subprocess.list2cmdline(words)
    if agent == "cursor":
        return {"command": command, "timeout": seconds, "failClosed": True}
    if agent == "copilot":
        powershell = "& " + " ".join(word if word.isalpha() else "'" + word.replace("'", "''") + "'" for word in words)
        return {"type": "command", "bash": posix, "powershell": powershell, "timeoutSec": seconds}
    handler: Json = {"type": "command", "command": command, "timeout": seconds * (1000 if agent == "gemini" else 1)}
    if agent == "claude-code":
        handler["onFailure"] = "block"
    return {"matcher": "*" if agent == "claude-code" else ".*", "hooks": [handler]}


def _remove_entries(edit: SettingsEdit, agent: str) -> bool:
    hooks = edit.settings.get("hooks", {})
    if not isinstance(hooks, dict):
        raise UserError(f"`hooks` in {edit.path} must be an object")
    found = False
    for event in hooks.keys() & _EVENTS[agent]:
        if not isinstance(hooks[event], list):
            raise UserError(f"`hooks.{event}` in {edit.path} must be a list")
        kept = _without_ours(hooks[event])
        found |= kept != hooks[event]
        hooks[event] = kept
    return found


def _without_ours(entries: list[Any]) -> list[Any]:
    kept = []
    for entry in entries:
        if isinstance(entry, dict) and isinstance(entry.get("hooks"), list) and entry["hooks"]:
            handlers = _without_ours(entry["hooks"])
            kept += [{**entry, "hooks": handlers}] if handlers else []
        elif not (isinstance(entry, dict) and _OURS.search(str(entry.get("command") or entry.get("bash")))):
            kept.append(entry)
    return kept
