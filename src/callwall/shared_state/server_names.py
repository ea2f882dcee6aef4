"""A server's name in the policy. It has no dot, which would make `server.tool` ambiguous."""

import re
from typing import Any

from callwall.errors import UserError

MAX_SERVER_NAME = 64


class InvalidServerName(UserError):
    code = "invalid_request"


def policy_name(name: str) -> str:
    """As Claude Code spells it in `mcp__server__tool`, so that one rule covers the proxy and the hook."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:MAX_SERVER_NAME] or "_"


def checked_server_name(name: Any) -> str:
    if not isinstance(name, str) or name != policy_name(name):
        raise InvalidServerName(f"a server's name is 1 to {MAX_SERVER_NAME} letters, digits, `-` and `_`")
    return name
