"""The client inside `callwall run --sandbox`, which has no store: the callwall outside decides, and logs."""

import os
import socket
from typing import Any

import msgspec
from msgspec.structs import replace

from callwall.enforcement.client import Outcome, Unavailable
from callwall.enforcement.client.remote import RemoteClient
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.guards.finding import Finding
from callwall.inside import CHANNEL_PORT, POLICY_LIST
from callwall.machine import LocalInstallation
from callwall.policy.model import CONTENT_STAGES
from callwall.readers.json_text import read_json, write_json
from callwall.store.home import home_directory


def own_policy(path: str) -> Policy | None:
    """None for the sandbox's own, and for one in callwall's home, for which the sandbox's stands in."""
    real = os.path.realpath(path)
    if [real] == _sandbox_files()[:1] or real.startswith(os.path.join(os.path.realpath(home_directory()), "")):
        return None
    return Policy.load(path)


def _sandbox_files() -> list[str]:
    with open(POLICY_LIST, "rb") as file:
        return msgspec.json.decode(file.read(), type=list[str])


class SandboxedClient(RemoteClient):
    """`own` is a policy that the caller would have used outside. It can tighten the sandbox's, and never loosen it."""

    def __init__(self, own: Policy | None, agent: str | None = None) -> None:
        super().__init__(f"http://127.0.0.1:{CHANNEL_PORT}", "none")
        files, own_files = _sandbox_files(), own.document.files if own else ()
        self._own = None if own_files and list(map(os.path.realpath, own_files)) == files else own
        if self._own and self._own.keeps_history:
            raise UserError(
                "this policy has rules on history or provenance, and a sandbox keeps those only for its own policy: "
                "give the same file to `callwall run --sandbox --policy`"
            )
        self._agent, self._installation = agent, LocalInstallation([*files, *own_files])

    def decide(self, call: Call) -> Outcome:
        call = replace(call, agent=call.agent or self._agent)
        if self._own is None:
            return super().decide(call)
        own, field = self._own.decide(call), "result" if call.stage in CONTENT_STAGES else "arguments"
        if not own.goes_ahead:
            finding = Finding(own.verdict, own.public_reason or own.reason, "caller", own.guard or "", enforced=True)
            call = replace(call.with_finding(finding), can_ask=call.can_ask and not own.needs_reviewer)
        if not own.masked:
            return super().decide(call)
        masked = getattr(own, field)
        outcome = super().decide(replace(call, **{"text" if call.stage == "prompt" else field: masked}))
        if outcome.decision.verdict != "deny" and not outcome.decision.masked:
            outcome.decision = replace(outcome.decision, masked=True, **{field: masked})
        return outcome

    def request(self, method: str, path: str, body: Any = None, *, wait: float = 0) -> tuple[int, Any]:
        message = write_json([f"{method} {path}", body or {}])
        try:
            with socket.create_connection(("127.0.0.1", CHANNEL_PORT), self._timeout + wait) as connection:
                connection.sendall(len(message).to_bytes(4) + message)
                status, payload = read_json(b"".join(iter(lambda: connection.recv(1 << 20), b"")))
        except (OSError, ValueError) as error:
            raise Unavailable(f"the callwall outside this sandbox gave no answer: {error}") from None
        return status, payload
