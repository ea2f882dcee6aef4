import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.analysis.lint.checks import lint
from callwall.analysis.lint.examples import regex_examples
from callwall.analysis.lint.known_tools import KnownTool
from callwall.engine.call import read_call
from callwall.engine.policy import Policy
from callwall.policy.load.documents import read_document


def gateway(verdict, key, op, value):
    return {
        "tool": "t",
        "args_match": {"clauses": [{"path": f"$.{key}", "op": op, "value": value}]},
        "verdict": verdict,
    }


def own(verdict, key, **tests):
    return {"tool": "t", "when": {f"arguments.{key}": tests}, "verdict": verdict}


def policy_of(*rules):
    default = "deny" if rules[-1]["verdict"] == "allow" else "audit"
    return {"default_verdict": default, "guards": {"arguments": False}, "rules": list(rules)}


@pytest.mark.parametrize(
    ("rule", "operator"),
    [
        (gateway("deny", "command", "regex", "rm -rf|mkfs"), "runs"),
        (gateway("deny", "command", "regex", r"(?i)\bgit\s+push\s+.*--force"), "runs"),
        (gateway("pending_approval", "cmd", "contains", "sudo"), "runs"),
        (gateway("deny", "command", "eq", "reboot"), "runs"),
        (own("deny", "command", regex=r"curl.*\|\s*(ba)?sh"), "runs"),
        (own("deny", "command", regex=r"(^|;)[[:space:]]*sudo\s"), "runs"),
        (own("deny", "command", contains="--no-verify"), "runs"),
        (own("deny", "command", contains="/etc/shadow"), "touches"),
        (own("deny", "command", regex=r">\s*/dev/sd"), "writes"),
        ({**own("deny", "input", contains="helm uninstall"), "tool": "shell.exec"}, "runs"),
        (own("deny", "sql", regex="(?i)delete|update"), "sql_kind"),
        (own("deny", "sql", regex=r";\s*DROP"), "sql_kind"),
        (own("deny", "sql", regex=r"(?i)from\s+salaries"), "sql_table"),
        (own("deny", "path", contains=".ssh/id_rsa"), "path_in"),
        (own("allow", "sql", regex="(?i)^select[^;]*$"), "sql_kind"),
        (own("allow", "url", regex=r"^https://.*\.example\.com/"), "host_in"),
        (own("deny", "input", contains="rm -rf"), "runs"),
        (own("deny", "query", regex=r"(?i)drop\s+table"), "sql_kind"),
        (own("deny", "sql", contains="credentials"), "sql_table"),
        (own("deny", "url", regex=r"^https?://evil\.example"), "host_in"),
        (own("deny", "url", contains="93.184.215.14"), "host_in"),
        (own("deny", "file_path", regex="^/etc/"), "path_in"),
        (gateway("deny", "count", "gt", 100), "gt"),
        (gateway("deny", "force", "eq", True), "eq"),
        (gateway("deny", "ip", "cidr_match", "10.0.0.0/8"), "cidr_match"),
        (own("allow", "command", regex="^(ls|git status)"), "runs"),
        (gateway("allow", "query", "regex", r"(?i)^\s*select"), "sql_kind"),
        (own("allow", "url", contains="api.example.com"), "host_in"),
        (own("allow", "path", regex="^/var/log/"), "path_in"),
        (own("deny", "url", not_regex=r"^https://api\.example\.com"), "not_host_in"),
        ({**gateway("deny", "n", "gt", 1), "agent_scope": "ops-*", "when": {"context.env": {"eq": "prod"}}}, "gt"),
        ({**gateway("deny", "n", "gt", 1), "outside_hours": {"start": "00:00", "end": "20:00"}}, "gt"),
    ],
)
def test_a_bypass_comes_with_a_call_that_passes_and_a_rule_that_stops_it(rule, operator):
    (finding,) = lint(read_document(policy_of(rule)), strict=True)
    call = read_call(finding.proof)
    fixed = policy_of(finding.fix) if finding.replaces else policy_of(finding.fix, rule)
    assert Policy.from_dict(policy_of(rule)).decide(call).goes_ahead
    assert not Policy.from_dict(fixed).decide(call).goes_ahead
    assert any(operator in tests for tests in finding.fix["when"].values())
    assert lint(read_document(policy_of(rule))) == []
    assert [each for each in lint(read_document(fixed), strict=True) if each.kind == "bypass"] == []


@pytest.mark.parametrize(
    "rules",
    [
        [own("deny", "command", runs="rm -r -f")],
        [own("deny", "count", gt=100)],
        [own("deny", "subject", regex="rm|invoice")],
        [own("deny", "query", contains="casino")],
        [own("deny", "query", contains="drop shipping")],
        [own("deny", "query", regex="(?i)delete my account")],
        [own("deny", "command", eq="create")],
        [own("deny", "command", touches="**/*.pem", regex=r"\.pem")],
        [gateway("allow", "count", "lt", 100)],
        [own("allow", "path", regex=r"^/var/log/[a-z]+\.log$")],
        [own("allow", "command", regex="^(ls|pwd)$")],
        [own("deny", "url", contains="169.254.169.254")],  # the ssrf guard stops each other spelling
        [gateway("deny", "count", "gt", 100), own("pending_approval", "count", gt=100)],
    ],
)
def test_no_finding_without_proof(rules):
    assert lint(read_document(policy_of(*rules)), strict=True) == []


@pytest.mark.parametrize(
    ("rule", "innocent"),
    [
        (own("deny", "command", regex=r"\|\s*sh"), {"command": "curl example.com | wc && sh build.sh"}),
        (own("deny", "url", not_contains="example.com"), {"url": "https://docs.example.com/"}),
        (
            {"args_match": {"clauses": [{"path": "$", "op": "contains", "value": "DROP TABLE"}]}, "verdict": "deny"},
            {"query": "SELECT 1"},
        ),
    ],
)
def test_a_fix_leaves_ordinary_calls_alone(rule, innocent):
    (finding,) = lint(read_document(policy_of(rule)), strict=True)
    assert Policy.from_dict(policy_of(finding.fix)).evaluate("t", innocent).goes_ahead


def test_a_known_schema_converts_the_text_before_the_clause_sees_it():
    tool = KnownTool("t", {"properties": {"count": {"type": "integer"}}})
    assert lint(read_document(gateway("deny", "count", "gt", 100)), [tool], strict=True) == []


PATTERNS = st.recursive(
    st.sampled_from(["a", "rm", r"\s", r"\d", "[x-z]", "[^a]", r"\.", "."]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}"]))
    ),
    max_leaves=6,
)


@given(PATTERNS)
def test_a_regex_matches_its_examples(pattern):
    examples = regex_examples(pattern)
    assert examples and all(re.search(pattern, example) for example in examples)


@given(st.text("a\\()[]{}|*+?^$.-,19pPLQ:<>", max_size=10))
def test_a_pattern_that_python_cannot_read_raises_nothing(pattern):
    assert isinstance(regex_examples(pattern), list)
