import posixpath
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall import Policy
from callwall.analysis.lint.checks import lint
from callwall.policy.faults import PolicyError
from callwall.policy.write.documents import rule_data
from callwall.policy.write.sentences import describe_rule

API = "api.example"


def rule(verdict, **request):
    return {"request": {"host": API, **request}, "verdict": verdict}


def verdict(policy, path, method="GET", host=API, **fields):
    return policy.evaluate(stage="egress", destination=f"https://{host}{path}", method=method, **fields).verdict


DENYING = Policy.from_dict([rule("deny", path="/admin/**")])
PERMITTING = Policy.from_dict(
    {"default_verdict": "deny", "rules": [rule("allow", method="get", path=["/public/**", "/p/*/issues", "/g/a%2Fb"])]}
)


@pytest.mark.parametrize(
    "path",
    [
        "/admin", "/admin/", "/admin/a/b?c", "/ADMIN", "/%61dmin", "/%2561dmin", "//admin", "/./admin", "/a/../admin",
        "/a/%2e%2E/admin", "/a/..%2fadmin", "/a/..;/admin", "/admin;x=1/a", "/a\\..\\admin", "/a//../admin", "/admin.",
        "/admin%20", "/admin%00.png", "/a/%c0%ae%c0%ae/admin", "/%EF%BD%81dmin", "/admin%3Fa", "/admin/../other",
    ],
)  # fmt: skip
def test_a_path_that_some_server_reads_as_denied_is_denied(path):
    assert verdict(DENYING, path) == "deny"
    assert verdict(PERMITTING, "/public/.." + path) == "deny"


@pytest.mark.parametrize(
    "path", ["", "/", "/administer", "/a/admin", "/a?b=/../admin", "/caf%C3%A9/a%20b", "/a%2Fb", "/50%25"]
)
def test_an_ordinary_path_is_not(path):
    assert verdict(DENYING, path) == "audit"
    assert verdict(PERMITTING, "/public" + path) == "allow"


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/p/One/issues/", "allow"),
        ("GET", "/g/a%2fb", "allow"),
        ("GET", "/p/a/b/issues", "deny"),
        ("GET", "/p/a%2Fb/issues", "deny"),
        ("GET", "/Public", "deny"),
        ("POST", "/public", "deny"),
        ("GET|DELETE", "/public", "deny"),
        ("GET", "/public?a=1&%5Fmethod=delete", "deny"),
        ("GET", "/public?_method=GET&payment_method=card", "allow"),
        (None, "/public", "deny"),
    ],
)
def test_a_permit_needs_every_reading(method, path, expected):
    assert verdict(PERMITTING, path, method) == expected


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(["/", "/", "admin", "public", "..", ".", "%2e", "%2F", "%61dmin", "x"]), max_size=9))
def test_both_agree_with_a_file_server(pieces):
    path = "/" + "".join(pieces)
    top = posixpath.normpath(unquote(path)).lstrip("/").split("/")[0]
    assert top != "admin" or verdict(DENYING, path) == "deny"
    assert top == "public" or verdict(PERMITTING, path) == "deny"


def test_a_request_can_be_held_and_a_connection_that_hides_it_is_denied():
    policy = Policy.from_dict([rule("pending_approval", method="DELETE")])
    methods = ("DELETE", "POST|?", "GET", None)
    assert [verdict(policy, "/", method) for method in methods] == ["pending_approval"] * 2 + ["audit", "deny"]
    assert (verdict(policy, "/", None, "other.example"), policy.evaluate("search").verdict) == ("audit", "audit")


def test_an_address_covers_the_names_that_lead_to_it():
    policy = Policy.from_dict([rule("deny", host="203.0.113.0/24", method="PUT")])
    assert [verdict(policy, "/", "PUT", addresses=[each]) for each in ("203.0.113.5", "198.51.100.5")] == [
        "deny",
        "audit",
    ]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (rule("deny", method="DELTE"), "DELETE"),
        (rule("allow", method=[]), "empty"),
        (rule("allow", path=None), "path"),
        (rule("deny", path="admin"), "start with `/`"),
        (rule("deny", path="/a?b=c"), "no query"),
        (rule("deny", path="/repos/{owner}"), "write `*`"),
        (rule("deny", host="https://api.example"), "is a URL"),
        ({"request": {"method": "GET"}, "verdict": "deny"}, "host"),
        ({"request": None, "verdict": "allow"}, "request"),
        (rule("deny") | {"stage": "call"}, "never applies"),
        (rule("deny") | {"egress": {"deny": ["*"]}}, "cannot both"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(written, cause):
    with pytest.raises(PolicyError) as raised:
        Policy.from_dict([written])
    assert cause in str(raised.value)


def test_a_rule_is_written_back_and_explained():
    [read] = Policy.from_dict([rule("pending_approval", method=["PUT", "DELETE"], path="/a/*")]).document.rules
    assert Policy.from_dict([rule_data(read)]).document.rules == (read,)
    assert describe_rule(read) == "Hold for approval PUT or DELETE requests to `api.example` for `/a/*`."


@pytest.mark.parametrize(
    ("earlier", "hides"),
    [
        ({"egress": {"allow": [API]}, "verdict": "allow"}, True),
        (rule("allow", path="/a/**"), True),
        (rule("allow", method="GET"), False),
        (rule("allow", path="/ab/**"), False),
        ({"egress": {"deny": ["*"], "allow": [API]}, "verdict": "deny"}, False),
    ],
)
def test_lint_finds_a_rule_that_an_earlier_one_hides(earlier, hides):
    document = Policy.from_dict([earlier, rule("pending_approval", method="DELETE", path="/a/b")]).document
    assert [finding.position for finding in lint(document)] == [2] * hides


def test_strict_lint_finds_that_the_server_can_be_reached_by_its_address():
    rules = [rule("deny", method="DELETE"), {"egress": {"deny": ["*"], "allow": [API]}, "verdict": "deny"}]
    found = [lint(Policy.from_dict(each).document, strict=True) for each in (rules[:1], rules)]
    assert [[finding.kind for finding in each] for each in found] == [["bypass"], []]
