import pytest

from callwall.analysis.lint.checks import lint
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.policy.faults import PolicyError
from callwall.policy.write.documents import document_yaml
from tests.support.enforcing import client_for

DENY = {"tool": "drop", "verdict": "deny"}


@pytest.mark.parametrize("expires", ["2031-03-01", "2031-03-01T01:00:00+01:00", "2031-03-01t00:00z"])
def test_a_rule_ends_at_its_time_and_is_written_back(expires, tmp_path):
    (file := tmp_path / "p.yaml").write_text(
        f"rules:\n- {{tool: drop, verdict: allow, expires: '{expires}'}}\n- {DENY}"
    )
    file.write_text(document_yaml(Policy.load(file).document))
    policy = Policy.load(file)
    times = ("2031-02-28T23:59:59Z", "2031-03-01T00:00:00Z")
    assert [policy.evaluate("drop", at=at).verdict for at in times] == ["allow", "deny"]


def test_with_no_time_given_it_is_now_and_lint_names_only_what_has_expired():
    for expires, verdict, findings in (("2001-01-01", "deny", 1), ("2999-01-01", "allow", 0)):
        policy = Policy.from_dict([{"tool": "drop", "verdict": "allow", "expires": expires}, DENY])
        assert (policy.evaluate("drop").verdict, len(lint(policy.document))) == (verdict, findings)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        *(
            ({"expires": text}, "bad date")
            for text in ("soon", "2031-02-30", "2031-03-01T10:00", "0001-01-01T00:00+05:00")
        ),
        ({"reviewer": True}, "holds no call"),
    ],
)
def test_what_cannot_work_is_refused(key, message):
    with pytest.raises(PolicyError, match=message):
        Policy.from_dict([DENY | key])


def test_a_rule_that_demands_a_reviewer_opens_a_hold_where_the_agent_could_ask(store):
    held = {"verdict": "pending_approval"}
    client = client_for(store, held | {"tool": "deploy", "reviewer": True}, held | {"tool": "push"})
    assert [bool(client.decide(Call(tool, can_ask=True)).approval_id) for tool in ("deploy", "push")] == [True, False]
