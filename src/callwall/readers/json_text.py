"""The one place where untrusted JSON is read, and where what was read is written again without loss."""

import json
from decimal import Decimal
from typing import Any

import msgspec
from jiter import LosslessFloat, from_json


class MalformedJson(ValueError):
    """The text is not JSON."""


class AmbiguousJson(ValueError):
    """Parsers disagree on this text, so what was judged might not be what runs."""

    def __init__(self, why: str, unquoted: str | None = None) -> None:
        super().__init__(why)
        self.unquoted = unquoted or why  # without any of the text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise AmbiguousJson(f"the key `{key[:80]}` is repeated", "a key is repeated")
            seen.add(key)
    return value


def exact_number(text: str) -> float | Decimal:
    """A float where it prints back as the same number, else a Decimal, so that nothing is rounded."""
    number = float(text)
    if len(text) < 16 and 1e-99 < abs(number) < 1e15:
        return number
    exact = Decimal(text)
    return number if abs(number) < 1e15 and Decimal(repr(number)) == exact else exact


def _constant(name: str) -> None:
    raise AmbiguousJson(f"`{name}` is not a JSON number")


_decode = json.JSONDecoder(object_pairs_hook=_object, parse_float=exact_number, parse_constant=_constant).decode
_to_builtins = msgspec.to_builtins
_encode = msgspec.json.Encoder(decimal_format="number").encode


def read_json(text: str | bytes | bytearray) -> Any:
    """Raises MalformedJson or AmbiguousJson, each naming the cause. Bytes are UTF-8."""
    try:
        data = text.encode() if isinstance(text, str) else bytes(text)
        value = from_json(
            data, allow_inf_nan=False, cache_mode="keys", catch_duplicate_keys=True, float_mode="lossless-float"
        )
        return _to_builtins(value, builtin_types=(Decimal,), enc_hook=_number)
    except (ValueError, ArithmeticError):
        return _read_refused(text)


def _number(spelling: LosslessFloat) -> float | Decimal:
    return exact_number(bytes(spelling).decode())


def _read_refused(text: str | bytes | bytearray) -> Any:
    """jiter refuses a lone surrogate, which is JSON, and does not tell what is malformed from what is ambiguous."""
    try:
        return _decode(text if isinstance(text, str) else text.decode())
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise MalformedJson(str(error)) from None
    except AmbiguousJson:
        raise
    except RecursionError:
        raise AmbiguousJson("it is nested more than 128 levels deep") from None
    except (ValueError, ArithmeticError):
        raise AmbiguousJson("a number is too long") from None


def write_json(value: Any) -> bytes:
    """Compact UTF-8 JSON of anything that `read_json` returns, and of msgspec structs."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _write_escaped(value)


def _write_escaped(value: Any) -> bytes:
    """A lone surrogate is valid in JSON, but only as an escape."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.to_builtins(value, builtin_types=(Decimal,))
    if isinstance(value, dict):
        return b"{%b}" % b",".join(_write_escaped(str(key)) + b":" + _write_escaped(v) for key, v in value.items())
    if isinstance(value, list | tuple):
        return b"[%b]" % b",".join(map(_write_escaped, value))
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    return _encode(value)


def canonical_json(value: Any) -> bytes:
    """One spelling for equal values: keys sorted, and 600.0 written as 600."""
    return write_json(_canonical(value))


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
