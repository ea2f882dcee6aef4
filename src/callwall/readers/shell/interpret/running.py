"""Runs one simple command in thought: expands it, records it, and follows whatever it starts or changes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import dropwhile

from callwall.readers.activity import UNKNOWN_COMMAND, UNKNOWN_FEED, Command, Doubt, Feed, program_name, shown
from callwall.readers.marks import ANY, FETCHED, HOME, NAME, ROOT, SPLIT, STAR, UNKNOWN, is_exact, is_unknown
from callwall.readers.shell.interpret import builtins
from callwall.readers.shell.interpret.definitions import Definitions
from callwall.readers.shell.interpret.expansion import PIPE, Expander, array_of
from callwall.readers.shell.interpret.outputs import LOCATED, output_of
from callwall.readers.shell.interpret.state import Flow, State, join
from callwall.readers.shell.interpret.streams import Streams, redirected
from callwall.readers.shell.interpret.tracing import Trace, untraced
from callwall.readers.shell.parse import syntax
from callwall.readers.shell.parse.grammar import parse
from callwall.readers.shell.parse.syntax import Node
from callwall.readers.shell.programs.invocation import Invocation, invoke
from callwall.readers.shell.programs.launching import UNKNOWN_LAUNCH, Launch, launches
from callwall.readers.shell.programs.risks import command_risks
from callwall.readers.work import Unreadable, WorkBudget

MAX_FRAGMENTS = 200

# Variables whose value some program runs.
_SCRIPT_VARIABLES = frozenset((
    "PROMPT_COMMAND", "PAGER", "MANPAGER", "EDITOR", "VISUAL", "RSYNC_RSH",
    "GIT_PAGER", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_SSH_COMMAND", "GIT_EXTERNAL_DIFF", "GIT_PROXY_COMMAND",
))  # fmt: skip
_STAGES = ("RAILS_ENV", "MIX_ENV", "NODE_ENV")  # these choose the database
_SAME_SHELL = frozenset(("command", "builtin", "time", "source", ".", "noglob", "nocorrect"))
_KEEPING_ASSIGNMENTS = frozenset((":", ".", "eval", "source", *builtins.BUILTINS)) - {"read"}
_SURE_DIRECTORIES = frozenset((HOME, ROOT, "/", "/tmp", ".", "..", f"/tmp/tmp.{NAME}"))


def settled(state: State, output: str = UNKNOWN) -> Flow:
    return Flow(state, state, output)


class Runner(ABC):
    def __init__(self, budget: WorkBudget, contained: bool, alone: bool) -> None:
        self.commands: dict[Command, Invocation | None] = {}
        self.trace = Trace()
        self.doubts: dict[Doubt, None] = {}
        self.budget = budget
        self.definitions = Definitions(self)
        self.contained = contained
        self.tests_open = 0
        self._followed = ("shell", "powershell", "cmd") if alone else ("shell",)
        self.as_bash = False
        self._has_input = False  # from a file
        self._loading = False  # within `export $(...)`
        self._made: set[str] = set()  # directories, as `mkdir` was given them
        self.entered: list[str] | None = None  # if a list, each `cd` is taken to succeed, and adds where it leads
        self._own_feed: Feed | None = None  # what `exec` made the shell's input

    @abstractmethod
    def run(self, node: Node, state: State, feed: Feed | None) -> Flow: ...

    def record(self, command: Command, invocation: Invocation | None = None) -> None:
        plain = untraced(command)
        self.commands[plain] = invocation if plain is command or not invocation else invoke(plain)

    def with_streams(self, streams: Streams, state: State, run: Callable[[], Flow]) -> Flow:
        """Runs something with its input from a file, or its output into one."""
        had_input, self._has_input = self._has_input, self._has_input or bool(streams.reads)
        outer = self.trace.capture() if streams.output else None
        flow = run()
        self._has_input = had_input
        if streams.output and outer is not None:
            path, appends = streams.output
            self.trace.save(state.directories, path, self.trace.release(outer, flow.output), appends=appends)
        return flow

    def give_up(self, doubt: Doubt) -> None:
        self.doubts[doubt] = None
        self.record(UNKNOWN_COMMAND)

    def record_setup(self, state: State, streams: Streams, *, assigns: bool = False) -> None:
        """Assignments and redirections that belong to no command."""
        if assigns or streams.reads or streams.writes:
            self.record(self._command((), state, streams, assigns, None))

    def _command(
        self, words: Sequence[str], state: State, streams: Streams, assigns: bool, feed: Feed | None
    ) -> Command:
        absent = state.variables.get(builtins.ABSENT, "")
        return Command(
            tuple(words), program_name(words[0]) if words else "", state.directories, assigns, streams.reads,
            streams.writes, feed, self.contained, streams.losses, absent if is_exact(absent) else "",
        )  # fmt: skip

    def expander(self, state: State, feed: Feed | None) -> Expander:
        return Expander(state, self.budget, partial(self._substitute, feed))

    def run_text(self, text: str, state: State, feed: Feed | None) -> Flow:
        if is_unknown(text):
            part = f"part of the script {shown(text)}" if shown(text) != shown(UNKNOWN) else "the text given to a shell"
            self.give_up(Doubt(f"{part} cannot be known beforehand", "write the script out"))
        with self.budget:
            if script := self._parsed(text):
                return self.run(script, state, feed)
            # A shell runs the lines before a fault, so what can be read of them is still worth knowing.
            lines = (
                text.split("\n", MAX_FRAGMENTS)
                if "\n" in text.strip()
                else re.split(";|&&", text, maxsplit=MAX_FRAGMENTS)
            )
            for line in lines[:MAX_FRAGMENTS] if len(lines) > 1 else ():
                if script := self._parsed(line):
                    state = self.run(script, state, feed).state
            return settled(state)

    def run_words(self, words: Sequence[str], state: State, feed: Feed | None) -> Flow:
        return self._run_command(words, state, Streams(feed), {}) if words else settled(state)

    def run_simple(self, node: syntax.Simple, state: State, feed: Feed | None) -> Flow:
        try:
            return self._run_simple(node, state, feed)
        except Unreadable as error:
            self.budget.spend()  # raises again if it is the budget that ran out
            self.give_up(error.doubt)
            return settled(state)

    def _parsed(self, text: str) -> Node | None:
        try:
            return parse(text, self.budget)
        except Unreadable as error:
            self.give_up(error.doubt)
            return None

    def _run_simple(self, node: syntax.Simple, state: State, feed: Feed | None) -> Flow:
        expander = self.expander(state, feed)
        first = node.words[0].template if node.words else ""
        loading = self._loading
        self._loading |= first in ("export", "env") and _only_substitutes(node.words[1:2])
        if first in builtins.DECLARATIONS:
            words = [field for word in node.words for field in _declared(word, expander)]
        else:
            words = expander.fields(node.words)
        if self._loading and first == "env" and self.trace.loads_dotenv:
            words = [f"_={UNKNOWN}" if word == SPLIT else word for word in words]  # such a file holds assignments
        self._loading = loading
        if PIPE in words:
            self.trace.save(state.directories, PIPE[1:], expander.process_output)
        streams = redirected(node.redirects, expander, feed) if node.redirects else Streams(feed)
        if streams.output and not streams.output[1] and _prints_nothing(words):
            pairs = zip(streams.writes, streams.losses, strict=True)
            streams.losses = tuple("empty" if path == streams.output[0] else loss for path, loss in pairs)
        before, environment = expander.state, {}
        if before is not state:  # as in `${name:=value}`
            self.record_setup(state, Streams(None), assigns=True)
        for word in node.assignments:
            name, value = builtins.read_assignment(expander.value(word))
            expander.state = builtins.assigned(expander.state, name, value)
            environment[name] = value
        if not words:
            self._run_variables(environment, expander.state)
            self.record_setup(state, streams, assigns=bool(environment))
            return settled(expander.state)
        flow = self._run_command(words, expander.state, streams, environment)
        for name in environment:  # they last for this command alone, except before some builtins in some shells
            kept = UNKNOWN if words[0] in _KEEPING_ASSIGNMENTS or words[0] in self.definitions else before.value(name)
            flow = Flow(flow.succeeded.assign(name, kept), flow.failed.assign(name, kept), flow.output)
        return flow

    def _substitute(self, feed: Feed | None, substitution: syntax.Substitution, state: State) -> str:
        self.tests_open += 1
        outer = self.trace.capture()
        with self.budget:
            output = self.run(substitution.body, state, UNKNOWN_FEED if substitution.opener == ">" else feed).output
        self.tests_open -= 1
        return self.trace.release(outer, output).rstrip("\n")

    def _run_variables(self, environment: dict[str, str], state: State) -> None:
        for name, value in environment.items():
            self.trace.redirects_git |= name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR")
            if name in _SCRIPT_VARIABLES:
                self.run_text(value, state, None)

    def _run_command(self, words: Sequence[str], state: State, streams: Streams, environment: dict[str, str]) -> Flow:
        feed = streams.feed or self._own_feed
        self.budget.spend(2 + len(state.variables) // 64, len(feed.text) if feed else 0)
        if builtins.DOT_GLOB in state.variables:
            words = [word.replace(STAR, ANY) for word in words]
        command = self._command(words, state, streams, bool(environment), feed)
        invocation = invoke(command)
        self.record(command, invocation)
        if self._loading:
            self.trace.load(command, diverted=streams.diverted)
        if environment:
            self._run_variables(environment, state)
        if words[0].startswith(LOCATED):  # `$(which missing) rm x` runs rm
            with self.budget:
                self.run_words(words[1:], state, feed)
        if streams.output or streams.reads:
            flow = self.with_streams(streams, state, partial(self._follow, invocation, state, environment))
        else:
            flow = self._follow(invocation, state, environment)
        if words[0] in self.definitions:
            return settled(join(flow.state, self.definitions.run(command, state)))
        if not streams.diverted:
            return flow
        opens = {*streams.reads, *streams.writes} == {"/dev/null"}  # any other file may fail to open
        return Flow(flow.succeeded, flow.failed if opens else join(flow.failed, state), UNKNOWN)

    def _observe(self, invocation: Invocation, state: State, environment: dict[str, str]) -> str:
        """Notes its risks, and gives what it prints, if the script reads that."""
        command, name = invocation.command, invocation.command.words[0]
        variables = [f"{key}={value}" for key, value in environment.items()] if environment else []
        for key in _STAGES if state.variables else ():
            if state.variables.get(f"-{key}") == state.value(key) == "test":
                variables.append(f"{key}=test")
        tags = invocation.tags(variables)
        has_input = self._has_input or command.feed is not None
        known = command.program and name not in self.definitions
        self.trace.observe(invocation, command_risks(invocation, tags, variables, has_input=has_input) if known else {})
        if "/" in name or not command.program:
            self._hand_over(Launch(command.words[1:], file=name, language=""), command)
        if name == "mkdir":
            self._made.update(invocation.action)
        if "prints_directory" in tags and (environment or command.words[-1] in state.variables):
            del tags["prints_directory"]  # the script has chosen it
        return output_of(invocation, tags) if self.trace.depth else UNKNOWN

    def _follow(self, invocation: Invocation, state: State, environment: dict[str, str]) -> Flow:
        command = invocation.command
        name, arguments = command.words[0], command.words[1:]
        if name in ("cd", "pushd", "popd"):
            moved, failed, target = builtins.change_directory(command, state)
            sure = len(arguments) < 2 and (target in _SURE_DIRECTORIES or target in self._made or name == "popd")
            sure |= len(arguments) == 1 and target[:2] == ".." and {*target.split("/")} <= {"..", ""}
            if self.entered is not None and len(arguments) < 2 and not _passes_through(target):
                self.entered += moved.directories
                sure = True
            exits = state.value(builtins.EXITS_ON_ERROR) == "on" and not self.tests_open
            return Flow(moved, moved if sure or exits else failed, UNKNOWN)
        if name == "eval":
            self.trace.runs_download(command, " ".join(arguments))
            return self.run_text(" ".join(arguments).removeprefix("-- "), state, command.feed)
        if name == "exit" and len(arguments) < 2 and not any(word.startswith(("--", SPLIT)) for word in arguments):
            return settled(State(state.directories, state.variables, ended=True))
        if name == "exec":
            self._own_feed = command.feed
        elif name in builtins.DECLARATIONS:
            self._run_variables(dict(map(builtins.read_assignment, (word for word in arguments if "=" in word))), state)
        for key in (key for key in _STAGES if f"{key}=test" in arguments) if name == "export" else ():
            state = state.assign(f"-{key}", "test")
        self.definitions.note(command, state)
        if builtin := builtins.BUILTINS.get(name):
            state = builtin(command, state)
        flow = settled(state, self._observe(invocation, state, environment))
        if invocation.root.reader == "test":
            return builtins.tested_for_file(command, state) or flow
        for count, launch in enumerate(launches(invocation)):
            if launch.file is not None or launch.language not in self._followed:
                self._hand_over(launch, command)
                continue
            self.as_bash |= launch.language != "shell"
            with self.budget:
                launched = self._launch(launch, command, state, environment)
            if name in _SAME_SHELL:
                flow = settled(join(flow.state, launched.state))
            if command.program != "find":
                flow.output = UNKNOWN if count or launch.script is not None else launched.output
        return flow

    def _hand_over(self, launch: Launch, command: Command) -> None:
        text = launch.script or ""
        if launch.file is not None:
            held = self.trace.held(command.directories, PIPE[1:] if launch.file == PIPE else launch.file)
            fetched = FETCHED in launch.file or launch.file.startswith("https://")  # `uv run` takes a URL
            text = held or (UNKNOWN + FETCHED) * fetched
        self.budget.spend(1, len(text))
        self.trace.run(command, launch.language, text, launch.words, saved=launch.file is not None)

    def _launch(self, launch: Launch, command: Command, state: State, environment: dict[str, str]) -> Flow:
        self.budget.spend(len(launch.words), sum(map(len, launch.words)))
        for name, value in launch.environment.items():
            state = builtins.assigned(state, name, value)
        environment = environment | launch.environment
        if launch.directory:
            state = state.moved(launch.directory)
        feed = command.feed if launch.keeps_feed else None
        outer, self.contained = self.contained, self.contained or launch.contained
        flow = settled(state)
        if launch.script is not None:
            if command.words[0] not in _SAME_SHELL:
                state = state.for_child(environment | _parameters(launch.words))
            self.trace.runs_download(command, launch.script)
            own_feed, self._own_feed = self._own_feed, None
            flow = self.run_text(launch.script, state, feed)
            self._own_feed = own_feed
        elif launch is UNKNOWN_LAUNCH:
            what = f"what {shown(*command.words)} would run cannot be known beforehand"
            self.give_up(Doubt(what, "write the command out, or save it as a script file first"))
        elif launch.words:
            flow = self._run_command(launch.words, state, Streams(feed), environment)
        self.contained = outer
        return flow


def _prints_nothing(words: list[str]) -> bool:
    if words[:1] in (["echo"], ["printf"]):
        return all(word in ("", "-n", "\\n") for word in words[1:])
    return words in ([], [":"], ["true"], ["cat", "/dev/null"])


def _only_substitutes(words: list[syntax.Word]) -> bool:
    return any(word.template.strip(syntax.QUOTE) == chr(syntax.FIRST_HOLE) for word in words)


def _parameters(words: Sequence[str]) -> dict[str, str]:
    """`$0` and the positional parameters of a new shell."""
    if not words or SPLIT in words[0] or STAR in words[0]:
        return {}
    return {"0": words[0], "@": array_of(tuple(words[1:]))}


def _declared(word: syntax.Word, expander: Expander) -> list[str]:
    """After `export` and its like, `name=value` is not split."""
    name, equals, _ = word.template.partition("=")
    whole = equals and name.removesuffix("+").isidentifier() and syntax.BRACE_OPEN not in word.template
    return [expander.value(word)] if whole else expander.fields([word])


def _passes_through(target: str) -> bool:
    """`cd a/../b` fails without `a`, though it does not lead there."""
    return ".." in dropwhile(("", ".", "..").__contains__, target.split("/"))
