"""Logs made by real enforcement, and the command line in a process of its own."""

import json
import subprocess
import sys

from callwall.enforcement.service import DecisionService
from callwall.engine.call import read_call
from callwall.engine.policy import Policy
from callwall.store import now
from tests.support.enforcing import PolicyClient


class Recorder:
    """Makes calls under a policy, at the time in `at`."""

    def __init__(self, store, policy=(), agent=None):
        self.at = now()
        self.gate = PolicyClient(DecisionService(store, clock=lambda: self.at), Policy.from_dict(policy), agent)

    def call(self, tool, arguments=None, **fields):
        return self.gate.decide(read_call({"tool": tool, "arguments": arguments, **fields}))


def callwall(*words, stdin=None, cwd=None):
    command = [sys.executable, "-m", "callwall", *map(str, words)]
    return subprocess.run(command, input=stdin or "", capture_output=True, text=True, cwd=cwd)


def json_lines(*calls):
    return "".join(json.dumps(call) + "\n" for call in calls)
