"""A real server between stand-ins for Slack and PagerDuty, with reviewers who click and follow links."""

import json
import os
import re
from datetime import datetime

import pytest

from tests.support.browser import chromium, new_page
from tests.support.loopback import QuietHandler, serving
from tests.support.server import serve, wait_until
from tests.support.slack import SIGNING_SECRET, TOKEN, buttons_of, click, slack_api, texts_of

API = "/api/workspace/firewall"
RULES = [
    {"tool": "deploy", "verdict": "pending_approval", "approvers": ["lead"]},
    {"tool": "refund*", "verdict": "pending_approval", "severity": "critical"},
]
PEOPLE = {"owner": "reviewer", "peer": "reviewer", "lead": "reviewer", "reader": "auditor"}
ROUTING_KEY = "0123456789abcdef" * 2


class Team:
    def __init__(self, server, slack):
        self.server, self.slack, self.token = server, slack, server.token("admin")
        for name, role in PEOPLE.items():
            self.api("POST", "/users", name=name, role=role)
            self.api("PUT", f"/users/{name}", slack_id=f"U{name}")
        self.key = self.api("POST", "/keys", name="laptop", owner="owner")["key"]
        app = {"url": f"{slack.url}/api/", "token": TOKEN, "secret": SIGNING_SECRET, "channel": "#holds"}
        self.target = self.api("POST", "/notice-targets", name="app", kind="slack_app", **app)["id"]

    def api(self, method, path, **body):
        answer = self.server.request(method, API + path, body or None, self.token)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def hold(self, tool="refund", **arguments):
        """A function that repeats the call and gives its verdict, the hold's id, and its message."""
        call = (self.key, tool, {"order": os.urandom(4).hex(), **arguments})
        hold = self.server.evaluate(*call, agent="coder").json()["approval_id"]
        message = wait_until(lambda: next((m for m in [*self.slack.messages.values()] if hold in str(m)), None))
        return lambda: self.server.evaluate(*call, agent="coder").json()["verdict"], hold, message

    def send(self, request, target=None):
        return self.server.request("POST", f"/api/v1/firewall/slack/{target or self.target}", **request).status_code

    def refusal(self, request):
        self.slack.whispers.clear()
        assert self.send(request) == 200
        return wait_until(lambda: self.slack.whispers)[0]

    def outcome(self, message):
        wait_until(lambda: not buttons_of(self.slack.messages[message["ts"]]))
        return [text["text"] for text in texts_of(self.slack.messages[message["ts"]]["blocks"])]


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with slack_api() as slack, serve(tmp_path_factory.mktemp("team"), {"rules": RULES}) as server:
        yield Team(server, slack)


@pytest.mark.parametrize("label, verdict, state", [("Approve", "allow", "approved"), ("Reject", "deny", "rejected")])
def test_a_click_decides_and_the_message_shows_the_outcome(team, label, verdict, state):
    repeat, hold, message = team.hold(amount=600)
    who = {"Person: owner", "Key: laptop", "Agent (claimed by the caller): coder"}
    assert who < {text["text"] for text in texts_of(message["blocks"])}
    assert team.send(click(message, label, "UPEER")) == 200
    shown = team.outcome(message)
    assert who | {f"The held call to refund was {state}", "Reviewer: peer (in Slack)"} < set(shown)
    assert any('"amount":600' in text for text in shown)
    assert (team.api("GET", f"/approvals/{hold}")["reviewer"], repeat()) == ("peer (in Slack)", verdict)
    assert "is already" in team.refusal(click(message, "Approve", "ULEAD"))[1]


def test_a_forged_click_decides_nothing(team):
    repeat, _, message = team.hold()
    real = click(message, "Approve", "UOWNER")
    for forged in (
        click(message, "Approve", "UPEER", secret="another secret"),
        click(message, "Approve", "UPEER", age=400),
        real | {"data": real["data"].replace("UOWNER", "UPEER")},
        real | {"headers": {}},
        real | {"headers": real["headers"] | {"X-Slack-Signature": "v0=é"}},
        real | {"headers": real["headers"] | {"X-Slack-Request-Timestamp": "9" * 400}},
    ):
        assert team.send(forged) == 401
    assert team.send(click(message, "Approve", "UPEER"), "ntc_unknown") == 401
    assert repeat() == "pending_approval"


def test_a_replayed_click_decides_nothing_even_once_its_user_may_approve(team):
    repeat, _, message = team.hold()
    request = click(message, "Approve", "UNEW")
    assert "callwall user slack YOUR_NAME UNEW" in team.refusal(request)[1]
    team.api("POST", "/users", name="new", role="reviewer")
    team.server.cli("user", "slack", "new", "UNEW")
    assert (team.send(request), repeat()) == (409, "pending_approval")
    assert team.send(click(message, "Approve", "UNEW")) == 200
    assert team.outcome(message) and repeat() == "allow"


def test_only_an_approver_s_click_counts_and_the_others_are_told_why(team):
    repeat, _, message = team.hold("deploy")
    for member, why in (("UOWNER", "their own call"), ("UPEER", "only `lead`"), ("UREADER", "role `reviewer`")):
        told, text = team.refusal(click(message, "Approve", member))
        assert told == member and why in text and repeat() == "pending_approval"
    assert team.send(click(message, "Approve", "ULEAD")) == 200
    assert team.outcome(message) and repeat() == "allow"


@pytest.mark.parametrize("unseen", [{"a": "x" * 1600}, {"a": "<" * 900}, {"password": "hunter2"}, {"a": "b\u202ec"}])
def test_what_slack_cannot_show_whole_cannot_be_approved_there(team, unseen):
    assert list(buttons_of(team.hold(**unseen)[2])) == ["Reject"]


def test_users_text_stays_text_and_a_decision_elsewhere_is_shown_despite_a_rate_limit(team):
    loud = "<!channel> <@UPEER> <https://a.example|ok>"
    _, hold, message = team.hold("refund<!here>", note=loud)
    team.slack.errors.append("ratelimited")
    team.api("POST", f"/approvals/{hold}/reject", note=loud)
    assert loud.replace("<", "&lt;").replace(">", "&gt;") in team.outcome(message)
    for shown in (message, team.slack.messages[message["ts"]]):
        *told, link = [text for text in texts_of(shown["blocks"]) if text["text"] not in ("Approve", "Reject")]
        assert {text["type"] for text in told} == {"plain_text"} and "<" not in shown["text"] + str(told)
        assert re.fullmatch(rf"<{team.server.url}/approvals/{hold}\|[\w ]+>", link["text"])


def test_a_test_message_says_what_slack_has_against_it(team):
    team.slack.errors.append("not_in_channel")
    path = f"/notice-targets/{team.target}/test"
    assert [team.api("POST", path)["problem"] for _ in range(2)] == ["Slack answered not_in_channel", None]
    assert TOKEN not in str(team.api("GET", "/notice-targets")) + str(team.api("GET", "/events?kind=change"))


class PagerDuty(QuietHandler):
    """Events API v2: 202 for an event that has what it requires, and else 400."""

    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            assert (self.path, event["routing_key"]) == ("/v2/enqueue", ROUTING_KEY) and len(event["dedup_key"]) <= 255
            if event["event_action"] == "resolve":
                self.server.incidents.pop(event["dedup_key"], None)
            else:
                payload = event["payload"]
                assert event["event_action"] == "trigger" and 0 < len(payload["summary"]) <= 1024 and payload["source"]
                assert payload["severity"] in ("critical", "error", "warning", "info")
                assert datetime.fromisoformat(payload["timestamp"]).tzinfo
                self.server.incidents[event["dedup_key"]] = event
            self.send_response(202)
        except (AssertionError, KeyError, ValueError):
            self.send_response(400)
        self.end_headers()


def test_a_pagerduty_incident_s_link_leads_through_sign_in_to_a_decision_that_resolves_it(team):
    team.api("POST", "/users", name="on-call", role="reviewer", password="a long enough password")
    with serving(PagerDuty) as pagerduty, chromium() as browser:
        pagerduty.incidents = {}
        url = f"{pagerduty.url}/v2/enqueue"
        target = team.api("POST", "/notice-targets", name="pager", kind="pagerduty", url=url, secret=ROUTING_KEY)
        repeat, hold, message = team.hold("refund" + "x" * 200)
        incident = wait_until(lambda: pagerduty.incidents.get(hold))
        link = incident["links"][0]["href"]
        assert incident["payload"]["custom_details"]["Person"] == "owner" and f"<{link}|" in str(message)
        page = new_page(browser)
        page.goto(link)
        page.locator("[name=name]").fill("on-call")
        page.locator("[name=password]").fill("a long enough password")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert (page.url, repeat()) == (link, "pending_approval")
        with page.expect_navigation():
            page.get_by_role("button", name="Approve").press("Enter")
        wait_until(lambda: not pagerduty.incidents)
        assert repeat() == "allow" and "Reviewer: on-call" in team.outcome(message)
        team.api("DELETE", f"/notice-targets/{target['id']}")
