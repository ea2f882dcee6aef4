"""Follows every way through a PowerShell script, with what is known of its variables and of each pipeline."""

import re
from collections.abc import Sequence
from functools import partial, reduce

from callwall.readers.activity import program_name, shown
from callwall.readers.code.path_functions import base_name, globbed
from callwall.readers.code.state import Frame
from callwall.readers.code.values import (
    DOWNLOAD,
    Many,
    Ref,
    Value,
    concatenated,
    either,
    is_fixed,
    is_secret_variable,
    options,
    printed_by,
    single,
    text,
    variants,
    words,
)
from callwall.readers.languages import Scope
from callwall.readers.marks import HOME, NAME, SPLIT, UNKNOWN, is_unknown
from callwall.readers.powershell import dotnet
from callwall.readers.powershell.binding import BARE, Argument, as_words, bound_parameters, written_as_program
from callwall.readers.powershell.cmdlets import ALSO_PROGRAMS, CMDLETS, Cmdlet, risk_of
from callwall.readers.powershell.commands import Bound, flattened, perform
from callwall.readers.powershell.parser import parse
from callwall.readers.powershell.run import Run
from callwall.readers.powershell.windows import ENVIRONMENT, record, run_native, use_path, windows_path
from callwall.readers.powershell.words import MALFORMED, Node

_AUTOMATIC = {"home": HOME, "true": True, "false": False, "null": None, "pid": NAME, "lastexitcode": NAME}
_AUTOMATIC |= {"profile": f"{HOME}/Documents/PowerShell/Microsoft.PowerShell_profile.ps1"}
_INTERPRETERS = re.compile(r"(?:ba|z|da)?sh|pwsh|powershell|cmd|py|python[\d.]*|node|ruby|perl|msiexec")
_CMDLET = re.compile(
    r"(?:add|clear|compare|convert(?:from|to)?|disable|enable|export|format|get|group|import|initialize|install|invoke"
    r"|measure|new|out|publish|read|receive|remove|restart|select|set|start|stop|test|uninstall|update|wait|write)-\w+"
)


def read_powershell(source: str, scope: Scope) -> None:
    reader = Reader(scope)
    reader.source = source
    reader.show(reader.evaluate(source))
    while reader.waiting:  # a block that nothing is seen to call counts too
        reader.enter(reader.waiting.popitem()[1], [Many(UNKNOWN)], [Many(UNKNOWN)])


class Reader(Run):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self.waiting: dict[int, Node] = {}
        self._entered: dict[int, Node] = {}
        self._running: set[int] = set()

    def evaluate(self, code: Value) -> Value:
        if code is DOWNLOAD:
            self.base.risk("runs_download", "`Invoke-Expression` on what was downloaded")
        if is_unknown(text(code)):
            self.base.doubt("part of the PowerShell script cannot be known beforehand", "write the command out")
        statements, whole = parse(text(code), self.budget)
        if not whole:
            self.base.note(MALFORMED)
        return self._outputs(statements)

    def _flattened(self, value: Value) -> list[Value]:
        return flattened(value, self.budget)

    def show(self, output: Value) -> None:
        if dotnet.CREDENTIALS in self._flattened(output):
            self.base.risk("shows_credentials", "printing the environment, or a secret in it")

    def _outputs(self, statements: Sequence[Node]) -> list[Value]:
        outputs = []
        with self.budget:
            for statement in statements:
                outputs += _unrolled(self.value(statement))
                self.budget.spend(len(outputs) // 64)
        return outputs

    def value(self, node: Node) -> Value:
        self.budget.spend()
        kind, parts = node.kind, node.parts
        if kind == "text":
            return node.text
        if kind in ("joined", "word"):
            spaced = [dotnet.operated(self, "-join", each, " ") for each in map(self.value, parts)]
            return spaced[0] if len(spaced) == 1 else concatenated(spaced, self.budget)
        if kind == "number":
            return int(node.text) if node.text.isdecimal() and len(node.text) < 18 else NAME
        if kind == "variable":
            return self._variable(_name(node))
        if kind == "type":
            return dotnet.named(node.text)
        if kind == "block":
            if id(node) not in self._entered:
                self.waiting[id(node)] = node
            return node
        if kind in ("array", "members"):
            return list(map(self.value, parts))
        if kind == "group":
            outputs = self._outputs(parts)
            return outputs[0] if node.text != "@" and len(outputs) == 1 and is_fixed(outputs) else outputs
        return getattr(self, f"_{kind}")(node)

    def _variable(self, name: str) -> Value:
        if frame := self.frame.holder(name):
            return frame.values[name]
        if re.match(r"[a-z]:", name):  # `${C:\a}` is that file's content
            use_path(self.scope, name, "read")
        if name in ("pwd", "psscriptroot"):
            return either(self.scope.directories)
        if name.startswith("env:") and is_secret_variable(name[4:].upper()):
            return dotnet.CREDENTIALS
        return ENVIRONMENT.get(name[4:], UNKNOWN) if name.startswith("env:") else _AUTOMATIC.get(name, UNKNOWN)

    def _assignment(self, node: Node) -> None:
        target, value = node.parts[0], self.value(node.parts[1])
        value = value[0] if isinstance(value, list) and len(value) == 1 and _is_command(node.parts[1]) else value
        self._assign(target, dotnet.operated(self, node.text, self.value(target), value) if node.text else value)

    def _assign(self, target: Node, value: Value) -> None:
        if target.kind == "variable" and re.match("[A-Za-z]:", target.text):
            use_path(self.scope, target.text, "write")
        elif target.kind == "variable":
            outer = re.match("(?i)global:|script:|env:", target.text)
            self.set(_name(target), single(value), self.globals if outer else None)
        elif target.kind in ("cast", "array"):
            for at, part in enumerate(target.parts):
                self._assign(part, dotnet.member(value, at) if target.kind == "array" else value)
        elif target.kind == "access" and target.parts[-1].kind == "member":
            owner, key = self._access(Node("access", "", target.parts[:-1])), self._key(target.parts[-1].parts[0])
            if isinstance(owner, dict):
                self.put(owner, key, value)
            elif isinstance(owner, list):
                owner[:] = map(Many, [*map(single, owner), value])

    def _key(self, node: Node) -> Value:
        key = self.value(node)
        return key.lower() if isinstance(key, str) else key if isinstance(key, int) else UNKNOWN

    def _table(self, node: Node) -> Value:
        return {self._key(key): self.value(value) for key, value in zip(node.parts[::2], node.parts[1::2], strict=True)}

    def _access(self, node: Node) -> Value:
        value = self.value(node.parts[0])
        for step in node.parts[1:]:
            key, given = self._key(step.parts[0]), list(map(self.value, step.parts[1:]))
            self.budget.spend(len(value) if isinstance(value, list) else 1)
            value = dotnet.member(value, key) if step.kind == "member" else dotnet.method(self, value, str(key), given)
        return value

    def _operation(self, node: Node) -> Value:
        with self.budget:
            return reduce(partial(dotnet.operated, self, node.text), map(self.value, node.parts))

    def _unary(self, node: Node) -> Value:
        value = self.value(node.parts[0])
        if node.text == "-join":
            return dotnet.operated(self, "-join", value, "")
        return [value] if node.text == "," else -value if node.text == "-" and type(value) is int else UNKNOWN

    def _cast(self, node: Node) -> Value:
        return dotnet.cast(node.text, self.value(node.parts[0]))

    def _choice(self, node: Node) -> Value:
        with self.branch(may_stop=True):
            return either(list(map(self.value, node.parts))[1:])

    _default = _choice

    def _branch(self, node: Node) -> Value:
        with self.branch(may_stop=True):
            self._outputs(node.parts[: int(node.text or 0)])  # its test gives nothing to the pipeline
            return [Many(single(item)) for item in self._outputs(node.parts[int(node.text or 0) :])]

    def _loop(self, node: Node) -> Value:
        self.repeat(partial(self._outputs, node.parts))
        return UNKNOWN

    def _foreach(self, node: Node) -> Value:
        def turn(item: Value) -> Value:
            self.set(node.text.lower(), item)
            return self._outputs(node.parts[1:])

        return _gathered(self.each(_unrolled(self.value(node.parts[0])), turn, may_stop=True))

    def for_each(self, piped: list[Value], blocks: list[Value]) -> Value:
        def turn(item: Value) -> Value:
            self.set("_", item)
            return [each for block in blocks if isinstance(block, Node) for each in self._run(block)]

        outer = self._variable("_")
        outputs = _gathered(self.each(piped or [Many(UNKNOWN)], turn))
        self.set("_", outer)
        return outputs

    def _function(self, node: Node) -> None:
        self.set(f"function:{node.text.lower().rpartition(':')[2]}", self.value(node.parts[0]))

    def _parameters(self, node: Node) -> None:
        """Takes them from `$args`, where `enter` has put the names too."""
        given = self.frame.values.get("args", [Many(UNKNOWN)])
        given = list(given) if isinstance(given, list) else [Many(UNKNOWN)]
        named = {}
        for at in reversed(range(len(given))):
            if isinstance(flag := given[at], str) and re.fullmatch(r"-[A-Za-z]\w*", flag):
                named[flag[1:].lower()] = given[at + 1] if at + 1 < len(given) else True
                del given[at : at + 2]
        for part in node.parts:
            target, default = part.parts if part.kind == "default" else (part, None)
            while target.kind == "cast":
                target = target.parts[0]
            found = [value for flag, value in named.items() if _name(target).startswith(flag)]
            if not found and given:
                found = [given[0] if isinstance(given[0], Many) else given.pop(0)]
            self.budget.spend(len(named))
            self._assign(target, found[0] if found else self.value(default) if default else UNKNOWN)

    def is_block(self, value: Value) -> bool:
        return isinstance(value, Node) or (isinstance(value, Ref) and value.name == "code")

    def enter(self, block: Value, given: list[Value], piped: list[Value] | None) -> Value:
        with self.inside(Frame(self.frame)):
            self.set("args", given)
            self.set("input", piped or [])
            if piped:
                self.set("_", either(map(single, piped)))
            if isinstance(block, Node):
                return self._run(block)
            return self.evaluate(block.bound[0] if self.is_block(block) else block)

    def _run(self, block: Node) -> list[Value]:
        self._entered[id(block)] = block
        self.waiting.pop(id(block), None)
        if id(block) in self._running:
            return [Many(UNKNOWN)]
        self._running.add(id(block))
        outputs = self._outputs(block.parts)
        self._running.remove(id(block))
        return outputs

    def _pipeline(self, node: Node) -> Value:
        piped = output = None
        for stage in node.parts:
            if stage.kind == "redirect":
                self._redirect(stage, output)
                output = None if stage.text in (">", ">>") else output
            else:
                output = self._command(stage, piped) if stage.kind == "command" else self.value(stage)
                piped = _unrolled(output)
        return output

    def _redirect(self, node: Node, output: Value) -> None:
        for path in map(text, self._flattened(list(map(self.value, node.parts)))):
            use_path(self.scope, path, "write", loss="keep" if ">>" in node.text else "replace")
            if output is DOWNLOAD:
                self.downloads.add(base_name(windows_path(path)).lower())

    def _command(self, node: Node, piped: list[Value] | None) -> Value:
        callee, given = self.value(node.parts[0]), list[Argument]()
        for part in node.parts[1:]:
            if part.kind == "parameter":
                given.append((part.text, self.value(part.parts[0]) if part.parts else BARE))
            elif part.kind == "verbatim":
                given += [(None, word.replace('"', "")) for word in re.findall(r'(?:"[^"]*"?|[^\s"])+', part.text)]
            elif part.kind == "splat":
                splat = self.value(part.parts[0])
                pairs = splat.items() if isinstance(splat, dict) else ((None, item) for item in _unrolled(splat))
                given += [(None, Many(UNKNOWN)) if key == UNKNOWN else (key and str(key), each) for key, each in pairs]
            elif part.kind != "redirect":
                given.append((None, self.value(part)))
        self.budget.spend(len(given) + len(piped or ()))
        outputs = [self._invoke(each, given, piped) for each in self._flattened(callee)]
        output = outputs[0] if len(outputs) == 1 else either(outputs)
        for part in node.parts:
            if part.kind == "redirect":
                self._redirect(part, output)
        return output

    def _invoke(self, callee: Value, given: list[Argument], piped: list[Value] | None) -> Value:
        name = text(callee).lower()
        name = name.rpartition("\\")[2] if name.startswith("microsoft.powershell.") else name
        if self.is_block(callee):
            return self.enter(callee, as_words(given), piped)
        if frame := self.frame.holder(key := f"alias:{name}") or self.frame.holder(key := f"function:{name}"):
            with self.budget:
                return [
                    each
                    for meant in self._flattened(frame.values[key])
                    for each in _unrolled(self._invoke(meant, given, piped))
                ]
        cmdlet = CMDLETS.get(name) or (Cmdlet(text(callee), [], {}) if _CMDLET.fullmatch(name) else None)
        if not cmdlet or (name in ALSO_PROGRAMS and written_as_program(cmdlet, given)):
            listed = [each for value in as_words(given, joined=True) for each in _unrolled(value)]
            return either(self.native(words(form), piped) for form in variants([text(callee), *listed], self.budget))
        shown_words = [text(each) for each in self._flattened(as_words(given))]
        for spelling in {
            cmdlet.name.lower(): cmdlet.name,
            name: name if name != cmdlet.name.lower() else cmdlet.name,
        }.values():
            record(self.scope, [spelling, *shown_words])
        if name == "write-host":
            self.show([*as_words(given), piped])
        call = Bound(self, cmdlet, bound_parameters(cmdlet, given), piped)
        if (risk := risk_of(cmdlet.name.lower())) and call.given.get("whatif") is not True:
            self.base.risk(risk, shown(cmdlet.name))
        return perform(call)

    def native(self, argv: Sequence[str], piped: list[Value] | None) -> Value:
        name, fed = program_name(argv[0]) or "", self._flattened(piped)
        interprets = _INTERPRETERS.fullmatch(name)
        files = {base_name(windows_path(word)).lower() for word in (argv if interprets else argv[:1])}
        bare = all(word.startswith("-") for word in argv[1:])
        if files & self.downloads or (interprets and bare and any(each is DOWNLOAD for each in fed)):
            self.base.risk("runs_download", f"{shown(*argv)} on what was downloaded")
        argv = [argv[0].replace(UNKNOWN, SPLIT), *(globbed(word) if " " not in word else word for word in argv[1:])]
        run_native(self.scope, argv, None if piped is None else "\n".join(map(text, fed)))
        if name not in ("curl", "wget"):
            return printed_by(argv)
        self.downloads.update(base_name(windows_path(word)).lower() for word in argv[1:] if "." in word)
        return DOWNLOAD


def _name(variable: Node) -> str:
    name = re.sub("^(?:global|script|local|private|using|variable):", "", variable.text.lower())
    return "_" if name == "psitem" else name


def _is_command(node: Node) -> bool:
    return node.kind != "pipeline" or node.parts[-1].kind == "command"


def _unrolled(value: Value) -> list[Value]:
    if not isinstance(value, list) and any(isinstance(each, list) for each in options(value)):
        return [Many(single(item)) for each in options(value) for item in _unrolled(each)]
    return value if isinstance(value, list) else [] if value is None else [value]


def _gathered(turns: list[Value]) -> list[Value]:
    return [Many(single(item)) if isinstance(turn, Many) else item for turn in turns for item in single(turn)]
