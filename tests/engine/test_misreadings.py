import pytest

from callwall import Policy

OVER_500 = {"tool": "t", "when": {"arguments.amount": {"gt": 500}}, "verdict": "deny"}


def judged(rules, arguments, schema=None, **settings):
    decision = Policy.from_dict({"rules": rules, **settings}).evaluate("t", arguments, schema=schema)
    return decision.verdict, decision.guard


def clause(path, op, value, verdict="deny"):
    return {
        "tool_name_glob": "t",
        "verdict": verdict,
        "args_match": {"clauses": [{"path": path, "op": op, "value": value}]},
    }


def test_a_name_that_only_resembles_one_in_the_schema_is_denied_at_any_depth():
    edit = {"anyOf": [{"type": "null"}, {"properties": {"old_text": {}, "Kind": {}, "kind": {}}}]}
    ref = {"$ref": "#/$defs/edit"}
    properties = {"edits": {"items": ref}, "by_file": {"additionalProperties": ref}, "pair": {"prefixItems": [{}, ref]}}
    schema, wrong = {"properties": properties, "$defs": {"edit": edit}}, {"oldText": "x"}
    for arguments in ({"edits": [{"kind": 1}, wrong]}, {"by_file": {"a.txt": wrong}}, {"pair": [0, wrong]}):
        assert "write `old_text`" in Policy.from_dict([]).evaluate("t", arguments, schema=schema).reason
    for arguments in ({"edits": [{"Kind": 1, "kind": 2}], "new": {"a": 1, "A": 2}}, {"pair": [wrong, None]}):
        assert judged([], arguments, schema) == ("audit", None)


@pytest.mark.parametrize(
    ("rules", "arguments", "denied"),
    [
        ([OVER_500], {"Amount": 9000}, True),
        ([OVER_500], {"a-mount\0x": 9000}, True),
        ([OVER_500], {"Amount": 5}, False),
        ([OVER_500], {"other": {"Amount": 9000}}, False),
        ([{**OVER_500, "tool": "other"}], {"Amount": 9000}, False),
        ([{**OVER_500, "when": {"arguments.items[*].unit_price": {"gt": 5}}}], {"Items": [{"unitPrice": 9}]}, True),
        ([clause("$.amount", "lt", 9, "allow")], {"amount": 1, "AMOUNT": 9000}, True),
        ([{"tool": "t", "total": {"path": "arguments.amount", "over": 9}, "verdict": "deny"}], {"Amount": 1}, True),
        ([OVER_500, {**OVER_500, "when": {"arguments.Amount": {"gt": 10**6}}}], {"Amount": 9000}, False),
    ],
)
def test_without_a_schema_a_name_is_denied_where_the_rules_would_miss_it(rules, arguments, denied):
    assert judged(rules, arguments, guards=False) == (("deny", "arguments") if denied else ("audit", None))


def test_a_name_that_the_schema_declares_is_its_own():
    assert judged([OVER_500], {"Amount": 9000}, {"properties": {"Amount": {}}}) == ("audit", None)


@pytest.mark.parametrize(
    ("rule", "fires", "harmless"),
    [
        (clause("$.n", "gt", 100), ["500", " 5e2", [500], "1_000"], ["50", "many", None, {}]),
        (clause("$.n", "eq", True), ["true", "Yes", 1], ["false", 0, 2]),
        (clause("$.n", "in", ["7", "prod"]), [7, ["prod"]], [8, ["dev"]]),
        (clause("$.n", "regex", "rm -rf"), [["rm", "-rf", "x"]], [["ls"], 5]),
        (
            clause("$.n", "cidr_match", "10.0.0.0/8"),
            ["10.0.0.1:80", "0x0a000001", 167772161],
            ["11.0.0.1:80", "a.example"],
        ),
        (clause("$.n.deep", "gt", 100), ['{"deep": 500}', {"deep": "500"}], ['{"deep": 5}', "{"]),
    ],
)
def test_a_value_that_would_fire_a_clause_once_converted_is_held(rule, fires, harmless):
    for value in fires:
        assert judged([rule], {"n": value}) == ("pending_approval", "arguments"), value
        assert judged([rule], {"n": value}, guards=False) == ("audit", None)
        assert judged([{"tool": "t", "verdict": "allow"}, rule], {"n": value}) == ("allow", None)
    assert {judged([rule], {"n": value}) for value in harmless} == {("audit", None)}


def test_malformed_arguments_are_denied_only_where_a_restricting_clause_would_read_them():
    assert judged([clause("$.n", "gt", 100)], '{"n": 500') == ("deny", "arguments")
    assert judged([clause("$.n", "gt", 100)], '{"n": 500', guards=False) == ("audit", None)
    assert judged([clause("$.n", "gt", 100, "allow")], '{"n": 500') == ("audit", None)


@pytest.mark.parametrize("tool", ["Bash", "run_shell", "server.execute_command"])
@pytest.mark.parametrize(
    ("declared", "stray", "denied"),
    [
        (["command"], {"cwd": "/tmp"}, True),
        (["command", "cwd"], {"workdir": "/tmp"}, True),
        (["command", "cwd"], {"cwd": "/tmp"}, False),
        (["command"], {"cwd": "."}, False),
        (["command"], {"description": "/tmp"}, False),
        ([], {"cwd": "/tmp"}, False),
    ],
)
def test_a_directory_that_the_tool_does_not_take_cannot_move_its_command(tool, declared, stray, denied):
    policy = Policy.from_dict([{"when": {"effects.writes": {"path_in": ["/app"]}}, "verdict": "pending_approval"}])
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in declared}}
    decision = policy.evaluate(tool, {"command": "rm notes.txt", **stray}, schema=schema, context={"cwd": "/app"})
    assert (decision.guard == "arguments") == denied
    assert decision.goes_ahead == (stray == {"cwd": "/tmp"} and "cwd" in declared)
