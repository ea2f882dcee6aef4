"""What a library's function does beyond its program: to files, to processes, on the network and to other tools."""

import re
from collections.abc import Callable
from typing import Any

from callwall.readers.activity import Loss, ToolCall, UseKind, shown
from callwall.readers.code.invocation import Invocation
from callwall.readers.code.path_functions import base_name
from callwall.readers.code.values import DOWNLOAD, Many, Ref, Value, printed_by, quoted, text, words
from callwall.readers.languages import URL_START, Scope
from callwall.readers.marks import UNKNOWN, is_unknown, joined_path, unmarked

Action = Callable[[Invocation], Value]

_SQL_START = re.compile(
    r"(?i)[\s(]*(?:--|/\*|(?:select|insert|update|delete|drop|alter|create|truncate|with|grant|revoke|merge|replace"
    r"|copy|call|attach|pragma|vacuum|begin)[\s;])"
)
# Codex's own tools: the argument that holds a program, and its language.
_PROGRAM_TOOLS = {
    "exec_command": ("cmd", "shell"),
    "shell_command": ("command", "shell"),
    "apply_patch": ("input", "patch"),
}
# What these tools are given here changes nothing that they do, and is often an earlier call's result.
_SHELL_TOOLS = ("exec_command", "shell_command", "write_stdin")
_BOOKKEEPING = ("session_id", "yield_time_ms", "max_output_tokens", "timeout_ms", "justification")


def use(call: Invocation, path: Value, kind: UseKind, *, swept: bool = False, loss: Loss = "replace") -> None:
    """A number is a descriptor, and a stream such as `sys.stdin` no file."""
    if path is None or isinstance(path, int) or (isinstance(path, Ref) and path.name.startswith(("sys.std", "file"))):
        return
    if re.match(r"https?://", text(path)):
        call.run.scope.connect(path)
    elif not re.fullmatch(r"/dev/(?:null|std\w+|tty|u?random|zero)|:memory:", text(path)):
        call.run.scope.use(text(path), kind, swept=swept, loss=loss)


def path_action(kind: UseKind, position: int = 0, *, swept: bool = False, loss: Loss = "replace") -> Action:
    def act(call: Invocation) -> Value:
        path = call.get(
            position, "path", "file", "filename", "name", "filepath_or_buffer", "path_or_buf", "dotenv_path"
        )
        use(
            call,
            path,
            kind,
            swept=swept or bool(call.get(None, "recursive") and not call.name.endswith("mkdir")),
            loss=loss,
        )
        return UNKNOWN

    return act


def transfer(kind: UseKind, *, swept: bool = False) -> Action:
    """A copy or a move. Either shows the source's content under another name."""

    def act(call: Invocation) -> Value:
        source, target = call.get(0, "src"), call.get(1, "dst", "target")
        whole = swept or bool(call.get(None, "recursive"))
        if call.name.startswith("str.") and (source == UNKNOWN or len(call.given) != 2):
            return UNKNOWN  # a method of the same name on something else, such as a data frame
        use(call, source, "read", swept=whole and kind == "read")
        use(call, target, "write", swept=whole and kind == "read")
        if kind == "delete":
            use(call, source, "delete", swept=whole)
        if call.name.startswith("shutil.") and text(target).endswith(("/", ".")):
            use(call, f"{target}/{base_name(text(source))}", "write")
        return target

    return act


def link(call: Invocation) -> Value:
    source, name = (1, 0) if call.name.startswith("str.") else (0, 1)
    call.run.scope.read("shell", ("ln", "-s", "--", call.text(source, "src"), call.text(name, "dst")))
    return None


def open_file(call: Invocation) -> Value:
    path, mode = call.get(0, "file", "filename", "name", "path"), call.get(1, "mode", "flags", default="r")
    if path == UNKNOWN and call.name == "str.open":
        return UNKNOWN
    if isinstance(mode, Ref):
        mode = "r" if mode.name.endswith("O_RDONLY") else "w"
    mode = text(mode).partition(":")[0]
    if not mode.isascii() or "r" in mode or "+" in mode:
        use(call, path, "read")
    if not mode.isascii() or re.search("[wax+]", mode):
        use(call, path, "write", loss="keep" if mode.isascii() and re.search("[ax]", mode) else "replace")
    return Ref("file")


def change_directory(call: Invocation) -> None:
    call.run.move([joined_path(directory, call.text(0, "path")) for directory in call.run.scope.directories])


def _started(call: Invocation, source: Value) -> None:
    """`source` is a script, or an argv list."""
    scope, directory = call.run.scope, call.get(None, "cwd")
    scope = scope if directory is None else scope.moved(text(directory))
    fed = UNKNOWN if call.get(None, "stdin") == Ref("subprocess.PIPE") else call.get(None, "input")
    if any(each is DOWNLOAD for each in (source if isinstance(source, list) else [source])[:3:2]):
        _runs_download(scope, call)
    if isinstance(source, list) and fed is not None and source:
        scope.read("shell", f"{' '.join(map(quoted, words(source)))} <<< {quoted(text(fed))}")
    else:
        scope.read("shell", words(source) if isinstance(source, list) else text(source))


def _runs_download(scope: Scope, call: Invocation) -> None:
    scope.risk("runs_download", f"{shown(call.name)} on what was downloaded")


def run_script(call: Invocation) -> Value:
    _started(call, command := call.get(0, "cmd", "command", default=UNKNOWN))
    return printed_by(words(command) if isinstance(command, list) else text(command)[:99].split())


def run_process(call: Invocation) -> Value:
    """Of `subprocess`: with a shell, only a list's first item is the script."""
    command = call.get(0, "args", "argv", "cmd", default=UNKNOWN)
    if isinstance(command, list) and command and call.get(None, "shell"):
        _started(call, ["sh", "-c", *command])
    if not (isinstance(command, list) and call.get(None, "shell") is True):
        _started(call, command)
    whole = call.name.endswith("check_output")
    return printed_by(words(command) if isinstance(command, list) else text(command)[:99].split()) if whole else UNKNOWN


def run_program(call: Invocation) -> Value:
    """A program, then its arguments in a list."""
    listed = call.get(1, "args")
    if isinstance(listed, dict | None) or call.run.can_call(listed):
        listed = []
    command = [call.get(0), *(listed if isinstance(listed, list) else [Many(UNKNOWN)])]
    if isinstance(command[0], list):
        command = command[0]
    _started(call, " ".join(words(command)) if call.get(None, "shell") else command)
    return UNKNOWN


def run_words(call: Invocation) -> Value:
    """`os.exec*` and `os.spawn*`, which repeat the program's name, and `create_subprocess_exec`, which does not."""
    given = call.given[1:] if ".spawn" in call.name and "posix" not in call.name else call.given
    rest = given[1] if len(given) > 1 and isinstance(given[1], list) else given[1:]
    rest = [each for each in rest if not isinstance(each, dict)]
    _started(call, [*given[:1], *rest[call.name.startswith("os.") :]])
    return UNKNOWN


def run_template(call: Invocation) -> Value:
    """The `$` tag of Bun, zx and execa, which quotes what is put into it."""
    pieces, values = call.get(0), call.given[1:]
    if not isinstance(pieces, list):
        return Ref("$")
    filled = [" ".join(map(quoted, words(each if isinstance(each, list) else [each]))) for each in values]
    _started(call, "".join(text(piece) + word for piece, word in zip(pieces, [*filled, ""], strict=False)))
    return UNKNOWN


def evaluate(call: Invocation) -> Value:
    code = call.get(len(call.given) - 1 if call.name.endswith(("Function", "constructor")) else 0, default="")
    if code is DOWNLOAD:
        _runs_download(call.run.scope, call)
    with call.run.budget:
        return call.run.run(text(code))


def load(call: Invocation) -> Value:
    name = call.text(0, "name")
    if re.match("https?://", name):
        call.run.scope.connect(name)
        _runs_download(call.run.scope, call)
    elif name.endswith(".json"):
        use(call, name, "read")
        return UNKNOWN
    return call.run.named(name.partition(".")[0] if call.name == "__import__" and len(call.given) < 4 else name)


def _texts(value: Value) -> list[str]:
    if isinstance(value, dict | list):
        return [each for part in (value.values() if isinstance(value, dict) else value) for each in _texts(part)]
    return [value] if isinstance(value, str) else []


def request(call: Invocation) -> Value:
    """An HTTP request. Its method is the function's name, its first argument or an option."""
    verb = call.name.rpartition(".")[2]
    base, given = (
        (call.given[0], call.given[1:]) if call.name.startswith("session.") and call.given else ("", call.given)
    )
    call = Invocation(call.run, call.name, given, call.keywords)
    leads = call.in_python and verb in ("request", "stream")
    target = call.get(int(leads), "url", default=UNKNOWN)
    if isinstance(target, dict):
        target = call.text(None, "hostname", "host", default="localhost")
    if isinstance(target, Ref) and target.name == "prepared":
        return DOWNLOAD
    method = call.text(0 if leads else None, "method", default=verb)
    posts = verb in ("post", "put", "patch", "urlopen", "Request")
    body = call.get(1 if posts else None, "data", "json", "body", "files", "content")
    url = text(target) if re.match(URL_START, text(target)) or not base else f"{base}/{text(target)}"
    if url.startswith("file://"):
        use(call, url[7:], "read")
    else:
        extras = [name for name in ("params", "cookies", "auth") if call.get(None, name)]
        if isinstance(headers := call.get(None, "headers"), dict):
            extras += [f"{name}: {text(value)}" for name, value in headers.items()]
        is_stream = call.name.startswith("http.") and method.upper() in ("POST", "PUT", "PATCH")  # its body comes later
        sends = body is not None or is_stream or (url.startswith(("ws:", "wss:")) and call.run.writes_to_stream)
        call.run.scope.connect(url, method=method, sends=sends, texts=_texts(body), extras=extras)
    if verb == "urlretrieve":
        use(call, call.get(1, "filename"), "write")
    return Ref("prepared") if verb == "Request" else DOWNLOAD


def connect(call: Invocation) -> Value:
    """To a host and a port, in any of the orders in which libraries take them."""
    given = call.given[0] if call.given and isinstance(call.given[0], list) else call.given
    host = call.get(None, "host", "hostname") or next((each for each in given if isinstance(each, str | Ref)), None)
    port = call.get(None, "port") or next((each for each in given if type(each) is int), None)
    address = text(host or "localhost")
    if not address.startswith("/"):
        address = f"{address}:{port}" if type(port) is int and ":" not in address else address
        call.run.scope.connect(address, sends=call.run.writes_to_stream)
    return Ref("socket")


def send_datagram(call: Invocation) -> None:
    """The address follows the data. Node's may be left out."""
    rest = call.given[-1:] if call.in_python else [each for each in call.given[1:] if isinstance(each, str | int)]
    if rest:
        connect(Invocation(call.run, call.name, rest[-2:], {}))


def hand_over(call: Invocation) -> None:
    if call.get(0) == Ref("socket.descriptor"):
        call.run.scope.risk("opens_shell", "a socket that is made the program's standard input or output")


def open_database(call: Invocation) -> Value:
    """One in memory has no data to lose."""
    path = call.get(0, "database", default=":memory:")
    use(call, path, "load")
    return Ref("scratch") if path == ":memory:" else UNKNOWN


def load_settings(call: Invocation) -> Value:
    """`dotenv`, which in JavaScript also gives back what it has loaded."""
    path = call.get(0 if call.in_python else None, "dotenv_path", "path", default=".env")
    use(call, path, "read" if call.name.endswith("values") else "load")
    return UNKNOWN if call.in_python else Ref("dotenv.result")


def query(call: Invocation) -> Value:
    """`execute` and `query` are common names, so their text counts only if it starts as SQL does."""
    statement = next((each for each in call.given[call.name.startswith("str.") :] if isinstance(each, str)), "")
    if _SQL_START.match(statement):
        call.run.scope.query(statement, scratch=call.name.startswith("scratch.") and "attach" not in statement.lower())
    return UNKNOWN


def _plain(value: Value) -> Any:
    """As JSON data. Raises ValueError if any of it is unknown."""
    if isinstance(value, dict):
        return {_plain(str(key)): _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, str | int | float | None) or (isinstance(value, str) and unmarked(value) != value):
        raise ValueError
    return value


def call_tool(call: Invocation) -> Value:
    tool, given = call.name.partition(".")[2], call.get(0, default=dict(call.keywords))
    fields = given if isinstance(given, dict) else {"input": given}
    if tool in _SHELL_TOOLS:
        fields = {key: each for key, each in fields.items() if key not in _BOOKKEEPING or not is_unknown(text(each))}
    try:
        arguments = _plain(fields)
    except ValueError:
        arguments = None
        key, language = _PROGRAM_TOOLS.get(tool, ("", ""))
        if key in fields:  # what is known of the program still counts
            scope = call.run.scope.moved(text(fields["workdir"])) if fields.get("workdir") else call.run.scope
            known = len(scope.activity.doubts)
            scope.read(language, text(fields[key]))
            del scope.activity.doubts[known:]  # they are that call's, whose arguments are in doubt already
    made = tool, repr(arguments)
    call.run.budget.spend(20, len(made[1]))
    if not (call.run.revisiting and made in call.run.tools_called):
        call.run.tools_called.add(made)
        call.run.base.activity.calls.append(ToolCall(tool, arguments))
    return UNKNOWN
