import json

import pytest

from callwall.engine.call import call_fields
from tests.support.logs import callwall
from tests.support.runs import STRANGER, TOKEN, prompt, result

POLICY = """
- {label: reads, tool: "kb.*", verdict: allow}
- {label: "mask\\e[2J", tool: note, verdict: sanitize, sanitize: {presets: [email]}}
- {name: domains, tool_target: pay, condition: {field: arguments.to, operator: NOT_IN_LIST, value: [a]}, action: BLOCK}
"""


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return tmp_path / "policy.yaml"


def test_a_denial_is_explained(policy):
    done = callwall("check", policy, "pay", '{"to": "b"}')
    assert done.returncode == 1 and done.stdout.startswith("deny: rule `domains`")
    for said in ("policy.yaml:4", "passed over reads: it is for tool `kb.*`", "It is an allow-list"):
        assert said in done.stdout


def test_what_would_be_forwarded_is_shown_as_plain_text(policy):
    done = callwall("check", policy, "note", "-", stdin='{"text": "jo@example.com"}')
    assert done.returncode == 0 and '{"text":"[redacted:email]"}' in done.stdout and "mask\\x1b[2J" in done.stdout


def test_the_rules_listed_for_code_are_not_passed_off_as_those_of_its_calls(policy):
    done = callwall("check", policy, "exec", json.dumps({"input": "await tools.pay({to: 'b'})"}))
    assert done.stdout.startswith("deny: rule `domains`") and "tried on the code itself" in done.stdout


def test_other_fields_and_json(policy):
    decision = json.loads(callwall("check", policy, "--destination", "10.0.0.1", "--json").stdout)
    assert (decision["guard"], len(decision["trace"])) == ("ssrf", 3)


def test_a_call_is_checked_after_its_run_and_a_result_alone(policy, tmp_path):
    run = tmp_path / "run.jsonl"
    run.write_text("".join(json.dumps(call_fields(each), default=float) + "\n" for each in (prompt(), result())))
    done = callwall("check", policy, "send_email", json.dumps({"to": STRANGER}), "--after", run)
    assert done.returncode == 1 and "first appeared in the result of `get_ticket`" in done.stdout
    done = callwall("check", policy, "Read", "--result", "-", stdin=f"KEY={TOKEN}")
    assert done.returncode == 0 and 'model gets  "KEY=[REDACTED]"' in done.stdout
    assert callwall("check", policy, "--prompt", "hi").stdout.startswith("allow")


def test_mistakes_are_named(policy):
    assert "not JSON" in callwall("check", policy, "kb.read", "{to: b}").stderr
    done = callwall("check", policy, "a", "--at", "noon")
    assert done.returncode == 2 and "RFC 3339" in done.stderr
