"""What JavaScript's syntax means to the evaluator. A promise stands for its result."""

from functools import partial
from itertools import pairwise

from tree_sitter import Node

from callwall.readers.code.computing import merged, operated
from callwall.readers.code.evaluator import Evaluator, field_text, parts
from callwall.readers.code.parsing import decoded, source_of, unescaped
from callwall.readers.code.state import Frame
from callwall.readers.code.values import Many, Members, Ref, Value, concatenated, either, items, options
from callwall.readers.languages import Scope
from callwall.readers.marks import NAME, UNKNOWN

_HOISTED = ("function_declaration", "generator_function_declaration", "import_statement")


def read_javascript(source: str, scope: Scope) -> None:
    _JavaScript(scope).read(source)


def _name(node: Node | None) -> str:
    """A name may be spelled with escapes."""
    return unescaped(source_of(node), keeps_others=False) if node else ""


class _JavaScript(Evaluator):
    title = "JavaScript"
    self_name = "this"

    on_expression_statement = on_parenthesized_expression = on_await_expression = Evaluator.last
    on_sequence_expression = on_template_substitution = on_computed_property_name = Evaluator.last
    on_binary_expression = Evaluator.chain
    on_switch_case = on_switch_default = Evaluator.maybe
    on_do_statement = Evaluator.on_while_statement
    on_yield_expression = Evaluator.on_yield

    def on_program(self, node: Node) -> Value:
        value = None
        for statement in sorted(parts(node), key=lambda part: part.type not in _HOISTED):
            value = self.value(statement)
        return value

    def on_statement_block(self, node: Node) -> None:
        with self.inside(Frame(self.frame, block=True)):
            self.on_program(node)

    def on_with_statement(self, node: Node) -> None:
        self.base.doubt("a `with` statement hides what its names mean", "write the names out in full")
        self.last(node)

    def on_identifier(self, node: Node) -> Value:
        return self.lookup(_name(node))

    on_shorthand_property_identifier = on_import = on_meta_property = on_undefined = on_identifier

    def on_this(self, node: Node) -> Value:
        return self.lookup("this" if self.frame.holder("this") else "globalThis")

    def on_property_identifier(self, node: Node) -> Value:
        return _name(node)

    on_private_property_identifier = on_property_identifier

    def on_number(self, node: Node) -> Value:
        written = source_of(node)
        try:
            return NAME if len(written) > 18 else float(written) if "." in written else int(written, 0)
        except ValueError:
            return NAME

    def on_true(self, node: Node) -> Value:
        return {"true": True, "false": False}.get(node.type)

    on_false = on_null = on_true

    def on_unary_expression(self, node: Node) -> Value:
        operator, operand = field_text(node, "operator"), node.child_by_field_name("argument")
        value = self.value(operand)
        if operator == "delete" and operand:
            self.bind(operand, UNKNOWN, declares=False)
        return -value if type(value) in (int, float) and operator == "-" else NAME

    def on_update_expression(self, node: Node) -> Value:
        self.bind(parts(node)[0], NAME, declares=False)
        return NAME

    def on_string(self, node: Node) -> Value:
        self.budget.spend(0, node.end_byte - node.start_byte)
        return unescaped(source_of(node)[1:-1], keeps_others=False)

    def _template(self, node: Node, *, raw: bool = False) -> list[Value]:
        """Its texts, with its values between them."""
        data, filled, start = node.text or b"", [], 1
        for part in (*(part for part in parts(node) if part.type == "template_substitution"), None):
            written = decoded(data[start : part.start_byte - node.start_byte if part else -1])
            filled.append(written if raw else unescaped(written, keeps_others=False))
            if part:
                filled.append(self.value(part))
                start = part.end_byte - node.start_byte
        return filled

    def on_template_string(self, node: Node) -> Value:
        return concatenated(self._template(node), self.budget)

    def on_array(self, node: Node) -> list[Value]:
        listed = []
        for part in parts(node):
            listed += (added := items(self.last(part)) if part.type == "spread_element" else [self.value(part)])
            self.budget.spend(len(added) - 1)
        return listed

    def on_object(self, node: Node) -> Members:
        """Also a class's body."""
        members = Members()
        for part in parts(node):
            if part.type == "spread_element":
                merged(self, members, self.last(part))
                continue
            named = next(filter(None, map(part.child_by_field_name, ("key", "name", "property"))), None)
            key = self.value(named) if named else _name(part)
            if part.type == "method_definition":
                is_getter = any(child.type == "get" for child in part.children)
                value = self.call(self.function(part), []) if is_getter else self.function(part)
            else:
                value = self.field(part, "value") if named else self.value(part)
            if isinstance(key, str | int) and str(key).isascii():
                members[key] = value
            else:
                self.put(members, key, value)
        return members

    def on_class_declaration(self, node: Node) -> Value:
        inherited = [self.last(part) for part in parts(node) if part.type == "class_heritage"]
        members = merged(self, Members(), *(base for base in inherited if isinstance(base, dict)))
        members.update(self.on_object(parts(node)[-1]))
        self.set(_name(node.child_by_field_name("name")), members)
        return members

    on_class = on_class_declaration

    def on_ternary_expression(self, node: Node) -> Value:
        with self.branch(may_stop=True):
            return either([self.value(part) for part in parts(node)][1:])

    def on_member_expression(self, node: Node) -> Value:
        key = "property" if node.type == "member_expression" else "index"
        return self.member(self.field(node, "object"), self.field(node, key), indexed=key == "index")

    on_subscript_expression = on_member_expression

    def on_call_expression(self, node: Node) -> Value:
        callee = self.field(node, "function" if node.type == "call_expression" else "constructor")
        given = node.child_by_field_name("arguments")
        if not given or given.type != "template_string":
            return self.call(callee, self.on_array(given) if given else [])
        if callee == Ref("String.raw"):
            return concatenated(self._template(given, raw=True), self.budget)
        filled = self._template(given)
        return self.call(callee, [filled[::2], *filled[1::2]])

    on_new_expression = on_call_expression

    def on_variable_declarator(self, node: Node) -> None:
        frame, value = self.frame, self.field(node, "value")
        while node.parent and node.parent.type == "variable_declaration" and frame.block and frame.parent:
            frame = frame.parent
        with self.inside(frame):
            self.bind(parts(node)[0], value)

    def on_assignment_expression(self, node: Node) -> Value:
        value = self.field(node, "right")
        if operator := field_text(node, "operator")[:-1]:
            value = operated(self, operator, self.field(node, "left"), value)
        self.bind(parts(node)[0], value, declares=False)
        return value

    on_augmented_assignment_expression = on_assignment_expression

    def bind(self, pattern: Node, value: Value, *, declares: bool = True) -> None:
        self.budget.spend()
        kind, inner = pattern.type, partial(self.bind, declares=declares)
        if kind in ("identifier", "shorthand_property_identifier_pattern"):
            name = _name(pattern)
            self.set(name, value, self.frame if declares else self.frame.holder(name) or self.globals)
        elif kind in ("member_expression", "subscript_expression"):
            key = self.field(pattern, "property" if kind == "member_expression" else "index")
            self.assign_member(self.field(pattern, "object"), key, value)
        elif kind in ("assignment_pattern", "object_assignment_pattern"):
            given = [each for each in options(value) if each is not None]
            lacking = len(given) < len(options(value)) or UNKNOWN in given
            inner(parts(pattern)[0], either([*given, self.field(pattern, "right")]) if lacking else value)
        elif kind == "object_pattern":
            with self.budget:
                for part in parts(pattern):
                    target = part.child_by_field_name("value") or part
                    key = self.field(part, "key") if target != part else _name(part.child_by_field_name("left") or part)
                    inner(target, value if part.type == "rest_pattern" else self.member(value, key))
        elif kind in ("array_pattern", "formal_parameters"):
            signs = [child for child in pattern.children if not child.is_extra]
            slots = [child for before, child in pairwise(signs) if before.type in ("[", "(", ",")]
            with self.budget:  # a comma in a name's place skips an item, and binds nothing
                self.unpack([slot for slot in slots if slot.type not in ("]", ")")], value, inner)
        else:
            with self.budget:
                for part in parts(pattern):
                    inner(part, value)

    def on_for_in_statement(self, node: Node) -> None:
        iterable = self.field(node, "right")
        if field_text(node, "operator") == "in" and not isinstance(iterable, dict):
            iterable = [Many(NAME if isinstance(iterable, list) else UNKNOWN)]
        declares = node.child_by_field_name("kind") is not None
        with self.inside(Frame(self.frame, block=True)):
            self.loop(node.child_by_field_name("left"), iterable, node.child_by_field_name("body"), declares=declares)

    def on_for_statement(self, node: Node) -> None:
        with self.inside(Frame(self.frame, block=True)):
            self.field(node, "initializer")
            self.repeat(lambda: [self.field(node, name) for name in ("condition", "body", "increment")])

    def on_catch_clause(self, node: Node) -> None:
        with self.inside(Frame(self.frame, block=True)):
            if caught := node.child_by_field_name("parameter"):
                self.bind(caught, UNKNOWN)
            self.field(node, "body")

    def on_import_statement(self, node: Node) -> None:
        module = self.call(Ref("import"), [self.field(node, "source")])
        clauses = [clause for part in parts(node) if part.type == "import_clause" for clause in parts(part)]
        for clause in clauses:
            if clause.type != "named_imports":
                self.bind(clause, module)
            for imported in parts(clause) if clause.type == "named_imports" else ():
                name = imported.child_by_field_name("name")
                self.set(_name(imported.child_by_field_name("alias") or name), self.member(module, _name(name)))

    def on_arrow_function(self, node: Node) -> Value:
        return self.function(node)

    on_function_expression = on_generator_function = on_arrow_function

    def on_function_declaration(self, node: Node) -> None:
        self.set(_name(node.child_by_field_name("name")), self.function(node))

    on_generator_function_declaration = on_function_declaration

    def bind_parameters(self, function: Node, given: list[Value], keywords: dict[str, Value]) -> None:
        if function.type != "arrow_function":
            self.set("arguments", given)
        if listed := function.child_by_field_name("parameters"):
            self.bind(listed, given)
        elif only := function.child_by_field_name("parameter"):
            self.bind(only, self.member(given, 0))
