"""What ordinary work needs of this machine, and what must stay out of reach, whatever the policy says."""

import os
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from callwall.checkouts import other_worktrees, project_around, repository_of
from callwall.guards.agent_settings import AGENT_SETTINGS, MANAGED_HERE
from callwall.sandbox.plan import Layout
from callwall.sandbox.search import is_within

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_PRIVATE = ("/tmp", "/var/tmp", "/run", "/dev/shm")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys", "/nix/store", "/run/current-system")
# In git's directory, and in those of its submodules: these make git run a command, outside too.
_GIT_COMMANDS = ("config", "config.worktree", "hooks", "worktrees/*/config.worktree", "worktrees/*/commondir")
_MODULES = ("", "modules/*/", "modules/*/*/", "modules/*/*/*/")
# Each names a directory in the project's own cache. A shared one could be poisoned for work outside the sandbox.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-global",
    "PNPM_HOME": "pnpm",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "GOCACHE": "go-build",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "CARGO_HOME": "cargo",
    "GRADLE_USER_HOME": "gradle",
}


class _Agent(NamedTuple):
    program: str
    login: str = ""  # in its directory
    blank: tuple[str, str] | None = None  # settings that are made if absent, since a mount cannot keep them absent
    elsewhere: tuple[str, ...] = ()


_AGENTS = {
    "claude-code": _Agent("claude", ".credentials.json", ("settings.json", "{}\n")),
    "codex": _Agent("codex", "auth.json", ("config.toml", "")),
    "cursor": _Agent("cursor-agent"),
    "gemini": _Agent("gemini", "oauth_creds.json", ("settings.json", "{}\n")),
    "copilot": _Agent("copilot", "config.json"),
    "opencode": _Agent("opencode", elsewhere=("~/.local/share/opencode", "~/.local/state/opencode")),
}
# In an agent's directory: what it runs or obeys the next time that it starts, outside too.
_AGENT_CODE = (
    "agents", "bin", "commands", "extensions", "hooks", "local", "mcp*.json", "packages", "plugin", "plugins", "rules",
    "skills", "AGENTS.md", "CLAUDE.md", "GEMINI.md",
)  # fmt: skip


class Site(NamedTuple):
    layout: Layout
    variables: dict[str, str]
    login: str | None  # the agent's own, which stays open to it
    links: dict[str, str]  # other spellings of what is shown


def agent_of(command: Sequence[str], named: str | None) -> str | None:
    program = os.path.basename(command[0])
    return next((name for name, agent in _AGENTS.items() if name == named or agent.program == program), None)


def prepare_site(command: Sequence[str], agent: str | None, secret: Sequence[str], policy_files: Sequence[str]) -> Site:
    """Makes the cache and the agent's directory. `agent` is a coding agent's name; `secret` are callwall's files."""
    real = os.path.realpath
    cwd, home = os.getcwd(), real(os.path.expanduser("~"))
    root = project_around(cwd)
    private = {real(each) for each in (*_PRIVATE, os.environ.get("XDG_RUNTIME_DIR", "")) if os.path.isdir(each)}
    repository = repository_of(root)
    trees = () if is_within(home, root) or root in private else (root, *(other_worktrees(root) if repository else ()))
    cache = _cache_for(repository or root)
    variables = {name: os.path.join(cache, part).rstrip("/") for name, part in _CACHES.items()}
    state, login = _agent_state(agent, variables) if agent else ([], None)
    protected = [*map(_literal, (*policy_files, *_own_code())), *MANAGED_HERE]
    for settings in AGENT_SETTINGS.values():
        own = _literal(settings.in_home())
        protected += [*settings.files(own), *(f"{own}/{name}" for name in _AGENT_CODE)]
        for tree in map(_literal, trees):
            protected += [*settings.files(settings.in_project(tree)), *(f"{tree}/{each}" for each in settings.beside)]
    protected += [_literal(link) for tree in trees if os.path.isfile(link := f"{tree}/.git")]
    if trees and repository:
        protected += [f"{_literal(repository)}/{module}{name}" for module in _MODULES for name in _GIT_COMMANDS]
    directories = [each for each in os.environ.get("PATH", "").split(":") if os.path.isabs(each)]
    words = [shutil.which(command[0]) or "/", *filter(os.path.isabs, command[1:])]
    words = [word for word in words if os.path.exists(word) and not word.startswith(("/dev/", "/proc/"))]
    # What is in the project is shown anyway, and a link that was left there must not show more.
    named = [each for each in (*directories, *words) if not any(is_within(os.path.abspath(each), t) for t in trees)]
    layout = Layout(
        cwd=cwd,
        home=home,
        trees=trees,
        repository=repository if trees else None,
        private=tuple(private),
        programs=tuple(map(real, (*_SYSTEM, *_own_code(), *filter(os.path.isfile, {*words[:1]} & {*named})))),
        shown=tuple({*map(real, (*named, *policy_files))} - {"/"}),
        state=tuple(map(real, state)),
        exempt=(cache, *([login] if login else [])),
        protected=tuple(each.removesuffix("/**") for each in protected if os.path.realpath(each) != login),
        secret=tuple(map(real, secret)),
    )
    links = {os.path.abspath(each): real(each) for each in (*_SYSTEM, *named) if os.path.exists(each)}
    return Site(layout, variables, login, {path: target for path, target in links.items() if path != target})


def _literal(path: str) -> str:
    return "".join(f"[{char}]" if char in "*?[" else char for char in os.path.abspath(path))


def _own_code() -> list[str]:
    """This process goes on importing while the program runs, and hooks inside run the same code."""
    return [_PACKAGE, sys.prefix, sys.base_prefix, *(path for path in sys.path if os.path.exists(path))]


def forget_project_imports() -> None:
    """Else this process could import a file that the program has written, as `python -m callwall` would."""
    project, own = project_around(os.getcwd()), (os.path.dirname(_PACKAGE), sys.prefix, sys.base_prefix)

    def stays(path: str) -> bool:
        is_own = path == own[0] or any(is_within(path, prefix) for prefix in own[1:])
        is_the_programs = is_within(os.path.realpath(path), project) and (
            os.path.realpath(path) == project or not is_within(os.path.expanduser("~"), project)
        )
        return os.path.exists(path) and (is_own or not is_the_programs)

    sys.path[:] = filter(stays, sys.path)


def _cache_for(project: str) -> str:
    import hashlib

    base = os.environ.get("XDG_CACHE_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.cache")
    cache = os.path.join(base, "callwall", hashlib.sha256(os.fsencode(project)).hexdigest()[:16])
    os.makedirs(cache, mode=0o700, exist_ok=True)
    return os.path.realpath(cache)


def _agent_state(name: str, variables: dict[str, str]) -> tuple[list[str], str | None]:
    agent, directory = _AGENTS[name], AGENT_SETTINGS[name].in_home()
    state = [directory, *map(os.path.expanduser, agent.elsewhere)]
    for each in state:
        os.makedirs(each, mode=0o700, exist_ok=True)
    if agent.blank and not os.path.lexists(path := os.path.join(directory, agent.blank[0])):
        with open(path, "x", encoding="utf-8") as file:
            file.write(agent.blank[1])
    if name == "claude-code" and not os.environ.get("CLAUDE_CONFIG_DIR"):
        variables["CLAUDE_CONFIG_DIR"] = directory
        _copy_if_newer(os.path.expanduser("~/.claude.json"), os.path.join(directory, ".claude.json"))
    # Never through a link, which the program could have left there to have another file opened.
    login = os.path.join(os.path.realpath(directory), agent.login)
    return state, login if os.path.isfile(login) and not os.path.islink(login) else None


def _copy_if_newer(source: str, copy: str) -> None:
    """Claude Code replaces this file in the read-only home directory, and starts the servers that it names."""
    if os.path.isfile(source) and not (os.path.isfile(copy) and os.path.getmtime(copy) >= os.path.getmtime(source)):
        if os.path.lexists(copy):
            os.unlink(copy)
        with open(source, "rb") as old, open(copy, "xb", opener=partial(os.open, mode=0o600)) as new:
            new.write(old.read())
