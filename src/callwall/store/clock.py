"""What to make of times that disagree, since any node's clock can be wrong for a while, in either direction."""

from callwall.ids import SECOND
from callwall.store.db.database import Transaction

SKEW = 600 * SECOND  # by more than this, one of two clocks is wrong
_WITNESSES = 8


def is_believable(tx: Transaction, workspace: str, at: int) -> bool:
    """Whether the latest events agree that it is no later than this. Then a time beyond it came from a wrong clock."""
    latest = tx.all("SELECT at FROM events WHERE workspace = ? ORDER BY seq DESC LIMIT ?", (workspace, _WITNESSES))
    founded = tx.all("SELECT created_at FROM workspaces WHERE id = ?", (workspace,))
    times: list[int] = sorted([at, *(time for (time,) in latest + founded)])
    return times[(len(times) - 1) // 2] <= at + SKEW
