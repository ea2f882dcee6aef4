"""Arguments as the tool will read them: strings converted to the type that its schema declares, defaults filled in."""

from typing import Any, NamedTuple

from callwall.engine.matchers.values import BOOLEAN_WORDS, spelled_number
from callwall.readers.arguments import MAX_DEPTH, RefusedArguments
from callwall.readers.json_text import AmbiguousJson, MalformedJson, read_json, write_json
from callwall.readers.names import fold

# A small schema and a long list could otherwise multiply into any amount of work.
MAX_DEFAULTS = 1_000_000
_KEPT_SCHEMAS = 256
_KEPT_BYTES = 32 * 1024
_KEPT_SHAPES = 512  # of one schema: a recursive one has as many as the values that it meets
_kept: dict[bytes, "SchemaShape"] = {}


class PartialSchema(dict[str, Any]):
    """What the log keeps of one. An argument that it lacks may well have been in the whole."""


def schema_between(sent: Any, converted: Any) -> dict[str, Any]:
    """The least schema that converts the one into the other, which is all that the log needs of the real one."""
    if converted is sent:
        return {}
    if isinstance(sent, str):
        kinds = {dict: "object", list: "array", bool: "boolean"}
        inside = schema_between(read_json(sent), converted) if isinstance(converted, dict | list) else {}
        return {"type": kinds.get(type(converted), "number"), **inside}
    if isinstance(sent, dict):
        parts = {
            key: schema_between(sent[key], item) if key in sent else {"default": item}
            for key, item in converted.items()
            if key not in sent or item != sent[key]
        }
        return {"properties": parts}
    return {"prefixItems": list(map(schema_between, sent, converted))} if isinstance(sent, list | tuple) else {}


def _shape_of(schema: dict[str, Any]) -> "SchemaShape":
    """Reading a schema costs more than judging a call, so it is kept, under its text: its owner may change it."""
    try:
        text = write_json(schema)
        shape = _kept.get(text)
        if shape is None or shape.family_size[0] > _KEPT_SHAPES:
            copy = read_json(text)
            shape = SchemaShape([copy], copy)
            if len(text) <= _KEPT_BYTES:
                if len(_kept) >= _KEPT_SCHEMAS:
                    _kept.clear()
                _kept[text] = shape
    except (TypeError, ValueError, RecursionError):  # not JSON
        return SchemaShape([schema], schema)
    return shape


class _Variant(NamedTuple):
    defaults: dict[str, Any]
    tags: dict[str, set[str]]  # the texts that a key may hold, by which the members of a union are told apart

    def fits(self, value: dict[str, Any]) -> bool:
        return all(value[key] in tags for key, tags in self.tags.items() if isinstance(value.get(key), str))


class SchemaShape:
    """What the schemas that may govern one value say, with references followed and unions merged."""

    def __init__(self, schemas: list[Any], root: dict[str, Any], family_size: list[int] | None = None) -> None:
        self._root = root
        self.family_size = family_size or [0]  # one count, shared with all the shapes below
        self.family_size[0] += 1
        self.schemas: list[dict[str, Any]] = []
        self.types: set[str] = set()
        self._children: dict[str | int | None, SchemaShape] = {}
        seen: set[int] = set()
        for schema in schemas:  # grows as references and unions are opened
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            self.schemas.append(schema)
            declared = schema.get("type")
            for name in declared if isinstance(declared, list) else [declared]:
                if isinstance(name, str):
                    self.types.add(name.lower())
            if "$ref" in schema:
                schemas.append(_referred(schema["$ref"], root))
            for keyword in ("anyOf", "oneOf", "allOf"):
                schemas += _part(schema, keyword, list)
        self.properties: dict[str, list[Any]] = {}
        for schema in self.schemas:
            for key, declared in _part(schema, "properties", dict).items():
                self.properties.setdefault(key, []).append(declared)
        self.folded = {fold(key): key for key in self.properties}
        self.prefix_length = max((len(_part(schema, "prefixItems", list)) for schema in self.schemas), default=0)
        self.has_branches = sum("properties" in schema for schema in self.schemas) > 1
        self._variants: list[_Variant] | None = None

    def of_key(self, key: str) -> "SchemaShape":
        slot = key if key in self.properties else None
        if slot not in self._children:
            declared = self.properties.get(key) or [schema.get("additionalProperties") for schema in self.schemas]
            self._children[slot] = SchemaShape(list(declared), self._root, self.family_size)
        return self._children[slot]

    def of_index(self, index: int) -> "SchemaShape":
        slot = min(index, self.prefix_length)
        if slot not in self._children:
            prefixes = [(_part(schema, "prefixItems", list), schema) for schema in self.schemas]
            declared = [prefix[slot] if slot < len(prefix) else schema.get("items") for prefix, schema in prefixes]
            self._children[slot] = SchemaShape(declared, self._root, self.family_size)
        return self._children[slot]

    @property
    def variants(self) -> list[_Variant]:
        """One for each schema that declares defaults."""
        if self._variants is None:
            variants = (_variant(schema, self._root) for schema in self.schemas)
            self._variants = [variant for variant in variants if variant.defaults]
        return self._variants


def _variant(schema: dict[str, Any], root: dict[str, Any]) -> _Variant:
    variant = _Variant({}, {})
    for key, declared in _part(schema, "properties", dict).items():
        for part in SchemaShape([declared], root).schemas:
            if part.get("default") is not None:
                variant.defaults.setdefault(key, part["default"])
        if isinstance(declared, dict):
            allowed = [declared["const"]] if "const" in declared else _part(declared, "enum", list)
            if allowed and all(isinstance(tag, str) for tag in allowed):
                variant.tags[key] = set(allowed)
    return variant


def _part(schema: dict[str, Any], keyword: str, kind: type) -> Any:
    part = schema.get(keyword)
    return part if isinstance(part, kind) else kind()


def _referred(reference: Any, root: Any) -> Any:
    """Only references inside the schema are followed."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    for key in reference.split("/")[1:]:
        if isinstance(root, list) and key.isdecimal() and len(key) < 9 and int(key) < len(root):
            root = root[int(key)]
        else:
            root = root.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(root, dict) else None
    return root


class Conversion:
    """A schema that makes no sense converts nothing."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._shape = _shape_of(schema)
        self.misspelt: tuple[str, str] | None = None  # a name that the schema lacks, and the one that it resembles
        self.declared: list[str] = []  # the names that it has
        self._defaults_left = MAX_DEFAULTS

    def convert(self, arguments: dict[str, Any]) -> Any:
        """The same object if nothing changes."""
        return self._value(arguments, self._shape, 0)

    def undeclared(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Those at the top, which the tool will ignore or refuse. None if the schema lists no arguments."""
        declared = self._shape.properties
        return {name: value for name, value in arguments.items() if declared and name not in declared}

    def _value(self, value: Any, shape: SchemaShape, depth: int) -> Any:
        # Past the depth limit the result is refused anyway.
        if not shape.schemas or depth > MAX_DEPTH:
            return value
        if isinstance(value, str) and "string" not in shape.types:
            value = _spelled(value, shape.types)
        if isinstance(value, dict):
            return self._object(value, shape, depth)
        if isinstance(value, (list, tuple)):
            items = [self._value(item, shape.of_index(index), depth + 1) for index, item in enumerate(value)]
            return items if any(new is not old for new, old in zip(items, value, strict=True)) else value
        return value

    def _object(self, value: dict[str, Any], shape: SchemaShape, depth: int) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        for variant in shape.variants:
            self._defaults_left -= len(variant.defaults) + len(variant.tags)
            if self._defaults_left < 0:
                raise RefusedArguments(f"the schema fills in more than the limit of {MAX_DEFAULTS:,} defaults")
            if not shape.has_branches or variant.fits(value):
                for key, default in variant.defaults.items():
                    if key not in value:
                        changes.setdefault(key, default)
        for key, item in value.items():
            if key in shape.properties:
                self.declared.append(key)
            elif shape.folded and fold(key) in shape.folded:
                self.misspelt = key, shape.folded[fold(key)]
            converted = self._value(item, shape.of_key(key), depth + 1)
            if converted is not item:
                changes[key] = converted
        return {**value, **changes} if changes else value


def _spelled(text: str, types: set[str]) -> Any:
    if ("number" in types or "integer" in types) and (number := spelled_number(text)) is not None:
        return int(number) if isinstance(number, float) and number.is_integer() and "." not in text else number
    if "boolean" in types and (word := text.strip().lower()) in BOOLEAN_WORDS:
        return BOOLEAN_WORDS[word]
    if {"[": "array", "{": "object"}.get(text.lstrip()[:1]) in types:
        try:
            return read_json(text)
        except MalformedJson:
            return text
        except AmbiguousJson as error:
            raise RefusedArguments.ambiguous("JSON text inside these arguments", error) from None
    return text
