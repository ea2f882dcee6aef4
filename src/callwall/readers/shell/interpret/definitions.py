"""The functions, aliases and traps that a script defines, each followed where it would run.

Every definition of a name is kept, and so is the program of that name: which one holds depends on the way taken.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Protocol

from callwall.readers.activity import Command, Doubt, Feed
from callwall.readers.marks import UNKNOWN, is_exact
from callwall.readers.shell.interpret.expansion import array_of
from callwall.readers.shell.interpret.state import Flow, State, join
from callwall.readers.shell.parse.syntax import Function, Node, literal
from callwall.readers.shell.programs.launching import quoted
from callwall.readers.shell.programs.options import read_options
from callwall.readers.work import WorkBudget


class _Runner(Protocol):
    budget: WorkBudget

    def give_up(self, doubt: Doubt) -> None: ...
    def run(self, node: Node, state: State, feed: Feed | None) -> Flow: ...
    def run_text(self, text: str, state: State, feed: Feed | None) -> Flow: ...


class Definitions:
    def __init__(self, runner: _Runner) -> None:
        self._runner = runner
        self._functions: dict[str, list[Node]] = {}
        self._uncalled: dict[str, None] = {}
        self._aliases: dict[str, list[str]] = {}
        self._active: list[str] = []  # the functions and aliases being followed
        self._traps: list[tuple[str, State, bool]] = []  # the script, where it was set, and whether only for the exit
        self._jumps: list[State] = []

    def __contains__(self, name: str) -> bool:
        return name in self._functions or name in self._aliases

    def define(self, function: Function) -> None:
        name = literal(function.name)
        bodies = self._functions.setdefault(name, [])
        self._runner.budget.spend(len(bodies))
        if not any(body is function.body for body in bodies):
            bodies.append(function.body)
            self._uncalled[name] = None

    def note(self, command: Command, state: State) -> None:
        name, arguments = command.words[0], command.words[1:]
        if name in ("break", "continue", "return"):
            self._jumps.append(state)
        elif name == "trap":
            script, *signals = read_options(arguments, leading=True).operands or ["-"]
            if script != "-" and (signals or not is_exact(script)):
                self._traps.append((script, state, {*signals} <= {"EXIT", "0", "INT", "TERM", "HUP", "QUIT"}))
        elif name == "alias":
            for alias, equals, text in (word.partition("=") for word in arguments):
                if not is_exact(alias) or text.endswith((" ", "\t")):  # a final blank expands the next word too
                    self._runner.give_up(Doubt("what an alias stands for cannot be known", "write the command out"))
                if equals:
                    self._aliases.setdefault(alias, []).append(text)
                    self._runner.run_text(text, state, None)

    def until_jump(self, body: Callable[[State], State], state: State) -> State:
        """The state after a loop's turn or a function, which `break`, `continue` or `return` may leave early."""
        earlier = len(self._jumps)
        state = body(state)
        self._runner.budget.spend((len(self._jumps) - earlier) * (1 + len(state.variables) // 4))
        return reduce(join, self._jumps[earlier:], state)

    def run(self, command: Command, state: State) -> State:
        name, arguments = command.words[0], command.words[1:]
        if name not in self._active:
            self._active.append(name)
            for text in tuple(self._aliases.get(name, ())):
                state = join(state, self._runner.run_text(f"{text} {quoted(arguments)}", state, command.feed).state)
            self._active.pop()
        return self._call(name, array_of(arguments), state, command.feed) if name in self._functions else state

    def run_deferred(self, state: State) -> None:
        """Traps run at the end, and a function that was never called may be called by a later script."""
        while self._traps or self._uncalled:
            if not self._traps:
                self._call(self._uncalled.popitem()[0], UNKNOWN, state, None)
                continue
            script, earlier, at_exit = self._traps.pop()
            both = join(
                State(earlier.directories, state.variables | earlier.variables),
                State(state.directories, state.variables),
            )
            after = self._runner.run_text(script, both, None).state
            if not at_exit and not after.ended and after != both:
                self._runner.give_up(Doubt("a trap may change the shell between any two commands", "trap only `EXIT`"))

    def _call(self, name: str, arguments: str, state: State, feed: Feed | None) -> State:
        self._uncalled.pop(name, None)
        depth = self._active.count(name)
        if depth > 1:
            return state
        # A recursive call is followed once more, knowing nothing, which stands for every deeper one.
        inside = State((UNKNOWN,), dict.fromkeys(state.variables, UNKNOWN)) if depth else state.assign("@", arguments)
        self._active.append(name)
        with self._runner.budget:
            ends = [self.until_jump(partial(self._after, body, feed), inside) for body in tuple(self._functions[name])]
        self._active.pop()
        return reduce(join, ends).assign("@", state.value("@"))

    def _after(self, body: Node, feed: Feed | None, state: State) -> State:
        return self._runner.run(body, state, feed).state
