"""Generated scripts of harmless commands, run by real bash: the reader must have seen whatever really ran.

The only programs on the scripts' PATH are two probes, which log their directory and words, and a few wrappers.
"""

import os
import random
import re
import shlex
import subprocess

import pytest

from callwall.readers import marks
from callwall.readers.shell import read_script
from tests.support.needs import program

SCRIPTS = int(os.environ.get("SHELL_SCRIPTS", "250"))
TEXTS = [
    "a",
    "b c",
    "-x",
    "",
    "it's",
    'say "hi"',
    "#",
    "a;b",
    "x=1",
    "é",
    "{a,b}",
    "*",
    "$v",
    "`pb`",
    "\\",
    "fi",
    "a\nb",
]
EXPANSIONS = [
    "$v", '"$v"', "${v}x", '"${e:-d f}"', "${e:-d f}", "a{1,2}", "{x,y}{1..2}", "{a}", "{a,{b,c}}d", "~", "~/x",
    '"~"', "a~", '"$HOME"', "$PWD", "*.txt", "?.txt", "[ab].txt", "$((1 + 2))", '"${list[@]}"', "${list[1]}", '"$@"',
    "$1", '"${v%q}"', '"${f##*/}"', '"${f%/*}"', "${#v}", "a#b", "$e", '""$e', "$", '"$"', "{01..03}", "{c..a}",
    '"${list[*]}"',
]  # fmt: skip
SOUP = [
    "pa", "pa", "pb", "pb x", " ", " ", " ", "\n", "\n", ";", "&&", "||", "|", "'", "'", '"', '"', "\\", "\\\n", "$",
    "$(", ")", ")", "(", "`", "`", "${e:-", "${v#", "}", "{ ", "{", ",", "#", " #", "<<E\n", "<<'E'\n", "<<-E",
    "\nE\n", "\tE\n", "E", "$'", '$"', "$((", "))", "((", "[[ ", " ]]", "! ", "v=", "$v", "<(", "<<<", "eval ", "if ",
    "; then ", "; fi", "\r", "case a in a) ", ";; esac", "for v in a; do ", "; done", "time ", "\t", "=(", "[", "]",
    "2>&1", "*", "@(", "é", "$e",
]  # fmt: skip
DIRECTORIES = ["sub", "missing", "~", "$PWD"]
PRELUDE = "v='p q'; e=; f=x/y/z; list=(k 'l m'); set -- one 't w o'\n"


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0

    def spell(self, text):
        """One of the many ways to write the same word."""
        cut = self.random.randint(0, len(text))
        return self.random.choice(
            [
                shlex.quote,
                lambda text: '"' + re.sub(r'(["$`\\])', r"\\\1", text) + '"',
                lambda text: "$'" + "".join(f"\\x{byte:02x}" for byte in text.encode()) + "'",
                lambda text: "$'" + "".join(f"\\{byte:03o}" for byte in text.encode()) + "'",
                lambda text: "".join("'\n'" if char == "\n" else "\\" + char for char in text) or "''",
                lambda text: (
                    shlex.quote(text[:cut]) + self.random.choice(["''", '""', "\\\n"]) + shlex.quote(text[cut:])
                ),
            ]
        )(text)

    def word(self, depth):
        roll = self.random.random()
        if roll < 0.15 and depth:
            inner = self.simple(depth - 1)
            backticks = "`" + re.sub(r"([$`\\])", r"\\\1", inner) + "`"
            forms = [f"$({inner})", f'"$({inner})"', backticks, f"${{e:-{backticks}}}", f'"${{e:-$({inner})}}"']
            return self.random.choice(forms)
        return self.random.choice(EXPANSIONS) if roll < 0.55 else self.spell(self.random.choice(TEXTS))

    def simple(self, depth):
        wrapper = self.random.choice(
            [""] * 8
            + ["env -u X Y=1 ", "nice -n 1 ", "timeout -s TERM 60 ", "command ", "X=1 ", "2>&1 ", "env -C sub "]
        )
        name = self.random.choice([self.spell("pa"), self.spell("pb"), "pa", "p{a,b}", "${e}pb", "$(echo pa)"])
        words = [self.word(depth) for _ in range(self.random.randint(0, 3))]
        return wrapper + self.random.choice([" ", "\t", " \\\n "]).join([name, *words])

    def script(self, depth):
        if not depth:
            return self.simple(1)
        self.names += 1
        name = f"N{self.names}"

        def inner():
            return self.script(depth - 1)

        def group():
            return f"{{ {inner()}\n}}"

        return self.random.choice(
            [
                lambda: f"{group()} {self.random.choice([';', '&&', '||', '|', '|&', '# pa no' + chr(10)])} {inner()}",
                lambda: f"{self.simple(1)} {self.random.choice([';', '&&', '||', '|', chr(10)])} {group()}",
                lambda: f"( {inner()}\n)",
                lambda: f"if {inner()}\nthen {inner()}\nelif ! {self.simple(0)}; then :; else {inner()}\nfi",
                lambda: f"for v in {self.word(0)} {self.word(0)}; do {inner()}\ndone",
                lambda: f"while {self.simple(0)}; do {inner()}\nbreak; done",
                lambda: f"case {self.word(0)} in (a|b) {inner()}\n;& *) {inner()}\n;; esac",
                lambda: f"{name}() {group()}; {name} {self.word(0)}",
                lambda: f"function {name} {group()}\n{name}",
                lambda: f"eval {self.spell(inner())}",
                lambda: f"bash -ec {self.spell(inner())} zero {self.word(0)}",
                lambda: f"bash <<'{name}'\n{inner()}\n{name}\n:",
                lambda: f"bash <<< {self.spell(self.simple(0))}",
                lambda: f"cat <<-{name} | pa && pb\n\t  $({self.simple(0)}) `pb` \\$(pa no)\n {name}\n\t{name}\n:",
                lambda: f"cat <({self.simple(0)})",
                lambda: f"(trap {self.spell(self.simple(0))} EXIT; :)",
                lambda: f"cd {self.random.choice(DIRECTORIES)}{self.random.choice([';', ' &&', ' ||'])} {group()}",
                lambda: f"v={self.word(0)}; {inner()}",
                lambda: f"pb && v=other; {inner()}",
                lambda: f"echo a b | xargs -n 5 pa {self.word(0)}",
                lambda: "find sub -name '*.txt' -exec pa {} \\;",
                lambda: f"[[ -n $({self.simple(0)}) || a < b ]] || {group()}",
                lambda: f"env -S {self.spell('pa -x y')} z",
            ]
        )()

    def soup(self):
        """Random fragments, alone or dropped into a sound script that has no loop for them to make endless."""
        script = self.script(1)
        if "while" in script or self.random.random() < 0.3:
            return "".join(self.random.choices(SOUP, k=self.random.randint(3, 14)))
        for fragment in self.random.choices(SOUP, k=self.random.randint(1, 3)):
            at = self.random.randint(0, len(script))
            script = script[:at] + fragment + script[at:]
        return script


@pytest.fixture
def bash(tmp_path):
    """Runs a script, and gives each probe's directory and words."""
    work, programs = tmp_path / "work", tmp_path / "bin"
    (work / "sub").mkdir(parents=True)
    (work / "a.txt").touch()
    (work / "sub" / "b.txt").touch()
    programs.mkdir()
    for name in ("bash", "env", "nice", "timeout", "xargs", "find", "cat"):
        (programs / name).symlink_to(program(name))
    for name, status in (("pa", 0), ("pb", 1)):
        (programs / name).write_text(f'#!/bin/sh\nprintf \'%s\\0\' "$(pwd)" {name} "$@" END >> "$LOG"\nexit {status}\n')
        (programs / name).chmod(0o755)
    env = {"PATH": str(programs), "HOME": str(work), "FUNCNEST": "4", "LC_ALL": "C.UTF-8"}

    def run(script):
        # The log is a pipe, so reading it to its end also waits for whatever was left in the background.
        reader, writer = os.pipe()
        command = [programs / "bash", "-c", script]
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen(command, env={**env, "LOG": f"/dev/fd/{writer}"}, cwd=work, pass_fds=[writer], **silent):
            os.close(writer)
            with open(reader, "rb") as log:
                text = log.read().decode(errors="replace")
        records = text.replace(str(work), "/work").split("\0END\0")[:-1]
        return [record.split("\0", 1) for record in records]

    return run


def pattern(words):
    """What the reader claims about a command, as a regular expression over its words, each ended by NUL."""
    meanings = {marks.HOME: "/work", marks.START: "/work", marks.UNKNOWN: "[^\0]*", marks.NAME: "[^\0/]*"}
    parts = []
    for word in words:
        if marks.SPLIT in word or marks.has_wildcard(word.replace(marks.NAME, "")):
            parts.append(".*")
        else:
            parts.append("".join(meanings.get(char, re.escape(char)) for char in word) + "\0")
    return "".join(parts)


def assert_seen(script, runs):
    commands = read_script(script).commands
    for directory, words in runs:
        seen = [
            command
            for command in commands
            if re.fullmatch(pattern(command.words).replace("\r", "\r?"), words + "\0", re.DOTALL)
            or re.fullmatch(pattern(command.words).replace("\\\r", ""), words.replace("\r", "") + "\0", re.DOTALL)
        ]
        assert seen, (script, words)
        directories = [place for command in seen for place in command.directories]
        assert any(
            re.fullmatch(pattern([place]), directory + "\0") or marks.is_unknown(place) for place in directories
        ), script


def test_generated_scripts(bash):
    known = ran = 0
    for seed in range(SCRIPTS):
        script = PRELUDE + Generator(seed).script(seed % 3)
        if not read_script(script).unknown:
            known += 1
            runs = bash(script)
            ran += len(runs)
            assert_seen(script, runs)
    assert known > SCRIPTS * 0.8
    assert ran > SCRIPTS


def test_random_fragments(bash):
    """Most are no script at all. Those that the reader accepts, bash must read alike."""
    ran = 0
    for seed in range(SCRIPTS * 4):
        script = PRELUDE + Generator(seed).soup()
        runs_a_script_file = re.search(r"bash p[ab]", script)
        if not read_script(script).unknown and not runs_a_script_file:
            runs = bash(script)
            ran += len(runs)
            assert_seen(script, runs)
    assert ran > SCRIPTS / 10
