"""What a coding agent needs to write, and which of its files it runs or obeys outside the sandbox too."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from callwall.guards.agent_settings import AGENT_SETTINGS, MANAGED_HERE
from callwall.sandbox.search import literal


class _Agent(NamedTuple):
    program: str
    login: str = ""  # in its directory
    blank: tuple[str, str] | None = None  # settings that are made if absent, since a mount cannot keep them absent
    running: tuple[str, ...] = ()  # where it keeps scripts while it runs, as one outside may be doing
    elsewhere: tuple[str, ...] = ()


_AGENTS = {
    "claude-code": _Agent("claude", ".credentials.json", ("settings.json", "{}\n"), ("shell-snapshots", "session-env")),
    "codex": _Agent("codex", "auth.json", ("config.toml", ""), ("shell_snapshots", "tmp")),
    "cursor": _Agent("cursor-agent"),
    "gemini": _Agent("gemini", "oauth_creds.json", ("settings.json", "{}\n")),
    "copilot": _Agent("copilot", "config.json"),
    "opencode": _Agent("opencode", elsewhere=("~/.local/share/opencode", "~/.local/state/opencode")),
}
# In an agent's directory, the user's or a project's: what it runs without being asked.
_RUN = ("hooks", "mcp.json", "mcp-config.json", "plugin", "plugins", "tool", "tools")
# In the user's, where no diff shows a change.
_USERS = (
    "agents", "bin", "commands", "extensions", "local", "packages", "rules", "scripts", "skills", "*.sh", "*.py",
    "*.js", "AGENTS.md", "CLAUDE.md", "GEMINI.md",
)  # fmt: skip
_SERVER_LISTS = (".mcp.json", ".vscode/mcp.json")


class AgentState(NamedTuple):
    writable: Sequence[str] = ()
    private: Sequence[str] = ()
    login: str | None = None
    variables: Sequence[tuple[str, str]] = ()


def agent_of(command: Sequence[str], named: str | None) -> str | None:
    program = os.path.basename(command[0])
    return next((name for name, agent in _AGENTS.items() if name == named or agent.program == program), None)


def agents_settings(trees: Sequence[str]) -> Iterator[str]:
    """Globs, for every agent: one can be started outside, whichever runs inside."""
    yield from (each.removesuffix("/**") for each in MANAGED_HERE)
    for name, settings in AGENT_SETTINGS.items():
        own = literal(settings.in_home())
        yield from (*settings.users_files(own), *(f"{own}/{each}" for each in (*_RUN, *_USERS)))
        yield from (f"{literal(os.path.expanduser(each))}/bin" for each in _AGENTS[name].elsewhere)
        for tree in map(literal, trees):
            directory = settings.in_project(tree)
            yield from (*settings.projects_files(tree), *(f"{tree}/{each}" for each in settings.beside))
            # `.github` is not the agent's alone.
            yield from (f"{directory}/{each}" for each in (_RUN[:1] if name == "copilot" else _RUN))
    yield from (f"{literal(tree)}/{each}" for tree in trees for each in _SERVER_LISTS)


def prepare_agent(name: str) -> AgentState:
    """Makes its directories."""
    agent, directory = _AGENTS[name], AGENT_SETTINGS[name].in_home()
    writable = [directory, *map(os.path.expanduser, agent.elsewhere)]
    private = [os.path.join(directory, each) for each in agent.running]
    for each in (*writable, *private):
        os.makedirs(each, mode=0o700, exist_ok=True)
    if agent.blank and not os.path.lexists(path := os.path.join(directory, agent.blank[0])):
        with open(path, "x", encoding="utf-8") as file:
            file.write(agent.blank[1])
    variables = []
    if name == "claude-code" and not os.environ.get("CLAUDE_CONFIG_DIR"):
        variables.append(("CLAUDE_CONFIG_DIR", directory))
        _copy_if_newer(os.path.expanduser("~/.claude.json"), os.path.join(directory, ".claude.json"))
    # Never through a link, which the program could have left there to have another file opened.
    login = os.path.join(os.path.realpath(directory), agent.login)
    is_there = os.path.isfile(login) and not os.path.islink(login)
    return AgentState(writable, private, login if is_there else None, variables)


def _copy_if_newer(source: str, copy: str) -> None:
    """Claude Code replaces this file in the read-only home directory, and starts the servers that it names."""
    if os.path.isfile(source) and not (os.path.isfile(copy) and os.path.getmtime(copy) >= os.path.getmtime(source)):
        if os.path.lexists(copy):
            os.unlink(copy)
        with open(source, "rb") as old, open(copy, "xb", opener=partial(os.open, mode=0o600)) as new:
            new.write(old.read())
