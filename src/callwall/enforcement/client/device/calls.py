"""A call on an enrolled machine: tightened by its project's policy, and put to the server's reviewers where it must be.

No request is made under the lock. A call that needs the server logs nothing and gives its question instead; it is then
judged again with the answer.
"""

from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from callwall.enforcement.caller import CallerContext
from callwall.enforcement.commit.batch import Batch, Stale
from callwall.enforcement.dry_run import MemoryLedger
from callwall.enforcement.evaluation import Evaluation, Review
from callwall.enforcement.operations import AddressesNeeded, DecideCall
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Entry
from callwall.engine.policy import Policy
from callwall.guards.finding import APPROVAL_LASTS, Finding
from callwall.guards.self_protection import GUARD
from callwall.ids import DAY
from callwall.policy.model import CALL_STAGES, STRICTNESS
from callwall.readers.json_text import canonical_json, write_json
from callwall.store import Store
from callwall.store.history import StoredHistory
from callwall.store.tables import DENIALS, above

if TYPE_CHECKING:
    from callwall.enforcement.devices.messages import HoldAnswer, HoldRequest

DENIAL = "denial"
_POLICY_CAUSES = ("rule", "cap", "default", "guard", "project")
_SUBJECT = ("stage", "severity", "agent", "run_id", "tool", "rule", "guard", "reason", "notes")
_APPROVED = Review("", "approved")


class DeviceCall(DecideCall):
    def __init__(
        self,
        store: Store,
        caller: CallerContext,
        call: Call,
        at: int,
        project: Policy | None,
        answers: "dict[str, HoldAnswer]",
    ) -> None:
        """`answers` are the server's so far, by binding."""
        self._project_policy, self._answers = project, answers
        self._project: Evaluation | None = None
        super().__init__(store, caller, call, at)

    def _evaluate(self, call: Call) -> Evaluation:
        """The project's policy speaks only through findings, so it can raise a verdict and never lower one."""
        self._admitted = call
        if self._project_policy and not self._project:
            self._project = Evaluation(self._project_policy, replace(call, findings=(), self_protected=True))
        if project := self._project:
            asks = call.can_ask and not project.decision.needs_reviewer
            call = replace(call, findings=(*call.findings, *_findings_of(project)), can_ask=asks)
        return super()._evaluate(call)

    def apply(self, batch: Batch) -> Any:
        if batch.chain.epoch != self.caller.configuration.epoch:
            return Stale()
        entry, project = Entry(batch.chain.seq + 1, batch.at), self._project
        if project and project.needs_ledger:
            first = project.decision
            project.conclude(MemoryLedger(self._project_history(batch)), entry, lambda: None)
            if project.decision != first:
                self.evaluation, self._shown, self._binding = self._evaluate(self._admitted), self, None
        evaluation = self.evaluation
        if evaluation.call.method and self._lacks_addresses(batch):
            return AddressesNeeded()
        if evaluation.needs_ledger:
            evaluation.conclude(batch.history, entry, lambda: self.review(batch))
        if self._needs_reviewer() and not evaluation.review:
            if (answer := self._answers.get(self.binding())) is None:
                return self._question("hold", self.binding())
            reason = (
                f"this call needs a reviewer, and none can be asked ({answer.refusal}): {evaluation.decision.reason}"
            )
            evaluation.decision = replace(evaluation.decision, verdict="deny", reason=reason, cause="no_reviewer")
        result = self._deny_or_except(batch, entry) if self._may_have_exception() else self.record(batch)
        decision = evaluation.decision
        counts = decision.goes_ahead or evaluation.learning or (decision.held and evaluation.call.can_ask)
        if project and project.needs_ledger and counts:
            project.conclude(self._project_history(batch), entry, lambda: _APPROVED)
        return result

    def _project_history(self, batch: Batch) -> StoredHistory:
        """Apart from the server's policy's, to which a project must add nothing."""
        days = self.caller.configuration.settings.history_days
        return StoredHistory(self.store, batch.tx, f"{batch.chain.workspace} projects", days)

    def _needs_reviewer(self) -> bool:
        decision, project = self.evaluation.decision, self._project
        return decision.needs_reviewer or bool(decision.held and project and project.decision.needs_reviewer)

    def review(self, batch: Batch) -> Review | None:
        if not self._needs_reviewer():
            return super().review(batch)
        answer = self._answers.get(self.binding())
        return answer.review if answer else None

    def _may_have_exception(self) -> bool:
        """A rule's denial may hide a finding that nothing lifts."""
        evaluation, decision = self.evaluation, self.evaluation.decision
        if decision.verdict != "deny" or decision.reviewed or evaluation.call.stage not in CALL_STAGES:
            return False
        parts = (evaluation.assessment, *evaluation.assessment.aliases, *evaluation.assessment.inner)
        findings = [finding for part in parts for finding in (*part.findings, *part.call.findings)]
        if decision.cause not in _POLICY_CAUSES or any(part.refusal for part in parts):
            return False
        return not any(
            each.cause == GUARD or (each.verdict == "deny" and each.cause not in _POLICY_CAUSES) for each in findings
        )

    def _deny_or_except(self, batch: Batch, entry: Entry) -> Any:
        evaluation, call, denial = self.evaluation, self.evaluation.call, self.evaluation.decision
        # Not bound to the run: the developer may well start the agent again while the request waits.
        exact = call.key, call.agent, call.full_name, call.arguments, call.context or None
        binding = self.store.digest("exception", canonical_json(exact))
        requested = DENIALS.where(batch.tx, binding=binding, requested=1, erase_at=above(batch.at))
        answer = self._answers.get(binding)
        if answer is None and requested.exists():
            return self._question("use", binding)
        review = answer.review if answer else None
        if review and review.state == "approved":
            DENIALS.where(batch.tx, binding=binding).delete()
            evaluation.decision = _excepted(denial, review, evaluation)
            evaluation.count(batch.history, entry, review.id, unsure=False)
            return self._log(batch, evaluation.decision, review)
        outcome = self._log(batch, denial)
        if review:
            state = f"was rejected by {review.reviewer}" if review.state == "rejected" else "still waits for a reviewer"
            advice = f"The request for an exception {state}{review.note and ': '}{review.note}"
        elif answer and answer.refusal:
            advice = f"An exception was requested, and cannot be checked: {answer.refusal}"
        else:
            requested.update(requested=0)
            request = self.store.encrypt(write_json(asdict(self._question("use", binding))), DENIAL)
            row = {"binding": binding, "request_encrypted": request, "erase_at": batch.at + DAY}
            DENIALS.insert(batch.tx, event_id=outcome.event_id, **row)
            advice = f"The user can ask a reviewer to let it run once: `callwall exception {outcome.event_id}`"
        outcome.decision = replace(denial, reason=f"{denial.reason.rstrip('.')}. {advice}")
        return outcome

    def _question(self, purpose: Any, binding: str) -> "HoldRequest":
        from callwall.enforcement.devices.messages import HoldRequest

        decision = self.evaluation.decision
        event, call = self.event(decision), self.evaluation.call
        arguments = decision.arguments if purpose == "hold" else _as_sent(self.evaluation)
        subject: dict[str, Any] = {name: getattr(event, name) for name in _SUBJECT} | {"tool": event.callee}
        fired = decision.fired + (self._project.decision.fired if self._project else ())
        approvers = replace(decision, fired=fired).approvers
        return HoldRequest(purpose, binding, arguments=arguments, context=call.context, approvers=approvers, **subject)


def _as_sent(evaluation: Evaluation) -> Any:
    value = evaluation.assessment.sent.value
    return evaluation.call.arguments if value is None else value


def _excepted(denial: Decision, review: Review, evaluation: Evaluation) -> Decision:
    """It runs as the reviewer saw it, with nothing masked but in the log."""
    reason = f"an exception approved by {review.reviewer}: {denial.reason}"
    allowed = replace(denial, verdict="allow", reason=reason, cause="exception", reviewed=True, public_reason=None)
    return replace(allowed, arguments=_as_sent(evaluation), masked=False)


def _findings_of(project: Evaluation) -> list[Finding]:
    decision, assessment = project.decision, project.assessment
    if STRICTNESS[decision.verdict] < STRICTNESS["sanitize"]:
        return []
    reason = f"the project's policy: {decision.public_reason or decision.reason}"
    if decision.public_reason and APPROVAL_LASTS in decision.reason:
        reason += APPROVAL_LASTS
    maskers = [masker for each in (assessment, *assessment.aliases, *assessment.inner) for masker in each.maskers]
    maskers += [finding.masker for finding in assessment.findings if finding.masker]
    findings = [Finding("sanitize", reason, "project", masker=masker) for masker in maskers]
    if decision.verdict != "sanitize":
        findings.append(Finding(decision.verdict, reason, "project", decision.guard or "", decision.severity, True))
    return findings
