import json

from callwall.engine.decision import MASKED_NOTICE
from tests.support.claude_code import ClaudeCode
from tests.support.claude_sdk import run_sdk
from tests.support.credentials import card, grouped
from tests.support.frameworks import POLICY, logged, verdicts
from tests.support.model_wire import Use

NO_TOUCH = {"tool": "Bash", "verdict": "deny", "when": {"arguments.command": {"runs": ["touch"]}}}


def refund(**arguments):
    return [Use("mcp__shop__refund", arguments)]


def test_calls_are_denied_masked_and_put_to_the_programs_own_callback(tmp_path):
    session = ClaudeCode(tmp_path)
    run = run_sdk(
        session,
        {"rules": [*POLICY["rules"], NO_TOUCH]},
        [Use("Bash", {"command": "touch made"})],
        refund(note="the schema's default amount is too much"),
        refund(amount=5, note=f"card {card()}"),
        refund(amount=700),
        refund(amount=600, note=grouped(card())),
        approves=600,
    )
    assert not (session.project / "made").exists()
    assert run.output["ran"] == [{"amount": 5, "note": "card [REDACTED]"}, {"amount": 600, "note": "[REDACTED]"}]
    assert [asked["amount"] for asked in run.output["asked"]] == [700, 600]
    assert [bool(result.get("is_error")) for result in run.tool_results] == [True, True, False, True, False]
    assert "rule `too much`" in json.dumps(run.tool_results[1])
    assert MASKED_NOTICE in json.dumps(run.requests[-1]["messages"])
    assert verdicts() == ["deny", "deny", "sanitize", "pending_approval", "pending_approval"]
    assert {(event.agent, event.run_id) for event in logged()} == {("desk", "ticket-7")}


def test_with_no_callback_a_hold_is_callwalls_own(tmp_path):
    run = run_sdk(ClaudeCode(tmp_path), POLICY, refund(amount=600))
    assert run.output["ran"] == []
    assert logged()[0].approval_id in json.dumps(run.tool_results)
