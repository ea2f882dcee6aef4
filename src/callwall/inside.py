"""What a process finds inside `callwall run --sandbox`. A file says so, since agents do not pass every variable on."""

import os

DIRECTORY = "/run/callwall-sandbox"
POLICY_LIST = f"{DIRECTORY}/policy-files.json"
HOOKS_HOME = "/run/callwall-hooks"  # for the resident process; absent where no Unix socket can be made
CHANNEL_PORT = 18484
PROXY_PORT = 18485


def in_sandbox() -> bool:
    return os.path.exists(POLICY_LIST)
