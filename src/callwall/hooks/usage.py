"""The words after `callwall hook AGENT`. Read without click, which would double the time that a hook takes."""

from msgspec import Struct

from callwall.errors import UserError
from callwall.hooks.agents import AGENTS
from callwall.hooks.client import DECIDING_SECONDS

HOLD_MODES = ("ask", "deny", "wait")
MAX_WAIT_SECONDS = 3600


class HookOptions(Struct):
    agent: str
    policy: str | None = None
    server: str | None = None
    key: str | None = None
    key_file: str | None = None
    home: str | None = None
    on_hold: str = "ask"
    wait: float = 0
    scope: str | None = None  # only tells one installed hook from another
    mcp_apart: bool = False


def read_options(agent: str, words: list[str]) -> HookOptions:
    usage = HookOptions(agent, wait=AGENTS[agent].timeout - DECIDING_SECONDS - 2)
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if word == "--mcp-apart":
            usage.mcp_apart = True
            continue
        if option not in ("--policy", "--server", "--key", "--key-file", "--home", "--on-hold", "--wait", "--scope"):
            raise UserError(f"the hook has no option `{option}`; see `callwall hook {agent} --help`")
        value = value if equals else next(remaining, "")
        if not value:
            raise UserError(f"`{option}` needs a value")
        setattr(usage, option[2:].replace("-", "_"), _seconds(value) if option == "--wait" else value)
    if usage.policy and usage.server:
        raise UserError("give the hook either --policy FILE or --server URL")
    if usage.on_hold not in HOLD_MODES:
        raise UserError(f"`--on-hold` must be one of {', '.join(HOLD_MODES)}")
    return usage


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = -1
    if not 0 <= seconds <= MAX_WAIT_SECONDS:
        raise UserError(f"`--wait` must be a number of seconds from 0 to {MAX_WAIT_SECONDS}")
    return seconds
