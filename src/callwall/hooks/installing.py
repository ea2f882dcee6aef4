"""Puts the hook into an agent's settings, beside whatever is there, and takes it out again."""

import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

from callwall.errors import UserError
from callwall.guards.agent_settings import AGENT_SETTINGS, PLATFORMS
from callwall.hooks.agents import Json
from callwall.hooks.client import DECIDING_SECONDS
from callwall.hooks.command_lines import OURS, for_powershell, for_sh, hook_words, read_words
from callwall.settings_files import SettingsEdit
from callwall.settings_formats import Format

Scope = Literal["managed", "user", "project"]
SCOPES: tuple[Scope, ...] = ("managed", "user", "project")
EVENTS = {  # the prompt's comes last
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
    "opencode": ("tool.execute.before",),  # its plugin has the rest
}
_VERSIONED = ("cursor", "copilot")
_PLUGIN_SETTINGS = re.compile(r"^const settings = (\{.*\})\s*$", re.MULTILINE)


def _read_plugin(text: str) -> Any:
    if found := _PLUGIN_SETTINGS.search(text):
        # A plugin that was edited, or that an earlier version wrote, is not the one that would be installed.
        settings = json.loads(found[1])
        return settings if _write_plugin("", settings) == text.replace("\r\n", "\n") else settings | {"altered": True}
    if text.strip():
        raise ValueError("was not written by callwall")
    return {}


def _write_plugin(earlier: str, settings: Json) -> str:
    code = Path(__file__).with_name("opencode.js").read_text(encoding="utf-8")
    return _PLUGIN_SETTINGS.sub(lambda _: f"const settings = {json.dumps(settings)}\n", code) if settings else ""


class Site(NamedTuple):
    """Where the settings of each scope are."""

    project: Path
    root: Path | None = None  # stands for the file system's, to stage managed settings
    platform: str = sys.platform

    def directory(self, agent: str, scope: Scope) -> Path:
        known = AGENT_SETTINGS[agent]
        if scope != "managed":
            return Path(known.in_home() if scope == "user" else known.in_project(str(self.project)))
        directory = known.managed[PLATFORMS.index(self.platform) if self.platform in PLATFORMS else 0]
        return self.root / directory.partition("/")[2] if self.root else Path(directory)

    def path(self, agent: str, scope: Scope) -> Path:
        known = AGENT_SETTINGS[agent]
        return self.directory(agent, scope) / (known.managed_file if scope == "managed" else known.hooks_file)

    def open(self, agent: str, scope: Scope) -> SettingsEdit:
        form = Format(_read_plugin, _write_plugin) if agent == "opencode" else None
        return SettingsEdit.open(self.path(agent, scope), form)

    def companions(self, agent: str, installed: bool) -> list[SettingsEdit]:
        """What else a managed hook needs, so that it is run whatever a user or a project sets."""
        if agent == "codex" and installed:
            edit = SettingsEdit.open(self.directory(agent, "managed") / "requirements.toml")
            _section(edit, "features", dict)["hooks"] = True
            return [edit]
        if agent != "opencode":
            return []
        edit = SettingsEdit.open(self.directory(agent, "managed") / "opencode.json")
        plugins, ours = _section(edit, "plugin", list), f"./{AGENT_SETTINGS[agent].managed_file}"
        if (ours in plugins) != installed:
            (plugins.append if installed else plugins.remove)(ours)
        if not plugins:
            del edit.settings["plugin"]
        return [edit]


class Hook(NamedTuple):
    words: list[str]
    entry: Json
    handler: Json
    position: tuple[int, int] = (0, 0)


def key_file_name(agent: str, settings: Path) -> str:
    return f"{agent}-{hashlib.sha256(bytes(settings)).hexdigest()[:12]}.key"


def find_hook(edit: SettingsEdit, agent: str, event: str) -> Hook | None:
    if agent == "opencode":
        words = edit.settings.get("command")
        return Hook(list(map(str, words)), edit.settings, edit.settings) if isinstance(words, list) else None
    hooks = edit.settings.get("hooks")
    for first, entry in _objects(hooks.get(event) if isinstance(hooks, dict) else None):
        for second, handler in _objects(entry.get("hooks", [entry])):
            if OURS.search(command := str(handler.get("command") or handler.get("bash"))):
                return Hook(read_words(command), entry, handler, (first, second))
    return None


def _objects(values: Any) -> list[tuple[int, Json]]:
    return [each for each in enumerate(values) if isinstance(each[1], dict)] if isinstance(values, list) else []


def add_hook(edit: SettingsEdit, agent: str, scope: Scope, options: list[str], wait: float, platform: str) -> None:
    """Replaces an earlier callwall hook. `wait` is how long the hook may wait for a reviewer."""
    seconds = round(DECIDING_SECONDS + wait) + 40  # the hook's own deadline must come first
    # Claude Code runs a command only once, however many of its settings have it.
    words = hook_words(agent, options if agent == "claude-code" else [*options, "--scope", scope])
    if agent == "opencode":
        edit.settings = {"command": words, "timeout": seconds}
        return
    earlier, name = find_hook(edit, agent, EVENTS[agent][0]), None
    _remove_entries(edit, agent)
    if agent in _VERSIONED:
        edit.settings.setdefault("version", 1)
    if agent == "gemini" and scope != "project":
        # A repository can switch a hook off by its name, so it gets one that no repository knows.
        name = (earlier and earlier.handler.get("name")) or f"callwall-{os.urandom(6).hex()}"
    if agent == "gemini" and scope == "managed":
        _section(edit, "hooksConfig", dict)["enabled"] = True
    hooks = edit.settings.setdefault("hooks", {})
    for event in EVENTS[agent]:
        entry = _entry(agent, [*words, "--mcp-apart"] if agent == "cursor" else words, seconds, platform)
        if name:
            entry["hooks"][0]["name"] = name
        if event == EVENTS[agent][-1]:
            entry.pop("matcher", None)  # a prompt has no tool to match
        hooks.setdefault(event, []).append(entry)


def remove_hook(edit: SettingsEdit, agent: str) -> None:
    if agent == "opencode":
        edit.settings.clear()
    if not _remove_entries(edit, agent):
        return
    hooks = edit.settings["hooks"]
    for event in EVENTS[agent]:
        if hooks.get(event) == []:
            del hooks[event]
    if not hooks:
        del edit.settings["hooks"]
        if agent in _VERSIONED and edit.settings.keys() == {"version"}:
            edit.settings.clear()


def _section(edit: SettingsEdit, name: str, kind: type) -> Any:
    if not isinstance(section := edit.settings.setdefault(name, kind()), kind):
        raise UserError(f"`{name}` in {edit.path} must be {'a list' if kind is list else 'an object'}")
    return section


def _entry(agent: str, words: list[str], seconds: int, platform: str) -> Json:
    windows = platform == "win32"  # where every agent runs its hooks in PowerShell
    command = for_powershell(words) if windows else for_sh(words)
    if agent == "cursor":
        return {"command": command, "timeout": seconds, "failClosed": True}
    if agent == "copilot":
        return {"type": "command", "bash": for_sh(words), "powershell": for_powershell(words), "timeoutSec": seconds}
    handler: Json = {"type": "command", "command": command, "timeout": seconds * (1000 if agent == "gemini" else 1)}
    if agent == "claude-code":
        handler |= {"onFailure": "block", "shell": "powershell"} if windows else {"onFailure": "block"}
    if agent == "codex" and windows:
        handler["commandWindows"] = command
    return {"matcher": "*" if agent == "claude-code" else ".*", "hooks": [handler]}


def _remove_entries(edit: SettingsEdit, agent: str) -> bool:
    hooks = edit.settings.get("hooks", {})
    if not isinstance(hooks, dict):
        raise UserError(f"`hooks` in {edit.path} must be an object")
    found = False
    for event in hooks.keys() & EVENTS[agent]:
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
        elif not (isinstance(entry, dict) and OURS.search(str(entry.get("command") or entry.get("bash")))):
            kept.append(entry)
    return kept
