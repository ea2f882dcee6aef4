"""Python values as JSON for the policy, and masked JSON back in the values' own types."""

import copy
import dataclasses
import math
import numbers
import os
from collections import UserList, UserString, deque
from collections.abc import Collection, Mapping, MappingView, Sequence, Set
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any, cast

import msgspec

from callwall.readers.arguments import MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE, RefusedArguments

_TEXTS = (str, UserString, bytes, bytearray, memoryview)
_BUILT_FROM_A_LIST = (list, tuple, set, frozenset, deque, UserList)
_AS_IT_IS = {str, int, bool, type(None)}
_SCALARS = {float, Decimal, date, datetime, bytes}  # the usual ones, spared the search for members
# JSON has no infinity, yet `timeout=math.inf` is ordinary, and must be over any ceiling.
_BEYOND_ANY_FLOAT = Decimal("1e999")


def as_json(value: Any, *, result: bool = False) -> Any:
    """Raises RefusedArguments for a value that contains itself, or is too large."""
    room = MAX_BYTES // 2  # a member takes two bytes or more, and one that is shared is charged each time

    def read(value: Any, depth: int) -> Any:
        nonlocal room
        kind = type(value)
        if kind in _AS_IT_IS or (kind is float and math.isfinite(value)):
            return value
        if depth > MAX_DEPTH:
            raise RefusedArguments(TOO_DEEP)
        members: Mapping[Any, Any] | None = value if kind is dict else None
        if members is None and kind is not list:
            if kind not in _SCALARS and (inner := _inner(value)) is not value:
                return read(inner, depth + 1)
            if kind in _SCALARS or ((members := _members(value)) is None and not _is_list(value)):
                return _printed(value) if result else _scalar(value)
        room -= len(value if members is None else members)
        if room < 0:
            raise RefusedArguments(TOO_LARGE)
        if members is None:
            return [item if type(item) in _AS_IT_IS else read(item, depth + 1) for item in _items(value)]
        named = {
            key if type(key) is str else _key(key): member if type(member) in _AS_IT_IS else read(member, depth + 1)
            for key, member in members.items()
        }
        if len(named) != len(members):
            raise RefusedArguments("two keys of one mapping are the same as text")
        return named

    return read(value, 0)


def is_opaque(value: Any) -> bool:
    """Whether the policy would see nothing of it but a label."""
    if type(value) in _AS_IT_IS or _inner(value) is not value or _members(value) is not None or _is_list(value):
        return False
    return bool(_scalar(value) == _label(value))


def with_masks(value: Any, masked: Any) -> Any:
    """`value` itself wherever nothing was masked, else a copy: the caller's objects are never changed."""
    if (inner := _inner(value)) is not value:
        replaced = with_masks(inner, masked)
        if replaced is inner:
            return value
        return value.model_copy(update={"root": replaced}) if hasattr(value, "model_copy") else replaced
    if (members := _members(value)) is not None:
        return _masked_object(value, members, masked)
    if _is_list(value):
        old = _items(value)
        new = [with_masks(item, masked_item) for item, masked_item in zip(old, masked, strict=True)]
        if all(a is b for a, b in zip(old, new, strict=True)):
            return value
        return type(value)(new) if isinstance(value, _BUILT_FROM_A_LIST) else new
    if isinstance(masked, dict | list):
        return masked  # JSON text that hid a secret behind escapes, and so was masked as the object that it spells
    if not isinstance(masked, str) or masked == _scalar(value) or masked == _printed(value):
        return value
    if is_opaque(value):
        return masked
    if isinstance(value, bytes | bytearray):
        return type(value)(masked.encode(errors="surrogateescape"))
    try:
        return type(value)(masked)
    except (TypeError, ValueError, ArithmeticError):
        return masked  # its own type cannot hold the mask, as a card number given as an int cannot


def _inner(value: Any) -> Any:
    """What a mere wrapper stands for."""
    if isinstance(value, Enum):
        return value.value
    if getattr(type(value), "__pydantic_root_model__", False):
        return value.root
    return value.tolist() if hasattr(type(value), "__array__") and hasattr(value, "tolist") else value


def _aliased(kind: type) -> dict[str, str]:
    """Each alias of a model's fields, with the field's own name."""
    if issubclass(kind, msgspec.Struct):
        names = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    else:
        names = {
            alias: name
            for name, field in getattr(kind, "__pydantic_fields__", {}).items()
            for alias in getattr(field.validation_alias, "choices", [field.validation_alias])
            if isinstance(alias, str)
        }
    own = {*names.values(), *getattr(kind, "__pydantic_fields__", ())}
    return {alias: name for alias, name in names.items() if alias not in own}


def with_aliases(fields: dict[str, Any], kind: type) -> dict[str, Any]:
    """A field stands under its alias too, since that is its name in the schema that a model is given."""
    return fields | {alias: fields[name] for alias, name in _aliased(kind).items() if name in fields}


def _members(value: Any) -> Mapping[Any, Any] | None:
    kind = type(value)
    if isinstance(value, Mapping):
        return value
    if hasattr(kind, "__pydantic_fields__") and hasattr(kind, "model_copy"):
        return with_aliases(dict(value), kind)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif isinstance(value, msgspec.Struct):
        return with_aliases(msgspec.structs.asdict(value), kind)
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        names = list(kind._fields)
    else:
        return vars(value) if isinstance(value, SimpleNamespace) else None
    return {name: getattr(value, name, None) for name in names}


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | Set | MappingView) and not isinstance(value, _TEXTS)


def _items(value: Any) -> Collection[Any]:
    """A set is sorted, so that the same call is the same call in another process."""
    return sorted(value, key=repr) if isinstance(value, (set, frozenset)) else list(value)


def _key(key: Any) -> str:
    return key if type(key) is str else str(_inner(key))


def _scalar(value: Any) -> Any:
    if type(value) in _AS_IT_IS:
        return value
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, str | UserString):
        return str.__str__(value) if isinstance(value, str) else value.data
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, Decimal):
        return _BEYOND_ANY_FLOAT.copy_sign(value) if value.is_infinite() else value
    if isinstance(value, numbers.Real):
        return _scalar(Decimal(float(value))) if math.isinf(value) else float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="surrogateescape")
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    kind: Any = type(value)
    if kind.__str__ is not object.__str__:
        return str(value)  # URLs, UUIDs, addresses, SQL clauses
    return _label(value)


def _printed(value: Any) -> Any:
    """A result may reach the model as `str` spells it, and may well hold a NaN."""
    scalar, kind = _scalar(value), cast(Any, type(value))
    if isinstance(scalar, (float, Decimal)) and not Decimal(scalar).is_finite():
        return "NaN"
    is_label = kind not in _SCALARS and scalar == _label(value)
    return repr(value) if is_label and kind.__repr__ is not object.__repr__ else scalar


def _label(value: Any) -> str:
    """For a connection or a client. Its identity keeps one approval from releasing a call on another object."""
    return f"<{type(value).__name__} at {id(value):#x}>"


def _masked_object(value: Any, members: Mapping[Any, Any], masked: dict[str, Any]) -> Any:
    if len(members) != len(masked):
        return masked  # two keys were secrets, and are now one
    pairs = zip(members.items(), masked.items(), strict=True)
    new = {key if _key(key) == name else name: with_masks(old, item) for (key, old), (name, item) in pairs}
    changes = {key: member for key, member in new.items() if key not in members or member is not members[key]}
    if not changes:
        return value
    if isinstance(value, dict):
        mapping = copy.copy(value)
        mapping.clear()
        mapping.update(new)
        return mapping
    if isinstance(value, Mapping) or new.keys() != members.keys():
        return new
    names = _aliased(type(value))
    changes = {names.get(key, key): member for key, member in changes.items()}
    if hasattr(value, "model_copy"):
        return value.model_copy(update=changes)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **changes)
    if isinstance(value, tuple):
        return type(value)(**new)
    duplicate = copy.copy(value)
    for name, member in changes.items():
        object.__setattr__(duplicate, name, member)  # frozen classes too
    return duplicate
