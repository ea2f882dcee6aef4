"""Follows every way through a script's lists, branches and loops, carrying what is known of the shell."""

from collections.abc import Callable
from functools import partial, reduce

from callwall.readers.activity import UNKNOWN_FEED, Feed
from callwall.readers.languages import Scope
from callwall.readers.marks import FETCHED, NAME, SPLIT, UNKNOWN, is_exact, with_home
from callwall.readers.shell.interpret.builtins import assigned
from callwall.readers.shell.interpret.expansion import array_of
from callwall.readers.shell.interpret.running import Runner, settled
from callwall.readers.shell.interpret.state import Flow, State, join
from callwall.readers.shell.interpret.streams import Streams, redirected
from callwall.readers.shell.parse import syntax
from callwall.readers.shell.parse.syntax import Node
from callwall.readers.shell.script import Script
from callwall.readers.work import TOO_DEEP, Unreadable

MAX_TURNS = 64  # a `while read` over more lines than this is followed once, for an unknown line
MAX_ITEMS = 1000  # and so is a `for` over more items


def walk_script(
    source: str | tuple[str, ...], scope: Scope, *, alone: bool = False, entered: list[str] | None = None
) -> Script:
    """With `alone`, no other reader follows, so Windows' shells are read as bash, which finds their plain commands."""
    walk, state = Walk(scope.budget, scope.contained, alone), State(scope.directories)
    steps, walk.entered = scope.budget.steps, entered
    if scope.arguments:
        state = state.assign("@", array_of(scope.arguments))
    try:
        if isinstance(source, str):
            flow = walk.run_text(source, state, None)
        else:
            flow = walk.run_words([with_home(word) for word in source], state, None)
        walk.definitions.run_deferred(flow.state)
    except Unreadable as error:
        walk.give_up(error.doubt)
    except RecursionError:
        walk.give_up(TOO_DEEP)
    del walk.definitions  # it refers back, and both would wait for the collector
    trace, invocations = walk.trace, tuple(filter(None, walk.commands.values()))
    trace.finish()
    return Script(
        tuple(walk.commands), invocations, tuple(walk.doubts), tuple(trace.risks), tuple(trace.programs),
        frozenset(() if trace.loads_in_sight else trace.loaders), bool(trace.printed.keys() - {FETCHED}),
        steps=steps - scope.budget.steps, as_bash=walk.as_bash,
    )  # fmt: skip


def _prints_files(stage: Node) -> bool:
    if not isinstance(stage, syntax.Simple) or stage.redirects:
        return False
    return stage.words[:1] == [syntax.Word("cat")] and not any(word.holes for word in stage.words)


class Walk(Runner):
    def run(self, node: Node, state: State, feed: Feed | None) -> Flow:
        if isinstance(node, syntax.Simple):
            return self.run_simple(node, state, feed)
        self.budget.spend(len(state.variables) // 4)
        with self.budget:
            match node:
                case syntax.CommandList():
                    return self._sequence(node, state, feed)
                case syntax.AndOrList():
                    return self._chain(node, state, feed)
                case syntax.Pipeline():
                    return self._pipeline(node, state, feed)
                case syntax.Negation():
                    return settled(self._tested(node.body, state, feed).state)
                case syntax.Subshell():
                    output = self.run(node.body, state, feed).output
                    return settled(state.assign("!", NAME) if node.background else state, output)
                case syntax.Redirected():
                    return self._redirected(node, state, feed)
                case syntax.If():
                    return self._if(node, state, feed)
                case syntax.While():
                    return self._while(node, state, feed)
                case syntax.For():
                    return self._for(node, state, feed)
                case syntax.CaseStatement():
                    return self._case(node, state, feed)
                case syntax.Function():
                    self.definitions.define(node)
                    return settled(state)

    def _tested(self, node: Node, state: State, feed: Feed | None) -> Flow:
        """Runs a command whose failure does not end the script, even under `set -e`."""
        self.tests_open += 1
        flow = self.run(node, state, feed)
        self.tests_open -= 1
        return flow

    def _sequence(self, node: syntax.CommandList, state: State, feed: Feed | None) -> Flow:
        flow = settled(state)
        for step in node.steps:
            flow = self.run(step, flow.state, feed)
        return Flow(flow.succeeded, flow.failed, UNKNOWN)

    def _chain(self, node: syntax.AndOrList, state: State, feed: Feed | None) -> Flow:
        flow = self._tested(node.first, state, feed)
        for operator, step in node.rest:
            run = self.run if step is node.rest[-1][1] else self._tested
            if operator == "&&":
                after = run(step, flow.succeeded, feed)
                flow = Flow(after.succeeded, join(flow.failed, after.failed), UNKNOWN)
            else:
                after = run(step, flow.failed, feed)
                flow = Flow(join(flow.succeeded, after.succeeded), after.failed, UNKNOWN)
        return flow

    def _pipeline(self, node: syntax.Pipeline, state: State, feed: Feed | None) -> Flow:
        for stage in node.stages[:-1]:
            outer = self.trace.capture()
            output = self.trace.release(outer, self._tested(stage, state, feed).output)
            feed = Feed(output, saved=feed is None and _prints_files(stage))
        flow = self._tested(node.stages[-1], state, feed)
        # zsh runs the last stage in the shell itself.
        return settled(join(state, flow.state), flow.output)

    def _redirected(self, node: syntax.Redirected, state: State, feed: Feed | None) -> Flow:
        expander = self.expander(state, feed)
        streams = redirected(node.redirects, expander, feed)
        self.record_setup(state, streams, assigns=expander.state is not state)
        # If a file cannot be opened, the body does not run.
        flow = self.with_streams(streams, state, partial(self.run, node.body, expander.state, streams.feed))
        return Flow(flow.succeeded, join(flow.failed, state), UNKNOWN)

    def _if(self, node: syntax.If, state: State, feed: Feed | None) -> Flow:
        ends = []
        for condition, body in node.branches:
            test = self._tested(condition, state, feed)
            ends.append(self.run(body, test.succeeded, feed).state)
            state = test.failed
        return settled(reduce(join, ends, self.run(node.otherwise, state, feed).state))

    def _case(self, node: syntax.CaseStatement, state: State, feed: Feed | None) -> Flow:
        expander = self.expander(state, feed)
        for word in node.words:
            expander.text(word)
        self.record_setup(state, Streams(None), assigns=expander.state is not state)
        state = expander.state
        for body in node.bodies:  # one may fall through to the next
            state = join(state, self.run(body, state, feed).state)
        return settled(state)

    def _while(self, node: syntax.While, state: State, feed: Feed | None) -> Flow:
        condition = node.condition
        reads = isinstance(condition, syntax.Simple) and condition.words[:1] == [syntax.Word("read")]
        lines = feed.text.rstrip("\n").split("\n") if reads and feed else []

        def turn(state: State) -> State:
            if not 0 < len(lines) <= MAX_TURNS:
                tested = self._tested(condition, state, feed).state
                return join(tested, self.run(node.body, tested, feed).state)
            for line in lines:
                read = self._tested(condition, state, Feed(line)).state
                state = join(state, self.run(node.body, read, UNKNOWN_FEED).state)
            return state

        return settled(self._repeat(turn, state))

    def _for(self, node: syntax.For, state: State, feed: Feed | None) -> Flow:
        name, expander = node.header.name, self.expander(state, feed)
        items = expander.fields(node.header.items)
        if len(items) > MAX_TURNS and all(map(str.isdigit, items)):
            items = [NAME]
        # A loop's variable counts as an assignment where it could be `PATH` or its like.
        self.record_setup(state, Streams(None), assigns=name.isupper() or expander.state is not state)

        def turn(item: str, state: State) -> State:
            return self.run(node.body, assigned(state, name, item.replace(SPLIT, UNKNOWN)), feed).state

        state = expander.state
        for item in items if 0 < len(items) <= MAX_ITEMS else [UNKNOWN]:
            # A glob or an unknown item may be any number of them.
            state = (self.definitions.until_jump if is_exact(item) else self._repeat)(partial(turn, item), state)
        return settled(state)

    def _repeat(self, turn: Callable[[State], State], state: State) -> State:
        """Turns until nothing new is learnt. Joining only ever forgets, so that comes soon."""
        while True:
            after = join(state, self.definitions.until_jump(turn, state))
            if after == state:
                return state
            state = after
