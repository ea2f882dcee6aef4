"""What a cmdlet does with its bound parameters, and what it gives to the pipeline."""

import re
from collections.abc import Callable

from msgspec import Struct

from callwall.readers.activity import Loss, UseKind, shown
from callwall.readers.code.invocation import spread
from callwall.readers.code.path_functions import base_name, parent
from callwall.readers.code.values import (
    DOWNLOAD,
    Many,
    Value,
    either,
    is_secret_variable,
    options,
    single,
    text,
)
from callwall.readers.marks import DEEP, HOME, NAME, TEMPORARY, UNKNOWN, joined_path
from callwall.readers.powershell import dotnet
from callwall.readers.powershell.cmdlets import Cmdlet
from callwall.readers.powershell.run import Run
from callwall.readers.powershell.windows import run_native, use_path, windows_path
from callwall.readers.work import WorkBudget

_KINDS: dict[str, list[UseKind]] = {"read": ["read"], "load": ["load"], "write": ["write"]}
_KINDS |= {"move": ["read", "delete"], "pack": ["read"]}
_LOSSES: dict[str, Loss] = {"Add-Content": "keep", "Clear-Content": "empty"}
_SESSION_DRIVE = re.compile(r"(?i)(?:env|variable|function|alias):")


class Bound(Struct):
    run: Run
    cmdlet: Cmdlet
    given: dict[str, Value]
    piped: list[Value] | None

    def values(self, name: str, *, piped: bool = False) -> list[Value]:
        """Each value that the parameter may hold. With `piped`, it takes the pipeline's if it has none."""
        given = self.given.get(name, self.piped if piped else None)
        found = flattened(given, self.run.budget)
        self.run.budget.spend(len(found) ** 2 // 16)  # two parameters' values may be paired
        return found

    def texts(self, name: str, *, piped: bool = False) -> list[str]:
        return list(map(text, self.values(name, piped=piped)))

    def has(self, switch: str) -> bool:
        return self.given.get(switch, False) is not False

    def paths(self) -> list[str]:
        """Of `-Path`, narrowed by `-Filter` and `-Include`."""
        paths = [windows_path(path) for path in self.texts("path", piped=True) if not _SESSION_DRIVE.match(path)]
        if names := self.texts("filter") or self.texts("include"):
            deep = f"/{DEEP}" * self.has("recurse")
            return [f"{path.removesuffix('/*')}{deep}/{name}" for path in paths for name in names]
        return paths


def flattened(value: Value, budget: WorkBudget) -> list[Value]:
    """Each value that it may be or hold, at any depth."""
    found: list[Value] = []
    for each in options(single(value)):
        budget.spend()
        if isinstance(each, list):
            with budget:
                found += [leaf for item in each for leaf in flattened(item, budget)]
        elif each is not None:
            found.append(each)
    return found


def perform(call: Bound) -> Value:
    if call.given.get("whatif") is True:
        return None
    for name, role in call.cmdlet.roles.items():
        takes_pipe = name == "path" and "value" not in call.cmdlet.roles and call.cmdlet.name != "Export-Csv"
        paths = call.texts(name, piped=takes_pipe) if role else []
        if call.cmdlet.name == "Select-String" and name not in call.given:  # of what is piped, only files are opened
            paths = [path for path in paths if path in call.run.files]
        for path in (path for path in paths if not _SESSION_DRIVE.match(path)):
            for kind in _KINDS[role]:
                swept = call.has("recurse") or role == "pack" or (role, kind) == ("move", "delete")
                loss = "keep" if call.has("append") else _LOSSES.get(call.cmdlet.name, "replace")
                use_path(call.run.scope, path, kind, swept=swept, loss=loss)
            if role == "write" and any(each is DOWNLOAD for each in call.values("value", piped=True)):
                call.run.downloads.add(base_name(windows_path(path)).lower())
    return _ACTIONS.get(call.cmdlet.name, lambda call: UNKNOWN)(call)


def _remove(call: Bound) -> None:
    for path in call.paths():
        use_path(call.run.scope, path, "delete", swept=call.has("recurse"))


def _create(call: Bound) -> Value:
    directories, names = call.texts("path", piped="name" not in call.given) or ["."], call.texts("name")
    paths = [f"{directory}/{name}" for directory in directories for name in names] or directories
    for path in paths:
        use_path(call.run.scope, path, "write", literal=True)
    if re.match("(?i)sym|hard|junc", "".join(call.texts("itemtype"))):
        for target in call.texts("value"):
            run_native(call.run.scope, ["ln", "-s", "--", windows_path(target), windows_path(paths[0])])
    return paths


def _rename(call: Bound) -> None:
    for path in call.paths():
        for name in call.texts("newname"):
            use_path(call.run.scope, f"{parent(path)}/{base_name(windows_path(name))}", "write")


def _list(call: Bound) -> Value:
    if _environment(call):
        return dotnet.CREDENTIALS
    if not call.texts("path", piped=True):
        call.given["path"] = "."
    paths = call.paths()
    if call.cmdlet.name == "Get-ChildItem" and not (call.texts("filter") or call.texts("include")):
        paths = [_children(path, call.has("recurse") or "depth" in call.given) for path in paths]
    call.run.files.update(paths)
    return [Many(path) for path in paths] or UNKNOWN


def _children(path: str, deep: bool) -> str:
    if re.search(r"[*?][^/]*$|[^/.]\.\w{1,5}$", path):  # a pattern or a file is listed itself
        return f"{parent(path)}/{DEEP}/{base_name(path)}" if deep else path
    return f"{path}/{DEEP if deep else '*'}"


def _move(call: Bound) -> None:
    if call.cmdlet.name == "Push-Location":
        call.run.pushed.append(call.run.scope.directories)
    targets = [UNKNOWN if path in ("-", "+") else windows_path(path) for path in call.texts("path", piped=True)]
    targets = targets or ["." if call.cmdlet.name == "Push-Location" else HOME]
    call.run.move([joined_path(old, target) for old in call.run.scope.directories for target in targets])


def _request(call: Bound) -> Value:
    method = "".join(call.texts("method") + call.texts("custommethod"))
    body = call.values("body", piped=True) + call.values("form") + call.values("infile")
    texts = [text(part) for each in body for part in (each.values() if isinstance(each, dict) else [each])]
    for url in call.texts("uri") + call.texts("source") + call.texts("smtpserver"):
        if url.lower().startswith("file:"):
            use_path(call.run.scope, re.sub(r"(?i)^file://(?:/(?=\w:))?", "", url), "read")
        else:
            call.run.scope.connect(url, method=method, sends=bool(body), texts=texts)
    for proxy in call.texts("proxy"):
        call.run.scope.connect(proxy)
    saved = call.texts("outfile") + call.texts("destination")
    call.run.downloads.update(base_name(windows_path(path)).lower() for path in saved)
    return DOWNLOAD


def _start(call: Bound) -> Value:
    """Its arguments are joined by blanks, and the program splits them again."""
    given = call.given.get("argumentlist", [])
    line = " ".join(text(single(item)) for item in (given if isinstance(given, list) else [given]))
    words = [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"?|[^\s"])+', line)]
    with call.run.branch():
        here = call.run.scope.directories
        for directory in call.texts("workingdirectory")[:1]:
            call.run.move([joined_path(old, windows_path(directory)) for old in here])
        for program in call.texts("filepath"):
            if re.match("https?://", program):
                call.run.scope.connect(program)
            else:
                call.run.native([program, *words], None)
        call.run.move(here)
    return UNKNOWN


def _is_common(names: list[str]) -> bool:
    from callwall.readers.shell.programs.risks import is_common_process

    return is_common_process(names)


def _environment(call: Bound) -> bool:
    """Whether `-Path` is all of `Env:`, or the secrets in it."""
    found = (re.fullmatch(r"(?i)env:[\\/]?\*?(\w*)\*?", path) for path in call.texts("path"))
    return any(name and (not name[1] or is_secret_variable(name[1].upper())) for name in found)


def _where(call: Bound) -> Value:
    call.run.for_each(call.piped or [], call.values("filterscript"))
    return [item for item in _select(call) if single(item) != dotnet.CREDENTIALS] or UNKNOWN


def _stop(call: Bound) -> None:
    if _is_common(call.texts("name")) or dotnet.PROCESSES in call.values("id") + call.values("inputobject", piped=True):
        call.run.scope.risk("kills_processes", shown("Stop-Process", *call.texts("name")))


def _content(call: Bound) -> Value:
    saved = any(base_name(windows_path(path)).lower() in call.run.downloads for path in call.texts("path"))
    return DOWNLOAD if saved else dotnet.CREDENTIALS if _environment(call) else UNKNOWN


def _for_each(call: Bound) -> Value:
    names = [each for each in call.values("process") + call.values("membername") if isinstance(each, str)]
    piped = call.piped or []
    if names:
        return [Many(dotnet.method(call.run, single(item), names[0].lower(), [], or_member=True)) for item in piped]
    return call.run.for_each(piped, [block for name in call.given for block in call.values(name)])


def _select(call: Bound) -> Value:
    names = call.texts("expandproperty")
    found = [single(item) for item in call.piped or []]
    if call.cmdlet.name == "Select-Object" and [name.lower() for name in call.texts("property")] == ["name"]:
        found = [item for item in found if item != dotnet.CREDENTIALS]
    return [Many(dotnet.member(item, names[0].lower()) if names else item) for item in found]


def _define(call: Bound) -> None:
    for name in call.texts("name"):
        prefix = "alias:" * (call.cmdlet.name == "Set-Alias")
        call.run.set(prefix + name.lower(), call.given.get("value", call.piped))


def _construct(call: Bound) -> Value:
    kind = dotnet.named("".join(call.texts("typename") + call.texts("comobject")))
    return dotnet.method(call.run, kind, "new", call.values("argumentlist"))


def _compile(call: Bound) -> None:
    if call.values("typedefinition") or call.values("memberdefinition"):
        call.run.scope.doubt("the C# that `Add-Type` compiles is not read", "do the work with cmdlets")


def _query(call: Bound) -> Value:
    for query in call.texts("query", piped=True):
        call.run.scope.query(query)
    return UNKNOWN


def _joined(call: Bound) -> Value:
    rest = call.texts("additionalchildpath")
    children = call.texts("childpath")
    return either("/".join([path, child, *rest]) for path in call.texts("path", piped=True) for child in children)


_ACTIONS: dict[str, Callable[[Bound], Value]] = spread({
    "Remove-Item": _remove,
    "New-Item": _create,
    "Rename-Item": _rename,
    "Get-Content": _content,
    "Get-ChildItem Get-Item": _list,
    "Resolve-Path": lambda call: either(
        joined_path(directory, path) for path in call.paths() for directory in call.run.scope.directories
    ),
    "Join-Path": _joined,
    "Split-Path": lambda call: either(map(base_name if call.has("leaf") else parent, call.paths())),
    "Set-Location Push-Location": _move,
    "Pop-Location": lambda call: call.run.move(call.run.pushed.pop()) if call.run.pushed else None,
    "Get-Location": lambda call: either(call.run.scope.directories),
    "New-TemporaryFile": lambda call: f"{TEMPORARY}/tmp{NAME}.tmp",
    "Invoke-WebRequest Invoke-RestMethod Start-BitsTransfer Send-MailMessage": _request,
    "Invoke-Sqlcmd": _query,
    "Invoke-Expression": lambda call: [call.run.evaluate(code) for code in call.values("command", piped=True)],
    "Invoke-Command": lambda call: [
        call.run.enter(block, call.values("argumentlist"), call.piped) for block in call.values("scriptblock")
    ],
    "Start-Process": _start,
    "Stop-Process": _stop,
    "Get-Process": lambda call: (
        dotnet.PROCESSES if "id" not in call.given and _is_common(call.texts("name") or ["*"]) else NAME
    ),
    "Get-Command": lambda call: either(call.texts("name")),
    "Set-Alias Set-Variable": _define,
    "New-Object": _construct,
    "Add-Type": _compile,
    "ForEach-Object": _for_each,
    "Where-Object": _where,
    "Select-Object Sort-Object Tee-Object Format-Table Format-List": _select,
    "Write-Output Out-String": lambda call: call.given.get("inputobject", call.piped),
    "Get-Date": lambda call: NAME,
})  # fmt: skip
