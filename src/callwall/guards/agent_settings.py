"""Where the coding agents keep the settings that their hooks depend on."""

import os
from typing import NamedTuple

MANAGED_SETTINGS = (
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
    "/etc/codex/config.toml",
    "/etc/cursor/hooks.json",
    "/etc/gemini-cli/settings.json",
)


class AgentSettings(NamedTuple):
    home_variable: str  # moves its directory in the user's home
    directory: str
    hooks_file: str  # where `hook install` writes, within that directory
    others: tuple[str, ...] = ()  # what else there can switch hooks off
    project_directory: str = ""  # where that differs from `directory`

    def in_home(self) -> str:
        return os.environ.get(self.home_variable) or os.path.join(os.path.expanduser("~"), self.directory)

    def in_project(self, project: str) -> str:
        return os.path.join(project, self.project_directory or self.directory)

    def files(self, directory: str) -> list[str]:
        """There or not: a new file can turn hooks off."""
        any_hook = ["hooks/*.json"] if self.hooks_file.startswith("hooks/") else []
        return [os.path.join(directory, name) for name in (self.hooks_file, *self.others, *any_hook)]


AGENT_SETTINGS = {
    "claude-code": AgentSettings("CLAUDE_CONFIG_DIR", ".claude", "settings.json", ("settings.local.json",)),
    "codex": AgentSettings("CODEX_HOME", ".codex", "hooks.json", ("config.toml",)),
    "cursor": AgentSettings("", ".cursor", "hooks.json"),
    "gemini": AgentSettings("", ".gemini", "settings.json", ("trusted_hooks.json",)),
    "copilot": AgentSettings(
        "COPILOT_HOME",
        ".copilot",
        "hooks/callwall.json",
        ("config.json", "settings.json", "copilot/settings.json"),
        ".github",
    ),
}
