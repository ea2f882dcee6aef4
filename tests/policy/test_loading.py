import json
import os
from decimal import Decimal

import pytest

from callwall.policy.boundary_format import is_boundary
from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import load_document, parse_document, read_document, read_rule
from callwall.policy.model import Condition, Hours
from callwall.policy.write.documents import document_data


def faults_of(policy):
    with pytest.raises(PolicyError) as refusal:
        parse_document(policy) if isinstance(policy, str | bytes) else read_document(policy)
    return refusal.value.faults


def deny(**fields):
    return {"verdict": "deny", **fields}


def when(**tests):
    return deny(when={"arguments.x": tests})


def clause(op, value, path="$.x"):
    return deny(args_match_json=json.dumps({"clauses": [{"path": path, "op": op, "value": value}]}))


def boundary(action, operator, value, tool="t"):
    condition = {"field": "arguments.x", "operator": operator, "value": value}
    return {"action": action, "tool_target": tool, "condition": condition}


def test_every_fault_is_reported_with_its_place():
    faults = faults_of(
        "default_verdict: block\n"
        "rules:\n"
        "  - label: first\n"
        "    tol: a\n"
        "    verdict: deny\n"
        "  - verdict: hold\n"
        "    when:\n"
        "      argument.x: {gt: many}\n"
    )
    assert [(fault.line, fault.rule, fault.field) for fault in faults] == [
        (1, None, "default_verdict"),
        (4, "first", "tol"),
        (6, "#2", "verdict"),
        (8, "#2", "when.argument.x"),
        (8, "#2", "when.argument.x.gt"),
    ]
    assert str(faults[1]) == "policy:4: rule `first`: tol: unknown key `tol`\n  hint: did you mean `tool`?"
    assert faults[2].hint == "use `pending_approval`"


def test_json_faults_have_lines_too():
    (fault,) = faults_of('[\n\t{"verdict": "deny",\n\t "stage": "inbond"}\n]')
    assert (fault.line, fault.hint) == (3, "did you mean `inbound`?")


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        ([{"tool": "a"}], "`verdict` is missing"),
        (deny(tool="a", tool_name_glob="b"), "cannot both be written"),
        (deny(tool=[]), "the list is empty"),
        (deny(tool=None), "must be text, not empty"),
        (deny(tool=["a", ""]), "is empty"),
        (deny(tool="a "), "starts or ends with a space"),
        ({"verdict": "allow", "agent_scope": []}, "would let every call through"),
        (deny(enabled="no"), "must be `true` or `false`"),
        (deny(priority=1.5), "whole number"),
        (when(), "has no operator"),
        ({"verdict": "allow", "tool_name_glob": []}, "would let every call through"),
        (when(**{"in": "a"}), "must be a list"),
        (when(contains=""), "is empty"),
        (when(gt="500"), "must be a number"),
        (when(gt=True), "must be a number"),
        (when(gt=float("nan")), "finite"),
        (when(gt=1, GT=2), "repeated"),
        (when(eq=None), "exists: false"),
        (when(not_exists=True), "exists: false"),
        (when(regex="(?=a)"), "bad regex"),
        (when(cidr_match="example.com"), "bad CIDR"),
        (when(host_in="10.0.0.0/40"), "10.0.0.0/40"),
        (when(sql_kind="select"), "a SELECT is `read`"),
        (when(eq=1, dialect="mysql"), "goes beside"),
        (when(sql_kind="read", dialect="cobol"), "cobol"),
        (deny(when={"arguments.x": 5}), "{eq: 5}"),
        (deny(**{"arguments.x": {"eq": 5}}), "indent it under `when:`"),
        (clause("gte", 1), "a `when` condition has `gte`"),
        (clause("eq", 1, "$..x"), "bad path"),
        (deny(args_match_json='{"clauses": [], "clauses": []}'), "repeated"),
        (deny(sanitize={"presets": ["email"]}), "masks nothing"),
        ({"verdict": "sanitize", "sanitize": {"presets": ["emial"]}}, "did you mean `email`?"),
        (deny(cap_cost_cents=5), "caps nothing"),
        ({"verdict": "cap_cost", "cap_cost_cents": -1}, "from 0 to"),
        ({"verdict": "pending_approval", "stage": "response"}, "stage: call"),
        (deny(egress={"allow": ["a.example"]}), 'deny: ["*"]'),
        ({"verdict": "allow", "egress": {"deny": ["a.example"]}}, "its `allow` list"),
        ({**when(eq=1), "stage": "inbound"}, "no arguments on `inbound`"),
        (deny(outside_hours={"start": "25:00", "end": "06:00"}), "bad time"),
        (deny(outside_hours={"start": "06:00", "end": "6:00"}), "same time"),
        (deny(sequence={"steps": []}), "the list is empty"),
        (deny(total={"path": "arguments.x"}), "`over` is missing"),
        (deny(per="agent"), "has no effect"),
        (deny(per="agent", total={"path": "$.x", "over": 1, "per": "key"}), "is both"),
        ({"timezone": "Europe/Pari"}, "did you mean `Europe/Paris`?"),
        ({"timezone": "../../etc/passwd"}, "unknown time zone"),
        ({"guards": {"ssrf": {"verdict": "sanitize"}}}, "unknown guard verdict"),
        ({"guards": {"dlp": {"presets": []}}}, "the list is empty"),
        ({"rules": [], "verdict": "deny"}, "it belongs to a rule"),
        ({"tests": [{"tool": "a"}]}, "`expect` is missing"),
        ({"include": ["other.yaml"]}, "only a policy that is loaded from a file"),
        ("include: other.yaml", "only a policy that is loaded from a file"),
        ({"action": "BLOCK", "priority": 1}, "fixed order"),
        ({"action": "BLOCK", "rule_type": "time_window", "start_time": "08:00"}, "`end_time` is missing"),
        ([boundary("ALLOW", "LTE", 5), boundary("BLOCK", "GTE", 9, tool="u")], "GREATER_THAN"),
        ([boundary("ALLOW", "REGEX_MATCH", "^a")], "add {tool_target: t, action: BLOCK}"),
        ("tool: *.exec\nverdict: deny", "quote a value that starts with `*`"),
        ("tool: *exec\nverdict: deny", "quote a value that starts with `*`"),
        ('when: {$.x: {regex: "\\d+"}}', "single quotes"),
        ("rules:\n\t- verdict: deny", "a tab"),
        ("when: {effects.commands: {runs: [“git push”]}}\nverdict: deny", "straight quotes"),
        ("rules:\n  tool: a\n  verdict: deny", "start each item with `- `"),
        ("verdict:\xa0deny\ntool: a", "no-break space"),
        ("# a comment\u2028- verdict: allow\n- verdict: deny", "U+2028"),
        ("- name: a\n action: BLOCK", "check the indentation"),
        ("- condition:\n  field: arguments.x\n  action: BLOCK", "under `condition:`"),
        ("verdict: deny\ntool: a\ntool: b", "it is first on line 2"),
        ("verdict: deny\n---\nverdict: allow", "a second YAML document"),
        ("verdict: !!python/object:os.system deny", "has no meaning here"),
        ('{"verdict": "deny", "priority": NaN}', "NaN"),
        ("\n# nothing\n", "the policy is empty"),
        (b"label: caf\xe9\nverdict: deny", "save it as UTF-8"),
    ],
)
def test_refusals_name_their_cause(policy, said):
    assert said in "\n".join(map(str, faults_of(policy)))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param("#" * (10 * 2**20 + 1), "10 MB", id="size"),
        pytest.param("[" + "{}," * 20_000 + "{}]", "20,000 rules", id="rules"),
        pytest.param("[" * 100_000, "nested deeper", id="json depth"),
        pytest.param("a: " + "[" * 100_000, "nested deeper", id="yaml depth"),
        pytest.param("- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases", id="bomb"),
        pytest.param("- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(500)), "nested", id="alias depth"),
        pytest.param("- {verdict: nope}\n" * 2000, "1000 faults", id="faults"),
    ],
)
def test_limits(text, limit):
    assert limit in faults_of(text)[-1].message


def test_data_that_holds_itself_is_refused():
    arguments = {}
    arguments["again"] = arguments
    assert "nested deeper" in faults_of({"tests": [{"arguments": arguments, "expect": "deny"}]})[0].message


def test_scalars_mean_what_they_look_like():
    (rule,) = parse_document(
        "verdict: DENY\nlabel: 404\nwhen:\n  $.x: {in: [no, 19:00, 01234, 0x1f, 1e3, 0.10000000000000000001, true]}"
    ).rules
    assert (rule.verdict, rule.label) == ("deny", "404")
    assert rule.conditions[0].value == ["no", "19:00", "01234", "0x1f", 1000, Decimal("0.10000000000000000001"), True]


def test_anchors_and_merge_keys():
    first, second = parse_document("- &base {tool: a, verdict: deny}\n- {<<: *base, tool: b}").rules
    assert (first.tools, second.tools, second.verdict) == (("a",), ("b",), "deny")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, line_end):
    data = {"rules": [deny(label="Zürich 🚫", notes="one\ntwo\n", tool="a")]}
    as_yaml = "rules:\n- label: Zürich 🚫\n  notes: |\n    one\n    two\n  tool: a\n  verdict: deny\n"
    for name, text in (("p.yaml", as_yaml), ("p.json", json.dumps(data, indent="\t"))):
        (tmp_path / name).write_bytes(text.replace("\n", line_end).encode(encoding))
        assert document_data(load_document(tmp_path / name)) == document_data(read_document(data))


def test_what_exports_leave_empty_is_absent():
    empties = {"stage": "", "label": None, "args_match_json": "{}", "egress_json": "", "cap_cost_cents": 0}
    assert read_rule(deny(policy_id=3, created_at="2027", agent_scope=[], **empties)) == read_rule(deny())


@pytest.mark.parametrize(
    ("rule", "stage"),
    [
        (deny(tool="a"), "call"),
        (deny(tool_name_glob="a"), "all"),
        (deny(tool="a", stage="all"), "all"),
        (deny(tool="a", egress={"deny": ["*"]}), "egress"),
        (deny(tool="a", sequence={"steps": [{"match": "a"}]}), "all"),
        ({"tool": "a", "verdict": "cap_cost", "cap_cost_cents": 0}, "all"),
        ({"action": "BLOCK"}, "call"),
    ],
)
def test_the_implied_stage(rule, stage):
    assert read_rule(rule).stage == stage


def test_boundary_rules_come_last_and_in_the_order_of_their_actions():
    actions = [{"action": action, "name": action} for action in ("ALERT", "QUARANTINE", "BLOCK", "ALLOW")]
    mixed = read_document([*actions, deny(label="own", priority=2**31)])
    assert [rule.name for rule in mixed.rules] == ["own", "ALLOW", "BLOCK", "QUARANTINE", "ALERT"]
    assert [rule.alert for rule in mixed.rules if is_boundary(rule)] == [False, True, False, True]
    assert (mixed.default_verdict, read_document(actions).default_verdict) == ("audit", "allow")
    assert read_document({"rules": actions}).default_verdict == "audit"


def test_boundary_conditions_and_windows():
    assert read_rule(boundary("BLOCK", "not_in_list", ["a"])).conditions == (
        Condition("arguments.x", "in", ["a"], True),
    )
    window = {"rule_type": "time_window", "start_time": "08:30", "end_time": "19:00"}
    assert read_rule({"action": "BLOCK", **window}).hours == Hours(510, 1140)
    assert read_rule({"action": "ALLOW", **window}).hours == Hours(510, 1140, inside=True)


def test_an_exemption_needs_something_to_be_exempt_from():
    exemption = boundary("ALLOW", "EQUALS", "a", tool="db.read")
    for policy in ([exemption, deny(tool="mcp__db__*")], {"default_verdict": "deny", "rules": [exemption]}):
        assert read_document(policy).rules[-1].verdict == "allow"
    assert "stops nothing" in faults_of([exemption, deny(tool="db.*", enabled=False)])[0].message


def test_included_rules_come_first_and_once(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "base.yaml").write_text("{label: base, verdict: deny}")
    (tmp_path / "lib" / "team.yaml").write_text(
        "include: base.yaml\ntimezone: Asia/Tokyo\ndefault_verdict: allow\n"
        "rules: [{label: team, verdict: deny, outside_hours: {start: '08:00', end: '17:00'}}]"
    )
    (tmp_path / "p.yaml").write_text("rules: [{verdict: audit}]\ninclude: [lib/team.yaml, lib/base.yaml]")
    document = load_document(tmp_path / "p.yaml")
    assert [rule.name for rule in document.rules] == ["base", "team", "#3"]
    assert (document.default_verdict, document.rules[1].hours.timezone) == ("audit", "Asia/Tokyo")
    assert [os.path.basename(file) for file in document.files] == ["p.yaml", "team.yaml", "base.yaml"]


def test_faults_of_includes(tmp_path):
    (tmp_path / "a.yaml").write_text("include: [b.yaml, gone.yaml, broken.yaml, .]")
    (tmp_path / "b.yaml").write_text("include: [a.yaml]")
    (tmp_path / "broken.yaml").write_text("rules: [")
    with pytest.raises(PolicyError) as refusal:
        load_document(tmp_path / "a.yaml")
    said = sorted((os.path.basename(fault.file), fault.message) for fault in refusal.value.faults)
    assert [file for file, _ in said] == ["a.yaml", "a.yaml", "b.yaml", "broken.yaml"]
    assert "include each other" in said[2][1]


def test_a_missing_file(tmp_path):
    with pytest.raises(PolicyError, match="cannot be read: no such file"):
        load_document(tmp_path / "gone.yaml")


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("{tool: t, action: deny}", "use `verdict`"),
        ("{when: {amount: {gt: 1}}, verdict: deny}", "did you mean `arguments.amount`?"),
        ("{when: {args.to.email: {eq: a}}, verdict: deny}", "did you mean `arguments.to.email`?"),
        ("{total: {path: $.a, over: 1, window: 60}, verdict: deny}", "did you mean `window_seconds`?"),
        ("{verdict: needs_human_approval}", "did you mean `pending_approval`?"),
        ("verdict: deny\nwhen: {arguments.to[*]: {eq: a}}", "quote a path that holds `[`"),
        ('{"tool": "a"}\n{"tool": "b"}', "a file of calls"),
    ],
)
def test_a_common_slip_is_one_fault_with_its_cure(text, hint):
    with pytest.raises(PolicyError) as refusal:
        parse_document(text)
    assert [hint in fault.hint for fault in refusal.value.faults] == [True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"rules": [],\n}', "comma"), ("// mine\n{}", "comments"), ("```json\n{}", "fence"), ("{'a': 1}", "quotes")],
)
def test_invalid_json_names_its_cause(text, cause):
    with pytest.raises(PolicyError, match=f"hint: .*{cause}"):
        parse_document(text, name="policy.json")


def test_a_label_cannot_start_a_line_of_its_own():
    with pytest.raises(PolicyError) as refusal:
        parse_document('{label: "a\\n::error::b", verdict: nope}')
    assert len(str(refusal.value).splitlines()) == 2
