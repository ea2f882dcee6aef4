import json

from tests.support.logs import callwall


def lint(tmp_path, text, *options):
    (tmp_path / "p.yaml").write_text(text)
    return callwall("lint", "p.yaml", *options, cwd=tmp_path)


def test_exit_status(tmp_path):
    rule = "{tool: t, args_match: {clauses: [{path: $.n, op: gt, value: 1}]}, verdict: deny}"
    weak = f"{{guards: false, rules: [{rule}]}}"
    sound, strict = lint(tmp_path, weak), lint(tmp_path, weak, "--strict")
    assert (sound.returncode, sound.stdout, strict.returncode) == (0, "", 1)
    assert '{"tool":"t","arguments":{"n":"2"}}' in strict.stdout and "arguments.n: {gt: 1}" in strict.stdout
    refused = lint(tmp_path, "verdict: nope", "--json")
    assert refused.returncode == 2 and json.loads(refused.stdout)["faults"][0]["field"] == "verdict"


def test_annotations_keep_a_label_as_text(tmp_path):
    text = '- {tool: t, verdict: allow}\n- {tool: t, verdict: deny, label: "a,b%\\n::error::c"}'
    (line,) = lint(tmp_path, text, "--format", "github").stdout.splitlines()
    assert line.startswith("::error file=p.yaml,line=2,title=callwall rule a%2Cb%25\\n%3A%3Aerror%3A%3Ac::can never")


def test_a_tool_list_with_its_servers_name(tmp_path):
    (tmp_path / "tools.json").write_text('{"tools": [{"name": "refund", "inputSchema": {}}]}')
    done = lint(tmp_path, "{tool: shop.refnud, verdict: deny}", "--tools", "shop=tools.json")
    assert done.returncode == 1 and "did you mean `shop.refund`?" in done.stdout
