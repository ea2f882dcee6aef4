"""What the adapters share: passing the answer that a person gave in the framework on to callwall's own hold."""

from typing import Literal

from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.library.errors import ApprovalPending
from callwall.library.firewall import Firewall

# `ask` uses the framework's approval flow; `wait` pauses the call for a reviewer in callwall.
OnHold = Literal["ask", "wait"]


def asks(on_hold: OnHold) -> bool:
    if on_hold not in ("ask", "wait"):
        raise ValueError(f"on_hold is `ask` or `wait`, not {on_hold!r}")
    return on_hold == "ask"


def record_answer(firewall: Firewall, held: ApprovalPending, approved: bool, framework: str, note: str = "") -> None:
    """Only on the embedded store: an agent key cannot decide a server's holds, so those still need their reviewer."""
    if isinstance(firewall.client, EmbeddedClient):
        firewall.client.review(held.approval_id, approved, f"{framework} approval", note)


def run_id(firewall: Firewall, conversation: object) -> str | None:
    """That of `firewall.run`, else the framework's own id for the conversation."""
    return firewall.current_run[0] or (None if conversation is None else str(conversation))
