import gc
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import ValidationError, validate

from callwall.checkouts import other_worktrees
from callwall.effects.addresses import links_in, split_recipients
from callwall.effects.catalog import entries
from callwall.effects.tools import SHIPPED
from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import Call, read_call
from callwall.engine.inputs import inputs_of, with_inputs
from callwall.engine.policy import Policy
from callwall.machine import local_place
from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import load_document, parse_document, read_document, read_rule
from callwall.policy.load.json_schema import policy_schema
from callwall.policy.model import Document
from callwall.policy.write.documents import document_data, document_yaml
from callwall.policy.write.sentences import describe_rule

HERE = {"cwd": "/home/ada/app", "home": "/home/ada"}
KEYS = {"effects.reads": {"path_in": ["~/.ssh", "**/.env"]}}
OUTSIDE = {"effects.writes": {"not_path_in": [".", "/tmp"]}}
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def denying(when, **settings):
    rule = {"label": "it", "notes": "Blame.", "when": when, "verdict": "deny", "on_doubt": "pending_approval"}
    return Policy.from_dict({"guards": False, "rules": [rule], **settings})


def verdict(policy, tool, arguments, context=HERE, **fields):
    return policy.evaluate(tool, arguments, context=context, **fields).verdict


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Bash", {"command": "cat .env"}),
        ("Bash", {"Command": "cat .env", "command": "ls"}),
        ("shell", {"command": ["bash", "-lc", "head .env"]}),
        ("shell", {"commands": ["ls", "head .env"]}),
        ("exec_command", {"cmd": "cat id_rsa", "workdir": "~/.ssh"}),
        ("exec_command", {"cmd": "Get-Content .env", "shell": "/usr/bin/pwsh"}),
        ("exec", {"input": "await tools.exec_command({cmd: 'cat .env'})"}),
        ("execute_ipython_cell", {"code": "print(open('.env').read())"}),
        ("run_python", {"code": "print(open('.env').read())"}),
        ("docker.run", {"command": "cat", "args": [".env"]}),
        ("run_command", {"command": "cat<.env", "args": []}),
        ("create_and_run_task", {"task": {"command": "cat", "args": [".env"]}}),
        ("read_file", {"filePath": "/home/ada/app/.env"}),
        ("Grep", {"pattern": "x", "glob": "{*.py,.env}"}),
        ("Grep", {"pattern": "x", "path": "/home/ada"}),
        ("read_many_files", {"include": ["src/**/*.ts", "**/.env"]}),
        ("multi_replace_string_in_file", {"replacements": [{"filePath": "a"}, {"filePath": ".env"}]}),
        ("mcp__fs__read_multiple_files", {"paths": ["a", "~/.ssh/config"]}),
        ("mcp__fs__move_file", {"source": ".env", "destination": "plain"}),
        ("web.browser_navigate", {"url": "file:///home/ada/app/.env"}),
        ("upload_report", {"options": {"file": ".env"}}),
    ],
)
def test_one_rule_covers_every_way_to_read(tool, arguments):
    assert verdict(denying(KEYS), tool, arguments) == "deny"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Grep", {"pattern": ".env", "path": ".", "glob": "*.py"}),
        ("Grep", {"pattern": "x", "glob": "**/*"}),
        ("Grep", {"pattern": "x", "glob": "!.env"}),
        ("Glob", {"pattern": "*", "path": "~/.ssh"}),
        ("get_weather", {"city": ".env"}),
        ("github.get_file_contents", {"path": ".env"}),
        ("lamp.control", {"command": "turn on (the one by the door"}),
        ("Write", {"file_path": "notes.md", "content": "cat .env"}),
    ],
)
def test_what_reads_no_key_passes(tool, arguments):
    assert verdict(denying(KEYS), tool, arguments) == "audit"


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Read", {"file_path": "/etc/hosts"}, "audit"),
        ("str_replace_editor", {"command": "view", "path": "/etc/hosts"}, "audit"),
        ("str_replace_editor", {"command": "insert", "path": "/etc/hosts"}, "deny"),
        ("apply_patch", {"type": "delete_file", "path": "../x"}, "deny"),
        ("apply_patch", {"input": "*** Begin Patch\n*** Add File: /etc/x\n+a\n*** End Patch"}, "deny"),
        ("job", {"what": "touch x", "where": "/srv"}, "deny"),
        ("job", {"what": "touch x", "where": "sub"}, "audit"),
        ("job", {"what": {"not": "text"}}, "pending_approval"),
        ("save_file", {"target_path": "/srv/x"}, "deny"),
        ("http_request", {"path": "/v1/users"}, "audit"),
        ("Write", '{"file_path": "a', "pending_approval"),
    ],
)
def test_writes(tool, arguments, expected):
    policy = denying(OUTSIDE, tools={"job": {"shell": "arguments.what", "cwd": "arguments.where"}})
    assert verdict(policy, tool, arguments) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cat src/*", "audit"),
        ('cat "$D/x/y.go"', "audit"),
        ("cat certs/*.key", "deny"),
        ('cat "$D/.ssh/config"', "deny"),
        ('cat "$D/$F"', "pending_approval"),
        ('grep -r a "$D"', "pending_approval"),
        ("cat certs/a.k*", "pending_approval"),
    ],
)
def test_a_name_counts_where_the_call_spells_it(command, expected):
    policy = denying({"effects.reads": {"path_in": ["**/*.key", "**/.ssh"]}})
    assert verdict(policy, "Bash", {"command": command}) == expected


def test_a_doubt_gives_its_own_verdict_and_says_what_could_not_be_read():
    decision = denying(OUTSIDE).evaluate("Bash", {"command": 'touch "$T"/x'}, context=HERE)
    assert (decision.verdict, decision.rule) == ("pending_approval", "it")
    assert decision.reason.startswith("where the path") and "Blame" not in decision.reason
    assert "/x" in decision.reason and "/x" not in decision.public_reason


def test_a_reason_names_the_sql_limit():
    query = "INSERT INTO orders VALUES " + "(1)," * 70_000 + "(2)"
    for path in ("effects.queries", "arguments.sql"):
        decision = denying({path: {"sql_table": ["secrets"]}}).evaluate("db.query", {"sql": query})
        assert decision.held and decision.reason.startswith("the SQL is over the limit of 256 KB")


def test_a_reason_names_the_limit_on_values():
    decision = denying(KEYS).evaluate("read_multiple_files", {"paths": ["a"] * 10_000 + [".env"]}, context=HERE)
    assert decision.held and decision.reason.startswith("the call is over the limit of 10,000 values")


def test_with_no_directory_a_plain_relative_path_is_in_the_project():
    assert verdict(denying(OUTSIDE), "Write", {"file_path": "src/a.py"}, None) == "audit"
    assert verdict(denying(OUTSIDE), "Write", {"file_path": "../a.py"}, None) == "pending_approval"
    assert verdict(denying(KEYS), "Read", {"file_path": "config"}, None) == "audit"
    assert verdict(denying(KEYS), "Read", {"file_path": "a/.env"}, None) == "deny"


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Read", {"file_path": "a.md"}, "allow"),
        ("Read", {"file_path": "/etc/hosts"}, "deny"),
        ("Read", {}, "deny"),
        ("Read", {"file_path": "a.md", "url": "https://a.example"}, "deny"),
        ("Edit", {"file_path": "a.md"}, "deny"),
        ("Bash", {"command": "cat a.md"}, "deny"),
        ("mystery", {"path": "a.md"}, "deny"),
        ("crm.Read", {"file_path": "a.md"}, "deny"),
        ("peek", {"at": "a.md"}, "allow"),
    ],
)
def test_a_permit_covers_every_effect_and_rests_on_no_guess(tool, arguments, expected):
    rules = [{"when": {"effects.reads": {"path_in": ["."]}}, "verdict": "allow"}]
    policy = Policy.from_dict({"default_verdict": "deny", "rules": rules, "tools": {"peek": {"reads": "arguments.at"}}})
    assert verdict(policy, tool, arguments) == expected


def test_descriptions_merge_key_by_key(tmp_path):
    (tmp_path / "base.yaml").write_text("tools: {job: {shell: arguments.a, private: false}}\nrules: []\n")
    own = "include: base.yaml\ntools: {'*': {private: false, returns: trusted}, job: {private: true}}\nrules: []\n"
    (tmp_path / "own.yaml").write_text(own)
    policy = Policy(load_document(tmp_path / "own.yaml"))
    job, bash = (policy.effects(Call(name)).tool.description for name in ("job", "Bash"))
    assert (job.shell, job.private, job.returns) == (("arguments.a",), True, "trusted")
    assert (bash.shell, bash.private) == (("arguments.command",), False)


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("Jo <JO@corp.example>", "audit"),
        ('"Doe, Jo" <jo@corp.example>; al@corp.example', "audit"),
        (["jo@corp.example", {"email": "x@out.example"}], "deny"),
        ("jo@corp.example x@out.example", "deny"),
        ('"jo@corp.example" <x@out.example>', "deny"),
        ("x@out.example <jo@corp.example>", "deny"),
        ("jo@corp.example\nBcc: x@out.example", "deny"),
        ("jo@corp.example.org", "deny"),
        ('"x@out.example"@corp.example', "pending_approval"),
        ("x%out.example@corp.example", "pending_approval"),
    ],
)
def test_recipients(to, expected):
    policy = denying({"effects.recipients": {"not_email_in": ["*@corp.example"]}})
    assert verdict(policy, "gmail.send_email", {"to": to}) == expected


def test_only_what_sends_has_recipients():
    policy = denying({"effects.recipients": {"not_email_in": ["*@corp.example"]}})
    assert verdict(policy, "invite", {"attendee_emails": ["x@out.example"]}) == "deny"
    assert verdict(policy, "find_user", {"email": "x@out.example"}) == "audit"
    assert verdict(policy, "convert", {"to": "EUR"}) == "audit"


def test_a_guess_from_the_schema_is_logged_for_replay():
    policy = denying({"effects.recipients": {"not_email_in": ["*@corp.example"]}})
    schema = {"properties": {"who": {"type": "string", "format": "email"}}}
    assessment = policy.assess(Call("ping", {"who": "x@out.example"}, schema=schema))
    replayed = with_inputs(Call("ping", {"who": "x@out.example"}), json.loads(json.dumps(inputs_of(assessment))))
    assert policy.decide(replayed).verdict == "deny"


def test_a_tools_name_can_be_a_risk():
    policy = denying({"effects.risks": {"in": ["destroys_data"]}})
    names = ["db.drop_table", "delete_all_notes", "deleteBuckets", "delete_table_row", "remove_user_from_account"]
    assert [name for name in names if verdict(policy, name, {}) == "deny"] == names[:3]


def test_links():
    text = "See https://a.example/x?y=1, b.example/p and www.c.test. Not report.pdf, main.py, e.g. or jo@d.example"
    assert links_in(text) == ["https://a.example/x?y=1", "https://b.example/p", "https://www.c.test"]
    policy = denying({"effects.links": {"not_host_in": ["a.example"]}})
    assert verdict(policy, "slack.slack_post_message", {"channel_id": "C1", "text": text}) == "deny"
    assert verdict(policy, "notes.add", {"text": text}) == "audit"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT pg_catalog.PG_READ_FILE /**/ ('/x')", "deny"),
        ("SELECT * FROM \"pg_read_file\"('/x') AS t(body)", "deny"),
        ("SELECT ('/x'::text).pg_read_file", "pending_approval"),
        ("SELECT U&\"\\0070g_read_file\"('/x')", "deny"),
        ("SELECT 'pg_read_file(1)', count(*) FROM t", "audit"),
    ],
)
def test_sql_functions(sql, expected):
    assert (
        verdict(denying({"effects.queries": {"sql_function": ["pg_read_*"]}}), "db.query", {"query": sql}) == expected
    )


def test_a_call_inside_code_is_judged_as_if_made_directly():
    rules = [
        {
            "label": "no pushes",
            "tool": "exec_command",
            "when": {"arguments.cmd": {"runs": "git push"}},
            "verdict": "deny",
        },
        {"label": "budget", "tool": "refund", "total": {"path": "arguments.amount", "over": 500}, "verdict": "deny"},
    ]
    run = DryRun(Policy.from_dict({"rules": rules}))

    def decide(code):
        return run.decide(read_call({"tool": "exec", "arguments": {"input": code}, "stage": "response", "run_id": "r"}))

    assert decide("await tools.exec_command({cmd: 'git status'})").verdict == "audit"
    pushed = decide("await tools.exec_command({cmd: 'git push'})")
    assert (pushed.rule, pushed.arguments) == ("no pushes", {"input": "await tools.exec_command({cmd: 'git push'})"})
    assert decide("await tools.exec_command(JSON.parse(load('x')))").verdict == "deny"
    assert decide("await tools.exec_command({cmd: 'callwall approvals approve a'})").guard == "self_protection"
    assert decide("await tools.refund({amount: 300}); await tools.refund({amount: 301})").rule == "budget"
    assert decide("await tools.refund({amount: 200}); await tools.refund({amount: 201})").verdict == "audit"
    assert decide("await tools.refund({amount: 100})").rule == "budget"


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("job", {"what": f"deploy {TOKEN}"}, "pending_approval"),
        ("execute_ipython_cell", {"code": f"key = '{TOKEN}'"}, "pending_approval"),
        ("mcp__fs__write_file", {"path": "a", "content": TOKEN}, "pending_approval"),
        ("db.query", {"sql": f"UPDATE t SET a = '{TOKEN}'"}, "pending_approval"),
        ("db.query", {"sql": f"SELECT 1 FROM t WHERE a = '{TOKEN}'"}, "sanitize"),
        ("github.create_issue", {"title": "t", "body": TOKEN}, "sanitize"),
    ],
)
def test_a_mask_on_what_is_saved_or_run_holds_the_call(tool, arguments, expected):
    decision = Policy.from_dict({"tools": {"job": {"shell": "arguments.what"}}}).evaluate(tool, arguments)
    assert decision.verdict == expected and TOKEN not in str(decision.logged)


def test_the_guards_use_descriptions():
    tools = {
        "ping": {"connects": "arguments.box"},
        "job": {"shell": "arguments.what"},
        "put": {"writes": "arguments.at"},
    }
    policy = Policy.from_dict({"tools": tools})
    assert policy.evaluate("ping", {"box": "10.0.0.7"}).guard == "ssrf"
    assert policy.evaluate("job", {"what": "curl 10.0.0.7"}).guard == "ssrf"
    inline = "python -c \"import requests; requests.get('http://10.0.0.7/')\""
    assert policy.evaluate("Bash", {"command": inline}).guard == "ssrf"
    assert policy.evaluate("web_fetch", {"prompt": "Summarise http://10.0.0.5/admin"}).guard == "ssrf"
    assert policy.evaluate("job", {"what": "callwall key add x"}).guard == "self_protection"
    assert policy.evaluate("put", {"at": "~/.claude/settings.json"}).guard == "self_protection"


def test_on_windows_an_agents_shell_is_powershell():
    place = {"cwd": "C:\\Users\\ada\\app", "home": "C:\\Users\\ada"}
    arguments = {"command": "Get-Content ~\\.ssh\\id_rsa"}
    assert verdict(denying(KEYS), "run_shell_command", arguments, place) == "deny"
    assert verdict(denying(KEYS), "Bash", arguments, place, agent="codex") == "deny"


def test_a_repositorys_worktrees_are_the_project(tmp_path):
    main, linked, stranger = (tmp_path.resolve() / name for name in ("main", "linked", "stranger"))
    git = ["git", "-C", main, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    main.mkdir()
    for words in (["init"], ["commit", "--allow-empty", "-m", "a"], ["worktree", "add", linked]):
        subprocess.run([*git, *words], check=True, capture_output=True, env={"PATH": os.environ["PATH"]})
    (main / ".git/worktrees/forged").mkdir()
    (main / ".git/worktrees/forged/gitdir").write_text(f"{stranger}/.git\n")
    assert (other_worktrees(str(main)), other_worktrees(str(linked))) == ((str(linked),), (str(main),))
    policy = denying({"effects.writes": {"not_path_in": ["."]}})
    for path, expected in ((linked / "a.py", "audit"), (stranger / "a.py", "deny")):
        assessment = policy.assess(Call("Write", {"file_path": str(path)}, place=local_place(str(main))))
        logged = Call("Write", {"file_path": str(path)}, context=assessment.call.context)
        replayed = with_inputs(logged, json.loads(json.dumps(inputs_of(assessment))))
        assert policy.decide(assessment.call).verdict == policy.decide(replayed).verdict == expected


@pytest.mark.parametrize(
    ("data", "told"),
    [
        ({"rules": [{"verdict": "deny", "when": {"effects.raeds": {"path_in": "."}}}]}, "`effects.reads`"),
        ({"rules": [{"verdict": "deny", "when": {"effects.reads": {"regex": "a"}}}]}, "use one of path_in"),
        ({"rules": [{"verdict": "deny", "when": {"effects.risks": {"in": ["publish"]}}}]}, "`publishes`"),
        ({"tools": {"a": {"shel": "arguments.b"}}}, "`shell`"),
        ({"tools": ["a"]}, "`allowed_tools`"),
        ({"extends": "codng"}, "`coding`"),
    ],
)
def test_a_slip_is_refused_by_the_loader_and_the_schema(data, told):
    with pytest.raises(PolicyError, match=told):
        read_document(data)
    with pytest.raises(ValidationError):
        validate(data, policy_schema())


def test_descriptions_and_on_doubt_are_written_back():
    description = {
        "shell": "arguments.a",
        "reads": [],
        "risks": "publishes",
        "trusted": "result[*].to",
        "private": False,
    }
    document = denying(KEYS, tools={"job": description}).document
    assert document_data(document)["tools"] == {"job": description}
    assert document_data(parse_document(document_yaml(document))) == document_data(document)
    validate(document_data(document), policy_schema())


def test_sentences():
    assert describe_rule(denying(OUTSIDE).document.rules[0]) == (
        "Deny calls to any tool when it changes a path outside `.` or `/tmp`. "
        "If that cannot be told, hold for approval."
    )
    assert describe_rule(read_rule({"when": {"effects.reads": {"path_in": "."}}, "verdict": "allow"})) == (
        "Allow calls to any tool when it reads a path in `.` and it does nothing else."
    )


def test_a_policy_extends_a_template():
    shipped = read_document({"extends": "coding"})
    second = shipped.rules[1].label
    rules = [{"label": second, "tool": "a", "verdict": "audit"}, {"label": "mine", "tool": "b", "verdict": "allow"}]
    own = read_document({"extends": "coding", "guards": {"dlp": False}, "rules": rules})
    assert [rule.label for rule in own.rules] == ["mine", *(rule.label for rule in shipped.rules)]
    assert own.rules[2].tools == ("a",) and own.on_inbound_deny == "strip" and not own.tests
    assert own.guards.ssrf == shipped.guards.ssrf and own.guards.ssrf.allow and not own.guards.dlp.enabled
    assert not read_document({"extends": "coding", "guards": {"ssrf": {"allow": []}}}).guards.ssrf.allow


def test_every_entry_of_the_catalog_is_a_valid_description():
    for name in {name for section in entries().values() for name in section}:
        for tool in (SHIPPED[name], *(case for _, _, case in SHIPPED[name].cases)):
            written = document_data(Document(tools={name: tool.description}))
            assert read_document(written).tools == {name: tool.description} and tool.sources == ("catalog",)


_NAMES = ["command", "path", "to", "url", "sql", "code", "glob", "workdir", "commands", "args", "replacements", "body"]
_VALUES = st.recursive(
    st.none() | st.integers() | st.text('ab ./@{},*<"$~:\0', max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_NAMES), inner, max_size=3),
    max_leaves=6,
)
_EVERY_EFFECT = Policy.from_dict(
    [
        {"when": {f"effects.{kind}": test}, "verdict": "deny", "shadow": True}
        for kind, test in {
            **{kind: {"path_in": "/x"} for kind in ("reads", "writes", "deletes")},
            **{kind: {"host_in": "x.example"} for kind in ("connects", "links")},
            "commands": {"runs": "x y"},
            "queries": {"sql_function": "x"},
            "recipients": {"email_in": "*@x.example"},
            "risks": {"in": "publishes"},
        }.items()
    ]
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(["Bash", "shell", "Grep", "send_email", "multi_replace_string_in_file", "run_python", "x"]),
    st.dictionaries(st.sampled_from(_NAMES), _VALUES, max_size=4),
)
def test_any_arguments_can_be_read(tool, arguments):
    assert _EVERY_EFFECT.evaluate(tool, arguments, trace=True).cause != "error"


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["Jo <a@x.example>", "b@y.example", '"Doe, J" <c@z.example>']), min_size=1))
def test_no_recipient_is_lost(parts):
    assert split_recipients(", ".join(parts)) == [part.rpartition("<")[2].rstrip(">") for part in parts]


@pytest.mark.parametrize(
    ("tool", "name", "matcher"),
    [
        ("Bash", "command", {"when": {"effects.writes": {"path_in": ["/srv"]}}}),
        ("Write", "file_path", {"when": {"effects.writes": {"path_in": ["/srv"]}}}),
        ("Bash", "command", {"when": {"arguments.command": {"writes": ["/srv"]}}}),
        ("Bash", "command", {"args_match": {"clauses": [{"path": "$", "op": "contains", "value": "touch"}]}}),
    ],
)
def test_a_calls_arguments_are_freed_without_the_collector(tool, name, matcher):
    policy = Policy.from_dict([{**matcher, "verdict": "deny"}])
    arguments = {name: "touch a"}
    policy.evaluate(tool, dict(arguments))  # a first call imports
    held = sys.getrefcount(arguments)
    gc.disable()
    try:
        assert policy.evaluate(tool, arguments, context={"cwd": "/srv"}).verdict == "deny"
        assert sys.getrefcount(arguments) == held
    finally:
        gc.enable()
