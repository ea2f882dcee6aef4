"""Source text, with its marks, to a tree-sitter tree within the budget, and literals back to text."""

import re
import unicodedata

from tree_sitter import Node, Parser

from callwall.readers.activity import Doubt
from callwall.readers.grammars import grammar
from callwall.readers.marks import UNKNOWN, unmarked
from callwall.readers.work import Unreadable, WorkBudget

# A mark is parsed as a rare letter, which both grammars take in a name and in a string.
_LETTERS = {mark: 0x2A6C0 + mark - 0xD800 for mark in range(0xD800, 0xD810)}
_TO_LETTERS = dict.fromkeys((*range(0xD800, 0xE000), *_LETTERS.values()), 0xFFFD) | _LETTERS
_TO_MARKS = {letter: mark for mark, letter in _LETTERS.items()}
_CHUNK = 1024
_RECOVERY_TURNS = 20  # of 100 parser operations each: recovering from errors is not linear
_ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|u\{([0-9a-fA-F]+)\}"
    r"|([0-7]{1,3})|N\{([\w -]+)\}|(\r\n|.))",
    re.DOTALL,
)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "\n": "", "\r\n": ""}


def syntax_error(title: str) -> Doubt:
    return Doubt(f"the {title} program has a syntax error", "check its quotes and brackets")


def parse(title: str, source: str, budget: WorkBudget) -> Node:
    """The tree may hold errors. Raises Unreadable."""
    budget.spend(len(source) // 32)
    data = (source if source.isascii() else source.removeprefix("\ufeff").translate(_TO_LETTERS)).encode()
    turns, parsed = 0, False

    def gives_up(_: int, in_error: bool) -> bool:
        nonlocal turns
        turns += in_error
        budget.steps -= 10
        return turns > _RECOVERY_TURNS or budget.steps < 0

    def chunk(at: int, _: object) -> bytes:
        budget.steps -= 0 if parsed else 8  # a lexer that keeps going back over the text runs out too
        return data[at : at + _CHUNK] if parsed or budget.steps >= 0 else b""

    try:
        root = Parser(grammar(title.lower())).parse(chunk, progress_callback=gives_up).root_node
    except ValueError:
        budget.spend()
        raise Unreadable(syntax_error(title)) from None
    budget.spend()
    parsed = True  # the nodes read their text through `chunk` too
    return root


def source_of(node: Node) -> str:
    return decoded(node.text or b"")


def decoded(data: bytes) -> str:
    written = data.decode(errors="replace")
    return written if written.isascii() else written.translate(_TO_MARKS)


def unescaped(literal: str, *, keeps_others: bool) -> str:
    """Python keeps the backslash of an escape that it does not know, and JavaScript drops it."""

    def meant(escape: re.Match[str]) -> str:
        found = escape[escape.lastindex or 0]
        if escape.lastindex == 7:
            return _CONTROLS.get(found, escape[0] if keeps_others and found not in "\\'\"" else found)
        if escape.lastindex in (3, 6) and not keeps_others:
            return escape[0][1:]
        try:
            if escape.lastindex == 6:
                return unicodedata.lookup(found)
            return unmarked(chr(int(found, 8 if escape.lastindex == 5 else 16)))
        except (KeyError, ValueError, OverflowError):
            return UNKNOWN

    return _ESCAPE.sub(meant, literal) if "\\" in literal else literal
