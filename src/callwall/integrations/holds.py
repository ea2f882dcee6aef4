"""What the adapters share: passing the answer that a person gave in the framework on to callwall's own hold."""

import asyncio
from collections.abc import Callable
from typing import Literal
from weakref import WeakKeyDictionary

from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.library.errors import ApprovalPending
from callwall.library.firewall import Firewall

# `ask` uses the framework's approval flow; `wait` pauses the call for a reviewer in callwall.
OnHold = Literal["ask", "wait"]

_MAX_ASKED = 1000  # as many holds as can be open
_asked: WeakKeyDictionary[Firewall, dict[tuple[object, str, str], ApprovalPending | None]] = WeakKeyDictionary()


def asks(on_hold: OnHold) -> bool:
    if on_hold not in ("ask", "wait"):
        raise ValueError(f"on_hold is `ask` or `wait`, not {on_hold!r}")
    return on_hold == "ask"


def record_answer(firewall: Firewall, held: ApprovalPending, approved: bool, framework: str, note: str = "") -> None:
    """Only on the embedded store: an agent key cannot decide a server's holds, so those still need their reviewer."""
    if isinstance(firewall.client, EmbeddedClient):
        firewall.client.review(held.approval_id, approved, f"{framework} approval", note)


def note_asked(firewall: Firewall, run: object, tool: str, call_id: str, held: ApprovalPending) -> None:
    """For a framework that never comes back to a call that its user rejects."""
    asked, key = _asked.setdefault(firewall, {}), (run, tool, call_id)
    known = asked.get(key, held)
    # Some providers number their calls from zero, and one run's rejection must not close another's hold.
    asked[key] = held if known and known.approval_id == held.approval_id else None
    if len(asked) > _MAX_ASKED:
        del asked[next(iter(asked))]


async def record_rejections(
    firewall: Firewall, run: object, answer_to: Callable[[str, str], bool | None], framework: str
) -> None:
    """`answer_to` says whether the user approved a tool's call of that id, or None if they have not answered."""
    asked = _asked.get(firewall, {})
    for key in [key for key in list(asked) if key[0] == run]:
        approved = answer_to(*key[1:])
        if approved is not None and (held := asked.pop(key, None)) and not approved:
            await asyncio.to_thread(record_answer, firewall, held, False, framework)


def run_id(firewall: Firewall, conversation: object) -> str | None:
    """That of `firewall.run`, else the framework's own id for the conversation."""
    return firewall.current_run[0] or (None if conversation is None else str(conversation))
