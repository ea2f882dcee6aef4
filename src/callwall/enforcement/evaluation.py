"""How a call meets history and its reviewer: the one flow behind enforcement, dry runs and replay. No I/O of its own.

A call that a model emits (`response`) pairs with the same call when it runs (`mcp`). The pair counts once, and needs
one approval if both halves are of the same run, agent and context.
"""

import hashlib
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec.structs import replace

from callwall.enforcement.outcome import HoldState
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Counted, Entry, History, Increment, NoHistory, Pair
from callwall.engine.policy import Policy
from callwall.policy.model import CONTENT_STAGES
from callwall.readers.json_text import canonical_json
from callwall.readers.place import STATED

if TYPE_CHECKING:
    from callwall.enforcement.provenance import Learning, Questioning
    from callwall.engine.provenance.record import Record

PAIR_MICROSECONDS = 3600 * 1_000_000
_LARGE = 4096
_NO_HISTORY = NoHistory()


class Ledger(History, Protocol):
    """History that can be added to."""

    @property
    def provenance(self) -> "Record": ...

    def add(self, mark: Increment, entry: Entry) -> None: ...

    def open_pair(self, identity: str, pair: Pair, scopes: Collection[str]) -> None: ...

    def find_pair(self, identity: str, since: int, series: list[str], scopes: Callable[[], list[str]]) -> Pair | None:
        """The oldest. One that has an approval is found only under one of the scopes that it was opened with."""

    def close_pair(self, identity: str, position: int) -> None: ...


class Review(NamedTuple):
    """The hold that a call is bound to."""

    id: str
    state: HoldState
    reviewer: str = ""
    note: str = ""


class Evaluation:
    """`decision` starts as that of a first call. Unless `needs_ledger`, it is final."""

    __slots__ = (
        "_identity",
        "_pair",
        "_weighs",
        "assessment",
        "call",
        "decision",
        "learning",
        "needs_ledger",
        "questioning",
        "review",
    )

    def __init__(self, policy: Policy, call: Call, trace: bool = False) -> None:
        self.assessment = assessment = policy.assess(call, trace)
        self.call = assessment.call
        self.review: Review | None = None
        self._pair: Pair | None = None
        self._identity: tuple[object, str] | None = None
        self.learning: Learning | None = None
        self.questioning: Questioning | None = None
        if (assessment.inquiry or assessment.aliases or assessment.inner) and assessment.inquiries:
            from callwall.enforcement import provenance

            self.questioning = provenance.Questioning(assessment)
        self.decision = decision = assessment.finish(_NO_HISTORY)
        self.needs_ledger = bool(assessment.reads_history or assessment.marks or decision.verdict == "pending_approval")
        self._weighs = self.needs_ledger
        if call.stage in CONTENT_STAGES:
            from callwall.enforcement import provenance

            self.learning = provenance.Learning(assessment, decision, policy.watcher)
            self.needs_ledger = bool(self.learning.lesson)
        elif self.questioning:
            self.needs_ledger = True
        if call.stage in ("response", "mcp") and (
            self._weighs or (self.questioning and len(assessment.sent.joined) > _LARGE)
        ):
            self._pair_identity()  # large arguments are digested before any lock is taken

    def conclude(
        self, ledger: Ledger, entry: Entry, find_review: Callable[[], Review | None], *, presume: bool = False
    ) -> None:
        """Weighs the call, applies its reviewer's answer, and counts it if it goes ahead. Sets `decision` and `review`.

        With `presume`, or where the agent asks its own user, a call that is still held counts too.
        """
        if self.learning:
            self.learning.teach(ledger.provenance, entry.at)
            return
        questioning = self.questioning
        if questioning and not questioning.recall(ledger.provenance) and not (self._weighs or presume):
            return
        self.weigh(ledger)
        review = None
        if self.decision.held:
            self.call.can_ask &= not self.decision.needs_reviewer
            if self._pair and self._pair.approval_id and self._approvers_agree(ledger, self._pair):
                review = Review(self._pair.approval_id, "used")
            elif (found := find_review()) and (found.state == "rejected" or not self.call.can_ask):
                review = found  # an agent that asks its own user needs no approval, but cannot undo a rejection
            if not review and questioning and questioning.accept_approvals(ledger.provenance, entry.at):
                self.weigh(ledger)
            self.decision = _reviewed(self.decision, review) if review else self.decision
        if questioning:
            questioning.teach(ledger.provenance, self.decision, entry)
        if self.decision.goes_ahead or (self.decision.held and (presume or self.call.can_ask)):
            self.count(ledger, entry, review.id if review else "", unsure=self.call.can_ask and self.decision.held)
        self.review = review

    def weigh(self, ledger: Ledger) -> None:
        """Sets `decision` in the light of history. Nothing is written."""
        call, self._pair = self.call, None
        if call.stage == "mcp":
            assert call.at is not None
            series = [mark.series for mark in self.assessment.marks]
            self._pair = ledger.find_pair(
                self._pair_identity(), call.at - PAIR_MICROSECONDS, series, lambda: _scopes(call)
            )
        self.decision = self.assessment.finish(ledger, self._pair.counted if self._pair else None)

    def _approvers_agree(self, ledger: Ledger, pair: Pair) -> bool:
        """Whether the approval of the first half was given under the approvers that the second half needs."""
        if (approvers := self.decision.approvers) is None:
            return True
        since = pair.counted.entry.at
        found = ledger.find_pair(self._pair_identity(), since, [], lambda: _under(approvers, _scopes(self.call)))
        return found is not None and found.approval_id == pair.approval_id

    def _pair_identity(self) -> str:
        forwarded = self.decision.arguments
        if self._identity is None or self._identity[0] is not forwarded:
            text = canonical_json((self.call.key, self.call.full_name, forwarded))
            self._identity = forwarded, hashlib.blake2b(text, digest_size=24).hexdigest()
        return self._identity[1]

    def count(self, ledger: Ledger, entry: Entry, approval_id: str, *, unsure: bool) -> None:
        """A call that may not have gone ahead counts toward limits, and lifts none."""
        marks = [mark for mark in self.assessment.marks if not (unsure and mark.is_prerequisite)]
        counted = self._pair.counted.amounts if self._pair else {}
        for mark in marks:
            if mark.series not in counted:
                ledger.add(mark, entry)
            elif mark.amount > counted[mark.series]:
                ledger.add(mark._replace(amount=mark.amount - counted[mark.series]), entry)
        if self._pair:
            ledger.close_pair(self._pair_identity(), self._pair.counted.entry.position)
        elif self.call.stage == "response" and (marks or approval_id):
            pair = Pair(Counted(entry, {mark.series: mark.amount for mark in marks}), approval_id)
            scopes = _scopes(self.call) if approval_id else []
            ledger.open_pair(self._pair_identity(), pair, scopes + _under(self.decision.approvers, scopes))


def _scopes(call: Call) -> list[str]:
    """For whom the first half of a pair was approved, or whose approval the second half may share.

    Only the second half knows its directories. It may also know an agent or a run where the first did not, and a run
    that its entry point made up says nothing.
    """
    agent, run = call.agent or call.claimed_agent, call.run_id
    context = {name: value for name, value in (call.context or {}).items() if name not in STATED}
    agents: list[str | None] = [agent]
    runs: list[str | bool | None] = [run, True]  # True stands for any run
    if call.stage == "mcp":
        agents, runs = [agent, None], [True if call.run_made_up else run, None]
    return [canonical_json((agent, run, context)).decode() for agent in agents for run in runs]


def _under(approvers: list[str] | None, scopes: list[str]) -> list[str]:
    return [f"{scope} {approvers}" for scope in scopes] if approvers else []


def _reviewed(decision: Decision, review: Review) -> Decision:
    if review.state == "pending":
        return decision
    if review.state == "rejected":
        by, note = f"rejected by {review.reviewer}: ", review.note
        public = decision.public_reason and by + (note or decision.public_reason)
        return replace(
            decision, verdict="deny", reason=by + (note or decision.reason), public_reason=public, reviewed=True
        )
    by = f"approved by {review.reviewer}" if review.state == "approved" else "approved when the model made the call"
    verdict = "sanitize" if decision.masked else "allow"
    return replace(decision, verdict=verdict, reason=f"{by}: {decision.reason}", reviewed=True)
