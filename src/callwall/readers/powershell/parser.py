"""Parses PowerShell. It takes somewhat more than `pwsh` does, and gives the same commands for what `pwsh` takes.

A statement is read as a command unless it starts as an expression does. The tree-sitter grammar is not used because it
refuses everyday arguments, such as `--format=%h` and `$HOME\\x`.
"""

from callwall.readers.powershell.words import ENDS_WORD, MALFORMED, Node, Words
from callwall.readers.work import Unreadable, WorkBudget

_NUMBER = r"(?:0x[0-9a-f]+|(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?)[dl]?(?:[kmgtp]b)?"
_EXPRESSION = rf"""[$(@\[{{'"!,+-]|{_NUMBER}(?![^\s;|&(){{}},+*/%=<>\]!-])|{_NUMBER}\.\.[\d$(-]"""
_END = r"[\n;|)}&]|\Z"
_REDIRECT = r"[1-6*]?>(?:(&[12])|>)?"
_KEYWORD = (
    r"(?:(if|elseif|while|for|foreach|param|until)(?=\s*\()|(else|do|try|finally|begin|process|end|clean)(?=\s*\{)"
    r"|(catch|trap)(?=\s*[\[{])|(switch)(?=\s*[(-])|(function|filter|class|enum|using)(?=\s)"
    rf"|(return|throw|exit|break|continue){ENDS_WORD})"
)
_OPERATOR = (
    r"-(?:[ci]?(?:eq|ne|[gl][et]|(?:not)?(?:like|match|contains|in)|replace|split)|join|is(?:not)?|as|b?(?:and|x?or)"
    r"|sh[lr]|f)(?![a-z])|\.\.|\?\?(?!=)|[-+*/%](?!=|>)"
)
_BINDING = {",": 7, "..": 6, "-f": 5, "*": 4, "/": 4, "%": 4, "+": 3, "-": 3, "-and": 1, "-or": 1, "-xor": 1, "??": 1}


def parse(source: str, budget: WorkBudget) -> tuple[list[Node], bool]:
    """The statements, and whether they are all of them: after a syntax error, they are those before it."""
    parser, statements = _Parser(source, budget), list[Node]()
    try:
        return parser.statements("", statements), True
    except Unreadable as error:
        if error.doubt is not MALFORMED:
            raise
        return statements, False


class _Parser(Words):
    def statements(self, closer: str, found: list[Node] | None = None) -> list[Node]:
        found = [] if found is None else found
        with self.budget:
            while True:
                self.skip(lines=True)
                if self.source[self.at : self.at + 1] == closer:
                    self.at += len(closer)
                    return found
                if not self.take(";"):
                    found.append(self._statement())

    def _statement(self) -> Node:
        self.take(r":\w+\s+(?=for|while|do|switch)")
        self.take(r"\[cmdletbinding\([^\]]{0,500}\]\s*")
        if keyword := self.take(_KEYWORD):
            with self.budget:
                return self._compound(keyword[0].lower())
        steps = [self._pipeline()]
        while self.take(r"&&|\|\|"):
            self.skip(lines=True)
            steps.append(Node("branch", "", [self._pipeline()]))
        self.take("&")
        return steps[0] if len(steps) == 1 else Node("group", "$", steps)

    def _compound(self, keyword: str) -> Node:
        self.skip()
        if keyword in ("return", "throw", "exit", "break", "continue"):
            return Node("group", "$", [] if self.sees(_END) else [self._statement()])
        if keyword == "using":
            self.need(".*")
            return Node("group")
        if keyword in ("function", "filter", "class", "enum"):
            name = self.need(r"[^\s({]+")[0]
            self.skip(lines=True)
            if keyword in ("class", "enum"):
                self.need(r"[^{]*\{")
                return Node("members", "", self._members())
            head = [self._compound("param")] if self.sees(r"\(") else []
            return Node("function", name, [Node("block", "", head + self._block())])
        self.take(r"(?:\s*(?:-\w+|,|\[[\w.]+\]))*\s*")
        if keyword == "param":
            self.need(r"\(")
            return Node("parameters", "", self._listed())
        if keyword == "foreach":
            self.need(r"\(\s*")
            item = self.variable()
            self.need(r"\s*in\b")
            return Node(
                "foreach", item.text if item else "", [Node("group", "$", self.statements(")")), *self._block()]
            )
        head = self.statements(")") if self.take(r"\(") else []
        if keyword == "switch":
            self.need(r"\s*\{")
            return Node("foreach", "_", [Node("group", "$", head), Node("branch", "", self._clauses())])
        self.skip(lines=True)
        body = self._block() if keyword not in ("while", "until") or self.sees(r"\{") else []
        branch = Node("loop" if keyword in ("while", "for", "do", "until") else "branch", str(len(head)), head + body)
        start = self.at
        self.skip(lines=True)
        if following := self.take(r"(?:elseif|else|catch|finally|until)(?=\s*[(\[{])" + "|while" * (keyword == "do")):
            with self.budget:
                return Node("group", "$", [branch, self._compound(following[0].lower())])
        self.at = start
        return branch

    def _closes(self, pattern: str) -> bool:
        self.skip(lines=True)
        return bool(self.take(pattern))

    def _ends(self) -> bool:
        self.skip()
        return bool(self.sees(_END))

    def _block(self) -> list[Node]:
        self.skip(lines=True)
        self.need(r"\{")
        return self.statements("}")

    def _clauses(self) -> list[Node]:
        clauses = []
        while not self._closes(r"\}"):
            if not self.take(";"):
                clauses += [self._argument(), Node("branch", "", self._block())]
        return clauses

    def _members(self) -> list[Node]:
        """Of a class: its methods' bodies, and its properties' values."""
        members = []
        while not self.take(r"\s*\}"):
            self.skip(lines=True)
            if self.sees(r"\{"):
                members.append(Node("block", "", self._block()))
            elif self.take("="):
                self.skip(lines=True)
                members.append(self._expression())
            elif not self.sees(r"\}") and not self.string():
                self.need(r"""[^{}='"#]+""")
        return members

    def _pipeline(self) -> Node:
        stages = []
        while True:
            self.skip(lines=True)
            stage = self._expression() if self.sees(_EXPRESSION) else self._command()
            self.skip()
            if stage.kind != "command" and (operator := self.take(r"([-+*/%]|\?\?)?=")):
                self.skip(lines=True)
                with self.budget:
                    return Node("assignment", operator[1] or "", [stage, self._statement()])
            stages.append(stage)
            while redirect := self._redirect():
                stages.append(redirect)
            if not self.take(r"\s*\|(?!\|)"):
                break
        if not self.sees(_END):
            raise Unreadable(MALFORMED)
        return Node("pipeline", "", stages)

    def _redirect(self) -> Node | None:
        if not (found := self.take(_REDIRECT)):
            return None
        self.skip()
        redirect = Node("redirect", found[0], [] if found[1] else [self._argument()])
        self.skip()
        return redirect

    def _command(self) -> Node:
        called = self.take(r"""&(?!&)|\.(?=[\s$({'"])""")
        self.skip()
        parts, ended = [self._argument() if called else self.word()], False
        while not self._ends():
            if redirect := self._redirect():
                parts.append(redirect)
            elif rest := self.take(r'--%(?=\s)((?:[^\n|"]|"[^"\n]*"?)*+)'):
                parts.append(Node("verbatim", rest[1]))
            elif name := self.take(rf"-([a-z_?][\w?-]*)(?:(:)\s*|(?=[.\[])|{ENDS_WORD})"):
                value = [self._arguments()] if name[2] else []
                parts += [Node("text", name[0].strip()), *value] if ended else [Node("parameter", name[1], value)]
            elif self.take(f"--{ENDS_WORD}"):
                ended = True  # what follows is no parameter
                parts.append(Node("text", "--"))
            elif splat := self.take(rf"@(\w+){ENDS_WORD}"):
                parts.append(Node("splat", "", [Node("variable", splat[1])]))
            elif self.sees("<"):
                raise Unreadable(MALFORMED)
            else:
                parts.append(self._arguments())
        return Node("command", called[0] if called else "", parts)

    def _arguments(self) -> Node:
        listed = [self._argument()]
        while self.take(r"[^\S\n]*,"):
            self.skip(lines=True)
            listed.append(self._argument())
        return listed[0] if len(listed) == 1 else Node("array", "", listed)

    def _argument(self) -> Node:
        start = self.at
        if self.sees(r"""@?[({'"]|\$\("""):
            return self._operand()
        if self.variable() and self.sees(rf"\??(?:\.[\w$'\"(]|\[)|::|{ENDS_WORD}"):
            self.at = start
            return self._operand()
        self.at = start
        return self.word()

    def _expression(self, least: int = 0, *, commas: bool = True) -> Node:
        left = self._unary(commas)
        while True:
            self.skip()
            found = self.sees(_OPERATOR + "|," * commas)
            operator = found[0].lower() if found else ""
            if not found or (binding := _BINDING.get(operator, 2)) <= least:
                break
            self.at = found.end()
            self.skip(lines=True)
            right = self._expression(binding, commas=commas)
            kind = "array" if operator == "," else "operation"
            if (left.kind, left.text) == (kind, operator):
                left.parts.append(right)
            else:
                left = Node(kind, operator, [left, right])
        if least or not self.take(r"\?\s*"):
            return left
        with self.budget:
            first = self._expression(commas=False)
            self.need(r"\s*:\s*")
            return Node("choice", "", [left, first, self._expression(commas=False)])

    def _unary(self, commas: bool) -> Node:
        if operator := self.take(r"-(?:b?not|join|split)(?![a-z])|\+\+|--|[-+!,]"):
            self.skip(lines=True)
            with self.budget:
                return Node("unary", operator[0].lower(), [self._unary(commas)])
        if not self.sees(r"\["):
            return self._operand()
        name = self._type()
        start = self.at
        self.skip(lines=bool(name.endswith(")")))
        if not self.sees(r"""[$(@\[{'"\d]|-\d"""):
            self.at = start
            return self._suffixed(Node("type", name))
        with self.budget:
            return Node("cast", name, [self._unary(commas)])

    def _type(self) -> str:
        """Also an attribute, with its arguments."""
        start, depth = self.at, 0
        while depth or self.at == start:
            if not self.string():
                depth += {"[": 1, "]": -1}.get(self.need(r"""[\[\]]|[^\[\]'"]+""")[0], 0)
        return self.source[start + 1 : self.at - 1].strip().lower().removeprefix("system.")

    def _operand(self) -> Node:
        if opener := self.take(r"([$@]?)\("):
            node = Node("group", opener[1], self.statements(")"))
        elif self.take(r"@\{"):
            node = self._table()
        elif self.sees(r"\{"):
            node = Node("block", "", self._block())
        else:
            node = self.variable() or self.string() or Node("number", self.need(_NUMBER)[0])
        return self._suffixed(node)

    def _suffixed(self, node: Node) -> Node:
        steps = [node]
        while found := self.take(r"""\??(?:\.(?!\.)|::)\s*(?=[\w$'"(])|\??(\[)|(\+\+|--)"""):
            with self.budget:
                if found[1]:
                    self.skip(lines=True)
                    steps.append(Node("member", "", [self._expression()]))
                    self.need(r"\s*\]")
                elif not found[2]:
                    plain = self.take(r"\w+")
                    name = Node("text", plain[0]) if plain else self.variable() or self.string() or self._operand()
                    given = self._listed() if self.take(r"\(") else [self._operand()] if self.sees(r"\{") else None
                    steps.append(Node("member" if given is None else "method", "", [name, *(given or ())]))
        return node if len(steps) == 1 else Node("access", "", steps)

    def _listed(self) -> list[Node]:
        """A method's arguments or a function's parameters, up to the closing bracket."""
        listed: list[Node] = []
        while not self._closes(r"\)"):
            if self.take("=" if listed else "(?!)"):
                self.skip(lines=True)
                listed[-1] = Node("default", "", [listed[-1], self._expression(commas=False)])
            elif not self.take(","):
                listed.append(self._expression(commas=False))
        return listed

    def _table(self) -> Node:
        pairs = []
        with self.budget:
            while not self._closes(r"\}"):
                if not self.take(";"):
                    plain = self.take(r"[\w.-]+")
                    pairs.append(Node("text", plain[0]) if plain else self._unary(False))
                    self.need(r"\s*=\s*")
                    pairs.append(self._statement())
        return Node("table", "", pairs)
