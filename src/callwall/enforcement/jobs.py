"""One call on its way through enforcement: assessed outside the lock, then weighed, held or released, and logged."""

from typing import Any

from callwall.enforcement.approvals import holds
from callwall.enforcement.caller import CallerContext
from callwall.enforcement.client import Outcome
from callwall.enforcement.commit.batch import Batch, Stale
from callwall.enforcement.evaluation import Ledger, Reckoning, release
from callwall.enforcement.floors import Floor
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Entry
from callwall.ids import SECOND
from callwall.notifications.outbox import Notification, Topic
from callwall.readers.arguments import MAX_BYTES, Arguments, RefusedArguments
from callwall.readers.json_text import canonical_json, write_json
from callwall.store import Store, new_id
from callwall.store.log.events import Event, rfc3339
from callwall.store.log.redaction import Logged, loggable_address, loggable_name, loggable_text, logged

_NOTHING = Logged("", False, False)
_NOTIFICATION_ARGUMENTS = 1500


class Case:
    ask = False  # the agent asks its own user, so a held call opens no hold
    repeat = 0  # tells apart equal calls within one reply

    def __init__(self, store: Store, caller: CallerContext, call: Call, at: int, floor: Floor | None = None) -> None:
        self.store = store
        self.caller = caller
        self.at = at
        call, self.agent, floors = caller.admit(call, at)
        self.call = call
        if floor:
            floors += (floor,)
        self._context = _NOTHING
        if call.context:
            try:
                Arguments(call.context)
                self._context = logged(call.context, store.digest_value)
            except RefusedArguments as error:
                call.context = None
                floors += (Floor("deny", f"the context is refused as arguments would be: {error}"),)
        self.reckoning = Reckoning(caller.live.policy.assess(call), floors)
        self._shown: Any = self
        self._arguments = _NOTHING
        self._binding: tuple[Any, int, str] | None = None
        self._prepare()

    def _prepare(self) -> None:
        """Does ahead of the lock what grows with the size of the call."""
        decision = self.reckoning.decision
        self._logged_arguments(decision)
        if decision.verdict == "pending_approval":
            self.binding(decision)

    def apply(self, batch: Batch) -> Outcome | Stale:
        if batch.chain.epoch != self.caller.configuration.epoch:
            return Stale()
        if self.reckoning.needs_ledger:
            return self.conclude(batch, self.weigh(batch.history))
        return self.log(batch, self.reckoning.decision)

    def weigh(self, ledger: Ledger) -> Decision:
        return self.reckoning.weigh(ledger, self.at)

    def binding(self, decision: Decision) -> str:
        """The digest of all that a reviewer approves."""
        if self._binding is None or self._binding[0] is not decision.arguments or self._binding[1] != self.repeat:
            call = self.call
            who = self.caller.configuration.workspace, call.key, self.agent, call.run_id, call.context or None
            exact = canonical_json((*who, call.tool, call.destination, self.repeat, *self._substance(decision)))
            self._binding = decision.arguments, self.repeat, self.store.digest("hold", exact)
        return self._binding[2]

    def _substance(self, decision: Decision) -> tuple[Any, ...]:
        return decision.arguments, self.reckoning.assessment.sent.value if decision.masked else None

    def conclude(self, batch: Batch, decision: Decision) -> Outcome:
        approval_id = reviewer = ""
        if decision.verdict == "pending_approval":
            if approval_id := self.reckoning.shared_approval:
                release(decision, "approved when the model made the call")
            elif not self.ask:
                hold = holds.find_bound(batch.chain, self.binding(decision), batch.at)
                if hold is None:
                    return self._open_hold(batch, decision)
                approval_id, reviewer = hold.id, hold.reviewer
                if hold.state == "approved":
                    holds.use(batch.chain, hold.id)
                    release(decision, f"approved by {reviewer}")
                elif hold.state == "rejected":
                    decision.verdict = "deny"
                    decision.reason = f"rejected by {reviewer}: {hold.note or decision.reason}"
        if decision.goes_ahead or (self.ask and decision.verdict == "pending_approval"):
            entry = Entry(batch.chain.seq + 1, batch.at)
            self.reckoning.count(batch.history, entry, approval_id, presumed=not decision.goes_ahead)
        return self.log(batch, decision, approval_id, reviewer)

    def _open_hold(self, batch: Batch, decision: Decision) -> Outcome:
        if not holds.has_room(batch.tx, batch.chain.workspace, self.call.key, batch.at):
            decision.verdict = "deny"
            decision.reason += f" (denied, since this key is at the limit of {holds.MAX_OPEN_PER_KEY} open holds)"
            return self.log(batch, decision)
        event = self._seal(batch, decision, new_id("apr"), "")
        expires_at = batch.at + self.caller.configuration.settings.hold_seconds * SECOND
        whole = write_json((decision.arguments, self.call.context))
        holds.open_hold(batch.chain, self.binding(decision), event, whole, expires_at)
        title = f"A call to {event.tool or 'a model'} needs approval"
        batch.notify(_notification("hold", title, event, f"/approvals/{event.approval_id}", rfc3339(expires_at)))
        return self._outcome(batch, decision, event)

    def log(self, batch: Batch, decision: Decision, approval_id: str = "", reviewer: str = "") -> Outcome:
        return self._outcome(batch, decision, self._seal(batch, decision, approval_id, reviewer))

    def _seal(self, batch: Batch, decision: Decision, approval_id: str, reviewer: str) -> Event:
        event = self.event(decision)
        event.approval_id, event.author = approval_id, reviewer
        batch.chain.append(event)
        self._discover(batch)
        return event

    def _discover(self, batch: Batch) -> None:
        if self.call.stage != "egress":
            batch.discoveries.note(self.call.tool, self.call.skill, self.call.schema)

    def _outcome(self, batch: Batch, decision: Decision, event: Event) -> Outcome:
        for rule in decision.fired:
            if rule.notify:
                title = f"The rule {rule.name} fired on {event.tool or event.destination or 'a request'}"
                batch.notify(_notification("rule", title, event, f"/events/{event.event_id}"))
        return Outcome(decision, event.event_id, event.seal, event.approval_id or None)

    def _logged_arguments(self, decision: Decision) -> Logged:
        """What a rule masks stays out of the log as well."""
        shown = decision.arguments
        if shown is None and isinstance(self.call.arguments, str) and len(self.call.arguments) <= MAX_BYTES:
            shown = self.call.arguments
        if shown is not self._shown:
            sent = self.reckoning.assessment.sent
            secret_free = sent.secret_free and shown is sent.value
            self._shown, self._arguments = shown, logged(shown, self.store.digest_value, secret_free=secret_free)
        return self._arguments

    def event(self, decision: Decision) -> Event:
        call, live, rule = self.call, self.caller.live, decision.deciding_rule
        arguments, context = self._logged_arguments(decision), self._context
        event = Event(
            self.at,
            "decision",
            call.key,
            self.agent and loggable_name(self.agent),
            loggable_name(call.run_id) if call.run_id else "",
            call.stage,
            loggable_name(call.tool),
            decision.verdict,
            decision.would_verdict or "",
            loggable_text(decision.reason),
            guard=decision.guard or "",
            severity=decision.severity or "",
            policy_id=live.id,
            policy_version=live.version,
            cost=call.cost,
            claimed=call.agent is None and self.agent != "",
            masked=decision.masked or arguments.masked or context.masked,
            cut=arguments.cut or context.cut or decision.arguments is None,
            arguments=arguments.json,
            context=context.json,
        )
        if rule:
            event.rule = loggable_name(rule.name)
            event.alert = int(rule.alert)
            if rule.notes:
                event.notes = loggable_text(rule.notes)
        if decision.fired and (len(decision.fired) > 1 or decision.fired[0] is not rule):
            event.fired = tuple({loggable_name(other.name): 0 for other in decision.fired if other is not rule})
        if call.skill:
            event.skill = loggable_name(call.skill)
        if call.destination:
            event.destination = loggable_address(call.destination)
            event.addresses = tuple(map(loggable_name, call.addresses[:64]))
        return event


def _notification(topic: Topic, title: str, event: Event, path: str, expires: str = "") -> Notification:
    arguments = event.arguments[:_NOTIFICATION_ARGUMENTS] + "…" * (len(event.arguments) > _NOTIFICATION_ARGUMENTS)
    facts = {"Verdict": event.verdict, "Agent": event.agent, "Run": event.run_id, "Rule": event.rule}
    facts |= {"Destination": event.destination, "Expires": expires, "Arguments": arguments}
    names = ("event_id", "approval_id", "tool", "stage", "agent", "run_id", "verdict", "would_verdict", "rule", "guard")
    data = {name: getattr(event, name) or None for name in names} | {"expires_at": expires or None}
    subject = event.approval_id if topic == "hold" else ""
    return Notification(topic, title, event.reason, facts, path, event.severity or None, subject, data=data)
