"""Calls on their way into the log: evaluated outside the lock, then concluded, held and sealed under it."""

import hashlib
from typing import Any

from msgspec.structs import replace

from callwall.enforcement.approvals import holds
from callwall.enforcement.caller import CallerContext
from callwall.enforcement.commit.batch import Batch, Stale
from callwall.enforcement.evaluation import Evaluation, Review
from callwall.enforcement.outcome import LinksNeeded, Outcome
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Entry
from callwall.engine.inputs import inputs_of
from callwall.guards.finding import CREDENTIAL_GUARD, fault
from callwall.ids import SECOND
from callwall.notifications.outbox import Notification, Topic
from callwall.readers.arguments import MAX_BYTES, Arguments, RefusedArguments
from callwall.readers.json_text import canonical_json, write_json
from callwall.readers.place import KnownLinks
from callwall.readers.regex import utf8
from callwall.store import Store, new_id
from callwall.store.log.events import Event, caller_facts, rfc3339
from callwall.store.log.redaction import Logged, loggable_name, loggable_text, logged

_NOTHING = Logged("", False, False)
_NOTIFIED_ARGUMENTS = 1500
_SHORT, _MOST_KEPT = 512, 256
_kept: dict[bytes, Logged] = {}


class AddressesNeeded(Exception):
    """A held request is approved, so its name may now be resolved. Nothing is logged or used yet."""


class DecideCall:
    repeat = 0  # tells apart equal calls within one reply
    needs_sync = True

    def __init__(self, store: Store, caller: CallerContext, call: Call, at: int) -> None:
        """Does ahead of the lock what grows with the size of the call."""
        self.store, self.caller, self.at = store, caller, at
        call = caller.admit(call, at)
        if call.context:
            try:
                Arguments(call.context)
            except RefusedArguments as error:
                call.context = None
                call.findings += (fault(f"the context is refused as arguments would be: {error}", cause="refused"),)
        self.evaluation = evaluation = self._evaluate(call)
        if call.place and isinstance(links := call.place.resolve_links, KnownLinks) and links.missing:
            raise LinksNeeded(links.missing)
        context = evaluation.call.context
        self._context = _logged_often(store, context) if context else _NOTHING
        self._shown: Any = self
        self._arguments = self._inputs = _NOTHING
        self._binding: tuple[Any, int, str] | None = None
        self._prepare_event(evaluation.decision)
        if learning := evaluation.learning:
            self._content = _content_details(store, evaluation)
            # Nothing runs on the strength of a prompt or a result, and a power cut would take a local caller with it.
            self.needs_sync = not caller.installation and (learning.is_read or not _is_clean(evaluation))
        if evaluation.decision.verdict == "pending_approval":
            self.binding()

    def _evaluate(self, call: Call) -> Evaluation:
        return Evaluation(self.caller.live.policy, call)

    def apply(self, batch: Batch) -> Any:
        if batch.chain.epoch != self.caller.configuration.epoch:
            return Stale()
        if self.evaluation.call.method and self._lacks_addresses(batch):
            return AddressesNeeded()
        evaluation = self.evaluation
        if not evaluation.needs_ledger:
            return self._log(batch, evaluation.decision)
        evaluation.conclude(batch.history, Entry(batch.chain.seq + 1, batch.at), lambda: self.review(batch))
        return self.record(batch)

    def _lacks_addresses(self, batch: Batch) -> bool:
        evaluation = self.evaluation
        if evaluation.call.addresses or evaluation.call.stage != "egress" or not evaluation.needs_ledger:
            return False
        evaluation.weigh(batch.history)
        review = self.review(batch) if evaluation.decision.held else None
        return review is not None and review.state == "approved"

    def record(self, batch: Batch) -> Outcome:
        """Logs the decision as it was concluded, and uses or opens its hold."""
        evaluation, review = self.evaluation, self.evaluation.review
        if review and review.state == "approved":
            holds.use(batch.chain, review.id)
        elif review and review.state == "pending":
            holds.count_repeat(batch.chain, review.id)
        if review or not evaluation.decision.held or evaluation.call.can_ask:
            return self._log(batch, evaluation.decision, review)
        return self._open_hold(batch, evaluation.decision)

    def review(self, batch: Batch) -> Review | None:
        own = holds.find_bound(batch.chain, self.binding(), batch.at)
        if (own is None or own.state == "pending") and (twin := self._twin()):
            other = holds.find_bound(batch.chain, self._for_approvers(self._bound(twin)), batch.at)
            return other if other and other.state == "rejected" else own
        return own

    def _twin(self) -> Decision | None:
        """This decision as it is where the mask can be applied, or cannot. Only a rejection covers both."""
        decision = self.evaluation.decision
        if decision.masked:
            return replace(decision, arguments=self.evaluation.assessment.sent.value, masked=False)
        if decision.logged is None or decision.logged is decision.arguments:
            return None
        return replace(decision, arguments=decision.logged, masked=True)

    def binding(self) -> str:
        """The digest of all that a reviewer approves."""
        decision = self.evaluation.decision
        if self._binding is None or self._binding[0] is not decision.arguments or self._binding[1] != self.repeat:
            self._binding = decision.arguments, self.repeat, self._bound(decision)
        return self._for_approvers(self._binding[2])

    def _bound(self, decision: Decision) -> str:
        call = self.evaluation.call
        agent = call.agent or call.claimed_agent or ""
        who = self.caller.configuration.workspace, call.key, agent, call.run_id, call.context or None
        tool = call.full_name if call.server else call.tool
        exact = canonical_json((*who, tool, call.destination, self.repeat, *self._substance(decision)))
        return self.store.digest("hold", exact)

    def _for_approvers(self, bound: str) -> str:
        """An approval from before the rule named its approvers does not count."""
        approvers = self.evaluation.decision.approvers
        return bound if approvers is None else self.store.digest("hold", write_json((bound, approvers)))

    def _substance(self, decision: Decision) -> tuple[Any, ...]:
        substance = decision.arguments, self.evaluation.assessment.sent.value if decision.masked else None
        # This approval vouches, so another conversation on the key must not use it.
        call = self.evaluation.call
        return (*substance, call.conversation) if decision.guard == "provenance" and not call.run_id else substance

    def _open_hold(self, batch: Batch, decision: Decision) -> Outcome:
        call = self.evaluation.call
        if not holds.has_room(batch.tx, batch.chain.workspace, call.key, batch.at):
            reason = (
                f"{decision.reason} (denied, since this key is at the limit of {holds.MAX_OPEN_PER_KEY} open holds)"
            )
            return self._log(batch, replace(decision, verdict="deny", reason=reason, cause="hold_limit"))
        outcome = self._log(batch, decision, Review(new_id("apr"), "pending"))
        event = batch.chain.events[-1]
        expires_at = batch.at + self.caller.configuration.settings.hold_seconds * SECOND
        whole = write_json((decision.arguments, call.context))
        holds.open_hold(batch.chain, self.binding(), event, whole, expires_at, decision.approvers)
        if self.evaluation.questioning:
            self.evaluation.questioning.await_review(batch.history.provenance, decision, event.approval_id, batch.at)
        title = f"A call to {event.callee or 'a model'} needs approval"
        path = f"/approvals/{event.approval_id}"
        batch.notify(notification_of("hold", title, event, path, rfc3339(expires_at), decision.approvers))
        return outcome

    def _log(self, batch: Batch, decision: Decision, review: Review | None = None) -> Outcome:
        event, call = self.event(decision), self.evaluation.call
        if review:
            event.approval_id, event.author = review.id, review.reviewer
        batch.chain.append(event)
        self._discover(batch)
        for rule in decision.fired:
            if rule.notify:
                title = f"The rule {rule.name} fired on {event.tool or event.destination or 'a request'}"
                batch.notify(notification_of("rule", title, event, f"/events/{event.event_id}"))
        if event.alert and (alert := credential_alert(event)):
            batch.notify(alert)
        outcome = Outcome(decision, event.event_id, event.seal, event.approval_id or None)
        if decision.verdict == "pending_approval":
            outcome.wait_seconds = self.caller.live.policy.document.hold_wait_seconds
        elif call.addresses and decision.goes_ahead:
            outcome.addresses = call.addresses
        return outcome

    def _discover(self, batch: Batch) -> None:
        call = self.evaluation.call
        if call.stage != "egress" and not self.evaluation.learning:
            batch.discoveries.note(call.tool, call.skill, call.schema)

    def _inputs_read(self) -> dict[str, Any]:
        return inputs_of(self.evaluation.assessment)

    def _prepare_event(self, decision: Decision) -> None:
        shown, sent, given = decision.logged, self.evaluation.assessment.sent, self.evaluation.call.arguments
        if shown is None and isinstance(given, str) and len(given) <= MAX_BYTES:
            shown = given
        if shown is not self._shown:
            self._shown, self._arguments = shown, self._logged(shown, sent.secret_free and shown is sent.value)
            self._inputs = _logged_often(self.store, inputs) if (inputs := self._inputs_read()) else _NOTHING

    def _logged(self, arguments: Any, secret_free: bool) -> Logged:
        return logged(arguments, self.store.digest_value, secret_free=secret_free)

    def event(self, decision: Decision) -> Event:
        self._prepare_event(decision)
        call, live, rule = self.evaluation.call, self.caller.live, decision.deciding_rule
        arguments, context, inputs = self._arguments, self._context, self._inputs
        if self.evaluation.questioning and (answers := self.evaluation.questioning.recorded()):
            inputs = logged(self._inputs_read() | {"provenance": answers}, self.store.digest_value)
        agent = call.agent or call.claimed_agent
        event = Event(
            self.at,
            "decision",
            call.key,
            loggable_name(agent) if agent else "",
            loggable_name(call.run_id) if call.run_id else "",
            call.stage,
            loggable_name(call.tool),
            decision.verdict,
            decision.would_verdict or "",
            loggable_text(decision.reason),
            guard=loggable_name(decision.guard) if decision.guard else "",
            severity=decision.severity or "",
            policy_id=live.id,
            policy_version=live.version,
            cost=call.cost,
            claimed=call.claimed_agent is not None,
            person=self.caller.person and loggable_name(self.caller.person),
            key_name=self.caller.key_name and loggable_name(self.caller.key_name),
            cause=decision.cause,
            shadowed=decision.shadowed,
            masked=decision.masked or decision.logged is not decision.arguments or arguments.masked or context.masked,
            cut=arguments.cut or context.cut or inputs.cut or decision.logged is None,
            arguments=arguments.json,
            context=context.json,
            inputs=inputs.json,
        )
        if rule:
            event.rule = loggable_name(rule.name)
            event.alert = int(rule.alert)
            if rule.notes:
                event.notes = loggable_text(rule.notes)
        if learning := self.evaluation.learning:
            event.details = self._content | ({"made_run_untrusted": True} if learning.taints else {})
            event.alert |= any(finding.guard == "injection" for finding in self.evaluation.assessment.findings)
            event.masked = decision.masked
        if decision.fired and (len(decision.fired) > 1 or decision.fired[0] is not rule):
            event.fired = tuple({loggable_name(other.name): 0 for other in decision.fired if other is not rule})
        if call.skill or call.call_id:
            event.server, event.skill, event.call_id = (
                loggable_name(name or "") for name in (call.server, call.skill, call.call_id)
            )
        if call.destination:
            event.destination = loggable_text(call.destination)
            event.addresses = tuple(map(loggable_name, call.addresses[:64]))
            if strays := [loggable_text(each.reason) for each in call.findings if each.guard == CREDENTIAL_GUARD]:
                event.alert = 1
                event.details = {"findings": [{"guard": CREDENTIAL_GUARD, "reason": reason} for reason in strays]}
        return event


def _is_clean(evaluation: Evaluation) -> bool:
    return not (evaluation.decision.fired or evaluation.assessment.findings or evaluation.call.findings)


def _logged_often(store: Store, value: dict[str, Any]) -> Logged:
    """For a context or inputs, which one caller repeats with each call."""
    if len(data := write_json(value)) > _SHORT:  # what is longer may be cut, and so hold a digest of this store's
        return logged(value, store.digest_value)
    if (known := _kept.get(data)) is None:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        known = _kept[data] = logged(value, store.digest_value)
    return known


def _content_details(store: Store, evaluation: Evaluation) -> dict[str, Any]:
    """All that the log keeps of a prompt or a result."""
    call = evaluation.call
    details: dict[str, Any] = {}
    if not evaluation.assessment.refusal:
        content = call.text if call.stage == "prompt" else call.result
        data = utf8(content) if isinstance(content, str) else write_json(content)
        details = {"size": len(data), "digest": store.digest("content", hashlib.sha256(data).digest())}
    if call.prompt_kind != "user":
        details["prompt_kind"] = call.prompt_kind
    if findings := evaluation.assessment.findings:
        details["findings"] = [{"guard": finding.guard, "reason": finding.reason} for finding in findings]
    return details


def credential_alert(event: Event) -> Notification | None:
    if event.stage != "egress" or not event.details:
        return None
    title = "A credential's placeholder was sent where it does not belong"
    why = "; ".join(finding["reason"] for finding in event.details.get("findings", ()))
    return replace(notification_of("credential", title, event, f"/events/{event.event_id}"), text=why, severity="high")


def notification_of(
    topic: Topic, title: str, event: Event, path: str, expires: str = "", approvers: list[str] | None = None
) -> Notification:
    texts = event.arguments, event.context if topic == "hold" else ""
    arguments, context = (text[:_NOTIFIED_ARGUMENTS] + "…" * (len(text) > _NOTIFIED_ARGUMENTS) for text in texts)
    whole = (arguments, context) == texts and not (event.masked or event.cut)
    facts = {"Verdict": event.verdict, **caller_facts(event.person, event.key_name, event.agent, event.claimed)}
    facts |= {"Machine": event.machine, "Run": event.run_id, "Rule": event.rule, "Destination": event.destination}
    facts |= {"Approvers": ", ".join(approvers or ()), "Expires": expires}
    facts |= {"Arguments": "" if event.stage == "egress" and arguments == "{}" else arguments, "Context": context}
    names = ("event_id", "approval_id", "tool", "stage", "agent", "run_id", "verdict", "would_verdict", "rule", "guard")
    data = {name: getattr(event, name) or None for name in (*names, "person", "key_id", "key_name")}
    data |= {"claimed": event.claimed, "expires_at": expires or None}
    subject = event.approval_id if topic == "hold" else ""
    return Notification(
        topic, title, event.reason, facts, path, event.severity or None, subject, data=data, whole=whole
    )
