"""Checks a policy's tool names and argument paths against the tools that exist."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

from callwall.analysis.lint.findings import LintFinding, about
from callwall.analysis.lint.predicates import Predicate, predicates_of
from callwall.analysis.value_kinds import kind_by_name
from callwall.engine.schema import SchemaShape
from callwall.errors import UserError
from callwall.policy.faults import closest, did_you_mean, quoted
from callwall.policy.globs import Globs, tool_names
from callwall.policy.model import Document, Rule
from callwall.policy.source_text import decode
from callwall.policy.value_paths import ValuePath, parse_path
from callwall.readers.json_text import read_json

_LIST_KEYS = ("result", "tools", "functions", "functionDeclarations", "function_declarations", "items", "function")
_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters", "parametersJsonSchema", "schema")
_SERVER_PREFIX = re.compile(r"^(?:mcp__.+?__|[^.]+\.)")
_NEAR_TYPO = 0.88
_MOST_COMPARED = 50
_MOST_SCHEMAS = 500  # a rule that covers more tools is about none of them in particular


class KnownTool(NamedTuple):
    name: str
    schema: dict[str, Any] | None = None
    unnamed_server: bool = False  # an MCP server's own name for it, which a policy prefixes with the server's


def read_tool_list(raw: bytes, file: str, server: str | None = None) -> list[KnownTool]:
    """From an MCP `tools/list` result, or the `tools` of an OpenAI, Anthropic or Gemini request."""
    try:
        pending = [read_json(decode(raw))]
    except ValueError as error:
        raise UserError(f"{file} is not a JSON list of tools: {error}") from None
    tools = []
    for value in pending:  # grows as wrappers are opened
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict) and (inner := [value[key] for key in _LIST_KEYS if key in value]):
            pending += inner
        elif isinstance(value, dict) and isinstance(name := value.get("name"), str):
            schema = next((value[key] for key in _SCHEMA_KEYS if isinstance(value.get(key), dict)), None)
            tools.append(
                KnownTool(f"{server}.{name}" if server else name, schema, not server and "inputSchema" in value)
            )
    if not tools:
        raise UserError(f'{file} names no tool: it should hold a list such as {{"tools": [{{"name": "search"}}]}}')
    return tools


class KnownTools:
    """The known tools, indexed so that thousands of them and thousands of rules do not multiply."""

    def __init__(self, tools: Iterable[KnownTool]) -> None:
        self.tools = list(tools)
        self._by_name: dict[str, list[KnownTool]] = {}
        self._by_trigram: dict[str, list[str]] = {}
        for tool in self.tools:
            for name in tool_names(tool.name):
                self._by_name.setdefault(name, []).append(tool)
        for name in self._by_name:
            for trigram in _trigrams(name):
                self._by_trigram.setdefault(trigram, []).append(name)
        self.matching = cache(self._matching)
        self._shapes: dict[int, SchemaShape] = {}

    def _matching(self, glob: str) -> list[KnownTool]:
        return self._named(glob) or [tool for tool in self._named(_SERVER_PREFIX.sub("", glob)) if tool.unnamed_server]

    def nearest(self, glob: str, cutoff: float) -> str | None:
        names: Iterable[str] = self._by_name
        if len(self._by_name) > _MOST_COMPARED:
            rarest = sorted(filter(None, map(self._by_trigram.get, _trigrams(glob))), key=len)[:4]
            names = dict(Counter(chain.from_iterable(rarest)).most_common(_MOST_COMPARED // 5))
        prefix = _SERVER_PREFIX.match(glob)
        spelled = (
            f"{prefix[0]}{name}" if prefix and self._by_name[name][0].unnamed_server and "." not in name else name
            for name in names
        )
        return closest(glob, spelled, cutoff)

    def shape(self, tool: KnownTool) -> SchemaShape:
        if id(tool) not in self._shapes:
            self._shapes[id(tool)] = SchemaShape([tool.schema], tool.schema or {})
        return self._shapes[id(tool)]

    def _named(self, glob: str) -> list[KnownTool]:
        if "*" not in glob:
            return self._by_name.get(glob, [])
        # Every match holds each trigram of the glob's literal parts, but for the dot of `*.exec`.
        held = (self._by_trigram.get(each, []) for part in glob.split("*") for each in _trigrams(part.lstrip(".")))
        matcher = Globs([glob])
        names = min(held, key=len, default=self._by_name)
        return [tool for name in names if matcher.match(name) for tool in self._by_name[name]]


def _trigrams(text: str) -> list[str]:
    lower = text.casefold()
    return list(dict.fromkeys(lower[start : start + 3] for start in range(len(lower) - 2)))


def find_unknown_names(document: Document, catalog: KnownTools) -> Iterator[LintFinding]:
    for globs in (document.allowed_tools or {}).values():
        for message, hint in unknown_tools(globs, catalog):
            yield LintFinding("unknown_tool", f"`allowed_tools`: {message}", hint=hint)
    for rule in document.rules:
        if not rule.enabled:
            continue
        lists = [rule.tools, rule.unless_after.tools if rule.unless_after else ()]
        lists += [(step.match,) for step in rule.sequence.steps] if rule.sequence else []
        for globs in dict.fromkeys(lists):
            for message, hint in unknown_tools(globs, catalog):
                yield about(rule, "unknown_tool", message, hint)
        yield from _unknown_paths(rule, catalog)


def unknown_tools(globs: Sequence[str], catalog: KnownTools) -> Iterator[tuple[str, str | None]]:
    """A list often names one tool as several clients spell it, so beside a known name only a near miss counts."""
    unknown = [glob for glob in globs if not catalog.matching(glob)]
    if unknown and len(unknown) == len(globs):
        near = next(filter(None, (catalog.nearest(glob, 0.7) for glob in unknown)), None)
        yield f"no known tool matches {' or '.join(map(quoted, unknown[:5]))}", near and f"did you mean {quoted(near)}?"
        return
    for glob in unknown:
        near = catalog.nearest(glob, _NEAR_TYPO)
        if near and not Globs(globs).match_tool(near):
            yield f"no known tool matches {quoted(glob)}", f"did you mean {quoted(near)}?"


def unknown_path(text: str, tools: Sequence[KnownTool], catalog: KnownTools) -> Iterator[tuple[str, str | None]]:
    """A tool with no schema may have any argument."""
    path, roots = parse_path(text), [catalog.shape(tool) for tool in tools[: _MOST_SCHEMAS + 1]]
    if path.root == "arguments" and 0 < len(tools) <= _MOST_SCHEMAS:
        ends = [_follow(root, path) for root in roots]
        if all(missing is not None for _, missing in ends):
            declared = sorted({key for shape, _ in ends for key in shape.properties})
            hint = _key_hint(ends[0][1] or "", ends[0][0], declared) if declared else _kind_hint(ends[0][0])
            whose = quoted(tools[0].name) if len(tools) == 1 else "any tool that it covers"
            yield f"{quoted(text)} is not an argument of {whose}", hint


def _unknown_paths(rule: Rule, catalog: KnownTools) -> Iterator[LintFinding]:
    covered = (tool for glob in rule.tools or ("*",) for tool in catalog.matching(glob))
    tools = list(islice(covered, _MOST_SCHEMAS + 1))
    if not 0 < len(tools) <= _MOST_SCHEMAS:
        return
    roots = [catalog.shape(tool) for tool in tools]
    for text in rule.paths:
        for message, hint in unknown_path(text, tools, catalog):
            yield about(rule, "unknown_path", message, hint)
    for predicate in predicates_of(rule):
        if predicate.finite and predicate.path.root == "arguments":
            yield from _unknown_values(rule, predicate, roots)
    for clause in rule.clauses:
        if clause.op in ("gt", "lt") and all(_is_text(root, parse_path(clause.path)) for root in roots):
            message = f"can never fire: {quoted(clause.path)} is text, and this clause reads only numbers"
            yield about(rule, "idle", message, "a `when` condition reads numbers in text too")


def _key_hint(missing: str, shape: SchemaShape, declared: list[str]) -> str:
    if near := did_you_mean(missing, declared):
        return near
    akin = [f"{key}.{missing}" for key in shape.properties if missing in shape.of_key(key).properties]
    akin += [key for key in declared if kind_by_name(key) == kind_by_name(missing) in ("shell", "sql", "url", "path")]
    return f"did you mean {quoted(akin[0])}?" if len(akin) == 1 else f"the keys there are {', '.join(declared[:20])}"


def _unknown_values(rule: Rule, predicate: Predicate, roots: list[SchemaShape]) -> Iterator[LintFinding]:
    """A value that is nearly one of an `enum` is a slip. Any other may be there to catch what the schema forbids."""
    enums = [schema.get("enum") for root in roots for schema in _follow(root, predicate.path)[0].schemas]
    choices = {choice for enum in enums if isinstance(enum, list) for choice in enum if isinstance(choice, str)}
    listed = [value for value in predicate.values if isinstance(value, str)]
    for value in listed[:_MOST_COMPARED] if choices else ():
        near = value not in choices and closest(value, islice(sorted(choices), _MOST_SCHEMAS), _NEAR_TYPO)
        if near and near not in listed:
            message = f"{quoted(value)} is not a value that {quoted(predicate.written.path)} takes"
            yield about(rule, "unknown_path", message, f"did you mean {quoted(near)}?")


def _is_text(root: SchemaShape, path: ValuePath) -> bool:
    shape, missing = _follow(root, path)
    return missing is None and shape.types - {"null"} == {"string"}


def _follow(shape: SchemaShape, path: ValuePath) -> tuple[SchemaShape, str | None]:
    """The shape at the path, or where the schema rules the path out, the shape there and the step that fails."""
    for step in path.steps:
        if shape.types and ("object" if isinstance(step, str) else "array") not in shape.types:
            return shape, str(step)
        if isinstance(step, str) and step not in shape.properties and _lists_all_keys(shape):
            return shape, step
        shape = shape.of_key(step) if isinstance(step, str) else shape.of_index(step or 0)
    return shape, None


def _lists_all_keys(shape: SchemaShape) -> bool:
    if any(
        schema.get("additionalProperties") not in (None, False) or "patternProperties" in schema
        for schema in shape.schemas
    ):
        return False
    return bool(shape.properties) or any(schema.get("additionalProperties") is False for schema in shape.schemas)


def _kind_hint(shape: SchemaShape) -> str:
    if "array" in shape.types:
        return "the value there is a list: [*] stands for each of its items"
    return f"the value there is of type {' or '.join(sorted(shape.types)) or 'object'}, with no keys"
