"""What Python's syntax means to the evaluator."""

import re
import textwrap
import unicodedata
from contextlib import suppress

from tree_sitter import Node

from callwall.readers.code import library
from callwall.readers.code.computing import formatted, merged, operated, sliced
from callwall.readers.code.evaluator import Evaluator, field_text, parts
from callwall.readers.code.parsing import parse, source_of, unescaped
from callwall.readers.code.state import Frame
from callwall.readers.code.values import Many, Members, Value, concatenated, either, items, options, single, size_of
from callwall.readers.languages import Scope
from callwall.readers.marks import NAME, UNKNOWN

# IPython's own lines. One that fills in a variable, or that could end a string, stays a syntax error.
_MAGIC = (
    r"(?m)^([ \t]*)(?!.*(?:[{$\\]|\"{3}|'{3}))"
    r"(?:(?:!|%(?=(?:pip|conda|ls|cat|pwd)\b))(.+)|%cd ([\w./-]+)|%(?:matplotlib|load_ext|autoreload)\b.*)$"
)


def read_python(source: str, scope: Scope) -> None:
    if source.startswith(("%%bash", "%%sh")):
        return scope.read("shell", source.partition("\n")[2])
    if ("!" in source or "%" in source) and re.search(_MAGIC, source) and _is_notebook_cell(source, scope):
        source = re.sub(_MAGIC, _as_python, source)
    return _Python(scope).read(textwrap.dedent(source) if source.lstrip("\n")[:1] in " \t" else source)


def _is_notebook_cell(source: str, scope: Scope) -> bool:
    return parse("Python", source, scope.budget).has_error


def _as_python(magic: re.Match[str]) -> str:
    indent, command, directory = magic.groups()
    call = f"system({command!r})" if command else f"chdir({directory!r})" if directory else "sep"
    return f"{indent}__import__('os').{call}"


def _name(node: Node | None) -> str:
    """As Python reads it: a name may be spelled in wide or styled letters."""
    name = source_of(node) if node else ""
    return name if name.isascii() else unicodedata.normalize("NFKC", name)


class _Python(Evaluator):
    title = "Python"
    self_name = None
    _starred: tuple[str, ...] = ()  # modules imported with `*`

    on_module = on_expression_statement = on_parenthesized_expression = on_await = on_block = Evaluator.last
    on_binary_operator = on_boolean_operator = Evaluator.chain
    on_case_clause = Evaluator.maybe

    def on_identifier(self, node: Node) -> Value:
        name = _name(node)
        if self._starred and not self.frame.holder(name):
            for module in self._starred:
                if library.is_listed(f"{module}.{name}"):
                    return self.named(f"{module}.{name}")
        return self.lookup(name)

    def on_integer(self, node: Node) -> Value:
        with suppress(ValueError):
            return int(written, 0) if len(written := source_of(node)) < 20 else NAME
        return NAME

    def on_float(self, node: Node) -> Value:
        with suppress(ValueError):
            return float(source_of(node))
        return NAME

    def on_true(self, node: Node) -> Value:
        return {"true": True, "false": False}.get(node.type)

    on_false = on_none = on_true

    def on_unary_operator(self, node: Node) -> Value:
        value = self.field(node, "argument")
        return -value if type(value) is int and field_text(node, "operator") == "-" else NAME

    def on_string(self, node: Node) -> Value:
        start, *pieces = parts(node)
        prefix, filled = source_of(start).lower(), []
        for piece in pieces:
            if piece.type == "interpolation":
                value = self.field(piece, "expression")
                self.field(piece, "format_specifier")
                filled.append(formatted(value, field_text(piece, "type_conversion")[1:]))
            elif piece.type == "string_content":
                written = source_of(piece)
                written = written.replace("{{", "{").replace("}}", "}") if "f" in prefix else written
                filled.append(written if "r" in prefix else unescaped(written, keeps_others=True))
        return concatenated(filled, self.budget)

    def on_concatenated_string(self, node: Node) -> Value:
        return concatenated([self.value(part) for part in parts(node)], self.budget)

    def on_list(self, node: Node) -> list[Value]:
        listed = []
        for part in parts(node):
            if part.type in ("list_splat", "parenthesized_list_splat"):
                listed += items(self.last(part))
                self.budget.spend(len(listed))
            elif part.type not in ("keyword_argument", "dictionary_splat"):
                listed.append(self.value(part))
        return listed

    on_tuple = on_set = on_expression_list = on_list

    def on_dictionary(self, node: Node) -> dict[Value, Value]:
        """Also the keywords of a call."""
        table: dict[Value, Value] = {}
        for part in parts(node):
            if part.type == "dictionary_splat":
                merged(self, table, self.last(part))
            elif part.type in ("pair", "keyword_argument"):
                key = self.field(part, "key") if part.type == "pair" else _name(part.child_by_field_name("name"))
                table[key if isinstance(key, str | int) else UNKNOWN] = self.field(part, "value")
        return table

    def on_list_comprehension(self, node: Node) -> Value:
        results: list[Value] = []

        def follow(clauses: list[Node], certain: bool) -> None:
            if not clauses:
                value = self.field(node, "body")
                results.append(value if certain else Many(value))
            elif clauses[0].type == "if_clause":
                self.last(clauses[0])
                self.narrow(parts(clauses[0])[0])
                follow(clauses[1:], False)
            else:

                def turn(item: Value) -> None:
                    self.bind(parts(clauses[0])[0], item)
                    with self.budget:
                        follow(clauses[1:], certain and not any(isinstance(each, Many) for each in listed))

                listed = items(self.field(clauses[0], "right"))
                self.budget.spend(len(listed) ** 2 // 64)
                self.each(listed, turn)

        with self.inside(Frame(self.frame, block=True)):
            follow([part for part in parts(node)[1:] if part.named_child_count], True)
        return UNKNOWN if node.type == "dictionary_comprehension" else results

    on_set_comprehension = on_generator_expression = on_dictionary_comprehension = on_list_comprehension

    def on_conditional_expression(self, node: Node) -> Value:
        with self.branch(may_stop=True):
            return either([self.value(part) for part in parts(node)][::2])

    def on_attribute(self, node: Node) -> Value:
        return self.member(self.field(node, "object"), _name(node.child_by_field_name("attribute")))

    def on_subscript(self, node: Node) -> Value:
        owner, index = self.field(node, "value"), node.child_by_field_name("subscript")
        if not index or index.type != "slice":
            return self.member(owner, self.value(index), indexed=True)
        bounds: list[Value] = [None]
        for child in index.children:
            bounds[-1:] = [bounds[-1], None] if child.type == ":" else [self.value(child)]
        self.budget.spend(0, size_of(options(owner)))
        return either(sliced(each, *[*bounds, None][:3]) for each in options(owner))

    def on_call(self, node: Node) -> Value:
        callee, given = self.field(node, "function"), node.child_by_field_name("arguments")
        if not given or given.type != "argument_list":
            return self.call(callee, [self.value(given)])
        return self.call(callee, self.on_list(given), self.on_dictionary(given))

    def on_assignment(self, node: Node) -> Value:
        target, source = parts(node)[0], node.child_by_field_name("value" if node.type[0] == "n" else "right")
        value = self.value(source)
        if source:
            self.bind(target, value)
        return value

    on_named_expression = on_assignment

    def on_augmented_assignment(self, node: Node) -> None:
        old, operator, right = self.field(node, "left"), field_text(node, "operator")[:-1], self.field(node, "right")
        if isinstance(old, list) and operator == "+":
            self.append(old, items(right))
        else:
            self.bind(parts(node)[0], operated(self, operator, old, right))

    def on_delete_statement(self, node: Node) -> None:
        for target in parts(node):
            self.bind(target, UNKNOWN)

    def on_as_pattern(self, node: Node) -> None:
        source, *targets = parts(node)
        value = self.value(source)
        for target in targets:
            self.bind(next(iter(parts(target)), target), value)

    def bind(self, pattern: Node, value: Value, *, declares: bool = True) -> None:
        self.budget.spend()
        if pattern.type == "identifier":
            name, frame = _name(pattern), self.frame
            outer = name in frame.outer_names and ((frame.parent and frame.parent.holder(name)) or self.globals)
            self.set(name, value, outer or frame)
        elif pattern.type == "attribute":
            self.assign_member(self.field(pattern, "object"), field_text(pattern, "attribute"), value)
        elif pattern.type == "subscript":
            self.assign_member(self.field(pattern, "value"), self.field(pattern, "subscript"), value)
        else:
            with self.budget:
                self.unpack(parts(pattern), value, self.bind)

    def on_global_statement(self, node: Node) -> None:
        self.frame.outer_names.update(map(_name, parts(node)))

    on_nonlocal_statement = on_global_statement

    def on_for_statement(self, node: Node) -> None:
        self.loop(node.child_by_field_name("left"), self.field(node, "right"), node.child_by_field_name("body"))
        with self.branch():
            self.field(node, "alternative")

    def on_import_statement(self, node: Node) -> None:
        module = _name(node.child_by_field_name("module_name"))
        if any(part.type == "wildcard_import" for part in parts(node)):
            self._starred = (module, *self._starred[:20])
        for imported in node.children_by_field_name("name"):
            alias, name = imported.child_by_field_name("alias"), _name(imported.child_by_field_name("name") or imported)
            name = name if alias or module else name.partition(".")[0]
            first, *rest = f"{module}.{name}".lstrip(".").split(".") if module[:1] != "." else ["local"]
            value = self.named(first)
            for key in rest:
                value = self.member(value, key)
            self.set(_name(alias) or name, value)

    on_import_from_statement = on_import_statement

    def on_lambda(self, node: Node) -> Value:
        return self.function(node)

    def on_function_definition(self, node: Node) -> None:
        self.set(_name(node.child_by_field_name("name")), self.function(node))
        if node.parent and "@staticmethod" in map(
            source_of, parts(node.parent)[:-1] if node.parent.type[0] == "d" else []
        ):
            self.static.add(node.id)

    def on_class_definition(self, node: Node) -> None:
        members, bases = Members(), node.child_by_field_name("superclasses")
        for base in self.on_list(bases) if bases else ():
            members |= base if isinstance(base, Members) else {}
        with self.inside(body := Frame(self.frame)):
            self.field(node, "body")
        self.set(_name(node.child_by_field_name("name")), Members(members | body.values))
        body.values = {}  # its methods do not see its names

    def bind_parameters(self, function: Node, given: list[Value], keywords: dict[str, Value]) -> None:
        listed, given, keywords = function.child_by_field_name("parameters"), list(given), dict(keywords)
        for parameter in parts(listed) if listed else ():
            named = parameter.child_by_field_name("name") or parameter
            named = parts(named)[0] if named.type == "typed_parameter" else named
            name = _name(named)
            if name.startswith("**"):
                self.set(name[2:], keywords)
            elif name.startswith("*"):
                self.set(name[1:], given)
                given = []
            elif name in keywords:
                self.set(name, keywords.pop(name))
            elif given and not isinstance(given[0], Many) and name != "/":
                self.set(name, given.pop(0))
            elif name != "/":
                open_ended = [*map(single, given), *([keywords[UNKNOWN]] if UNKNOWN in keywords else [])]
                default = parameter.child_by_field_name("value")
                self.set(name, either([*open_ended, *([self.value(default)] if default else [])]))
