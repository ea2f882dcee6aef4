"""One text, read in several dialects. A dialect that cuts it into the same tokens as an earlier one is not asked."""

import logging
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from functools import cache

from sqlglot import Dialect, TokenError, TokenType
from sqlglot.tokenizer_core import Token

from callwall.readers.activity import Doubt
from callwall.readers.sql.query import Query
from callwall.readers.sql.statements import BATCH_WORDS, Facts

MAX_LENGTH = 256 * 1024
MAX_TOKENS = 100_000  # over all the dialects that are asked
_NODES_PER_TOKEN = 12  # bounds the parser's backtracking

# Quotes and comments that every dialect ends at the same place.
_CUT_ALIKE = re.compile(
    r"""(?:[^'"`\[\\#$/{\r-]++|'(?!'')[^'\\]*+'|"[\w .-]++"|`[\w .-]++`|\[[\w ]*+\]"""
    r"|--[ \t][^\r\n]*+|-(?!-)|/(?![/*])|\r\n|\$\d++(?!\$))*+"
).fullmatch
# Outside a string: comments that MySQL runs, and comments that sqlglot ends elsewhere than a database does.
_LIVE_COMMENT = re.compile(r"/\*M?!|\{#|/\*/\*|\*/\*|(?:--|#)[^\r\n#-]*+\r(?!\n)")
_EXPLAIN = re.compile(
    r"(?:explain|desc|describe)\b(?:\s*\((?!\s*(?:select|with)\b)[\w\s,]*+\)"
    r"|\s+(?:analy[sz]e|verbose|extended|query\s+plan|format\s*=\s*\w+|using\s+\w+)\b)*+\s*"
    r"(?=(?:select|with|insert|update|delete|replace|merge|create|values|execute|table\s+\w+\s*\Z)\b|\(|/\*|--)",
    re.IGNORECASE,
).match
_TELLING_WORDS = BATCH_WORDS | {"from", "join", "into", "call", "do", "copy"}
_QUOTED = frozenset(kind for kind in TokenType if kind.name.endswith("STRING")) | {TokenType.IDENTIFIER}

# What stands before `name (` where that is a table with its columns, and the words before `(` that name no function.
_BEFORE_TABLES = frozenset((TokenType.INTO, TokenType.TABLE, TokenType.ALIAS, TokenType.WITH, TokenType.RECURSIVE))
_NO_FUNCTION = re.compile(
    "all|and|any|array|as|between|by|case|cast|distinct|else|except|exists|explain|filter|from|group|having|in"
    "|intersect|join|lateral|like|not|on|or|over|row|select|set|some|then|union|using|values|when|where|with"
).fullmatch

_TOO_LONG = Doubt(f"the SQL is over the limit of {MAX_LENGTH // 1024} KB", "send it in several calls")
_TOO_MANY_TOKENS = Doubt(f"the SQL is over the limit of {MAX_TOKENS:,} tokens", "send it in several calls")
_ODD_COMMENT = Doubt("the SQL has a comment that a database may run, or end elsewhere", "leave the comment out")
_UNPARSED = Doubt("the text cannot be read for certain as SQL", "check its syntax, and write plain statements")

_reading = ContextVar("reading SQL", default=False)
# sqlglot would log the callers' queries, secrets and all.
logging.getLogger("sqlglot").addFilter(lambda _: not _reading.get())
_dialect = cache(Dialect.get_or_raise)


class _Unknowable(Exception):
    """Past a budget, or holding text that a database may run and the parser does not see."""


def read_in_dialects(text: str, dialects: Sequence[str]) -> Query | Doubt:
    if len(text) > MAX_LENGTH or "\0" in text:
        return _TOO_LONG if len(text) > MAX_LENGTH else _UNPARSED
    token = _reading.set(True)
    try:
        return _Reading(batches="tsql" in dialects).union(text.removeprefix("\ufeff"), dialects) or _UNPARSED
    except _Unknowable as error:
        doubt: Doubt = error.args[0]
        return doubt
    except RecursionError:
        return Doubt("the SQL is nested deeper than the limit", "use fewer levels of subqueries and parentheses")
    finally:
        _reading.reset(token)


class _Reading:
    def __init__(self, *, batches: bool) -> None:
        self._batches = batches
        self._tokens_left = MAX_TOKENS
        self._functions: set[str] = set()
        self._possible_functions: set[str] = set()

    def union(self, text: str, dialects: Sequence[str]) -> Query | None:
        cut_alike = _CUT_ALIKE(text) is not None
        best: dict[tuple[int, ...], Facts] = {}  # for each way of cutting the text
        seen: set[int] = set()
        seen_only_on_failure: set[int] = set()
        for dialect in dialects:
            tokens, complete = _tokenize(text, dialect)
            cut = () if cut_alike else tuple(token.end for token in tokens)
            if cut in best and not best[cut].opaque_words:
                continue
            facts = Facts(batches=self._batches)
            if not (complete and self._parse(text, tokens, dialect, facts) and facts.kinds):
                if not cut_alike:
                    seen_only_on_failure.update(_telling_words(text, tokens, complete))
                continue
            if earlier := best.get(cut):
                facts.kinds |= earlier.kinds
                facts.tables |= earlier.tables
                facts.opaque_words |= earlier.opaque_words if facts.opaque_words else set()
            best[cut] = facts
            if not cut_alike:
                seen.update(token.start for token in tokens)
            elif not facts.opaque_words:
                break
        # A database may well run what sqlglot cannot parse, so what only such a dialect sees is not dismissed.
        if not best or seen_only_on_failure - seen:
            return None
        return Query(
            frozenset(kind for facts in best.values() for kind in facts.kinds),
            frozenset(table for facts in best.values() for table in facts.tables),
            frozenset(word for facts in best.values() for word in facts.opaque_words),
            frozenset(self._functions),
            frozenset(self._possible_functions),
        )

    def _note_functions(self, text: str, tokens: list[Token]) -> None:
        """From the tokens, since the parser gives many functions another name than the one written."""
        for at, token in enumerate(tokens[:-1]):
            kind, after = token.token_type, tokens[at + 1]
            if kind == TokenType.DOT:
                self._possible_functions.add(after.text.lower().replace("*", ""))
            elif kind == TokenType.IDENTIFIER and text[max(token.start - 2, 0) : token.start].lower() == "u&":
                self._possible_functions.add("*")
            elif after.token_type == TokenType.L_PAREN and (name := token.text.lower().rpartition(".")[2]):
                start = at - 2 if at > 1 and tokens[at - 1].token_type == TokenType.DOT else at
                is_table = start > 0 and tokens[start - 1].token_type in _BEFORE_TABLES
                if name.replace("$", "_").isidentifier() and not is_table and not _NO_FUNCTION(name):
                    self._functions.add(name)

    def _parse(self, text: str, tokens: list[Token], dialect: str, facts: Facts) -> bool:
        self._tokens_left -= len(tokens)
        if self._tokens_left < 0:
            raise _Unknowable(_TOO_MANY_TOKENS)
        self._note_functions(text, tokens)
        for statement, source in _statements(text, tokens):
            if explain := _EXPLAIN(source):
                parsed = self._parse_explained(source[explain.end() :], explain[0], dialect, facts)
            else:
                try:
                    parser = _dialect(dialect).parser(max_nodes=_NODES_PER_TOKEN * len(statement) + 200)
                    trees = parser.parse(statement, text)
                    parsed = all(tree is not None and facts.add(tree, source) for tree in trees)
                except Exception:  # on odd input, sqlglot raises more than its own errors
                    parsed = False
            if not parsed:
                return False
        return True

    def _parse_explained(self, source: str, options: str, dialect: str, facts: Facts) -> bool:
        """The explained statement runs with `ANALYZE`, and in T-SQL, where `EXPLAIN` would name a procedure."""
        kinds = set(facts.kinds)
        tokens, complete = _tokenize(source, dialect)
        if not (complete and self._parse(source, tokens, dialect, facts)):
            return False
        if not self._batches and not re.search("analy[sz]e", options, re.IGNORECASE):
            facts.kinds = kinds
        facts.kinds.add("read")
        return True


def _tokenize(text: str, dialect: str) -> tuple[list[Token], bool]:
    """The tokens, and whether they reach the end."""
    tokenizer = _dialect(dialect).tokenizer()
    try:
        tokens = tokenizer.tokenize(text)
    except TokenError:
        return tokenizer.tokens, False
    if marks := [match.start() for match in _LIVE_COMMENT.finditer(text)]:
        quoted = [token for token in tokens if token.token_type in _QUOTED]
        starts = [token.start for token in quoted]
        for mark in marks:
            index = bisect_right(starts, mark)
            if not index or quoted[index - 1].end < mark:
                raise _Unknowable(_ODD_COMMENT)
    return tokens, True


def _statements(text: str, tokens: list[Token]) -> Iterator[tuple[list[Token], str]]:
    first = 0
    for index, token in enumerate([*tokens, None]):
        if token is None or token.token_type == TokenType.SEMICOLON:
            if index > first:
                yield tokens[first:index], text[tokens[first].start : token.start if token else None].rstrip()
            first = index + 1


def _telling_words(text: str, tokens: list[Token], complete: bool) -> Iterator[int]:
    """Where a dialect that could not parse the text sees the words that start a statement or name a table."""
    statements = [statement for statement, _ in _statements(text, tokens)]
    if not complete and tokens and tokens[-1].token_type != TokenType.SEMICOLON:
        statements.pop()  # no database runs a statement whose quote is never closed
    for statement in statements:
        if statement[0].token_type == TokenType.HASH:
            continue  # a comment of another dialect
        for token in statement:
            is_word = token.token_type not in _QUOTED and text[token.start - 1 : token.start] not in ("[", "`")
            if is_word and token.text.lower() in _TELLING_WORDS:
                yield token.start
