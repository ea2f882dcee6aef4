"""Runs the tests that a policy carries."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, structs

from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import InvalidCall, read_call
from callwall.engine.policy import Policy
from callwall.policy.faults import Fault, PolicyError
from callwall.policy.model import Document, PolicyTest
from callwall.readers.json_text import canonical_json


class Mismatch(Struct, frozen=True):
    line: int | None
    call: dict[str, Any]
    expected: dict[str, Any]
    got: dict[str, Any]
    reason: str


class Result(Struct, frozen=True):
    name: str
    mismatches: list[Mismatch]


def run_tests(document: Document, file: str | None = None) -> list[Result]:
    """In shadow mode a test may state what is done now or what will be enforced, so a rollout breaks none."""
    _refuse_invalid_calls(document, file)
    policy = Policy(document)
    enforced = Policy(structs.replace(document, shadow_mode=False)) if document.shadow_mode else None
    results = []
    for test in document.tests:
        mismatches = list(_mismatches(policy, test))
        if mismatches and enforced:
            mismatches = list(_mismatches(enforced, test))
        first = test.calls[0].call
        results.append(Result(test.name or first.get("tool") or first.get("destination") or "a call", mismatches))
    return results


def _refuse_invalid_calls(document: Document, file: str | None) -> None:
    faults = []
    for test in document.tests:
        for expectation in test.calls:
            try:
                read_call(expectation.call)
            except InvalidCall as error:
                faults.append(Fault(str(error), file, expectation.line, field="tests"))
    if faults:
        raise PolicyError(faults)


def _mismatches(policy: Policy, test: PolicyTest) -> Iterator[Mismatch]:
    run = DryRun(policy)
    for expectation in test.calls:
        decision = run.decide(read_call(expectation.call))
        fields = decision.as_json()
        fields["reason_starts"] = decision.reason[: len(expectation.expect.get("reason_starts") or "")]
        got = {name: fields.get(name) for name in expectation.expect}
        if canonical_json(got) != canonical_json(expectation.expect):
            yield Mismatch(expectation.line, expectation.call, expectation.expect, got, decision.reason)
