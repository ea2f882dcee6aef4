"""What ordinary work needs of this machine, and what must stay out of reach, whatever the policy says."""

import os
import shutil
import sys
from collections.abc import Sequence
from typing import NamedTuple

from callwall.checkouts import other_worktrees, project_around, repository_of
from callwall.errors import UserError
from callwall.sandbox.agents import AgentState, agents_settings, prepare_agent
from callwall.sandbox.git_settings import git_settings
from callwall.sandbox.plan import Layout
from callwall.sandbox.search import is_within, literal

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_PRIVATE = ("/tmp", "/var/tmp", "/run", "/dev/shm")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys", "/nix/store", "/run/current-system")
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


class Site(NamedTuple):
    layout: Layout
    variables: dict[str, str]
    login: str | None  # the agent's own, which stays open to it
    links: dict[str, str]  # other spellings of what is shown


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
    state = prepare_agent(agent) if agent else AgentState()
    git = git_settings(trees, repository)
    own = [each for each in _own_code() if not _is_above(each, root)]
    protected = [*map(literal, (*policy_files, *own, *git.files)), *agents_settings(trees)]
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
        private=(*private, *map(real, state.private)),
        programs=tuple(map(real, (*_SYSTEM, *_own_code(), *filter(os.path.isfile, {*words[:1]} & {*named})))),
        shown=tuple({*map(real, (*named, *policy_files))} - {"/"}),
        state=tuple(map(real, state.writable)),
        exempt=(cache, *filter(None, [state.login])),
        protected=tuple(
            each for each in protected if not (state.login and os.path.exists(each) and real(each) == state.login)
        ),
        diversions=tuple(git.diversions),
        secret=tuple(map(real, secret)),
    )
    links = {os.path.abspath(each): real(each) for each in (*_SYSTEM, *named) if os.path.exists(each)}
    return Site(
        layout, variables | dict(state.variables), state.login, {path: to for path, to in links.items() if path != to}
    )


def _is_above(path: str, project: str) -> bool:
    """As Python's prefix, /usr, is above /usr/src/app, which is no part of Python."""
    return (path := os.path.realpath(path)) != project and is_within(project, path)


def _own_code() -> list[str]:
    """This process goes on importing while the program runs, and hooks inside run the same code."""
    return [
        _PACKAGE,
        sys.prefix,
        sys.base_prefix,
        os.path.realpath(sys.executable),
        *(path for path in sys.path if os.path.exists(path)),
    ]


def forget_project_imports() -> None:
    """Else this process could import a file that the program has written, as `python -m callwall` would."""
    project = project_around(os.getcwd())
    prefixes = [each for each in (sys.prefix, sys.base_prefix) if not _is_above(each, project)]
    is_writable = not is_within(os.path.expanduser("~"), project)

    def stays(path: str) -> bool:
        is_own = path == os.path.dirname(_PACKAGE) or any(is_within(path, prefix) for prefix in prefixes)
        real = os.path.realpath(path)
        is_the_programs = is_within(project, real) or (is_writable and is_within(real, project))
        return os.path.exists(path) and (is_own or not is_the_programs)

    sys.path[:] = filter(stays, sys.path)


def _cache_for(project: str) -> str:
    import hashlib

    base = os.environ.get("XDG_CACHE_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.cache")
    cache = os.path.join(base, "callwall", hashlib.sha256(os.fsencode(project)).hexdigest()[:16])
    try:
        os.makedirs(cache, mode=0o700, exist_ok=True)
    except OSError as error:
        raise UserError(f"the sandbox's cache cannot be made in {base}: {error.strerror}. Set XDG_CACHE_HOME") from None
    return os.path.realpath(cache)
