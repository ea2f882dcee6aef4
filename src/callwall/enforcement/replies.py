"""The calls of one model reply, decided as a whole."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from callwall.enforcement.caller import CallerContext
from callwall.enforcement.commit.batch import Batch, Stale
from callwall.enforcement.dry_run import FIRST_POSITION, MemoryLedger
from callwall.enforcement.evaluation import Review
from callwall.enforcement.operations import DecideCall
from callwall.enforcement.outcome import Outcome
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Entry
from callwall.guards.finding import fault
from callwall.store import Store


class DecideTogether:
    """Calls that reach the agent together: while one is held, none goes ahead and no approval is used.

    The calls of one group are parts of a single call, so if one of them is denied, all are.
    """

    def __init__(self, store: Store, caller: CallerContext, groups: Sequence[Sequence[Call]], at: int) -> None:
        self.caller = caller
        self._groups = [[DecideCall(store, caller, call, at) for call in group] for group in groups]
        self._calls = [call for group in self._groups for call in group]

    def apply(self, batch: Batch) -> list[Outcome] | Stale:
        if batch.chain.epoch != self.caller.configuration.epoch:
            return Stale()
        wrapped = len(self._calls) > len(self._groups)
        if wrapped or (len(self._calls) > 1 and any(call.evaluation.needs_ledger for call in self._calls)):
            self._rehearse(batch)
            if wrapped and self._deny_groups():
                self._rehearse(batch)
            if any(call.evaluation.decision.held for call in self._calls):
                return self._withhold(batch)
        return [call.apply(batch) for call in self._calls]

    def _rehearse(self, batch: Batch) -> None:
        """Sets each call's decision, supposing that those before it go ahead."""
        ledger, seen = MemoryLedger(batch.history), Counter[str]()

        def review() -> Review | None:
            call.repeat = 0
            call.repeat = seen[binding := call.binding()]
            seen[binding] += 1
            return call.review(batch)

        for position, call in enumerate(self._calls, FIRST_POSITION):
            call.evaluation.conclude(ledger, Entry(position, batch.at), review, presume=True)

    def _deny_groups(self) -> bool:
        changed = False
        for group in self._groups:
            denials = [call.evaluation.decision for call in group if call.evaluation.decision.verdict == "deny"]
            if denials and len(group) > 1:
                why = denials[0].public_reason or denials[0].reason
                for call in group:
                    call.evaluation.call.findings += (fault(f"a call that is wrapped with this one is denied: {why}"),)
                changed = True
        return changed

    def _withhold(self, batch: Batch) -> list[Outcome]:
        """Only the calls that are stopped are logged. The others are judged when the reply comes again."""
        for evaluation in (call.evaluation for call in self._calls if call.evaluation.assessment.reads_history):
            together, alone = evaluation.decision, evaluation.assessment.finish(batch.history)
            verdict = "pending_approval" if together.reviewed else together.verdict
            if (alone.verdict, alone.would_verdict) != (verdict, together.would_verdict):
                evaluation.decision = replace(together, cause="reply")
        stopped = {call: call.record(batch) for call in self._calls if not call.evaluation.decision.goes_ahead}
        first = max(stopped.values(), key=lambda outcome: outcome.decision.held)
        reason = f"another call of this reply is stopped: {first.decision.public_reason or first.decision.reason}"
        waits = replace(first, decision=Decision(first.decision.verdict, reason, first.decision.cause))
        return [stopped.get(call, waits) for call in self._calls]
