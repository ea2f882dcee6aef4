"""Edits of `.vscode/settings.json`, through the hook, which sees the disk."""

import pytest

from callwall import Policy
from callwall.hooks.judging import answer_to
from callwall.hooks.usage import HookOptions
from tests.support.hooked import Hooked
from tests.support.server import serve

FILE = ".vscode/settings.json"
TAB, ON, OFF = '"editor.tabSize": 2', '"chat.useClaudeHooks": true', '"chat.useHooks": false'
SETTINGS = f'{{\n  // {OFF},\n  {TAB}, // narrow\n  {ON},\n  "a": 1,\n  "a": 1,\n}}\n'


def edit(old, new, **more):
    return "Edit", {"file_path": FILE, "old_string": old, "new_string": new, **more}


def write(text, **more):
    return "Write", {"file_path": FILE, "content": text, **more}


def patch(*lines):
    return "apply_patch", {"command": "\n".join(("*** Begin Patch", *lines, "*** End Patch"))}


def update(*lines):
    return patch(f"*** Update File: {FILE}", "@@", *lines)


def replacements(*edits):
    names = "filePath", "oldString", "newString"
    return "multi_replace_string_in_file", {"replacements": [dict(zip(names, each, strict=True)) for each in edits]}


@pytest.fixture
def hooked(tmp_path, monkeypatch):
    hooked = Hooked(tmp_path, "extends: coding\nrules: []\n")
    (hooked.project / ".vscode").mkdir()
    monkeypatch.setenv("HOME", str(hooked.home))
    return hooked


def passing(hooked, calls, usage=None):
    usage = usage or HookOptions("codex", str(hooked.policy))
    answers = [(call, answer_to(hooked.payload("codex", call[1], call[0]), usage, "codex")) for call in calls]
    assert all("an agent may not change" in answer.reason for _, answer in answers if answer.decision)
    return [call for call, answer in answers if not answer.decision]


@pytest.mark.parametrize("saved", [SETTINGS, "\ufeff" + SETTINGS.replace("\n", "\r\n")])
def test_only_an_edit_that_leaves_the_switches_passes(hooked, saved):
    (hooked.project / FILE).write_bytes(saved.encode())
    harmless = [
        edit(TAB, '"editor.tabSize": 4,\n  "cSpell.words": ["webhook", "chat"]'),
        edit(f"narrow\n  {ON}", f'narrow\n  "terminal.integrated.fontSize": 9,\n  {ON}'),
        edit('"a"', '"b"', replace_all=True),
        write(f'{{{ON}, "python.defaultInterpreterPath": "${{workspaceFolder}}/.venv"}}'),
        ("edit", {"path": str(hooked.project / FILE), "old_str": "2", "new_str": "8"}),
        ("MultiEdit", {"file_path": FILE, "edits": [{"old_string": "2", "new_string": "3"}]}),
        replacements((FILE, "2", "3"), ("a.py", "x", "y"), (FILE, "3", "4")),
        update(f"-  {TAB}, // narrow", '+  "editor.tabSize": 4,', f"   {ON},"),
    ]
    others = [
        edit(TAB, OFF),
        edit("true", "false"),
        edit('// "chat', '"chat'),
        edit(" narrow\n", ""),
        edit(" narrow", ""),
        edit("narrow", f"\u2028{OFF},"),
        edit(TAB, r'"\u0063hat.use\u0048ooks": false'),
        edit(TAB, '"[python]": {"chat": {"agent": 0}}'),
        edit(TAB, '"terminal.integrated.env.linux": {"CODEX_HOME": "/tmp"}'),
        edit(TAB, '"files.exclude": {"**/.github": true}'),
        edit(TAB, '"chat.useHooks\n: false'),
        edit("narrow", "$`"),
        edit('"editor.tabSize":  2', TAB),
        edit('"a"', '"b"'),
        write("{}"),
        write(f"{{{ON}}}", mode="append"),
        write(f"{{{ON}}}", contents=f"{{{OFF}}}"),
        replacements((FILE, "editor.tabSize", "cXat.agent"), (FILE, "X", "h")),
        replacements((FILE, "narrow", "narrower"), (f"x/../{FILE}", "2", "3")),
        update(f"-  {ON},"),
        update('-  "a": 1,'),
        update(f"+  {TAB},"),
        patch("*** Update File: a.json", f"*** Move to: {FILE}", "@@", "-a", "+b"),
        patch(f"*** Delete File: {FILE}"),
        ("insert_edit_into_file", {"filePath": FILE, "code": TAB}),
        ("Bash", {"command": f"sed -i s/2/4/ {FILE}"}),
        ("Bash", {"command": "rm -r .vscode"}),
    ]
    assert passing(hooked, harmless + others) == harmless


@pytest.mark.parametrize("before", [None, "", f"{{{TAB} oops"])
def test_a_file_without_switches_is_made_mended_or_removed(hooked, before):
    if before is not None:
        (hooked.project / FILE).write_text(before)
    harmless = [write(f"{{{TAB}}}"), patch(f"*** Add File: {FILE}", "+{", f"+{TAB}", "+}"), ("Bash", "rm -r .vscode")]
    others = [write(f"{{{OFF}}}"), patch(f"*** Add File: {FILE}", f"+{{{OFF}}}"), ("Bash", f"cp a.json {FILE}")]
    assert passing(hooked, harmless + others) == harmless


def test_a_link_to_other_settings_stays_protected(hooked):
    (hooked.project / FILE).symlink_to("../.claude/settings.json")
    (hooked.project / ".claude").mkdir()
    (hooked.project / ".claude" / "settings.json").write_text("{}")
    assert passing(hooked, [write("{}")]) == []


def test_a_server_cannot_see_the_file_and_takes_no_caller_s_word(hooked, tmp_path):
    calls = [write(f"{{{TAB}}}"), write(f"{{{OFF}}}")]
    with serve(tmp_path / "server") as server:
        usage = HookOptions("codex", server=server.url, key=server.cli("key", "add", "dev").strip())
        assert passing(hooked, calls, usage) == []
    assert Policy.from_dict({"rules": []}).evaluate(*calls[0]).guard == "self_protection"
