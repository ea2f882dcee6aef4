import json

from click.testing import CliRunner

from callwall.analysis.learn.drafting import learn
from callwall.analysis.lint.checks import lint
from callwall.analysis.lint.known_tools import KnownTool
from callwall.cli import check, init
from callwall.console.rule_form import RuleForm
from callwall.engine.call import Call
from callwall.policy.load.documents import load_document, parse_document, read_document, read_rule

KEYS = {"when": {"effects.reads": {"path_in": ["**/.env"]}}, "verdict": "deny", "on_doubt": "pending_approval"}


def test_check_prints_the_effects_and_where_the_description_came_from(tmp_path):
    (policy := tmp_path / "policy.json").write_text(json.dumps([KEYS]))
    output = CliRunner().invoke(check.command, [str(policy), "Bash", '{"command": "cp .env /tmp/a"}']).output
    assert "Effects, from the shipped catalog:" in output and "reads       .env" in output
    answer = json.loads(CliRunner().invoke(check.command, [str(policy), "get_file", '{"path": "a"}', "--json"]).output)
    assert (answer["effects"], answer["described_by"]) == ({"reads": ["a"]}, ["guess"])


def test_init_writes_a_policy_that_extends_the_template(tmp_path):
    CliRunner().invoke(init.command, [str(tmp_path / "p.yaml"), "-t", "coding", "--extend"])
    document = load_document(tmp_path / "p.yaml")
    assert len(document.rules) > 3 and document.files[-1].endswith("coding.yaml")


def test_lint_names_guessed_tools_and_descriptions_that_miss():
    def tool(name, *keys):
        return KnownTool(name, {"type": "object", "properties": {key: {"type": "string"} for key in keys}})

    document = read_document({"rules": [KEYS], "tools": {"job": {"shell": "arguments.scrpt"}, "jbo": {}}})
    findings = lint(document, [tool("job", "script"), tool("post_note", "to", "body"), tool("Bash", "command")])
    assert [(each.kind, each.fails) for each in findings] == [
        ("unknown_path", True),
        ("unknown_tool", True),
        ("guessed", False),
    ]
    assert findings[2].hint.endswith("{post_note: {recipients: arguments.to, sends: arguments.body}}")


def test_lint_knows_what_effect_rules_leave_to_later_ones():
    permit = {"when": {"effects.reads": {"path_in": ["/srv"]}}, "verdict": "allow"}
    both = {"when": {"effects.reads": {"path_in": ["/srv"]}, "effects.writes": {"path_in": ["/a"]}}, "verdict": "deny"}
    mixed = {"when": {"effects.risks": {"in": ["publishes"], "not_in": ["publishes"]}}, "verdict": "deny"}
    assert lint(read_document([permit, both, mixed]), strict=True) == []
    assert [each.kind for each in lint(read_document([KEYS, KEYS]))] in (["hidden"], ["outranked"])


def test_learn_drafts_descriptions():
    calls = [Call("notify", {"to": ["a@x.example"], "text": "hi"}), Call("Bash", {"command": "ls"})]
    tools = parse_document(learn(calls).text).tools
    assert list(tools) == ["notify"] and (tools["notify"].recipients, tools["notify"].sends) == (
        ("arguments.to",),
        ("arguments.text",),
    )


def test_the_editor_keeps_a_rule_on_effects():
    when = {"effects.risks": {"in": ["publishes"]}, "effects.queries": {"sql_function": ["lo_*"], "dialect": "mysql"}}
    rule = read_rule({**KEYS, "when": when | {"effects.recipients": {"not_email_in": ["*@a.example"]}}})
    assert RuleForm.of(rule).submit(read_rule) == rule


def test_the_editor_keeps_paths_that_are_no_arguments():
    for stage, path in (("call", "run.untrusted"), ("result", "result.a"), ("prompt", "text")):
        rule = read_rule({"stage": stage, "when": {path: {"eq": True}}, "verdict": "deny"})
        assert RuleForm.of(rule).submit(read_rule) == rule
