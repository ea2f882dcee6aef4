"""The stages `prompt` and `result`: text on its way to the model. It is passed on, masked, or replaced by a notice.

No history has a say here, so the same text always gets the same decision, and a prompt cache holds.
"""

from typing import Any

from msgspec.structs import replace

from callwall.effects.reading import Effects
from callwall.engine.assessment import Assessment
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Counted, History
from callwall.engine.provenance.guard import mask_keys
from callwall.engine.provenance.lessons import prompt_lesson, result_flags, result_lesson
from callwall.engine.provenance.record import Lesson, RunState, bounded, scope_of
from callwall.engine.provenance.values import keys_in
from callwall.guards.cascade import covers
from callwall.guards.finding import Finding
from callwall.guards.injection import find_injection
from callwall.policy.model import STRICTNESS, Verdict
from callwall.readers.arguments import Arguments, RefusedArguments
from callwall.readers.regex import utf8
from callwall.readers.results import parts_of
from callwall.readers.secrets import GROUPS, Masker, result_masker

_MOST_MASKS = 1000


def content_of(call: Call) -> Any:
    return call.text if call.stage == "prompt" else call.result


def read_content(call: Call) -> Arguments:
    """Within the limits of arguments. Raises RefusedArguments."""
    content = content_of(call)
    try:
        return Arguments([content] if isinstance(content, str) else {"": content})  # a lone text is not copied
    except RefusedArguments as error:
        raise RefusedArguments(f"the {call.stage} is refused as arguments would be: {error}") from None


def _leak(verdict: Verdict, found: set[str], masker: Masker) -> Finding:
    kinds = ", ".join(sorted("a named secret" if kind == "named" else kind for kind in found))
    reason = (
        f"the result holds sensitive data ({kinds}); to show it to the model, "
        "add this tool to `guards.dlp.except_tools` or set `guards.dlp.results: false`"
    )
    if STRICTNESS[verdict] < STRICTNESS["sanitize"]:
        return Finding(verdict, reason, guard="dlp", severity="high")
    return Finding("sanitize", reason, guard="dlp", severity="high", masker=masker)


class ContentAssessment(Assessment, gc=False):
    words: bool = False  # whether rules ask where other values than addresses came from
    unread_arguments: bool = False
    encoded: bytes = b""  # a result that is one text, as UTF-8

    def inspect_result(self, content: Arguments) -> None:
        """Sets `findings`. The guards do not share a pass: one automaton for both would outgrow RE2's memory."""
        call, settings = self.call, self.document.guards
        dlp, findings, data = settings.dlp, [], utf8(content.joined)
        self.encoded = data if isinstance(call.result, str) else b""
        if dlp.results and covers(dlp, call.names):
            masker, found = result_masker(dlp.presets or GROUPS["secrets"]), set[str]()
            if hits := masker.sieve(data):
                self.masks = {(masker,): masker.mask(call.result, found, hits, self.encoded)}
            findings += [_leak(dlp.verdict, found, masker)] if found else []
        if covers(settings.injection, call.names) and (kind := find_injection(content.joined, data=data)):
            findings.append(Finding("audit", f"the result holds {kind}", guard="injection", severity="high"))
        self.findings = findings

    def finish(self, history: History, counted: Counted | None = None) -> Decision:
        decision, call = Assessment.finish(self, history), self.call
        # A reason may quote what could not be read, and neither the log nor the notice may.
        decision = replace(decision, reason=decision.public_reason or decision.reason, logged={})
        if decision.held or (decision.masked and not call.can_rewrite and call.stage == "prompt"):
            decision = replace(decision, verdict="deny")
        if call.stage == "result" and not call.can_rewrite and (decision.masked or decision.verdict == "deny"):
            undone = "withheld" if decision.verdict == "deny" else "masked"
            reason = f"not {undone}, since this agent lets no result be changed: {decision.reason}"
            decision = replace(decision, verdict="audit", would_verdict=decision.verdict, reason=reason, masked=False)
        if decision.verdict == "deny":
            return replace(decision, result=f"[callwall withheld this {call.stage}: {decision.reason}]", masked=False)
        return decision if decision.masked else replace(decision, result=content_of(call))

    def _masking(self, decision: Decision, findings: "tuple[Finding, ...]") -> Decision:
        maskers = self.maskers + tuple(finding.masker for finding in findings if finding.masker)
        content = content_of(self.call)
        if decision.verdict == "deny" or (masked := self._masked(content, maskers)) is content:
            return decision
        return replace(decision, result=masked, masked=True)

    def lesson(self, decision: Decision, *, provenance: bool, values: bool) -> Lesson | None:
        """Only what the model is given counts. Without `provenance`, or without a run, only masks are noted.

        Without `values`, a result only sets its run's flags.
        """
        call, lesson = self.call, None
        if provenance and scope_of(call)[1]:
            withheld = decision.verdict == "deny" and (call.can_rewrite or call.stage == "prompt")
            given = None if withheld or self.refusal else decision.result if decision.masked else content_of(call)
            if call.stage == "prompt":
                return prompt_lesson(call, given or "", self.words)
            if values:
                effects = Effects(self.tools[call.names], self.arguments)
                lesson = result_lesson(call, given, effects, self.words, self.encoded if given is call.result else b"")
                lesson.written = bounded(keys_in(self.sent.value or self.sent.joined, words=self.words, loose=True))
            else:
                lesson = Lesson(flags=result_flags(*parts_of(given), self.tools[call.names]))
            if withheld:
                lesson.flags = RunState()
            elif self.refusal:
                lesson.flags = replace(lesson.flags, untrusted=True)
            if self.unread_arguments:
                lesson.flags = replace(lesson.flags, closed=True)
        if decision.masked and call.stage == "result":
            lesson = lesson or Lesson()
            lesson.notes = [(key, "seen:") for key in sorted(mask_keys(decision.result))[:_MOST_MASKS]]
            lesson.flags = replace(lesson.flags, masked=True)
        return lesson
