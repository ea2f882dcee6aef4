import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall.readers import marks
from callwall.readers.arguments import Arguments
from callwall.readers.languages import read_program
from callwall.readers.paths import PathList
from callwall.readers.place import Place
from callwall.readers.shell import read_script
from callwall.readers.shell.facts.effects import read_effects
from callwall.readers.shell.facts.fetches import fetched_destinations
from callwall.readers.shell.facts.patterns import CommandPatterns
from callwall.readers.shell.programs.table import sections
from tests.support.needs import public_data

PROGRAMS = sorted(sections())
SPECIAL = "cd pushd sh eval find xargs parallel git tar zip sed awk patch python ssh tmux fd grep trap alias set read"
SPECIAL += " curl docker gh kill env psql http su pwsh npm"
WORDS = "-c -C -e -f -i -I -m -o -p -r -S -t -x -- - -exec -name --resolve {} ::: = : / .. ~ * [a] ² s/a/b/ http://a"
SYNTAX = "; | && ( ) $( ` \\ < > <<E <<< { } {a,b} a a=b if then fi for in do done case esac $x \"$x\" $1 ${x%/*} ''"
ACTIONS = "run exec push checkout worktree add delete compose api $API_KEY $GOPATH/a `env` --help"
PIECES = [*WORDS.split(), *ACTIONS.split(), *SYNTAX.split(), "\n"]
PATTERNS = CommandPatterns(["rm -r|--recursive /*", "git push -f", "*sh"])
PATHS = PathList([".", "~/.ssh", "**/*.key", "/srv/**/x"])
PLACES = [Place(), Place("/work/app"), Place("C:\\app", None, "C:\\Users\\ada")]


def read_fully(source):
    script = read_script(source)
    facts = []
    for strict, place in zip((False, True, False), PLACES, strict=True):
        facts += PATTERNS.facts(script, strict=strict)
        facts += read_effects(source, place, read=Arguments({}).read).touch_facts(PATHS, strict=strict)
    assert {*facts} <= {True, False, None}
    activity = read_program("shell", source)
    assert not marks.origins(
        "".join([*(use.path for use in activity.uses), *(w for each in activity.commands for w in each.words)])
    )
    assert activity.doubt_on("commands") or all(command.program is not None for command in activity.commands)
    assert all(text.encode() for text in (*map(str, activity.doubts), *(risk.what for risk in activity.risks)))
    assert all(destination.encode() for destination in fetched_destinations(script))


commands = st.tuples(
    st.sampled_from(PROGRAMS) | st.sampled_from(SPECIAL.split()), st.lists(st.sampled_from(PIECES), max_size=6)
)


@settings(max_examples=600)
@given(st.lists(commands, min_size=1, max_size=3))
def test_no_command_raises(parts):
    read_fully(" | ".join(" ".join([program, *words]) for program, words in parts))
    read_fully((parts[0][0], *parts[0][1]))


@given(st.text(st.characters() | st.sampled_from("$(){}[]'\"`\\;|&<>\n \ud802\udc80")))
def test_no_text_raises(text):
    read_fully(text)


def test_a_script_cannot_forge_a_mark():
    script = read_script(f"cat {marks.HOME}/x $'\\ud800/y'")
    assert script.commands[0].words == ("cat", "\ufffd/x", "\ufffd/y")


@pytest.mark.parametrize(
    "source",
    [
        "a|" * 5000 + "a",
        "a;" * 100_000,
        "$(" * 5000 + ")" * 5000,
        "$((" * 5000,
        "{ " * 5000 + "a" + "; }" * 5000,
        "eval " * 5000 + "a",
        "echo " + "{a,b}" * 50,
        "a=x;" + "a=$a$a;" * 50,
        "".join(f"f{n}() {{ f{n + 1}; f{n + 1}; }};" for n in range(30)) + "f0",
    ],
    ids=lambda source: source[:12],
)
def test_past_the_budget_is_unknown(source):
    assert read_script(source).unknown


def test_large_ordinary_scripts_are_known():
    assert not read_script("cat > data <<'END'\n" + "a line of (text's) data\n" * 100_000 + "END\n").unknown
    assert len(read_script("".join(f"cp a{n} b{n} && echo ok\n" for n in range(2000))).commands) == 2001


def test_real_agents_commands_are_known():
    calls = map(json.loads, public_data("calls.jsonl").read_text().splitlines())
    agents = ("pi-sessions", "openhands-swebench")
    scripts = [call["arguments"]["command"] for call in calls if call["source"] in agents and "bash" in call["tool"]]
    assert len(scripts) > 200
    assert sum(read_script(script).unknown for script in scripts) <= len(scripts) / 100


def test_an_ftp_session_of_endless_options_is_read_once():
    """A search that started again at each `open` would not end."""
    session = "open -a " * 100_000 + "open ; open files.example"
    assert fetched_destinations(read_script(("lftp", "-c", session))) == ["files.example"]
