import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from multidict import MultiDict

from callwall.console.field_text import read_list, write_list
from callwall.console.operators import OPERATORS
from callwall.console.rule_form import RuleForm, Unsound
from callwall.console.suggestions import known_paths, rule_for, untested_paths
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.policy.load import conditions
from callwall.policy.load.documents import parse_document, read_rule
from callwall.policy.templates import template_names, template_text
from callwall.policy.write.documents import rule_data
from callwall.policy.write.sentences import describe_rule
from tests.support.console import UNUSUAL_RULES

TEXTS = st.text(st.sampled_from('ab5 ,"\\\n\r\t\u202e\u00a0é.') | st.characters(), max_size=8)


def reopened(rule):
    return RuleForm.of(rule).submit(read_rule)


def typed(*rows, **fields):
    form = MultiDict({"verdict": "deny", "enabled": "on"} | {k.replace("__", "."): v for k, v in fields.items()})
    for row in rows:
        form.extend(list(zip(("when.path", "when.op", "when.value"), row, strict=True)))
    return RuleForm(form)


def faults_of(form):
    with pytest.raises(Unsound) as refusal:
        form.submit(read_rule)
    return refusal.value.faults


@given(
    st.lists(TEXTS | st.integers() | st.booleans() | st.sampled_from(["true", "5", "null", '"a"', 1.5])),
    st.sampled_from(",\n"),
)
def test_any_list_reads_back_as_written(values, separator):
    back = read_list(write_list(values, separator, typed=True), separator, typed=True)
    assert [(type(value), value) for value in back] == [(type(value), value) for value in values]
    texts = [value for value in values if isinstance(value, str)]
    assert read_list(write_list(texts, separator), separator) == texts


def test_lists_are_read_as_people_type_them():
    assert read_list(' prod ,replica,\r\n\n "a, b" , 5, "5",', typed=True) == ["prod", "replica", "a, b", 5, "5"]
    assert read_list("a{1,3}\n\n5", "\n") == ["a{1,3}", "5"]


def test_the_builder_offers_every_operator():
    assert OPERATORS.keys() == conditions.OPERATORS.keys()


@pytest.mark.parametrize("data", UNUSUAL_RULES)
def test_a_rule_that_is_opened_and_saved_is_unchanged(data):
    assert reopened(read_rule(data)) == read_rule(data)


@pytest.mark.parametrize("template", template_names())
def test_every_rule_of_a_template_survives_the_editor(template):
    for rule in parse_document(template_text(template)).rules:
        notes = rule.notes and rule.notes.strip()
        assert reopened(rule) == structs.replace(rule, position=0, file=None, line=None, notes=notes)


def test_a_bare_name_is_an_argument_and_blank_rows_are_dropped():
    rule = typed(("amount", "gt", " 500 "), ("", "eq", ""), ("context.env", "not_in", "dev, test")).submit(read_rule)
    assert rule_data(rule)["when"] == {"arguments.amount": {"gt": 500}, "context.env": {"not_in": ["dev", "test"]}}


@pytest.mark.parametrize(
    ("form", "field", "cause"),
    [
        (typed(("amount", "gt", "")), "when.0", "give a value"),
        (typed(("", "gt", "5")), "when.0", "name the argument"),
        (typed(("a", "eq", "1"), ("b", "gt", "1,000")), "when.1", "must be a number"),
        (typed(("", "eq", ""), ("a", "regex", "(?=x)")), "when.1", "bad regex"),
        (typed(("a", "eq", "1"), ("a", "eq", "2")), "when.1", "an earlier condition"),
        (typed(("a", "eq", "1\n2")), "when.0", "one value"),
        (typed(("a[", "eq", "1")), "when.0", "bad path"),
        (typed(("a", "gt", "1"), stage="inbound"), "stage", "no arguments"),
        (typed(verdict="sanitize"), "sanitize.presets", "choose what to mask"),
        (typed(verdict="cap_cost", cap_cost_cents="-1"), "cap_cost_cents", "whole number"),
        (typed(hours__start="25:00", hours__end="18:00"), "hours.start", "bad time"),
        (typed(total__path="arguments.amount"), "total.path", "`over` is missing"),
        (typed(stage="egress", egress__deny="10.0.0.0/99"), "egress.deny", "bad entry"),
        (typed(step__match="send", step__count="many"), "step.0", "must be a number"),
        (typed(clause__path="$.a", clause__op="cidr_match", clause__value="x"), "clause.0", "bad CIDR"),
    ],
)
def test_each_fault_is_put_beside_its_field(form, field, cause):
    faults = faults_of(form)
    assert list(faults) == [field]
    assert cause in faults[field]


@pytest.mark.parametrize("verdict", ["allow", "deny"])
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (Call("refund", {"order": "A1", "amount": 600}), "`arguments.amount` is at"),
        (Call("sh", {"command": "git push --force origin main"}), "runs `git push --force`"),
        (Call("db", {"sql": "delete from users"}), "is SQL of kind `delete`"),
        (Call("get", {"url": "https://Docs.example.com/a?b"}), "points to `docs.example.com`"),
        (Call("read", {"file_path": "/srv/a.txt"}), "is a path in `/srv/a.txt`"),
        (Call("mail", {"to": [{"odd.key": "a"}], "token": "[REDACTED]"}), '`arguments.to[*]["odd.key"]` is `a`.'),
        (Call(stage="egress", destination="https://api.example.com/x"), "to `api.example.com`"),
    ],
)
def test_the_rule_proposed_for_a_call_matches_that_call(call, words, verdict):
    rule = reopened(rule_for(call, verdict))
    assert verdict == "allow" or words in describe_rule(rule)
    assert Policy.from_dict({"rules": [rule_data(rule)]}).decide(call).verdict == verdict


@pytest.mark.parametrize(
    ("verdict", "sent", "other"),
    [
        ("allow", {"command": "rm -rf /var"}, {"command": "rm -rf /"}),
        ("allow", {"amount": 5, "to": "ann"}, {"amount": 5, "to": "bob"}),
        ("allow", {"account": 7}, {"account": 6}),
        ("allow", {"to": ["ann", "bob"]}, {"to": ["ann", "bob", "eve"]}),
        ("allow", {"sql": "delete from drafts"}, {"sql": "delete from users"}),
        ("allow", {"body": "word " * 100}, {"body": "other"}),
        ("deny", {"path": "notes/a.txt"}, {"path": "/srv/b.txt"}),
    ],
)
def test_the_rule_proposed_for_a_call_has_a_name_and_leaves_other_calls_alone(verdict, sent, other):
    rule = reopened(rule_for(Call("tool", sent), verdict))
    policy = Policy.from_dict({"rules": [rule_data(rule)]})
    assert rule.label and not untested_paths(Call("tool", sent), rule)
    assert [policy.evaluate("tool", each).verdict for each in (sent, other)] == [verdict, "audit"]


def test_what_a_proposed_rule_cannot_test_is_named():
    call = Call("mail", {"to": "ann", "body": "x" * 5000, "token": "[REDACTED]"})
    assert untested_paths(call, rule_for(call, "allow")) == ["arguments.body", "arguments.token"]


def test_paths_come_from_schemas_and_from_calls():
    schema = {"properties": {"to": {"items": {"properties": {"email": {"type": "string"}}}}, "odd": 5}}
    assert known_paths([schema], [Call("t", {"amount": 5}, context={"env": "prod"}), Call("t", "malformed")]) == {
        "arguments.amount": "such as 5",
        "arguments.to[*].email": "string",
        "context.env": "such as prod",
    }
