"""Whether each agent's calls are judged: is its hook installed, enabled, trusted and answering?

A project's settings may be a stranger's. So no command is run as it stands there, and no key goes where they say.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from callwall.errors import UserError
from callwall.guards.agent_settings import AGENT_SETTINGS, EDITOR_SETTINGS
from callwall.hooks.agents import AGENTS, CHECK_EVENT
from callwall.hooks.client import DECIDING_SECONDS
from callwall.hooks.command_lines import hook_words
from callwall.hooks.installing import EVENTS, SCOPES, Hook, Scope, Site, find_hook, key_file_name
from callwall.hooks.usage import read_options
from callwall.policy.load.documents import load_document
from callwall.settings_files import SettingsEdit
from callwall.settings_formats import plain_json

_PROGRAMS = {"claude-code": "claude"}
_LOOSENING = ("async", "asyncRewake", "if", "once")
_GEMINI_MOVES = "GEMINI_CLI_SYSTEM_SETTINGS_PATH"
_ANY_PROJECT = "`callwall hook install {} --managed` prevents that"
# What a hook cannot see, or what gets round it, in the scopes named.
_LIMITS: list[tuple[str, tuple[Scope, ...], str]] = [
    ("claude-code", ("project", "user"), f"a repository's `disableAllHooks`, or `--bare`, skips it; {_ANY_PROJECT}"),
    ("codex", ("project", "user"), f"a trusted repository, or `--disable hooks`, can skip it; {_ANY_PROJECT}"),
    (
        "codex",
        SCOPES,
        "Codex shows a hook neither a command's `workdir` nor what is typed into it: keep its sandbox on",
    ),
    ("copilot", ("project", "user"), f"a repository's `disableAllHooks` skips it; {_ANY_PROJECT}"),
    ("gemini", ("user", "managed"), "Gemini CLI runs no hook in a folder that is not trusted"),
    ("opencode", SCOPES, "`opencode --pure` loads no plugin"),
]


class Report(NamedTuple):
    agent: str
    scope: Scope | None  # None: there is no hook
    path: Path | None
    problems: list[str]  # why the calls are not judged, each with what to do
    limits: list[str]


def is_present(agent: str) -> bool:
    return os.path.isdir(AGENT_SETTINGS[agent].in_home()) or bool(shutil.which(_PROGRAMS.get(agent, agent)))


def covered_agents() -> list[str]:
    """Those whose hook is installed for every project, enabled and trusted. Starts no process."""
    site = Site(Path.home())
    reports = (examine_scope(agent, scope, site) for agent in AGENTS for scope in ("managed", "user"))
    return list(dict.fromkeys(report.agent for report in reports if report and not report.problems))


def examine(agent: str, site: Site, home: str) -> Report:
    """Of the widest hook that works, else of the first that does not."""
    failed = []
    for scope in SCOPES:
        if report := examine_scope(agent, scope, site, home):
            if not report.problems:
                return report
            failed.append(report)
    missing = f"no hook is installed: run `callwall hook install {agent} --user`"
    return failed[0] if failed else Report(agent, None, None, [missing], [])


def examine_scope(agent: str, scope: Scope, site: Site, home: str | None = None) -> Report | None:
    """None where no hook is installed. With `home`, callwall's own, the hook is also run."""
    path, limits = (
        site.path(agent, scope),
        [text.format(agent) for *of, text in _LIMITS if of[0] == agent and scope in of[1]],
    )
    try:
        edit = site.open(agent, scope)
        if not (hook := find_hook(edit, agent, EVENTS[agent][0])):
            return None
        problems = [*switched_off(agent, scope, site), *_untrusted(agent, scope, site, edit)]
        problems += _off_in_editor(scope, site) if agent == "copilot" else ()
        companions = site.companions(agent, installed=True) if scope == "managed" else []
    except (UserError, OSError) as error:
        return Report(agent, scope, path, [str(error)], [])
    again = f"run `callwall hook install {agent}{'' if scope == 'project' else f' --{scope}'}` again"
    hooks = {event: find_hook(edit, agent, event) for event in EVENTS[agent]}
    weaknesses = (weakness for each in hooks.values() if each for weakness in _weaknesses(agent, each))
    problems += [f"{weakness}: {again}" for weakness in dict.fromkeys(weaknesses)]
    if "--mcp-apart" in hook.words and not hooks.get("beforeMCPExecution"):
        problems.append(f"MCP calls are left to a `beforeMCPExecution` hook, which is missing: {again}")
    if "altered" in hook.entry:
        problems.append(f"the plugin differs from this version's: {again}")
    problems += [f"{each.path} lacks what the hook needs: {again}" for each in companions if each.changed]
    if home and (fault := _silence(agent, hook.words, path, home)):
        problems.append(f"{fault.rstrip('.')}. Fix that, or {again}")
    elif home and (policy := read_options(agent, _options(hook.words)).policy) and _only_watches(site.project / policy):
        limits.append(f"{policy} is in shadow mode, so its rules stop nothing")
    if not all(hooks.values()):
        limits.append(f"prompts and results are not judged: {again}")
    return Report(agent, scope, path, problems, limits)


def _options(words: list[str]) -> list[str]:
    return words[words.index("hook") + 2 :] if "hook" in words else []


def _only_watches(policy: Path) -> bool:
    with suppress(UserError, OSError):
        return load_document(str(policy)).shadow_mode
    return False


def _weaknesses(agent: str, hook: Hook) -> Iterator[str]:
    """What was changed in its settings so that the agent would not wait for it, or not always ask."""
    if hook.entry.get("matcher") not in (None, "", "*", ".*"):
        yield "its `matcher` leaves tools out"
    yield from (f"with `{name}` it does not stop every call" for name in _LOOSENING if hook.handler.get(name))
    if hook.handler.get("type", "command") != "command":
        yield "its `type` is not `command`"
    limit = hook.handler.get("timeoutSec", hook.handler.get("timeout"))
    with suppress(UserError):  # running it finds what is wrong with its words
        usage = read_options(agent, _options(hook.words))
        needed = DECIDING_SECONDS + (usage.wait if usage.on_hold == "wait" else 0)
        if isinstance(limit, int | float) and limit <= needed * (1000 if agent == "gemini" else 1):
            yield f"its timeout is within the {needed:g} seconds that it may take, after which the call would run"


def _off_in_editor(scope: Scope, site: Site) -> Iterator[str]:
    path, settings = site.project / EDITOR_SETTINGS, {}
    with suppress(OSError, ValueError, RecursionError):  # VS Code lets a key be repeated, which `_setting` does not
        settings = json.loads(plain_json(path.read_text(encoding="utf-8-sig")))
    if not isinstance(settings, dict):
        return
    if settings.get("chat.useHooks") is False:
        yield f"`chat.useHooks` in {path} switches all hooks off in VS Code: remove it"
    ours, places = {"project": ".github/hooks", "user": "~/.copilot/hooks"}, settings.get("chat.hookFilesLocations")
    if isinstance(places, dict) and places.get(ours.get(scope)) is False:
        yield f"`chat.hookFilesLocations` in {path} leaves {ours[scope]} out in VS Code: remove that"


def _setting(path: Path, *keys: str) -> Any:
    value: Any = SettingsEdit.open(path).settings
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def switched_off(agent: str, scope: Scope, site: Site) -> Iterator[str]:
    """Raises UserError for settings that cannot be read."""
    user, project, managed = (site.directory(agent, each) for each in ("user", "project", "managed"))
    own = site.open(agent, scope)
    if agent in ("claude-code", "codex", "copilot") and plain_json(own.text) != own.text:
        yield f"{own.path} has a comment or a trailing comma, so {AGENTS[agent].title} may skip it: remove that"
    ours = [user / "settings.json", project / "settings.json"] if scope != "managed" else []
    switches: list[tuple[list[Path], str, bool]] = []
    if agent == "claude-code":
        admins = [managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))]
        local = [project / "settings.local.json"] if ours else []
        switches = [([*admins, *ours, *local], "disableAllHooks", True)]
        switches += [(admins, "allowManagedHooksOnly", True)] if ours else []
    elif agent == "codex":
        pins = managed / "requirements.toml"
        files = [pins, *(each / "config.toml" for each in (managed, user, project))]
        switches = [] if _setting(pins, "features", "hooks") is True else [(files, "features.hooks", False)]
        switches += [([pins], "allow_managed_hooks_only", True)] if ours else []
    elif agent == "gemini":
        files = [managed / "settings.json", *ours]
        if not ours and not site.root and Path(os.environ.get(_GEMINI_MOVES) or own.path) != own.path:
            yield f"{_GEMINI_MOVES} has Gemini CLI read other settings in the place of the managed ones: unset it"
        files = [] if _setting(files[0], "hooksConfig", "enabled") is True else files
        switches = [(files, "hooksConfig.enabled", False), (files, "hooks.enabled", False)]
        hook = find_hook(own, agent, EVENTS[agent][0])
        for path in (each / "settings.json" for each in (managed, user, project)):
            disabled = _setting(path, "hooksConfig", "disabled")
            if (
                hook
                and isinstance(disabled, list)
                and hook.handler.get("name", hook.handler.get("command")) in disabled
            ):
                yield f"`hooksConfig.disabled` in {path} names the hook: take it off that list"
    elif agent == "copilot" and ours:
        shared = (project / "copilot", site.directory("claude-code", "project"))
        files = [each / name for each in shared for name in ("settings.json", "settings.local.json")]
        switches = [([own.path, user / "settings.json", user / "config.json", *files], "disableAllHooks", True)]
    for paths, name, value in switches:
        for path in paths:
            if _setting(path, *name.split(".")) is value:
                yield f"`{name}` in {path} switches all hooks off: remove it"


def _untrusted(agent: str, scope: Scope, site: Site, edit: SettingsEdit) -> Iterator[str]:
    user, here = site.directory(agent, "user"), site.project.resolve()
    above = [here, *here.parents]
    trust = f"{AGENTS[agent].title} runs this hook only in a trusted folder: start it here, and trust the folder"
    if agent == "codex" and scope != "managed":
        config = user / "config.toml"
        levels = (_setting(config, "projects", str(each), "trust_level") for each in above)
        if scope == "project" and next(filter(None, levels), None) != "trusted":
            yield trust
        if not all(_codex_runs(edit, event, config) for event in EVENTS[agent]):
            yield "Codex skips a new or changed hook: open /hooks in Codex, and trust and enable each of callwall's"
    elif agent == "copilot" and scope == "project":
        lists = (_setting(user / "config.json", name) for name in ("trustedFolders", "trusted_folders"))
        if not any(Path(str(each)) in above for folders in lists if isinstance(folders, list) for each in folders):
            yield f"{trust}; or install with --user"
    elif agent == "gemini" and (scope == "project" or here != Path.home().resolve()):
        files = (site.directory(agent, "managed") / "settings.json", user / "settings.json")
        stated = (_setting(path, "security", "folderTrust", "enabled") for path in files)
        if next((each for each in stated if each is not None), True) and not _gemini_trusts(user, above):
            yield trust


def _gemini_trusts(user: Path, above: list[Path]) -> bool:
    if (stated := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
        return stated == "true"
    rules = sorted(_setting(user / "trustedFolders.json").items(), key=lambda rule: -len(rule[0]))
    levels = (
        level for at, level in rules if (Path(at).parent if level == "TRUST_PARENT" else Path(at)).resolve() in above
    )
    return next(levels, None) in ("TRUST_FOLDER", "TRUST_PARENT")


def _codex_runs(edit: SettingsEdit, event: str, config: Path) -> bool:
    if not (hook := find_hook(edit, "codex", event)):
        return True
    state = "hooks", "state", f"{edit.path}:{_snake_case(event)}:{hook.position[0]}:{hook.position[1]}"
    trusted = _setting(config, *state, "trusted_hash") == codex_hook_hash(hook, event)
    return trusted and _setting(config, *state, "enabled") is not False


def _snake_case(event: str) -> str:
    return re.sub(r"\B(?=[A-Z])", "_", event).lower()


def codex_hook_hash(hook: Hook, event: str) -> str:
    """What Codex records when its user trusts a hook."""
    handler = {name: hook.handler.get(name) for name in ("type", "command", "timeout")} | {"async": False}
    identity = {**hook.entry, "event_name": _snake_case(event), "hooks": [handler]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"


def _silence(agent: str, words: list[str], settings: Path, home: str) -> str | None:
    """Why the hook gives no decisions, if it does not."""
    options = _options(words)
    launches = (hook_words(agent, []), [sys.executable, "-P", "-m", "callwall", "hook", agent])
    if words not in ([*launch, *options] for launch in launches):
        return "its command was written by hand or by another installation of callwall, so it was not tried"
    try:
        usage = read_options(agent, options)
    except UserError as error:
        return str(error)
    if usage.home and os.path.abspath(os.path.expanduser(usage.home)) != home:
        return f"it keeps its log in {usage.home}, so it was not tried: set CALLWALL_HOME to that"
    if usage.server and not usage.key and usage.key_file != os.path.join(home, key_file_name(agent, settings)):
        return "its key was not saved for these settings, so it was not tried"
    return check_hook(agent, options)


def check_hook(agent: str, options: list[str]) -> str | None:
    """Has the hook load its policy and reach its store or server, and gives the fault. Nothing is logged."""
    payload, environment = (
        json.dumps({"hook_event_name": CHECK_EVENT}).encode(),
        {**os.environ, "CALLWALL_RESIDENT": "0"},
    )
    try:
        done = subprocess.run(
            hook_words(agent, options),
            input=payload,
            env=environment,
            capture_output=True,
            timeout=DECIDING_SECONDS * 2,
        )
        fault: str | None = json.loads(done.stdout)["fault"]
    except subprocess.TimeoutExpired:
        return "the hook does not answer"
    except (ValueError, LookupError):
        return f"the hook cannot run: {(done.stderr or done.stdout).decode(errors='replace').strip()[-300:]}"
    return fault
