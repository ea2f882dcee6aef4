import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall.analysis.replay.simulation import Simulator
from callwall.enforcement.approvals.review import decide_hold, read_hold
from callwall.enforcement.client import UnknownHold
from callwall.enforcement.client.device.sync import request_exception
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.policy.model import STRICTNESS

DEPLOY = {"label": "deploys", "tool": "deploy", "verdict": "pending_approval", "reviewer": True}
PUSH = {"tool": "push", "verdict": "pending_approval"}
DROP = {"label": "no drops", "tool": ["drop", "Bash"], "verdict": "deny"}
ONCE = {"sequence": {"steps": [{"match": "pay", "min_count": 2}]}, "verdict": "deny"}


@pytest.fixture
def laptop(company):
    company.policy(DEPLOY, PUSH, DROP)
    return company.laptop()


def replay_changes(company, laptop):
    laptop.sync()
    return Simulator(laptop.client.policy.document).replay(company.events_of(laptop)).changed


def test_only_the_server_answers_a_hold_that_demands_a_reviewer(company, laptop):
    assert laptop.decide("push", can_ask=True).approval_id is None
    hold = laptop.decide("deploy", {"to": "prod"}, can_ask=True).approval_id
    assert read_hold(company.store, "default", hold).arguments == {"to": "prod"}
    with pytest.raises(UnknownHold):
        decide_hold(laptop.store, "default", hold, True, "dev")
    with pytest.raises(UserError, match="their own call"):
        decide_hold(company.store, "default", hold, True, "Dev")
    assert laptop.client.wait(hold, 0) == "pending"
    decide_hold(company.store, "default", hold, True, "lead")
    assert laptop.client.wait(hold, 5) == "approved"
    assert laptop.verdict("deploy", {"to": "other"}) == "pending_approval"
    assert laptop.verdict("deploy", {"to": "prod"}, can_ask=True) == "allow"
    again = laptop.decide("deploy", {"to": "prod"})
    assert again.decision.held
    decide_hold(company.store, "default", again.approval_id, False, "lead", "not today")
    assert laptop.decide("deploy", {"to": "prod"}).decision.reason == "rejected by lead: not today"
    assert replay_changes(company, laptop) == 0


def test_offline_a_call_that_needs_a_reviewer_is_refused_and_other_holds_are_local(laptop, offline):
    offline()
    decision = laptop.decide("deploy", can_ask=True).decision
    assert (decision.verdict, decision.cause) == ("deny", "no_reviewer")
    assert "needs a reviewer" in decision.reason
    decide_hold(laptop.store, "default", laptop.decide("push").approval_id, True, "dev")
    assert laptop.verdict("push") == "allow"


def test_an_exception_lets_that_very_call_run_once(company, laptop):
    denial = laptop.decide("drop", {"table": "old"}, run_id="first")
    assert f"callwall exception {denial.event_id}" in denial.decision.reason
    review = request_exception(laptop.store, denial.event_id, "it is empty")
    hold = read_hold(company.store, "default", review.id)
    assert hold.arguments == {"table": "old"}
    assert all(part in hold.reason for part in ("it is empty", "no drops", laptop.enrolment.machine))
    assert "still waits" in laptop.decide("drop", {"table": "old"}).decision.reason
    decide_hold(company.store, "default", review.id, True, "lead")
    assert request_exception(laptop.store, denial.event_id, "it is empty").state == "approved"
    calls = [{"table": "users"}, {"table": "old"}, {"table": "old"}]
    assert [laptop.verdict("drop", each, run_id="second") for each in calls] == ["deny", "allow", "deny"]
    assert replay_changes(company, laptop) == 0


def test_a_rejected_exception_stays_denied(company, laptop):
    review = request_exception(laptop.store, laptop.decide("drop").event_id, "please")
    decide_hold(company.store, "default", review.id, False, "lead", "no")
    decision = laptop.decide("drop").decision
    assert (decision.verdict, decision.reason.endswith("was rejected by lead: no")) == ("deny", True)


@pytest.mark.parametrize(
    "command",
    [
        "callwall join https://x.example t",
        "callwall sync",
        "callwall leave",
        "callwall exception e",
        "sudo -x callwall device list",
    ],
)
def test_self_protection_has_no_exception_even_behind_a_rule(company, laptop, command, tmp_path):
    denial = laptop.decide("Bash", {"command": command}, root=tmp_path)
    assert (denial.decision.rule, "exception" in denial.decision.reason) == ("no drops", False)
    with pytest.raises(UserError, match="Self-protection"):
        request_exception(laptop.store, denial.event_id, "please")


def test_a_project_policy_holds_masks_and_counts_and_is_protected(company, laptop, tmp_path):
    masks = {"tool": "post", "verdict": "sanitize", "sanitize": {"custom": ["codename"]}}
    rules = [{"tool": "drop", "verdict": "allow", "priority": -9}, DEPLOY | {"tool": "push"}, ONCE, masks]
    (tmp_path / ".callwall.yaml").write_text(json.dumps({"rules": rules}))
    assert laptop.verdict("drop", root=tmp_path) == "deny"
    assert read_hold(company.store, "default", laptop.decide("push", root=tmp_path, can_ask=True).approval_id)
    assert [laptop.verdict("pay", root=tmp_path, run_id=run) for run in "aab"] == ["audit", "deny", "audit"]
    assert "codename" not in laptop.decide("post", {"text": "the codename"}, root=tmp_path).decision.arguments["text"]
    edit = {"file_path": str(tmp_path / ".callwall.yaml"), "content": ""}
    assert laptop.decide("Write", edit, root=tmp_path).decision.cause == "self_protection"
    assert replay_changes(company, laptop) == 0
    (tmp_path / ".callwall.yaml").write_text("rules: [{verdict: block}]")
    assert "the project's policy" in laptop.decide("read", root=tmp_path).decision.reason


TOOLS = ("read", "push", "drop")
RULES = st.fixed_dictionaries(
    {"tool": st.sampled_from([*TOOLS, "*"]), "verdict": st.sampled_from(["allow", "audit", "pending_approval", "deny"])}
)


def test_no_project_policy_loosens_the_companys(laptop):
    alone = {tool: laptop.verdict(tool, can_ask=True) for tool in TOOLS}

    @settings(max_examples=25)
    @given(st.lists(RULES, max_size=3), st.booleans(), st.sampled_from(["allow", "audit", "deny"]))
    def check(rules, shadow, default):
        project = Policy.from_dict({"rules": rules, "shadow_mode": shadow, "default_verdict": default, "guards": False})
        laptop.client.use(project.document)
        for tool in TOOLS:
            expected = max(alone[tool], project.evaluate(tool).verdict, key=STRICTNESS.get)
            assert laptop.verdict(tool, can_ask=True) == expected

    check()
