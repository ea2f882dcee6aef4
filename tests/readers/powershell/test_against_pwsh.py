"""The parser and the table of cmdlets beside the real `pwsh`, which only parses the scripts and never runs them."""

import json
import random
import re
import subprocess

import pytest

from callwall.readers.powershell.cmdlets import CMDLETS, parameter_of
from callwall.readers.powershell.parser import parse
from callwall.readers.work import WorkBudget
from tests.readers.powershell.test_reader import CASES
from tests.support.needs import ROOT, program

DESCRIBE = """
$given = Get-Content -Raw given.json | ConvertFrom-Json
$scripts = foreach ($script in $given.scripts) {
  $errors = $null
  $tree = [Management.Automation.Language.Parser]::ParseInput($script, [ref]$null, [ref]$errors)
  $found = $tree.FindAll({ $args[0].GetType().Name -eq 'CommandAst' }, $true)
  $commands = @(foreach ($command in $found) {
    , @(foreach ($part in $command.CommandElements) {
      switch ($part.GetType().Name) {
        StringConstantExpressionAst { $part.Value }
        CommandParameterAst { '-' + $part.ParameterName }
        ConstantExpressionAst { $part.Extent.Text }
        default { '?' }
      }
    })
  })
  @{ sound = -not $errors; commands = $commands }
}
$parameters = foreach ($command in Get-Command $given.cmdlets -ErrorAction Ignore) {
  foreach ($each in $command.Parameters.Values) { , @($command.Name, $each.Name, -not $each.SwitchParameter) }
}
$aliases = Get-Alias | ForEach-Object { , @($_.Name, $_.Definition) }
@{ scripts = $scripts; parameters = $parameters; aliases = $aliases } |
  ConvertTo-Json -Depth 9 > found.json
"""
ARGUMENTS = [
    "a", "-b", "--c=%h", "--", "'d ''e'", '"f `"g"', "h`;i", "$j", "$k\\l", "$m.n",
    "${o p}", '"$(q r)"', "(s t)", "u,v",
    "@{w = x y}", "{ z }", "-a:b", "@c", "@d/e", "1kb", "..\\f", "g#h", "i'j k'", "2>&1", "> l", "m>n", "HEAD~1..HEAD",
    "https://a.example/?b=c", "[d]", "*.e", "`\n f", "<# g #>", "@'\nh\n'@", '@"\n$(i)\n"@', "$(j)k", "'l'm", "-n.o",
    "\u201cp q\u201d", "$r[0]", "s=t", "+u", "!v", "$env:w", "-1", "x$", "(y).z()",
]  # fmt: skip
# S is any statement, and C a command.
FORMS = [
    "S; S", "C | C", "C && C", "C |\n C", "S # c\nS", "if (C) { S }", "if ($a) { S }\nelse { S }", "$a = S\r\nS",
    "foreach ($a in C) { S }", "try { S } catch [a.b] { S }", "function f($a = (C)) { S }", "do { S } while (C)",
    "switch -regex (C) { 'a' { S } default {} }", "[int]$a = (C) + $(S)", "& { S }; C", "C\n| C", "return C; S",
    "for ($i = 0; $i -lt (C); $i++) { S }", "$a.b((C), 1)[0] -join @(S)", "$a ? (C) : (C)", "[a]::b({ S }) | C",
    "class a { [void] m() { C } }; S", "@{a = S\n'b' = 1}", '"a $(C) b"', "while (-not (C)) { S } C",
]  # fmt: skip


def generated(rng, depth=2):
    if not depth or rng.random() < 0.3:
        name = rng.choice(["git", "Get-A", ".\\b.ps1", "7z", "& 'c d'", "%", "e`f", ". g", "iffy"])
        return " ".join([name, *rng.choices(ARGUMENTS, k=rng.randrange(4))])
    return re.sub("[SC]", lambda hole: generated(rng, depth - 1 if hole[0] == "S" else 0), rng.choice(FORMS))


def constant(node):
    if node.kind in ("text", "parameter"):
        return "-" * (node.kind == "parameter") + node.text
    pieces = list(map(constant, node.parts)) if node.kind in ("word", "joined") else [None]
    return None if None in pieces else "".join(pieces)


def commands(nodes):
    for node in nodes:
        if node.kind == "command":
            yield [
                word if (word := constant(part)) is not None else "?" for part in node.parts if part.kind != "redirect"
            ]
        yield from commands(node.parts)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("pwsh"), random.Random(5)
    scripts = [*(case for case in CASES if "`e" not in case), *(generated(rng) for _ in range(1500))]
    given = {"scripts": scripts, "cmdlets": sorted({cmdlet.name for cmdlet in CMDLETS.values()})}
    (directory / "given.json").write_text(json.dumps(given))
    (directory / "describe.ps1").write_text(DESCRIBE)
    pwsh = program("pwsh", ROOT / ".tools" / "pwsh" / "bin")
    environment = {"HOME": str(directory), "PATH": "/usr/bin:/bin", "DOTNET_ROOT": str(ROOT / ".tools/pwsh/lib/dotnet")}
    environment |= {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    environment |= {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    subprocess.run(
        [pwsh, "-NoProfile", "-File", "describe.ps1"], cwd=directory, env=environment, check=True, timeout=120
    )
    return scripts, json.loads((directory / "found.json").read_text())


def test_a_script_that_pwsh_takes_has_the_same_commands_and_words(real):
    sound = [
        (script, found["commands"]) for script, found in zip(real[0], real[1]["scripts"], strict=True) if found["sound"]
    ]
    assert len(sound) > 900
    different = []
    for script, expected in sound:
        statements, whole = parse(script, WorkBudget())
        if not whole or sorted(commands(statements)) != sorted(expected):
            different.append((script, whole, list(commands(statements)), expected))
    assert not different, str(sorted(different, key=lambda each: len(each[0]))[:12])


def test_the_table_knows_every_switch_and_alias(real):
    parameters, aliases = real[1]["parameters"], real[1]["aliases"]
    assert len(parameters) > 500
    wrong = [each for each in parameters if parameter_of(CMDLETS[each[0].lower()], each[1])[1] != each[2]]
    assert not [each for each in wrong if any(CMDLETS[each[0].lower()].roles.values())]
    listed = [(alias, CMDLETS[name.lower()]) for alias, name in aliases if name.lower() in CMDLETS]
    assert not [alias for alias, cmdlet in listed if CMDLETS.get(alias) != cmdlet]
