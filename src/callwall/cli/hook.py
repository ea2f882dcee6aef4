"""`callwall hook`. Judging a call does not come through here: `cli.main` hands that straight to the hook process."""

import asyncio
import os
import shlex
import sys
from contextlib import closing
from pathlib import Path

import click

from callwall.cli.reporting import say, stacked
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.choice import has_joined
from callwall.errors import UserError
from callwall.hooks.agents import AGENTS
from callwall.hooks.doctor import check_hook, examine_scope, switched_off
from callwall.hooks.installing import Scope, Site, add_hook, key_file_name, remove_hook
from callwall.hooks.start import run_hook
from callwall.hooks.usage import HOLD_MODES, MAX_WAIT_SECONDS
from callwall.policy.load.documents import load_document
from callwall.policy.templates import extension_text
from callwall.settings_files import SettingsEdit
from callwall.store import open_store
from callwall.store.home import home_directory, make_home, write_durably

# Each user's default CALLWALL_HOME, for a hook that all of them share.
_USERS_HOMES = {"darwin": "~/Library/Application Support/callwall", "win32": "~/AppData/Local/callwall"}

_agent = click.argument("agent", type=click.Choice(list(AGENTS)), metavar="AGENT")
_where = stacked(
    click.option("--user", is_flag=True, help="Change your own settings, for every project, not this directory's."),
    click.option("--managed", is_flag=True, help="Change the administrator's settings, which no user can override."),
    click.option(
        "--root",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="With --managed: write below this directory, to build a package or an image.",
    ),
    click.option("--dry-run", is_flag=True, help="Show the change and write nothing."),
)
_server = click.option("--server", metavar="URL", help="Have a callwall server judge, with the key in CALLWALL_KEY.")
_on_hold = click.option(
    "--on-hold",
    type=click.Choice(HOLD_MODES),
    default="ask",
    show_default=True,
    help="A held call: have the agent ask you, where it can; deny it with an approval id; or wait for a reviewer.",
)


@click.group("hook")
def command() -> None:
    """Judge a coding agent's tool calls, through its hooks.

    `callwall hook install claude-code` sets that up for this directory. The agent then runs `callwall hook claude-code`
    before each tool call.
    """


@command.command()
@_agent
@click.option(
    "--policy", metavar="FILE", help="The policy. By default, the joined server's, else the `coding` template."
)
@_server
@click.option("--key", envvar="CALLWALL_KEY", help="The agent key for --server; better given as CALLWALL_KEY.")
@_on_hold
@click.option(
    "--wait",
    type=click.IntRange(0, MAX_WAIT_SECONDS),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long --on-hold wait waits.",
)
@click.option("--joined", is_flag=True, help="With --managed: no policy but that of the server which each user joins.")
@_where
def install(
    agent: str,
    policy: str | None,
    server: str | None,
    key: str | None,
    on_hold: str,
    wait: int,
    joined: bool,
    user: bool,
    managed: bool,
    root: Path | None,
    dry_run: bool,
) -> None:
    """Add the hook to an agent's settings.

    AGENT is claude-code, codex, cursor, gemini, copilot or opencode. Other settings and hooks stay as they are.
    """
    if policy and server:
        raise UserError("give either --policy FILE or --server URL")
    if joined and (policy or server or not managed):
        raise UserError("--joined goes with --managed, and with neither --policy nor --server")
    site, scope = _place(user, managed, root)
    edit = site.open(agent, scope)
    for problem in switched_off(agent, scope, site):
        if str(edit.path) in problem:
            raise UserError(f"{problem}, then try again")
    add_hook(site.open(agent, scope), agent, scope, [], 0, site.platform)  # refuses before anything is written
    edits = [edit, *(site.companions(agent, installed=True) if managed else ())]
    if managed and not root:
        _require_public(sys.executable, __file__, *filter(None, [policy]))
    if managed:
        options = [] if joined else _managed_options(agent, site, policy, server, dry_run)
    elif server:
        options = _server_options(agent, server, key or "", edit.path, dry_run)
    else:
        options = _policy_options(policy, dry_run)
    judge = " and ".join(["the server's policy"] * (joined if managed else has_joined() and not server) + options[1:2])
    options += ["--home", _USERS_HOMES.get(site.platform, "~/.local/share/callwall") if managed else home_directory()]
    options += ["--on-hold", on_hold] if on_hold != "ask" else []
    options += ["--wait", str(wait)] if on_hold == "wait" else []
    if not (dry_run or managed) and (fault := check_hook(agent, options)):
        raise UserError(f"the hook would block every call, so it was not installed: {fault}")
    add_hook(edit, agent, scope, options, wait if on_hold == "wait" else 0, site.platform)
    if not any(each.changed for each in edits):
        say(f"The hook is already in {edit.path}.")
    for each in edits:
        _save(each, dry_run)
    if not dry_run:
        _conclude(agent, scope, site, judge)


def _conclude(agent: str, scope: Scope, site: Site, judge: str) -> None:
    title, report = AGENTS[agent].title, examine_scope(agent, scope, site)
    assert report is not None
    if report.problems:
        say(f"The hook is installed, but {title}'s tool calls are NOT judged yet:")
    elif site.root:
        say(f"The settings are staged in {site.root}. They take effect once they are in the system's own directories.")
    else:
        say(f"Once {title} is restarted, its tool calls are judged by {judge}.")
    for line in [*report.problems, *(f"Note: {limit}" for limit in report.limits)]:
        say(f"  {line}.")
    root = f" --root {shlex.quote(str(site.root))}" if site.root else ""
    undo = f"callwall hook uninstall {agent}{'' if scope == 'project' else f' --{scope}'}{root}"
    say(f"To check: callwall doctor {agent}{root}. To undo: {undo}")


@command.command()
@_agent
@_where
def uninstall(agent: str, user: bool, managed: bool, root: Path | None, dry_run: bool) -> None:
    """Take the hook out of an agent's settings. The policy and the log stay."""
    site, scope = _place(user, managed, root)
    edit = site.open(agent, scope)
    remove_hook(edit, agent)
    if not edit.changed:
        say(f"There is no callwall hook in {edit.path}." + " For your own settings, add --user." * (scope == "project"))
        return
    for each in (*(site.companions(agent, installed=False) if managed else ()), edit):
        _save(each, dry_run)
    if not dry_run:
        say(f"Removed the hook from {edit.path}.")


def _place(user: bool, managed: bool, root: Path | None) -> tuple[Site, Scope]:
    if (user and managed) or (root and not managed):
        raise UserError("give either --user or --managed; --root goes with --managed")
    if managed:
        os.umask(0o022)  # every user must read these files, and Copilot skips one that others can write
    return Site(Path.cwd(), root), "managed" if managed else "user" if user else "project"


def _save(edit: SettingsEdit, dry_run: bool) -> None:
    for line in edit.diff().split("\n") if edit.changed else ():
        say(line)
    if not dry_run and (backup := edit.save()):
        say(f"The earlier settings are kept in {backup}.")


def _require_public(*files: str) -> None:
    """Else the hook would block every call of every other user."""
    paths = (spelling for file in files for spelling in (Path(file).absolute(), Path(file).resolve()))
    for path in (each for last in paths for each in (last, *last.parents) if os.name == "posix"):
        if not path.stat().st_mode & (0o001 if path.is_dir() else 0o004):
            raise UserError(f"other users cannot read {path}: keep callwall and the policy where all of them can")


def _managed_options(agent: str, site: Site, policy: str | None, server: str | None, dry_run: bool) -> list[str]:
    """The policy is the administrator's, and nothing is written to the home of whoever installs."""
    if server:
        raise UserError("--managed takes no --server, since every user could read the key: use --joined")
    if policy:
        load_document(policy)
        return ["--policy", os.path.abspath(policy)]
    path = site.directory(agent, "managed") / "callwall.yaml"
    if path.exists():
        load_document(str(path))
    elif not dry_run:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(extension_text("coding"), encoding="utf-8")
    return ["--policy", str(site._replace(root=None).directory(agent, "managed") / path.name)]


def _policy_options(policy: str | None, dry_run: bool) -> list[str]:
    """A policy or a store that does not work is refused now, not at the agent's first call."""
    if not policy and has_joined():
        return []
    path = os.path.abspath(policy or os.path.join(home_directory(), "coding.yaml"))
    if policy or os.path.exists(path):
        load_document(path)
    if not dry_run:
        open_store().close()
        if not policy:
            write_durably(path, extension_text("coding"), replace=False)
    return ["--policy", path]


def _server_options(agent: str, server: str, key: str, settings: Path, dry_run: bool) -> list[str]:
    """The key goes into callwall's private directory, since a project's settings are often committed."""
    from callwall.enforcement.client.remote import RemoteClient

    with closing(RemoteClient(server, key)) as client:  # refuses a bad URL or a missing key
        try:
            if not dry_run:
                asyncio.run(client.current_epoch())
                client.keep_authorities()
        except Unavailable as error:
            raise UserError(f"nothing was installed: {error}") from None
    path = os.path.join(home_directory(), key_file_name(agent, settings))
    if not dry_run:
        make_home()
        write_durably(path, key.strip(), replace=True)
    return ["--server", server, "--key-file", path]


def _describe(agent: str) -> None:
    @command.command(agent, help=f"Judge the call that {AGENTS[agent].title} gives on standard input.")
    @click.option("--policy", metavar="FILE", help="Judge by this policy, and log to this machine's store.")
    @_server
    @click.option("--key-file", metavar="FILE", help="Read the agent key from this file instead.")
    @click.option("--home", metavar="DIR", help="Stands for CALLWALL_HOME, which the agent may not pass on.")
    @_on_hold
    @click.option("--wait", metavar="SECONDS", help="How long to wait. By default, within the agent's usual timeout.")
    def judge(**options: str | None) -> None:
        run_hook([agent, *(f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value)])


for _name in AGENTS:
    _describe(_name)
