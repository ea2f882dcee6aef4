"""Windows paths and programs: what PowerShell and `cmd` share, and `cmd`'s own scripts."""

import re
from collections.abc import Sequence

from callwall.readers.activity import Command, Loss, UseKind, program_name, shown
from callwall.readers.code.path_functions import globbed
from callwall.readers.code.values import quoted
from callwall.readers.languages import Scope
from callwall.readers.marks import HOME, NAME, SPLIT, TEMPORARY, UNKNOWN, is_unknown, with_home
from callwall.readers.shell.programs.windows_shells import launched_script

ENVIRONMENT = {
    **dict.fromkeys(("userprofile", "home"), HOME),
    **dict.fromkeys(("temp", "tmp", "tmpdir"), TEMPORARY),
    **dict.fromkeys(("windir", "systemroot"), "C:/Windows"),
    **dict.fromkeys(("username", "user", "computername", "port", "random"), NAME),
    **dict.fromkeys(("systemdrive", "homedrive"), "C:"),
    "appdata": f"{HOME}/AppData/Roaming",
    "localappdata": f"{HOME}/AppData/Local",
    "programdata": "C:/ProgramData",
    "programfiles": "C:/Program Files",
    "programfiles(x86)": "C:/Program Files (x86)",
    "comspec": "cmd",
}
# Programs whose options start with a slash: what becomes of each operand (the last kind repeats), and the options that
# take in all that is under them.
_PROGRAMS: dict[str, tuple[Sequence[UseKind | None], str]] = {
    **dict.fromkeys(("del", "erase", "rd", "rmdir"), (["delete"], "/s")),
    **dict.fromkeys(("md", "mkdir", "attrib"), (["write"], "")),
    **dict.fromkeys(("type", "more", "fc"), (["read"], "")),
    **dict.fromkeys(("copy", "xcopy", "robocopy"), (["read", "write", None], "/s /e /mir")),
    **dict.fromkeys(("move", "ren", "rename"), (["delete", "write"], "")),
    "findstr": ([None, "read"], ""),
    "mklink": (["write", "read"], ""),
    "icacls": (["write", None], "/t"),
    **dict.fromkeys(("dir", "echo", "rem", "cls", "ver", "title", "pause", "exit", "format"), ([None], "")),
}
_CMD_TOKEN = re.compile(r'([&|\n()]+)|(\d?>&\d|\d?>>?|<)|((?:"[^"\n]*"?|\^.?|[^\s&|<>"^()])++)')


def windows_path(path: str) -> str:
    """With forward slashes. A drive that is no disk, such as `HKLM:`, lies outside every directory."""
    path = re.sub(r"(?i)^(?:[\w.]+/)?filesystem::|::\$data$", "", path.replace("\\", "/"))
    path = re.sub(r"(?<=[^./ ])[. ]{1,9}(?=/|$)", "", path)  # Windows drops these from the end of a name
    if drive := re.match(r"(\w+):/?", path):
        return f"{'/' * (len(drive[1]) > 1)}{drive[1]}:/{path[drive.end() :]}"
    return with_home(path)


def use_path(
    scope: Scope, path: str, kind: UseKind, *, swept: bool = False, literal: bool = False, loss: Loss = "replace"
) -> None:
    if path.lower() in ("", "nul", "con", "/dev/null"):
        return
    path = windows_path(path)
    if share := re.match(r"//([\w-][\w.-]*)/", path):
        scope.connect(share[1])
    scope.use(path if literal else globbed(path), kind, swept=swept, loss=loss)


def record(scope: Scope, words: Sequence[str]) -> None:
    """A command that the shell reader does not know."""
    command = Command(tuple(words), program_name(words[0]), scope.directories, contained=scope.contained)
    scope.activity.commands.append(command)


def run_native(scope: Scope, words: Sequence[str], fed: str | None = None, *, in_cmd: bool = False) -> None:
    """Through the shell reader's table of programs, with forward slashes in whatever is shaped like a path."""
    if (name := program_name(words[0])) in ("cmd", "pwsh", "powershell"):
        record(scope, words)
        if script := launched_script(name or "", words[1:], fed):
            scope.read(*script)
        return
    words = [windows_path(word) if re.fullmatch(r"""(?=.*\\)[^'"()|;\n]{1,999}""", word) else word for word in words]
    words[0] = re.sub(r"(?i)\.(?:cmd|bat)$", "", words[0]) if "/" not in words[0] else words[0]
    name = program_name(words[0]) or ""
    if name in _PROGRAMS and (in_cmd or name not in ("mkdir", "rmdir", "echo", "more", "rename")):
        _run_slashed(scope, name, words)
    elif fed is None:
        scope.read("shell", tuple(words))
    else:
        scope.read("shell", f"{' '.join(quoted(with_home(word)) for word in words)} <<< {quoted(fed)}")


def _run_slashed(scope: Scope, name: str, words: Sequence[str]) -> None:
    record(scope, words)
    kinds, sweeping = _PROGRAMS[name]
    switches = [word for word in words[1:] if re.fullmatch(r"(?:/-?[A-Za-z?]{1,5}(?::.*)?)+", word)]
    flags = {f"/{flag.lower()}" for word in switches for flag in word.split("/")}
    if "/?" in flags:
        return
    operands = [word for word in words[1:] if word not in switches]
    operands[:0] = [""] * (name == "findstr" and any(flag.startswith("/c:") for flag in flags))
    for at, operand in enumerate(operands):
        if kind := kinds[min(at, len(kinds) - 1)]:
            use_path(scope, operand, kind, swept=not flags.isdisjoint(sweeping.split()))
        if kind == "delete" and len(kinds) > 1:
            use_path(scope, operand, "read")  # a move shows the content under another name
    if name == "robocopy" and flags & {"/mir", "/purge"} and len(operands) > 1:
        use_path(scope, operands[1], "delete", swept=True)
    if name == "format":
        scope.risk("destroys_data", shown(*words))


def read_cmd(source: str, scope: Scope) -> None:
    if is_unknown(source):
        scope.doubt("part of the `cmd` script cannot be known beforehand", "write the command out")
    source = re.sub(r"%(\w[\w()]*)(:[^%]{1,40})?%|!\w+!|%%?~?\w+", _variable, source)
    words: list[str] = []
    redirect = ""
    for found in _CMD_TOKEN.finditer(f"{source}\n&"):
        scope.budget.spend()
        word = re.sub(r'"([^"]*)"?|\^(.?)', lambda part: part[1] or part[2] or "", found[3] or "")
        if found[1]:
            scope, words = _run_cmd(scope, words), []
        elif found[2]:
            redirect = "" if "&" in found[2] else found[2]
        elif redirect:
            use_path(
                scope, word, "read" if redirect == "<" else "write", loss="keep" if ">>" in redirect else "replace"
            )
            redirect = ""
        else:
            words.append(word)


def _variable(found: re.Match[str]) -> str:
    name = (found[1] or "").lower()
    return UNKNOWN if found[2] else "." if name == "cd" else ENVIRONMENT.get(name, UNKNOWN)


def _run_cmd(scope: Scope, words: list[str]) -> Scope:
    """Gives the scope of the next command."""
    while words:
        scope.budget.spend(len(words))
        first, *attached = re.split(r"(?<=^[a-z]{2})(?=/|\.\.)|(?<=^[a-z]{3})(?=/)", words[0].lstrip("@"), flags=re.I)
        name, rest = first.lower(), attached + words[1:]
        if name == "if":
            rest = [word for at, word in enumerate(rest) if at > 1 or word.lower() not in ("not", "/i")]
            words = rest[1 if "==" in "".join(rest[:1]) else 2 if rest[:1] and rest[0].isalpha() else 3 :]
        elif name in ("call", "start", "do", "else", ""):
            words = rest[next((at for at, word in enumerate(rest) if word[:1] not in ("", "/")), len(rest)) :]
        elif name in ("cd", "chdir", "pushd"):
            moved = scope.moved(windows_path(" ".join(word for word in rest if word.lower() != "/d") or "."))
            return moved if len(moved.directories[0]) < 1000 else scope.moved(UNKNOWN)
        elif name == "for":
            return scope
        else:
            run_native(scope, [first.replace(UNKNOWN, SPLIT), *rest], in_cmd=True)
            return scope
    return scope
