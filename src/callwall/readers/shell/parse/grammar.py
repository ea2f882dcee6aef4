"""Parses a script: tree-sitter-bash reads its outline, and the tree becomes the reader's own nodes."""

from functools import lru_cache

import tree_sitter

from callwall.readers.grammars import grammar
from callwall.readers.shell.parse import syntax
from callwall.readers.shell.parse.outline import Outline
from callwall.readers.shell.parse.quoting import Scanner
from callwall.readers.shell.parse.syntax import Node
from callwall.readers.work import Unreadable, WorkBudget

_BASH = grammar("bash")
_SHORT_OUTLINE = 80


def parse(source: str, budget: WorkBudget) -> Node:
    """Raises Unreadable."""
    if "\0" in source:
        raise Unreadable
    return _read_commands(Scanner(source, budget, _read_commands), False)


def _read_commands(scanner: Scanner, nested: bool) -> Node:
    outline = Outline(scanner, nested)
    if outline.tokens == ["w0"] and not outline.negated and isinstance(lone := outline.parts[0], syntax.Simple):
        return lone
    text = " ".join(outline.tokens).encode() + b"\n"
    root = _short_tree(text) if len(text) <= _SHORT_OUTLINE else _tree(text)
    if root.has_error:
        raise Unreadable
    return _Tree(outline, text, scanner.budget).whole(root)


def _tree(outline: bytes) -> tree_sitter.Node:
    return tree_sitter.Parser(_BASH).parse(outline).root_node


_short_tree = lru_cache(maxsize=256)(_tree)  # an outline has none of a script's words, so a few serve most scripts


class _Tree:
    def __init__(self, outline: Outline, text: bytes, budget: WorkBudget) -> None:
        self._outline = outline
        self._text = text
        self._budget = budget
        self._parts_seen = 0

    def whole(self, root: tree_sitter.Node) -> Node:
        script = self._sequence(root.children)
        if self._parts_seen != len(self._outline.parts) or self._outline.redirects:
            raise Unreadable
        return script

    def _part(self, node: tree_sitter.Node) -> syntax.Simple | syntax.ForHeader:
        number = self._text[node.start_byte + 1 : node.end_byte]
        if not number.isdigit():
            raise Unreadable  # a keyword out of place, which the grammar takes for a word
        self._parts_seen += 1
        return self._outline.parts[int(number)]

    def _simple(self, node: tree_sitter.Node) -> syntax.Simple:
        part = self._part(node)
        if not isinstance(part, syntax.Simple):
            raise Unreadable
        return part

    def _sequence(self, nodes: list[tree_sitter.Node]) -> Node:
        steps: list[Node] = []
        for node in nodes:
            if node.is_named:
                steps.append(self._statement(node))
            elif node.type == "&" and steps:
                steps[-1] = syntax.Subshell(steps[-1], background=True)
        return steps[0] if len(steps) == 1 else syntax.CommandList(steps)

    def _statement(self, node: tree_sitter.Node) -> Node:
        kind = node.type
        if kind == "list":
            return self._chain(node)
        with self._budget:
            if kind == "pipeline":
                return syntax.Pipeline([self._statement(stage) for stage in node.named_children])
            if kind == "function_definition":
                name, body = node.named_children
                return syntax.Function(self._simple(name).words[0].template, self._statement(body))
            statement = self._simple(node) if kind == "command" else self._compound(kind, node.children)
        if redirects := self._outline.redirects.pop(node.end_byte, None):
            statement = syntax.Redirected(statement, redirects)
        return syntax.Negation(statement) if node.start_byte in self._outline.negated else statement

    def _chain(self, node: tree_sitter.Node) -> Node:
        rest = []
        while node.type == "list":
            node, operator, right = node.children
            rest.append((operator.type, self._statement(right)))
        return syntax.AndOrList(self._statement(node), rest[::-1])

    def _compound(self, kind: str, children: list[tree_sitter.Node]) -> Node:
        if kind == "compound_statement":
            return self._sequence(children)
        if kind == "subshell":
            return syntax.Subshell(self._sequence(children))
        if kind == "if_statement":
            return self._if(children)
        if kind == "while_statement":
            return self._loop(children)
        if kind == "case_statement":
            items = [child.children for child in children if child.type == "case_item"]
            words = [word for part in (children[1], *(item[0] for item in items)) for word in self._simple(part).words]
            return syntax.CaseStatement(words, [self._sequence(item[1:]) for item in items])
        raise Unreadable

    def _if(self, children: list[tree_sitter.Node]) -> Node:
        own = [child for child in children if not child.type.endswith("_clause")]
        branches = []
        for nodes in (own, *(child.children for child in children if child.type == "elif_clause")):
            then = [node.type for node in nodes].index("then")
            branches.append((self._sequence(nodes[:then]), self._sequence(nodes[then:])))
        otherwise = [node for child in children if child.type == "else_clause" for node in child.children]
        return syntax.If(branches, self._sequence(otherwise))

    def _loop(self, children: list[tree_sitter.Node]) -> Node:
        body = self._sequence(children[-1].children)
        number = self._text[children[1].start_byte + 1 : children[1].end_byte]
        if number.isdigit() and isinstance(header := self._outline.parts[int(number)], syntax.ForHeader):
            self._parts_seen += 1
            return syntax.For(header, body)
        return syntax.While(self._sequence(children[:-1]), body)
