"""How a call meets history: the one flow behind enforcement and dry runs.

A call that a model emits (`response`) pairs with the same call when it runs (`mcp`). The pair counts once.
"""

import hashlib
from collections.abc import Sequence
from typing import Protocol

from callwall.enforcement.floors import Floor
from callwall.engine.assessment import Assessment
from callwall.engine.decision import Decision
from callwall.engine.history import Counted, Entry, History, Increment, NoHistory
from callwall.policy.globs import tool_names
from callwall.readers.json_text import canonical_json

PAIR_MICROSECONDS = 3600 * 1_000_000
_NO_HISTORY = NoHistory()


class Ledger(History, Protocol):
    def add(self, mark: Increment, entry: Entry) -> None: ...

    def open_pair(self, identity: str, counted: Counted, approval_id: str) -> None: ...

    def find_pair(self, identity: str, since: int, series: list[str]) -> tuple[Counted, str] | None: ...

    def close_pair(self, identity: str, position: int) -> None: ...


class Reckoning:
    """`decision` starts as that of a first call. Unless `needs_ledger`, it is final."""

    __slots__ = ("_floors", "_identities", "_pair", "assessment", "decision", "needs_ledger")

    def __init__(self, assessment: Assessment, floors: Sequence[Floor] = ()) -> None:
        self.assessment = assessment
        self._floors = floors
        self._pair: tuple[str, Counted, str] | None = None
        self._identities: tuple[object, str] | None = None
        self.decision = decision = self._finish(_NO_HISTORY, None)
        self.needs_ledger = bool(assessment.reads_history or assessment.marks or decision.verdict == "pending_approval")
        if self.needs_ledger and assessment.call.stage in ("response", "mcp"):
            self._identity()  # large arguments are digested before any lock is taken

    def _finish(self, history: History, counted: Counted | None) -> Decision:
        decision = self.assessment.finish(history, counted)
        for floor in self._floors:
            floor.apply(decision, self.assessment)
        return decision

    def _identity(self) -> str:
        forwarded, call = self.decision.arguments, self.assessment.call
        if self._identities is None or self._identities[0] is not forwarded:
            text = canonical_json((call.key, tool_names(call.tool)[-1], forwarded))
            self._identities = forwarded, hashlib.blake2b(text, digest_size=24).hexdigest()
        return self._identities[1]

    def weigh(self, ledger: Ledger, at: int) -> Decision:
        """The decision in the light of history. Nothing is written."""
        self._pair = None
        if self.assessment.call.stage == "mcp":
            identity, series = self._identity(), [mark.series for mark in self.assessment.marks]
            if found := ledger.find_pair(identity, at - PAIR_MICROSECONDS, series):
                self._pair = identity, *found
        self.decision = self._finish(ledger, self._pair[1] if self._pair else None)
        return self.decision

    @property
    def shared_approval(self) -> str:
        """The approval that this call got when the model emitted it, if any."""
        return self._pair[2] if self._pair else ""

    def count(self, ledger: Ledger, entry: Entry, approval_id: str = "", *, presumed: bool = False) -> None:
        """Records that the call goes ahead. One that is only `presumed` to counts toward limits, and lifts none."""
        marks = self.assessment.marks
        if presumed:
            marks = [mark for mark in marks if not mark.is_prerequisite]
        counted = self._pair[1].amounts if self._pair else {}
        for mark in marks:
            if mark.series not in counted:
                ledger.add(mark, entry)
            elif mark.amount > counted[mark.series]:
                ledger.add(mark._replace(amount=mark.amount - counted[mark.series]), entry)
        if self._pair:
            ledger.close_pair(self._pair[0], self._pair[1].entry.position)
        elif self.assessment.call.stage == "response" and (marks or approval_id):
            ledger.open_pair(self._identity(), Counted(entry, {m.series: m.amount for m in marks}), approval_id)


def release(decision: Decision, why: str) -> None:
    """Turns a held decision into one that goes ahead."""
    decision.verdict = "sanitize" if decision.masked else "allow"
    decision.reason = f"{why}: {decision.reason}"
