"""Where the agents keep the settings that their hooks depend on."""

import os

from callwall.hooks.agents import AGENTS, Agent

_MANAGED_SETTINGS = (
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
    "/etc/codex/config.toml",
    "/etc/cursor/hooks.json",
    "/etc/gemini-cli/settings.json",
)


def user_directory(agent: Agent) -> str:
    return os.environ.get(agent.home_variable) or os.path.join(os.path.expanduser("~"), agent.directory)


def project_directory(agent: Agent, project: str) -> str:
    return os.path.join(project, agent.project_directory or agent.directory)


def hook_settings(projects: set[str]) -> list[str]:
    """Every agent's, there or not: one agent can start another, and a new file can turn hooks off."""
    files = list(_MANAGED_SETTINGS)
    for agent in AGENTS.values():
        for directory in (user_directory(agent), *(project_directory(agent, project) for project in projects)):
            files += [os.path.join(directory, name) for name in (agent.hooks_file, *agent.other_settings)]
            files += [os.path.join(directory, "hooks", "*.json")] if agent.hooks_file.startswith("hooks/") else []
    return files
