"""Follows every way through a program's tree, with what is known of its values, and tells the scope what it does.

A language adds a method `on_TYPE` for each type of node that it gives a meaning. Any other node is searched for calls,
and its value is unknown. Both sides of a branch count, and so does a function that nothing is seen to call.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct
from tree_sitter import Node

from callwall.readers.activity import Doubt, shown
from callwall.readers.code import library
from callwall.readers.code.computing import attribute, operated
from callwall.readers.code.invocation import Invocation
from callwall.readers.code.parsing import parse, source_of, syntax_error
from callwall.readers.code.run import Run
from callwall.readers.code.state import Frame
from callwall.readers.code.values import (
    DOWNLOAD,
    Many,
    Members,
    Ref,
    Value,
    either,
    element,
    is_fixed,
    options,
    text,
    widened,
)
from callwall.readers.languages import Scope
from callwall.readers.marks import ANY, NAME, SPLIT, STAR, UNKNOWN, is_unknown
from callwall.readers.work import Unreadable

MAX_NESTING = 120

_TOO_DEEP = Doubt(f"the program is nested deeper than the limit of {MAX_NESTING} levels", "write it with less nesting")
_SUFFIX_TEST = re.compile(r"""(not |!)?(\w+)(?:(?:\.name)?\.ends[wW]ith\(|\.suffix ?(!?)==? ?)["'](\.[\w.]+)["']\)?""")


class Function(Struct, eq=False):
    node: Node
    frame: Frame
    called: bool = False
    running: "list[Sequence[Value]]" = []  # the arguments of each call that is under way


class Evaluator(Run):
    self_name: str | None  # how a method names its object; None if that is its first parameter

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self.tools_called = set()
        self.static: set[int] = set()  # the methods that are not given their object
        self.settings: dict[str, Value] = {}  # what the program assigned to a library's names, as to `os.environ`
        self._returned: list[Value] = []
        self._functions: dict[int, Function] = {}
        self._callbacks: list[Callable[[], Value]] = []
        self._depth = 0

    @abstractmethod
    def bind(self, pattern: Node, value: Value, *, declares: bool = True) -> None: ...

    @abstractmethod
    def bind_parameters(self, function: Node, given: list[Value], keywords: dict[str, Value]) -> None: ...

    def read(self, source: str) -> None:
        self.source = source
        self.run(source)
        for callback in self._callbacks[:]:  # they may run last, with the variables as they are by then
            self.revisit(callback)
        while waiting := [function for function in self._functions.values() if not function.called]:
            self._functions.clear()
            for function in waiting:
                if not function.called:
                    self.call(function, [Many(UNKNOWN)])

    def run(self, source: str) -> Value:
        if is_unknown(source) and re.search(rf"(?m)(?:^|;)[ \t]*[{UNKNOWN}{SPLIT}]", source):
            self.base.doubt(f"part of the {self.title} program cannot be known beforehand", "write the code out")
        root = parse(self.title, source, self.budget)
        if root.has_error:
            self.base.note(syntax_error(self.title))
        return self.value(root)

    def value(self, node: Node | None) -> Value:
        if node is None:
            return None
        self.budget.spend()
        if self._depth >= MAX_NESTING:
            raise Unreadable(_TOO_DEEP)
        self._depth += 1
        meaning = getattr(self, f"on_{node.type}", None)
        value = meaning(node) if meaning else (self.last(node), UNKNOWN)[1]
        self._depth -= 1
        return value

    def field(self, node: Node, name: str) -> Value:
        return self.value(node.child_by_field_name(name))

    def last(self, node: Node) -> Value:
        value = None
        for child in parts(node):
            value = self.value(child)
        return value

    def maybe(self, node: Node) -> Value:
        with self.branch(may_stop=True):
            return self.last(node)

    def lookup(self, name: str) -> Value:
        if frame := self.frame.holder(name):
            return frame.values[name]
        return NAME if name == NAME else self.named(name)

    def named(self, name: str) -> Value:
        name = library.usual_name(name)
        if name in self.settings:
            return self.settings[name]
        return library.CONSTANTS[name](self) if name in library.CONSTANTS else Ref(name)

    def member(self, owner: Value, key: Value, *, indexed: bool = False) -> Value:
        return either(attribute(self, each, name, indexed) for each in options(owner) for name in options(key))

    def assign_member(self, owner: Value, key: Value, value: Value) -> None:
        for each in options(owner):
            self.budget.spend(len(each) // 2 if isinstance(each, list) else 1)
            if isinstance(each, dict):
                self.put(each, key, value if each is owner else either([value, self.member(each, key, indexed=True)]))
            elif isinstance(each, list) and type(key) is int and 0 <= key < len(each) and is_fixed(each):
                each[key] = value if each is owner and self.is_certain(each) else either([each[key], value])
            elif isinstance(each, list):
                each[:] = [Many(either([element(each), value, UNKNOWN]))]
            elif isinstance(each, Ref) and each.name.endswith("prototype"):
                self.hand_on(each)
            elif not isinstance(each, Ref):
                self.hand_on(value)
            elif isinstance(key, str):
                name = f"{each.name}.{key}"
                self.settings[name] = value if self.is_certain(each) else either([self.named(name), value])

    def hand_on(self, value: Value) -> None:
        """It goes where it is not followed."""
        self.call(UNKNOWN, [value])

    def on_throw_statement(self, node: Node) -> None:
        self.hand_on(self.last(node))

    def unpack(self, patterns: list[Node], value: Value, bind: Callable[[Node, Value], None]) -> None:
        for at, pattern in enumerate(patterns):
            if pattern.type in ("list_splat_pattern", "rest_pattern"):
                whole = isinstance(value, list) and is_fixed(value[:at]) and pattern == patterns[-1]
                bind(parts(pattern)[0], value[at:] if whole else [Many(element(value))])
                value = [Many(element(value))]
            else:
                bind(pattern, self.member(value, at, indexed=True))

    def chain(self, node: Node) -> Value:
        """A run of binary operators, which nests as deep as it is long."""
        steps, kind, left = [], node.type, node
        while left.type == kind and (inner := left.child_by_field_name("left")):
            steps.append(left)
            left = inner
        value = self.value(left) if steps else UNKNOWN
        for step in reversed(steps):
            operator = field_text(step, "operator")
            if operator in ("and", "or", "&&", "||", "??"):
                with self.branch():
                    right = self.field(step, "right")
            else:
                right = self.field(step, "right")
            value = operated(self, operator, value, right)
        return value

    def on_if_statement(self, node: Node) -> None:
        condition, body = node.child_by_field_name("condition"), node.child_by_field_name("consequence")
        self.value(condition)
        with self.branch():
            narrowed = self.narrow(condition)
            self.value(body)
            for (frame, name), (wide, narrow) in narrowed.items():
                if frame.values[name] is narrow:
                    frame.values[name] = wide
        for other in node.children_by_field_name("alternative"):
            self.maybe(other)
        if body and body.end_byte - body.start_byte < 20 and source_of(body).strip("{}; \n") in ("continue", "return"):
            self.narrow(condition, holds=False)

    def narrow(self, test: Node | None, *, holds: bool = True) -> dict[tuple[Frame, str], tuple[Value, Value]]:
        """After `name.endswith(".py")`, a name from a directory's listing is no longer any name."""
        name, suffix = _suffix_tested(test, holds)
        frame = self.frame.holder(name)
        if not (frame and text(wide := frame.values[name]).endswith(ANY)):
            return {}
        frame.values[name] = wide[:-1] + STAR + suffix
        return {(frame, name): (wide, frame.values[name])}

    def passing(self, item: Value, test: Value) -> Value:
        """What is known of an item that `filter` has kept."""
        suffix = isinstance(test, Function) and _suffix_tested(test.node.child_by_field_name("body"), True)[1]
        return item[:-1] + STAR + suffix if suffix and text(item).endswith(ANY) else item

    def on_while_statement(self, node: Node) -> None:
        self.repeat(partial(self.last, node))

    def on_try_statement(self, node: Node) -> None:
        for part in parts(node):
            with self.branch(may_stop=True):
                self.value(part)

    def on_return_statement(self, node: Node) -> None:
        self._returned.append(self.last(node))

    def on_yield(self, node: Node) -> Value:
        value = self.last(node)
        self._returned.append(value if any(child.type in ("from", "*") for child in node.children) else [Many(value)])
        return UNKNOWN

    def loop(self, target: Node | None, iterable: Value, body: Node | None, *, declares: bool = True) -> None:
        def turn(item: Value) -> None:
            if target:
                self.bind(target, item, declares=declares)
            self.value(body)

        written = source_of(body) if body else ""
        self.budget.spend(0, len(written))
        self.each(iterable, turn, may_stop="break" in written or "continue" in written)

    def function(self, node: Node) -> Function:
        function = Function(node, self.frame)
        function.called = self._functions.setdefault(node.id, function).called
        return function

    def can_call(self, value: Value) -> bool:
        return isinstance(value, Function) or (isinstance(value, Ref) and library.acts(value.name))

    def is_library(self, value: Ref) -> bool:
        return value.name in library.LIBRARIES or is_unknown(value.name)

    def call_back(self, callback: Value, given: Value) -> Value:
        """For a function that is handed to code which is not followed."""
        again = partial(self.call, callback, [given, Many(given)])
        self._callbacks.append(again)
        with self.branch(may_stop=True):
            return again()

    def call(self, callee: Value, given: list[Value], keywords: dict[str, Value] | None = None) -> Value:
        self.budget.spend(1 + len(given))
        if len(callees := options(callee)) == 1:
            return self._call(callee, given, keywords or {})
        results = []
        for each in callees:
            with self.branch():
                results.append(self._call(each, given, keywords or {}))
        return either(results)

    def _call(self, callee: Value, given: list[Value], keywords: dict[str, Value]) -> Value:
        if isinstance(callee, Function):
            return self._enter(callee, given, keywords)
        if isinstance(callee, Members):
            instance = Members(callee)
            if (setup := callee.get("__init__") or callee.get("constructor")) and isinstance(setup, Function):
                self._enter(setup, given, keywords, instance)
            return instance
        name, bound = (callee.name, callee.bound) if isinstance(callee, Ref) else ("", ())
        if name == "method":
            return self._enter(bound[0], given, keywords, bound[1])
        if name == "partial":
            return self.call(bound[0], [*bound[2:], *given], bound[1] | keywords)
        if is_unknown(name):
            self.base.doubt(f"what {shown(name)} calls cannot be known beforehand", "call the function by its name")
        invocation = Invocation(self, name, [*bound, *given], keywords)
        return DOWNLOAD if (result := library.perform(invocation)) == UNKNOWN and callee is DOWNLOAD else result

    def method(self, function: Value, owner: Members) -> Value:
        return Ref("method", (function, owner)) if isinstance(function, Function) else function

    def _enter(self, function: Function, given: list[Value], keywords: dict[str, Value], owner: Value = None) -> Value:
        """A function that calls itself is followed once more, with its arguments widened."""
        function.called = self._functions.setdefault(function.node.id, function).called = True
        if len(function.running) > 1:
            return []
        if function.running:
            given = [*map(widened, function.running[0], given), *given[len(function.running[0]) :]]
            keywords = {name: either([value, UNKNOWN]) for name, value in keywords.items()}
        function.running.append(given)
        outer, self._returned = self._returned, []
        with self.inside(Frame(function.frame)):
            if owner is not None and self.self_name:
                self.set(self.self_name, owner)
            elif owner is not None and function.node.id not in self.static:
                given = [owner, *given]
            self.bind_parameters(function.node, given, keywords)
            body = function.node.child_by_field_name("body")
            value = self.value(body)
        returned, self._returned = self._returned, outer
        function.running.pop()
        return either(returned or [None]) if body and body.type in ("block", "statement_block") else value


def _suffix_tested(test: Node | None, holds: bool) -> tuple[str, str]:
    """The variable and the ending that it must have, given whether the test holds."""
    if not test or test.end_byte - test.start_byte > 200:
        return "", ""
    if test.type == "parenthesized_expression" or field_text(test, "operator") in (
        ("and", "&&") if holds else ("or", "||")
    ):
        return max((_suffix_tested(part, holds) for part in parts(test)), default=("", ""))
    found = _SUFFIX_TEST.fullmatch(source_of(test))
    return (found[2], found[4]) if found and (bool(found[1]) != bool(found[3])) != holds else ("", "")


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if not child.is_extra or child.is_error]


def field_text(node: Node, name: str) -> str:
    child = node.child_by_field_name(name)
    return source_of(child) if child else ""
