"""A policy's text to plain data, with the line of every key and item. JSON and YAML feed the same tree builder.

Plain scalars follow YAML 1.2 (`no` and `19:00` are text), except that `007` and `0x1f` stay text too:
in a policy they are postal codes and addresses, and reading them as numbers would disable the rule.
"""

import json
import re
from typing import Any, NoReturn

from msgspec import Struct

from callwall.policy.faults import Fault, PolicyError, did_you_mean, quoted
from callwall.readers.json_text import exact_number

MAX_BYTES = 10 * 1024 * 1024
MAX_DEPTH = 140  # a test's arguments may themselves be 128 levels deep
TOO_LARGE = "the policy is over the limit of 10 MB"
_TOO_DEEP = f"the policy is nested deeper than the limit of {MAX_DEPTH} levels"

# For each container, by its id: the line of each key, or of each index.
Lines = dict[int, dict[Any, int]]

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,400})(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]{1,9})?")
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[^\s,:\[\]{}"]+|[\[\]{}\n]')
_MERGE = "<<"
CURLY_QUOTES = ("“", "”", "„", "‘", "’")
_PROSE_KEYS = ("description", "label", "name", "notes")
_QUOTE_HINT = 'quote a value that starts with `*`, as in "*.exec"'
_INDENT_HINT = (
    "check the indentation: a rule's keys line up under its first key, two columns after the `-`, "
    "and what belongs to a key such as `condition:` or `when:` is indented further"
)


class Parsed(Struct, frozen=True):
    value: Any
    line: int | None
    lines: Lines
    repeated: dict[int, list[tuple[str, int]]]  # for each mapping, by its id: the keys written again, and where
    open_ended: bool = False  # block YAML, which unlike JSON may still parse once its end is cut off
    blank_at_end: int | None = None  # the line of a last key that has no value


def decode(raw: bytes) -> str:
    """Raises UnicodeDecodeError."""
    return raw.decode(json.detect_encoding(raw))


def _json_hint(error: json.JSONDecodeError) -> str | None:
    """What people write that JSON does not allow."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith("```"):
        return "remove the Markdown fence"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments: remove this one"
    if rest.startswith("'"):
        return "JSON takes only double quotes"
    # Python 3.13 points at the comma, and earlier versions past it.
    if (before + rest[:1]).endswith((",}", ",]")) or re.match(r",\s*[}\]]", rest):
        return "remove the comma after the last item"
    return None


def plain_scalar(text: str) -> Any:
    """What an unquoted scalar stands for."""
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    return exact_number(text) if number.lastindex else int(text)


def parse_source(source: str | bytes, file: str, *, is_policy: bool = True) -> Parsed:
    """Raises PolicyError where the text is not YAML or JSON, is empty, or is past a limit."""
    tree = _Tree(file, is_policy)
    if len(source if isinstance(source, bytes) else source.encode(errors="replace")) > MAX_BYTES:
        tree.refuse(TOO_LARGE, None)
    try:
        text = decode(source) if isinstance(source, bytes) else source.removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        tree.refuse(f"the file is not valid {error.encoding.upper()} text", line, "save it as UTF-8")
    try:
        json.loads(text, parse_int=str, parse_float=str)
    except RecursionError:
        tree.refuse(_TOO_DEEP, None)
    except json.JSONDecodeError as error:
        if file.lower().endswith(".json") and text.strip():
            tree.refuse(f"invalid JSON: {error.msg} (column {error.colno})", error.lineno, _json_hint(error))
        _feed_yaml(text, tree)
    else:
        _feed_json(text, tree)
    return tree.finish()


class _Open(Struct):
    """A container whose end has not come yet."""

    value: Any
    line: int
    anchor: str | None
    size_before: int
    height: int = 1
    key: str | None = None
    key_line: int = 0
    merged: Any = None


class _Tree:
    """Builds data from a parser's events. An alias is charged what it stands for, so none can explode."""

    def __init__(self, file: str, is_policy: bool) -> None:
        self.file, self.is_policy = file, is_policy
        self.lines: Lines = {}
        self.repeated: dict[int, list[tuple[str, int]]] = {}
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, size, height
        self.documents: list[tuple[Any, int]] = []
        self.containers: list[Any] = []  # keeps each one alive, so that no id is used twice
        self.stack: list[_Open] = []
        self.size = 0
        self.open_ended = False
        self.blank_at_end: int | None = None

    def refuse(self, message: str, line: int | None, hint: str | None = None) -> NoReturn:
        raise PolicyError([Fault(message, self.file, line, hint=hint)]) from None

    def scalar(self, text: str, plain: bool, line: int, anchor: str | None = None) -> None:
        self.size += len(text) + 1
        top = self.stack[-1] if self.stack else None
        is_key = top is not None and top.key is None and type(top.value) is dict
        if plain and text.startswith(CURLY_QUOTES) and self.is_policy and not (top and top.key in _PROSE_KEYS):
            # As part of the text, it would keep a rule from ever matching.
            hint = 'type straight quotes ("); if the curly one is meant, put them around it'
            self.refuse(f"{quoted(text)} starts with a curly quote, which YAML takes for a letter", line, hint)
        value = plain_scalar(text) if plain and not is_key else text
        self.blank_at_end = top.key_line if top and top.key and plain and not text else None
        if anchor:
            self.anchors[anchor] = (value, len(text) + 1, 0)
        self._add(value, line)

    def alias(self, anchor: str, line: int) -> None:
        if anchor not in self.anchors:
            hint = did_you_mean(anchor, self.anchors) or _QUOTE_HINT
            self.refuse(f"invalid YAML: {quoted('*' + anchor)} names no finished anchor", line, hint)
        value, size, height = self.anchors[anchor]
        self.size += size
        if self.size > MAX_BYTES:
            self.refuse(f"with its aliases written out, {TOO_LARGE}", line)
        self._grow(height, line)
        self._add(value, line)

    def open(self, container: Any, line: int, anchor: str | None = None) -> None:
        self._grow(1, line)
        self.containers.append(container)
        self.lines[id(container)] = {}
        self.stack.append(_Open(container, line, anchor, self.size))
        self.size += 1

    def close(self) -> None:
        done = self.stack.pop()
        if done.merged is not None:
            self._merge(done)
        if done.anchor:
            self.anchors[done.anchor] = (done.value, self.size - done.size_before, done.height)
        self._grow(done.height, done.line)
        self._add(done.value, done.line)

    def finish(self) -> Parsed:
        if not self.documents:
            self.refuse("the policy is empty", None, "`callwall init` writes one to start from")
        value, line = self.documents[0]
        return Parsed(value, line, self.lines, self.repeated, self.open_ended, self.blank_at_end)

    def _grow(self, height: int, line: int) -> None:
        if len(self.stack) + height > MAX_DEPTH:
            self.refuse(_TOO_DEEP, line)
        if self.stack and self.stack[-1].height <= height:
            self.stack[-1].height = height + 1

    def _add(self, value: Any, line: int) -> None:
        if not self.stack:
            if value is not None:
                if self.documents:
                    self.refuse("a second YAML document starts here", line, "remove the `---`, or use `include`")
                self.documents.append((value, line))
            return
        top = self.stack[-1]
        container = top.value
        if type(container) is list:
            self.lines[id(container)][len(container)] = line
            container.append(value)
        elif top.key is None:
            if not isinstance(value, str):
                self.refuse("a key must be text", line, "quote a value that starts with `{` or `[`")
            top.key, top.key_line = value, line
        else:
            key, top.key = top.key, None
            if key == _MERGE and top.merged is None and isinstance(value, dict | list):
                top.merged = value
            elif key in container:
                self.repeated.setdefault(id(container), []).append((key, top.key_line))
            else:
                container[key] = value
                self.lines[id(container)][key] = top.key_line

    def _merge(self, mapping: _Open) -> None:
        for other in mapping.merged if isinstance(mapping.merged, list) else [mapping.merged]:
            if not isinstance(other, dict):
                self.refuse("`<<` takes a mapping or a list of mappings", mapping.line)
            if id(other) in self.repeated:
                self.repeated.setdefault(id(mapping.value), []).extend(self.repeated[id(other)][:1])
            for key in other:
                if key not in mapping.value:
                    mapping.value[key] = other[key]
                    self.lines[id(mapping.value)][key] = self.lines[id(other)][key]


def _feed_json(text: str, tree: _Tree) -> None:
    """The text is known to be JSON. A YAML parser would refuse some of it, such as an escaped emoji."""
    line = 1
    for token in _JSON_TOKEN.findall(text):
        if token[0] == '"':
            tree.scalar(json.loads(token) if "\\" in token else token[1:-1], False, line)
        elif token == "\n":
            line += 1
        elif token in ("{", "["):
            tree.open({} if token == "{" else [], line)
        elif token in ("}", "]"):
            tree.close()
        elif isinstance(plain_scalar(token), str):
            tree.refuse(f"{quoted(token)} is not a number that a policy can hold", line)
        else:
            tree.scalar(token, True, line)


def _feed_yaml(text: str, tree: _Tree) -> None:
    import yaml

    # The parser would end a comment at one of these, and read as a rule what a reviewer saw as a comment.
    if hidden := re.search("[\x85\u2028\u2029]", text):
        hint = "remove it, or write it as an escape between double quotes"
        tree.refuse(
            f"the line holds the invisible line break U+{ord(hidden[0]):04X}",
            text.count("\n", 0, hidden.start()) + 1,
            hint,
        )
    raw = text.encode(errors="surrogatepass")
    events: Any = yaml.parse(raw, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        for event in events:
            kind, line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                if event.tag not in (None, "tag:yaml.org,2002:str"):
                    hint = "quote a value that starts with `!`"
                    tree.refuse(f"the YAML tag {quoted(event.tag)} has no meaning here", line, hint)
                tree.scalar(event.value, not event.style and not event.tag, line, event.anchor)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                tree.open_ended |= not tree.stack and not event.flow_style
                tree.open({} if kind is yaml.MappingStartEvent else [], line, event.anchor)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                tree.close()
            elif kind is yaml.AliasEvent:
                tree.alias(event.anchor, line)
    except yaml.MarkedYAMLError as error:
        _refuse_syntax(error, text, tree)
    except yaml.reader.ReaderError as error:
        hint = "remove the character, or write it as an escape between double quotes"
        tree.refuse(f"invalid YAML: {error.reason}", raw.count(b"\n", 0, error.position) + 1, hint)


def _refuse_syntax(error: Any, text: str, tree: _Tree) -> NoReturn:
    context = error.context or ""
    if "nesting depth" in error.problem:
        tree.refuse(_TOO_DEEP, error.problem_mark.line + 1)
    # An unclosed quote or bracket is noticed far from where it opens.
    unclosed = "quoted scalar" in context or "flow" in context or "simple key" in context
    mark = error.context_mark if unclosed and "escape" not in error.problem else error.problem_mark
    lines = ["", *text.splitlines(), "", ""]
    message = f"invalid YAML: {error.problem} {context}".strip()
    tree.refuse(message, mark.line + 1, _syntax_hint(message, *lines[mark.line : mark.line + 2]))


def _syntax_hint(message: str, previous: str, written: str) -> str:
    indentation = written[: len(written) - len(written.lstrip())]
    if "{" in written and re.search(r"[{,] *[\w$.]+\[", written):
        return "between braces, quote a path that holds `[`, as in {'arguments.to[*]': {eq: a}}"
    if "document start" in message and previous.startswith("{"):
        return "this looks like a file of calls, one a line; a policy is one document, and is named first"
    if "alias" in message:
        return _QUOTE_HINT
    if "escape" in message or "hexdecimal" in message:
        return "between double quotes a backslash starts an escape: put a regex or a Windows path in single quotes"
    if "\xa0" in previous + written:
        return "use ordinary spaces: this line or the one before has a no-break space, as text copied from the web does"
    if indentation.strip(" "):
        return "indent with spaces: this line has a tab"
    if written.startswith("```"):
        return "remove the Markdown fence"
    if "quoted scalar" in message:
        return "a quote that opens on this line is not closed"
    if "flow" in message:
        return "close each `[` and `{`, put a comma between items, and quote text that holds brackets or commas"
    if "simple key" in message:
        return "write `key: value`, with a space after the colon"
    if "cannot start any token" in message:
        return "quote a value that starts with `@`, `%` or a backtick"
    if "mapping values" in message and written.count(": ") > 1:
        return "quote a value that holds `: `"
    return _INDENT_HINT
