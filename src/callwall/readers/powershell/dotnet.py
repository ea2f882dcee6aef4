"""What .NET's members do, and PowerShell's operators on text. Names are in lower case, without `System.`."""

import re
from collections.abc import Callable

from callwall.readers.activity import Loss, UseKind
from callwall.readers.code.invocation import spread
from callwall.readers.code.path_functions import PROPERTIES, base_name, joined, parent
from callwall.readers.code.values import (
    DOWNLOAD,
    MAX_TEXT,
    Many,
    Ref,
    Value,
    combinations,
    concatenated,
    either,
    element,
    is_fixed,
    items,
    options,
    single,
    text,
)
from callwall.readers.marks import DEEP, HOME, NAME, TEMPORARY, UNKNOWN, is_exact, is_unknown, unmarked
from callwall.readers.powershell.run import Run
from callwall.readers.powershell.windows import ENVIRONMENT, use_path, windows_path
from callwall.readers.shell.programs.windows_shells import decoded

PROCESSES = Ref("processes")  # all of them, or those of a name that many share
CREDENTIALS = Ref("credentials")  # the environment, or a secret in it
# What becomes of each argument. `path.` is a file or a directory as an object, which is its own first argument.
_USES: dict[str, tuple[UseKind | None, ...]] = spread({
    "io.file.{readalltext,readalllines,readallbytes,readlines,openread,opentext} io.streamreader.new "
    "path.{openread,opentext}": ("read",),
    "io.file.{writealltext,writealllines,writeallbytes,appendalltext,appendalllines,appendtext,create,createtext,"
    "openwrite} io.streamwriter.new io.directory.createdirectory path.{openwrite,appendtext,createtext}": ("write",),
    "io.file.delete io.directory.delete path.delete microsoft.visualbasic.fileio.filesystem."
    "{deletefile,deletedirectory} scripting.filesystemobject.{deletefile,deletefolder}": ("delete",),
    "io.file.copy path.copyto io.compression.zipfile.{createfromdirectory,extracttodirectory}": ("read", "write"),
    "io.file.{move,replace} io.directory.move path.moveto": ("delete", "write"),
    "net.webclient.downloadfile": (None, "write"),
    "net.webclient.uploadfile": (None, "read"),
})  # fmt: skip
_CONNECTING = re.compile(
    r"net\.(?:webclient\.(?:download|upload|open)\w+|(?:http)?webrequest\.create\w*|sockets\.(?:tcp|udp)client\.(?:new|connect)"
    r"|http\.httpclient\.(?:get|post|put|delete)\w*)"
)
_DIRECTORIES = {"userprofile": HOME, "desktop": f"{HOME}/Desktop", "mydocuments": f"{HOME}/Documents"}
_DIRECTORIES |= {"applicationdata": ENVIRONMENT["appdata"], "localapplicationdata": ENVIRONMENT["localappdata"]}
_PATH_MEMBERS: dict[str, Callable[[str], Value]] = spread({
    "fullname path providerpath pspath source": lambda path: path,
    "name": lambda path: base_name(windows_path(path)),
    "basename": lambda path: PROPERTIES["stem"](windows_path(path)),
    "extension": PROPERTIES["suffix"],
    "parent directory directoryname": lambda path: parent(windows_path(path)),
    "length count id owningprocess": lambda path: NAME,
})  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Value]] = spread({
    "path.{tostring,trim} io.path.getfullpath io.fileinfo.new io.directoryinfo.new uri.new": lambda value, *_: value,
    "path.{trimend,trimstart}": lambda value, *_: value,
    "path.tolower": lambda value, *_: value.lower(),
    "path.toupper": lambda value, *_: value.upper(),
    "path.replace": lambda value, old="", new="", *_: _replaced(value, old, new),
    "path.split": lambda value, sign=" ", *_: _split(value, sign),
    "io.path.{combine,join}": lambda *parts: joined(*map(windows_path, parts)),
    "io.path.getdirectoryname": lambda path, *_: parent(windows_path(path)),
    "io.path.getfilename": lambda path, *_: base_name(windows_path(path)),
    "io.path.gettemppath": lambda *_: f"{TEMPORARY}/",
    "io.path.gettempfilename": lambda *_: f"{TEMPORARY}/tmp{NAME}.tmp",
    "io.path.getrandomfilename guid.newguid": lambda *_: NAME,
    "io.directory.{getfiles,enumeratefiles}": lambda path, pattern="*", *deep: [
        Many(f"{path}/{DEEP}/{pattern}" if deep else f"{path}/{pattern}")
    ],
    "environment.getfolderpath": lambda name, *_: _DIRECTORIES.get(name.lower(), UNKNOWN),
    "environment.getenvironmentvariable": lambda name, *_: ENVIRONMENT.get(name.lower(), UNKNOWN),
    "string.concat": lambda *parts: "".join(parts),
    "convert.frombase64string": lambda encoded, *_: Ref("base64", (encoded,)),
})  # fmt: skip


def named(name: str) -> Ref:
    return Ref(name.lower().removeprefix("system."))


def member(owner: Value, key: Value, *, of_items: bool = True) -> Value:
    if len(options(owner)) > 1:
        return either(member(each, key, of_items=of_items) for each in options(owner))
    known = isinstance(key, int) or (isinstance(key, str) and is_exact(key))
    if isinstance(owner, dict):
        return single(owner.get(key, owner.get(UNKNOWN, UNKNOWN))) if known else either(map(single, owner.values()))
    if isinstance(owner, list):
        if isinstance(key, str) and known:
            found = (Many(member(single(item), key, of_items=False)) for item in owner)
            return NAME if key in ("count", "length") else list(found) if of_items else UNKNOWN
        return owner[key] if known and is_fixed(owner) and -len(owner) <= key < len(owner) else element(owner)
    if isinstance(owner, Ref):
        whole = owner is DOWNLOAD or owner == PROCESSES or (owner == CREDENTIALS and key == "value")
        return owner if whole else Ref(f"{owner.name[:200]}.{text(key)}")
    return _PATH_MEMBERS[key](owner) if isinstance(owner, str) and known and key in _PATH_MEMBERS else UNKNOWN


def method(run: Run, owner: Value, name: str, given: list[Value], *, or_member: bool = False) -> Value:
    if or_member and name not in ("delete", "kill"):
        return member(owner, name)
    if name in ("foreach", "where"):
        results = run.for_each(owner if isinstance(owner, list) else [owner], given)
        return results if name == "foreach" else owner
    if name in ("add", "addrange") and isinstance(owner, list):
        return run.append(owner, given)
    owners = options(element(owner) if isinstance(owner, list) else owner)
    return either(_method(run, each, name, list(form)) for each, *form in combinations([owners, *map(options, given)]))


def _method(run: Run, owner: Value, name: str, given: list[Value]) -> Value:
    if run.is_block(owner) and name.startswith("invoke"):
        return run.enter(owner, given, None)
    if owner is DOWNLOAD:
        return owner
    if is_unknown(name):
        run.scope.doubt("which method the script calls cannot be known beforehand", "call the method by its name")
    kind, given = (owner.name, given) if isinstance(owner, Ref) else ("path", [owner, *given])
    full, texts = f"{kind}.{name}", list(map(text, given))
    run.budget.spend(1, sum(map(len, texts)))
    kinds = _USES.get(full, ())
    if full in ("io.file.open", "io.filestream.new"):
        kinds = ("read",) if "read" in "".join(texts[1:]).lower().replace("readwrite", "") else ("write",)
    for use, path in zip(kinds, texts, strict=False):
        swept = use == "delete" and (given[1:] == [True] or "directory" in name or "folder" in name or "move" in name)
        for scope in (run.scope, run.base) if use else ():  # .NET does not follow `Set-Location`
            loss: Loss = "keep" if "append" in name else "replace"
            use_path(scope, path, use or "read", swept=swept, literal=kind != "path", loss=loss)
            if "move" in name and use == "delete":
                use_path(scope, path, "read", literal=True)
    if texts and _CONNECTING.fullmatch(full):
        sends = bool(re.match("upload|post|put|openwrite", name)) or ("sockets" in full and run.writes_to_stream)
        run.scope.connect(texts[0], method=name.removesuffix("async"), sends=sends, texts=texts[1:] * sends)
        run.downloads.update(base_name(windows_path(path)).lower() for path in texts[1:] if name == "downloadfile")
        return DOWNLOAD
    if given and (name in ("invokescript", "addscript") or full.endswith("scriptblock.create")):
        return Ref("code", (given[-1],)) if name == "create" else run.evaluate(given[-1])
    if texts and full in ("diagnostics.process.start", "wscript.shell.run", "wscript.shell.exec"):
        run.scope.read("cmd", " ".join(texts[:2] if name == "start" else texts[:1]))
    if owner == PROCESSES and name == "kill":
        run.scope.risk("kills_processes", "`Kill` on processes found by their name")
    if name == "getstring" and given and isinstance(encoded := given[0], Ref) and encoded.name == "base64":
        return decoded(encoded.bound[0], "utf-16-le" if kind.endswith(".unicode") else "utf-8")
    if any(each is DOWNLOAD for each in given):
        return DOWNLOAD
    if full in _FUNCTIONS:
        return _FUNCTIONS[full](*texts or [""])
    return owner if name == "new" else UNKNOWN


def cast(name: str, value: Value) -> Value:
    if name == "char":
        return unmarked(chr(value)) if type(value) is int and 0 <= value < 0x110000 else UNKNOWN
    return NAME if re.fullmatch(r"u?int\d*|long|double|datetime|guid", name) and not isinstance(value, int) else value


def _replaced(value: str, old: str, new: str) -> str:
    sound = old and not is_unknown(old + new) and len(value) + value.count(old) * len(new) < MAX_TEXT
    return value.replace(old, new) if sound else UNKNOWN


def _split(value: str, sign: str) -> Value:
    return value.split(sign) if sign and len(value) < 10_000 and not is_unknown(value + sign) else [Many(UNKNOWN)]


def operated(run: Run, operator: str, left: Value, right: Value) -> Value:
    listed = right if isinstance(right, list) else [right]
    if operator == "+" and len(options(left)) > 1 and any(isinstance(each, list) for each in options(left)):
        left = [Many(single(item)) for each in options(left) for item in items(each)]
    if operator == "+" and isinstance(left, list):
        run.budget.spend(len(left) + len(listed))
        return left + listed
    if operator == "??":
        return either([left, right])
    if operator == ".." or isinstance(left, int | float) or (left == NAME and operator != "-f"):
        return [Many(NAME)] if operator == ".." else NAME
    if operator == "+":
        return UNKNOWN if isinstance(left, dict) else concatenated([left, right], run.budget)
    if operator == "-join":
        parts = [part for item in items(left if isinstance(left, list) else [left]) for part in (right, single(item))]
        return concatenated(parts[1:], run.budget)
    if operator == "-f" and isinstance(left, str):
        pieces = re.split(r"\{(\d{1,3})(?:[,:][^{}]*)?\}", left)
        return concatenated(
            [member(listed, int(each)) if at % 2 else each for at, each in enumerate(pieces)], run.budget
        )
    plain = listed and re.fullmatch(r"[\w ,;:/-]+", text(listed[0]))  # a pattern that is only text
    if operator in ("-replace", "-split") and isinstance(left, str) and plain:
        run.budget.spend(1, len(left))
        return _split(left, text(listed[0])) if operator == "-split" else _replaced(left, *map(text, [*listed, ""][:2]))
    return DOWNLOAD if left is DOWNLOAD else UNKNOWN
