"""The ways in which enforcement gives no decision."""

from callwall.enforcement.client import Unavailable
from callwall.errors import UserError


class Overloaded(Unavailable):
    def __init__(self, limit: int) -> None:
        super().__init__(f"more than {limit} calls are waiting to be logged; try again shortly")


class KeyRevoked(Unavailable):
    def __init__(self) -> None:
        super().__init__("this agent key has been revoked")


class UnknownHold(UserError):
    def __init__(self, hold_id: str) -> None:
        super().__init__(f"there is no hold `{hold_id[:80]}`")
