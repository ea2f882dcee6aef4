"""The cmdlets that matter, as data: their aliases, how their parameters bind, and what each parameter is."""

import re
from typing import NamedTuple

from callwall.readers.activity import RiskName


class Cmdlet(NamedTuple):
    name: str
    positional: list[str]
    roles: dict[str, str]  # each parameter that takes a value and matters, with the kind of use of its path, if any


# `Name alias...`: `positional... | named...`. After a parameter's `=` stands what becomes of its path.
_TABLE = {
    "Get-Content gc cat type": "path=read |",
    "Select-String sls": "pattern path=read |",
    "Import-Csv ipcsv": "path=read delimiter |",
    "Import-Clixml": "path=read |",
    "Format-Hex fhx": "path=read |",
    "Set-Content sc": "path=write value |",
    "Add-Content ac": "path=write value |",
    "Clear-Content clc": "path=write |",
    "Out-File": "filepath=write encoding |",
    "Tee-Object tee": "filepath=write | variable",
    "Export-Csv epcsv": "path=write delimiter |",
    "Export-Clixml": "path=write |",
    "Start-Transcript": "path=write |",
    "New-Item ni mkdir md": "path | name itemtype value",
    "Remove-Item ri rm del erase rd rmdir": "path | filter include",
    "Copy-Item cpi cp copy": "path=read destination=write |",
    "Move-Item mi mv move": "path=move destination=write |",
    "Rename-Item rni ren": "path=move newname |",
    "Set-Item si": "path=write value |",
    "Clear-Item cli": "path=write |",
    "Set-ItemProperty sp": "path=write name value |",
    "New-ItemProperty": "path=write name |",
    "Remove-ItemProperty rp": "path=write name |",
    "Set-Acl": "path=write aclobject |",
    "Compress-Archive": "path=pack destinationpath=write |",
    "Expand-Archive": "path=load destinationpath=write |",
    "Get-ChildItem gci ls dir": "path filter | include depth",
    "Get-Item gi": "path |",
    "Resolve-Path rvpa Convert-Path cvpa": "path |",
    "Join-Path": "path childpath additionalchildpath |",
    "Split-Path": "path |",
    "Set-Location sl cd chdir": "path |",
    "Push-Location pushd": "path |",
    "Pop-Location popd": "|",
    "Get-Location gl pwd": "|",
    "New-TemporaryFile": "|",
    "Invoke-WebRequest iwr curl wget": "uri | method custommethod body form outfile=write infile=read proxy",
    "Invoke-RestMethod irm": "uri | method custommethod body form outfile=write infile=read proxy",
    "Start-BitsTransfer": "source destination=write |",
    "Send-MailMessage": "to subject body smtpserver | attachments=read",
    "Invoke-Sqlcmd": "query | inputfile=load",
    "Invoke-Expression iex": "command |",
    "Invoke-Command icm Start-Job sajb": "scriptblock | argumentlist",
    "Start-Process saps start": "filepath argumentlist | workingdirectory redirectstandardoutput=write "
    "redirectstandarderror=write redirectstandardinput=read",
    "Stop-Process spps kill": "id | name inputobject",
    "Get-Process gps ps": "name | id",
    "Get-Command gcm": "name |",
    "Set-Alias sal New-Alias nal": "name value |",
    "Set-Variable sv set New-Variable nv": "name value |",
    "New-Object": "typename argumentlist | comobject",
    "Add-Type": "typedefinition | memberdefinition name",
    "ForEach-Object % foreach": "process | membername",
    "Where-Object ? where": "filterscript |",
    "Select-Object select": "property | expandproperty",
    "Sort-Object sort": "property |",
    "Write-Output echo write": "inputobject |",
    "Out-String": "|",
    "Get-Date": "date |",
    **dict.fromkeys(
        (
            "Format-Table ft", "Format-List fl", "Format-Wide fw", "Measure-Object measure", "Group-Object group",
            "Compare-Object compare diff", "Get-Member gm", "Get-Unique gu", "Get-Variable gv", "Get-Service gsv",
            "Get-ItemProperty gp", "Import-Module ipmo", "Out-Host oh", "Start-Sleep sleep", "Clear-Host cls clear",
        ),
        "|",
    ),
}  # fmt: skip
# Every other parameter takes a value.
_SWITCHES = """
ad af ah allmatches allowinsecureredirect allowunencryptedauthentication append ar as asbytestream asplaintext
bodyashtml casesensitive cf confirm container db debug descending directory disablekeepalive extension file fl
followrellink followsymlink force h hidden includeinvocationheader includetotalcount includetypeinformation isabsolute
iti leaf leafbase list loaduserprofile lup name nnw noclobber noemphasis noheader nonewline nonewwindow nooverwrite
noproxy noqualifier notmatch notypeinformation nti parent passthru preserveauthorizationonredirect
preservehttpmethodonredirect proxyusedefaultcredentials qualifier quiet r raw readonly recurse relative resolve resume
s simplematch skipcertificatecheck skipheadervalidation skiphttperrorcheck system unique update usebasicparsing
useculture usedefaultcredentials useminimalheader usenewenvironment usessl usetransaction vb verbose wait whatif wi
"""
SWITCHES = frozenset(_SWITCHES.split())
_OTHER_NAMES = {"literalpath": "path", "pspath": "path", "lp": "path", "type": "itemtype", "target": "value"}
_OTHER_NAMES |= {"args": "argumentlist", "processname": "name", "url": "uri", "fullname": "path"}
# On Linux and macOS these are programs, and scripts for Windows often use them as such.
ALSO_PROGRAMS = frozenset(
    ("rm", "rmdir", "cp", "mv", "cat", "ls", "mkdir", "kill", "tee", "sort", "ps", "curl", "diff", "wget")
)
# The first that matches a cmdlet's whole name, in lower case.
_RISKS: tuple[tuple[str, RiskName | None], ...] = (
    (r"remove-(?:item\w*|variable|module|alias|job|event|typedata|ps\w+)", None),
    (r"remove-(?:\w*(?:database|blob|object|table|container|snapshot|backup|secret)\w*)", "destroys_data"),
    (r"remove-(?:az|aws|ec2|s3|rds|eks|ecs|iam|cfn|gce|gke|vm|ad|mg)\w*", "destroys_infrastructure"),
    (r"(?:remove|drop|purge)-\w+|format-volume", "destroys_data"),
    (r"(?:clear|initialize)-disk|clear-(?:recyclebin|eventlog)", "destroys_data"),
    (r"publish-\w+", "publishes"),
    (r"(?:stop|restart)-computer|stop-service", "kills_processes"),
    (r"get-(?:secret|storedcredential|az(?:accesstoken|keyvaultsecret|\w+accountkey))", "shows_credentials"),
)


def _cmdlets() -> dict[str, Cmdlet]:
    cmdlets: dict[str, Cmdlet] = {}
    for names, parameters in _TABLE.items():
        roles = dict(word.partition("=")[::2] for word in parameters.replace("|", "").split())
        positional = [word.partition("=")[0] for word in parameters.partition("|")[0].split()]
        cmdlets |= dict.fromkeys(names.lower().split(), Cmdlet(names.split()[0], positional, roles))
    return cmdlets


CMDLETS = _cmdlets()


def parameter_of(cmdlet: Cmdlet, written: str) -> tuple[str, bool]:
    """The parameter that a name or the start of one means, and whether it takes a value."""
    written = written.lower()
    path = "filepath" if "filepath" in cmdlet.roles else "path"
    others = {other: path if name == "path" else name for other, name in (_OTHER_NAMES | {"path": "path"}).items()}
    own = {name: name for name in cmdlet.roles} | {
        other: name for other, name in others.items() if name in cmdlet.roles
    }
    if written in own:
        return own[written], True
    exact = {"wi": "whatif", "s": "recurse", "r": "recurse"}.get(written, written)
    if written not in SWITCHES and (name := next((own[name] for name in own if name.startswith(written)), None)):
        return name, True
    starts = (name for name in ("recurse", "whatif", *sorted(SWITCHES)) if name.startswith(written))
    switch = exact if exact in SWITCHES else next(starts, None)
    return (switch, False) if switch and written not in ("include", "header", "skip", "verb") else (written, True)


def risk_of(name: str) -> RiskName | None:
    return next((risk for pattern, risk in _RISKS if re.fullmatch(pattern, name)), None)
