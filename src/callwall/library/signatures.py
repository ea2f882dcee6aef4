"""A function's parameters as a tool's arguments and schema."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from callwall.engine.decision import Decision
from callwall.engine.schema import Conversion, SchemaShape
from callwall.library.python_values import is_opaque, with_aliases, with_masks

_JSON_TYPES: list[tuple[Any, str]] = [
    (bool, "boolean"),
    ((int, float, Decimal), "number"),
    ((str, bytes), "string"),
    (collections.abc.Mapping, "object"),
    (collections.abc.Collection, "array"),
]


class ToolSignature:
    """A call is passed on in the shape that it came in, since a decorator underneath may depend on that."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._first = self._positional[0].name if self._positional else None
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self._never_keywords = {p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)}
        self._decorated = hasattr(function, "__wrapped__")
        self._bound: tuple[object, ...] = ()  # the number of arguments and the keywords that last fitted

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """By name, with the defaults, without `self`, and with `**kwargs` among the others."""
        named = {parameter.name: value for parameter, value in zip(self._positional, args, strict=False)}
        receivers = self._first == "self" or (self._first == "cls" and isinstance(named.get("cls"), type))
        # A decorator may supply arguments, or take more. That is safe to allow only where keywords name them all.
        if (not self._decorated or len(args) > receivers) and (shape := (len(args), *kwargs)) != self._bound:
            self._signature.bind(*args, **kwargs)
            self._bound = shape
        if receivers and args:
            del named[self._positional[0].name]
        if self._rest:
            named[self._rest] = args[len(self._positional) :]
        if twice := self._never_keywords & kwargs.keys():
            raise TypeError(f"got multiple values for argument {min(twice)!r}")
        named |= kwargs
        return named | {name: default for name, default in self._defaults.items() if name not in named}

    def as_judged(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], judged: dict[str, Any], decision: Decision
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """The call to make: with the masks, and with booleans for text that was judged as one."""
        changed = with_masks(judged, decision.arguments) if decision.masked else judged
        for name in self._booleans:
            # To Python, "false" is true.
            if isinstance(changed.get(name), str):
                changed = changed | {name: Conversion(self.schema).convert({name: changed[name]})[name]}
        if changed is judged:
            return args, kwargs
        by_keyword = dict(changed)
        positional = [by_keyword.pop(p.name, value) for p, value in zip(self._positional, args, strict=False)]
        for parameter in self._positional[len(args) :]:
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(by_keyword.pop(parameter.name, parameter.default))
        positional += by_keyword.pop(self._rest) if self._rest else ()
        defaults = {name for name in judged.keys() - kwargs.keys() if changed.get(name) is judged[name]}
        return positional, {name: value for name, value in by_keyword.items() if name not in defaults}

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        parameters = self._signature.parameters.values()
        return {p.name: default for p in parameters if (default := _default(p)) is not p.empty}

    @cached_property
    def _booleans(self) -> list[str]:
        shape = SchemaShape([self.schema], self.schema)
        return [name for name in shape.properties if shape.of_key(name).types - {"null"} == {"boolean"}]

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Read at the first call, when the names that the annotations use exist."""
        namespace = getattr(inspect.unwrap(self._function), "__globals__", {})
        definitions: dict[str, Any] = {}
        schema: dict[str, Any] = {"type": "object", "properties": {}}
        for name, parameter in self._signature.parameters.items():
            annotation = parameter.annotation
            if annotation is parameter.empty and isinstance(parameter.default, int | float):
                annotation = type(parameter.default)
            declared = _schema_of(_resolved(annotation, namespace), definitions)
            if parameter.kind is parameter.VAR_KEYWORD:
                schema["additionalProperties"] = declared
            elif parameter.kind is parameter.VAR_POSITIONAL:
                schema["properties"][name] = {"type": "array", "items": declared}
            else:
                schema["properties"][name] = declared
        return schema | {"$defs": definitions} if definitions else schema


def _default(parameter: inspect.Parameter) -> Any:
    """`empty` also for a marker such as `NOT_GIVEN`, which stands for an absent argument."""
    default = parameter.default
    if hasattr(type(default), "get_default") and hasattr(type(default), "is_required"):  # pydantic.Field(...)
        default = parameter.empty if default.is_required() else default.get_default()
    return parameter.empty if is_opaque(default) else default


def _resolved(annotation: Any, namespace: dict[str, Any]) -> Any:
    """One at a time, so that a name imported only for type checkers costs the other parameters nothing."""
    try:
        return typing.get_type_hints(types.SimpleNamespace(__annotations__={"it": annotation}), namespace)["it"]
    except (NameError, TypeError, SyntaxError, AttributeError):
        return Any


def _schema_of(annotation: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """Only what conversion needs: types, and where they stand."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_schema_of(part, definitions) for part in parts]}
    if origin is typing.Literal:
        return {"anyOf": [_schema_of(type(part), definitions) for part in parts]}
    if isinstance(annotation, typing.NewType):
        return _schema_of(annotation.__supertype__, definitions)
    kind = origin or annotation
    if kind is type(None):
        return {"type": "null"}
    if not isinstance(kind, type):
        return {}
    if fields := _fields(kind):
        name = f"{kind.__module__}.{kind.__qualname__}"
        if name not in definitions:
            definitions[name] = {}  # a class may refer to itself
            namespace = vars(inspect.getmodule(kind) or kind)
            declared = {key: _schema_of(_resolved(hint, dict(namespace)), definitions) for key, hint in fields.items()}
            definitions[name] = {"type": "object", "properties": with_aliases(declared, kind)}
        return {"$ref": f"#/$defs/{name}"}
    json_type = next((name for base, name in _JSON_TYPES if issubclass(kind, base)), None)
    if json_type == "object" and len(parts) == 2:
        return {"type": json_type, "additionalProperties": _schema_of(parts[1], definitions)}
    if json_type == "array" and kind is tuple and parts and ... not in parts:
        return {"type": json_type, "prefixItems": [_schema_of(part, definitions) for part in parts]}
    if json_type == "array" and parts:
        return {"type": json_type, "items": _schema_of(parts[0], definitions)}
    return {"type": json_type} if json_type else {}


def _fields(kind: type) -> dict[str, Any]:
    if getattr(kind, "__pydantic_root_model__", False):
        return {}
    if hasattr(kind, "__pydantic_fields__"):
        return {name: field.annotation for name, field in kind.__pydantic_fields__.items()}
    marks = ("__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "_fields", "__required_keys__")
    if not any(hasattr(kind, mark) for mark in marks):
        return {}
    return {name: hint for base in reversed(kind.__mro__) for name, hint in inspect.get_annotations(base).items()}
