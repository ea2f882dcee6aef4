"""What lint reports."""

from typing import Any, Literal

from msgspec import Struct

from callwall.policy.faults import Fault
from callwall.policy.model import Rule

Kind = Literal[
    "hidden", "outranked", "contradiction", "idle", "unknown_tool", "unknown_path", "whole_request", "bypass", "guessed"
]


class LintFinding(Struct, frozen=True):
    kind: Kind
    message: str
    rule: str | None = None
    position: int = 0
    file: str | None = None
    line: int | None = None
    hint: str | None = None
    hidden_by: tuple[str, ...] = ()
    proof: dict[str, Any] | None = None  # a call that shows it, checked against the engine
    fix: dict[str, Any] | None = None  # a rule that stops that call
    replaces: bool = False  # whether the fix takes the rule's place, or goes before it
    fails: bool = True  # False for a note about something that may be meant

    def as_fault(self) -> Fault:
        return Fault(self.message, self.file, self.line, self.rule, hint=self.hint)


def about(rule: Rule, kind: Kind, message: str, hint: str | None = None, **evidence: Any) -> LintFinding:
    return LintFinding(kind, message, rule.name, rule.position, rule.file, rule.line, hint, **evidence)
