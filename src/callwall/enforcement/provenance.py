"""How prompts, results and calls meet their run's record, once they are in their turn. No I/O of its own."""

from typing import Any

import msgspec
from msgspec.structs import replace

from callwall.engine.assessment import Assessment
from callwall.engine.content import ContentAssessment
from callwall.engine.decision import Decision
from callwall.engine.history import Entry
from callwall.engine.provenance.inquiry import Answers, asking_key
from callwall.engine.provenance.record import USER, Lesson, Record, scope_of, teach
from callwall.engine.provenance.watching import Watcher


class Learning:
    """A prompt or a result. Its values are extracted at once, so outside the lock."""

    def __init__(self, assessment: Assessment, decision: Decision, watcher: Watcher) -> None:
        assert isinstance(assessment, ContentAssessment)
        self._call = call = assessment.call
        self.scope = scope_of(call)
        values = call.stage == "prompt" or watcher.reads_values(call)
        self.lesson = assessment.lesson(decision, provenance=watcher.is_used, values=values)
        self.is_read = self.lesson is not None and (values or decision.masked)  # whether a verdict may rest on it
        ran = self.lesson and values and call.stage == "result" and not assessment.unread_arguments
        self.approves = asking_key(call) if ran else None  # the question that its user must have said yes to
        self.was_untrusted: bool | None = None  # the run, before the request that this is a part of
        self.taints = False  # whether the run became untrusted here

    def teach(self, record: Record, at: int) -> None:
        if (lesson := self.lesson) is None:
            return
        state = record.state(self.scope)
        untrusted = bool(state and state.untrusted)
        self.taints = lesson.flags.untrusted and not untrusted
        inherited = untrusted if self.was_untrusted is None else self.was_untrusted
        if self._call.stage == "prompt" and self._call.prompt_kind in ("opening", "aside") and inherited:
            lesson = Lesson(seen=[key for key in lesson.vouched if not key.startswith("text:")], flags=lesson.flags)
        if self.approves and (asked := record.sources(self.scope, [self.approves]).get(self.approves)):
            lesson = replace(lesson, notes=[*lesson.notes, *((question, USER) for question in asked)])
        teach(record, self.scope, lesson, at)


class Questioning:
    """A call. In a replay of the log it has the answers that were recorded, and leaves the record alone."""

    def __init__(self, assessment: Assessment) -> None:
        self._call = call = assessment.call
        self._scope, self._inquiries = scope_of(call), assessment.inquiries
        self._has_record = False
        if call.answers is not None:
            try:
                recorded = msgspec.convert(call.answers, list[Answers])
            except msgspec.ValidationError:  # the log has cut them short
                recorded = []
            for inquiry, answers in zip(self._inquiries, recorded, strict=False):
                inquiry.assume(answers)

    def recall(self, record: Record) -> bool:
        """False for a run that has had no prompt or result: its answers stay as they are."""
        state = record.state(self._scope) if self._call.answers is None else None
        self._has_record = state is not None
        if state:
            for inquiry in self._inquiries:
                inquiry.recall(record, self._scope, state)
        return self._has_record

    def recorded(self) -> list[Any]:
        """For the log: the answers to each part of the call, if its run has a record."""
        return [msgspec.to_builtins(inquiry.answers) for inquiry in self._inquiries if self._has_record]

    def accept_approvals(self, record: Record, at: int) -> bool:
        accepted = [inquiry.accept_approvals(record, self._scope, at) for inquiry in self._inquiries]
        return any(accepted) and self.recall(record)

    def teach(self, record: Record, decision: Decision, entry: Entry) -> None:
        """Notes what the agent wrote, whatever became of the call, and what a person has approved or is asked."""
        if not self._has_record:
            return
        lesson = Lesson([key for inquiry in self._inquiries for key in inquiry.written()])
        if decision.reviewed and decision.goes_ahead:
            lesson.vouched = self._named(decision)
        elif decision.held and self._call.can_ask and (named := self._named(decision)):
            lesson.notes = [(key, f"ask:{entry.position}") for key in (*named, asking_key(self._call))]
        if lesson.written or lesson.vouched or lesson.notes:
            teach(record, self._scope, lesson, entry.at)

    def await_review(self, record: Record, decision: Decision, hold_id: str, at: int) -> None:
        """The approval of this hold is to count even if the agent rewords the call."""
        if self._has_record and (named := self._named(decision)):
            teach(record, self._scope, Lesson(notes=[(key, f"hold:{hold_id}") for key in named]), at)

    def _named(self, decision: Decision) -> list[str]:
        return [key for inquiry in self._inquiries for key in inquiry.named_in(decision.reason)]
