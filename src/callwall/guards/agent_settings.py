"""Where the coding agents keep the settings that their hooks depend on."""

import os
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

PLATFORMS = ("linux", "darwin", "win32")
EDITOR_SETTINGS = ".vscode/settings.json"  # mostly about other things, so an edit is judged by what it changes
_MAC = "/Library/Application Support"


class AgentSettings(NamedTuple):
    home_variable: str  # moves its directory in the user's home
    directory: str
    hooks_file: str  # where `hook install` writes, within that directory
    others: tuple[str, ...]  # what else there can switch hooks off
    managed: tuple[str, str, str]  # the administrator's directory, on each of PLATFORMS
    managed_file: str
    project_directory: str = ""  # where that differs from `directory`
    below_variable: str = ""  # where the variable names a directory further up
    beside: tuple[str, ...] = ()  # more that can switch hooks off, from the project's top
    at_home: tuple[str, ...] = ()  # more, that the agent reads only in the user's directory

    def in_home(self) -> str:
        if moved := os.environ.get(self.home_variable):
            return os.path.normpath(os.path.join(moved, self.below_variable))
        return os.path.join(os.path.expanduser("~"), self.directory)

    def in_project(self, project: str) -> str:
        return os.path.join(project, self.project_directory or self.directory)

    def users_files(self, directory: str) -> list[str]:
        """There or not: a new file can turn hooks off."""
        return [os.path.join(directory, name) for name in (self.hooks_file, *self.others, *self.at_home)]

    def projects_files(self, project: str) -> list[str]:
        return [os.path.join(self.in_project(project), name) for name in (self.hooks_file, *self.others)]


AGENT_SETTINGS = {
    "claude-code": AgentSettings(
        "CLAUDE_CONFIG_DIR",
        ".claude",
        "settings.json",
        ("settings.local.json",),
        ("/etc/claude-code", f"{_MAC}/ClaudeCode", "C:/Program Files/ClaudeCode"),
        "managed-settings.d/callwall.json",
    ),
    "codex": AgentSettings(
        "CODEX_HOME",
        ".codex",
        "hooks.json",
        ("config.toml",),
        ("/etc/codex", "/etc/codex", "C:/ProgramData/OpenAI/Codex"),
        "hooks.json",
    ),
    "cursor": AgentSettings(
        "", ".cursor", "hooks.json", (), ("/etc/cursor", f"{_MAC}/Cursor", "C:/ProgramData/Cursor"), "hooks.json"
    ),
    "gemini": AgentSettings(
        "GEMINI_CLI_HOME",
        ".gemini",
        "settings.json",
        ("trusted_hooks.json", "trustedFolders.json"),
        ("/etc/gemini-cli", f"{_MAC}/GeminiCli", "C:/ProgramData/gemini-cli"),
        "settings.json",
        below_variable=".gemini",
    ),
    "copilot": AgentSettings(
        "COPILOT_HOME",
        ".copilot",
        "hooks/callwall.json",
        ("copilot/settings.json", "copilot/settings.local.json", "hooks/*.json"),
        ("/etc/github-copilot", "/etc/github-copilot", "C:/ProgramData/GitHub/Copilot"),
        "policy.d/callwall.json",
        ".github",
        beside=(EDITOR_SETTINGS,),
        at_home=("config.json", "settings.json"),
    ),
    # Any plugin can change a call after callwall's has judged it.
    "opencode": AgentSettings(
        "XDG_CONFIG_HOME",
        ".config/opencode",
        "plugins/callwall.js",
        ("opencode.json", "opencode.jsonc", "plugin/*.[jt]s", "plugins/*.[jt]s"),
        ("/etc/opencode", f"{_MAC}/opencode", "C:/ProgramData/opencode"),
        "callwall.js",
        ".opencode",
        "opencode",
        ("opencode.json", "opencode.jsonc"),
    ),
}
_HERE = PLATFORMS.index(sys.platform) if sys.platform in PLATFORMS else 0
MANAGED_HERE = tuple(f"{agent.managed[_HERE]}/**" for agent in AGENT_SETTINGS.values())
MANAGED_SETTINGS = tuple(dict.fromkeys(f"{each}/**" for agent in AGENT_SETTINGS.values() for each in agent.managed))

# The options with which each program runs no hook, in its words joined by NUL.
HOOKS_OFF = {
    "claude": r"\0--(bare|safe-mode)\0|\0--setting-sources[\0=]|\0--settings[\0=][^\0]*disableAllHooks",
    "codex": r"\0--disable[\0=](codex_)?hooks\0|\0(-c|--config=)?features\.(codex_)?hooks *= *false"
    r"|\0features\0disable\0(codex_)?hooks\0",
    "opencode": r"\0--pure\0",
}
_PACKAGES = {"claude-code": "claude", "opencode-ai": "opencode"}  # as `npx` runs them


def skips_hooks(program: str | None, words: Sequence[str]) -> bool:
    name = (program or "").partition("@")[0]
    options = HOOKS_OFF.get(_PACKAGES.get(name, name))
    return bool(options and re.search(options, "\0".join([*words, ""])))
