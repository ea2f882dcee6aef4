import pytest

from callwall import Policy, PolicyError
from callwall.policy.load.documents import load_document

BASE = """
default_verdict: deny
allowed_tools: [Read]
shadow_mode: true
guards: {ssrf: false, injection: {verdict: deny}, dlp: {presets: [email], except_tools: [Read]}}
"""


@pytest.fixture
def including(tmp_path):
    def load(own, **others):
        for name, text in {"base": BASE, "own": own, **others}.items():
            (tmp_path / f"{name}.yaml").write_text(text)
        return load_document(tmp_path / "own.yaml")

    return load


def test_what_restricts_is_kept_through_any_depth_and_what_loosens_is_not(including):
    document = including("include: team.yaml\nguards: {injection: {except_tools: [x]}}", team="include: base.yaml")
    assert (document.default_verdict, document.allowed_tools) == ("deny", {"*": ("Read",)})
    guards = document.guards
    assert (guards.injection.verdict, guards.injection.except_tools) == ("deny", ("x",))
    assert {"email", "aws_access_key"} <= set(guards.dlp.presets)
    assert (document.shadow_mode, guards.ssrf.enabled, guards.dlp.except_tools) == (False, True, ())
    assert Policy(document).evaluate("Bash", {"command": "ls"}).verdict == "deny"


def test_the_including_file_has_the_last_word(including):
    own = "default_verdict: audit\nallowed_tools: [Bash]\nguards: {injection: {verdict: pending_approval}}"
    document = including(f"include: base.yaml\n{own}")
    assert Policy(document).evaluate("Bash", {"command": "ls"}).verdict == "audit"
    assert document.guards.injection.verdict == "pending_approval"


def test_a_file_that_is_included_twice_restricts_by_either_way(including):
    document = including("include: [team.yaml, base.yaml]", team="include: base.yaml\ndefault_verdict: allow")
    assert document.default_verdict == "deny"


def test_two_lists_of_tools_need_a_choice(including):
    with pytest.raises(PolicyError, match="differ on `allowed_tools`"):
        including("include: [base.yaml, other.yaml]", other="allowed_tools: [Bash]")
