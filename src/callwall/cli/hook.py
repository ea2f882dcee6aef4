"""`callwall hook`. Judging a call does not come through here: `cli.main` hands that straight to the hook process."""

import hashlib
import os
from pathlib import Path

import click

from callwall.cli.reporting import say
from callwall.enforcement.client.choice import has_joined
from callwall.errors import UserError
from callwall.hooks.agents import AGENTS
from callwall.hooks.installing import add_hook, remove_hook, settings_path, switched_off
from callwall.hooks.process import run_hook
from callwall.hooks.usage import HOLD_MODES, MAX_WAIT_SECONDS
from callwall.policy.load.documents import load_document
from callwall.policy.templates import extension_text
from callwall.settings_files import SettingsEdit
from callwall.store import open_store
from callwall.store.home import home_directory, make_home, write_durably

_NEXT_STEPS = {
    "codex": "Codex skips a hook until you trust it: open /hooks in Codex and do so.",
    "gemini": "Restart Gemini CLI, and trust the hook when it asks.",
}

_agent = click.argument("agent", type=click.Choice(list(AGENTS)), metavar="AGENT")
_user = click.option("--user", is_flag=True, help="Change your own settings, for every project, not this directory's.")
_dry_run = click.option("--dry-run", is_flag=True, help="Show the change and write nothing.")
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
@click.option("--policy", metavar="FILE", help="The policy. By default, the joined server's, else a copy of `coding`.")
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
@_user
@_dry_run
def install(
    agent: str,
    policy: str | None,
    server: str | None,
    key: str | None,
    on_hold: str,
    wait: int,
    user: bool,
    dry_run: bool,
) -> None:
    """Add the hook to an agent's settings.

    AGENT is claude-code, codex, cursor, gemini or copilot. Other settings and hooks stay as they are.
    """
    if policy and server:
        raise UserError("give either --policy FILE or --server URL")
    edit = _open(agent, user)
    if setting := switched_off(edit.settings):
        raise UserError(f"`{setting}` in {edit.path} switches all hooks off: remove it, then try again")
    options = (
        _server_options(agent, server, key or "", edit.path, dry_run) if server else _policy_options(policy, dry_run)
    )
    judge = " and ".join(["the server's policy"] * (has_joined() and not server) + options[1:2])
    options += ["--home", home_directory()]
    options += ["--on-hold", on_hold] if on_hold != "ask" else []
    options += ["--wait", str(wait)] if on_hold == "wait" else []
    add_hook(edit, agent, options, wait if on_hold == "wait" else 0)
    if not edit.changed:
        say(f"The hook is already in {edit.path}.")
    elif _save(edit, dry_run):
        say(f"{AGENTS[agent].title}'s tool calls are judged by {judge}.")
        say(_NEXT_STEPS.get(agent, f"Restart {AGENTS[agent].title} for the hook to take effect."))
        say(f"To undo: callwall hook uninstall {agent}{' --user' * user}")


@command.command()
@_agent
@_user
@_dry_run
def uninstall(agent: str, user: bool, dry_run: bool) -> None:
    """Take the hook out of an agent's settings. The policy and the log stay."""
    edit = _open(agent, user)
    remove_hook(edit, agent)
    if not edit.changed:
        say(f"There is no callwall hook in {edit.path}." + ("" if user else " For your own settings, add --user."))
    elif _save(edit, dry_run):
        say(f"Removed the hook from {edit.path}.")


def _open(agent: str, user: bool) -> SettingsEdit:
    return SettingsEdit.open(settings_path(agent, None if user else Path.cwd()))


def _save(edit: SettingsEdit, dry_run: bool) -> bool:
    for line in edit.diff().split("\n"):
        say(line)
    if not dry_run and (backup := edit.save()):
        say(f"The earlier settings are kept in {backup}.")
    return not dry_run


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

    RemoteClient(server, key).close()  # refuses a bad URL or a missing key
    path = os.path.join(home_directory(), f"{agent}-{hashlib.sha256(bytes(settings)).hexdigest()[:12]}.key")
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
