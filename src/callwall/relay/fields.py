"""Typed access to a model API's JSON. Null counts as absent; any other surprise makes the message uninspectable."""

import asyncio
from collections.abc import Iterable
from typing import Any

from callwall.readers.json_text import AmbiguousJson, MalformedJson, read_json

Json = dict[str, Any]

LARGE_BODY = 4 * 1024 * 1024  # more is read in a thread


class Uninspectable(ValueError):
    """The relay cannot tell what a client or a provider would make of this, so it goes no further."""

    unquoted: str | None = None  # where the message quotes the text


def parse_object(data: bytes | bytearray) -> Json:
    try:
        value = read_json(data)
    except MalformedJson as error:
        raise Uninspectable(f"it is not JSON ({error})") from None
    except AmbiguousJson as error:
        refusal = Uninspectable(f"parsers disagree on its JSON: {error}")
        refusal.unquoted = f"parsers disagree on its JSON: {error.unquoted}"
        raise refusal from None
    if type(value) is not dict:
        raise Uninspectable("it is not a JSON object")
    return value


async def parse_request(body: bytes) -> Json:
    return await asyncio.to_thread(parse_object, body) if len(body) > LARGE_BODY else parse_object(body)


def as_object(arguments: Any) -> Json | None:
    if type(arguments) is str:
        try:
            arguments = read_json(arguments) if arguments.strip() else {}
        except (MalformedJson, AmbiguousJson):
            return None
    return arguments if type(arguments) is dict else None


def object_at(parent: Json, key: str) -> Json:
    value = parent.get(key)
    if type(value) is dict:
        return value
    if value is None:
        return {}
    raise Uninspectable(f"`{key}` is not an object")


def objects_at(parent: Json, key: str) -> list[Json]:
    """The list itself, so that the caller can edit it."""
    value = parent.get(key)
    if value is None:
        return []
    if type(value) is not list:
        raise Uninspectable(f"`{key}` is not a list")
    for item in value:
        if type(item) is not dict:
            raise Uninspectable(f"`{key}` holds something that is not an object")
    return value


def text_at(parent: Json, key: str) -> str:
    value = parent.get(key)
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise Uninspectable(f"`{key}` is not text")


def texts_at(parent: Json, key: str) -> list[str] | None:
    value = parent.get(key)
    if value is not None and not (type(value) is list and all(type(item) is str for item in value)):
        raise Uninspectable(f"`{key}` is not a list of texts")
    return value


def index_at(parent: Json, key: str) -> int | None:
    value = parent.get(key)
    if value is None or (type(value) is int and value >= 0):
        return value
    raise Uninspectable(f"`{key}` is not a position in a list")


def count_at(parent: Json, *keys: str) -> int:
    """The largest positive number under those keys, or 0. Providers take `100.0` and "100" for 100."""
    largest = 0
    for key in keys:
        if (value := parent.get(key)) is not None:
            try:
                largest = max(largest, int(min(float(value), 1e9)))
            except (TypeError, ValueError, OverflowError):
                continue
    return largest


def schema_at(parent: Json, key: str) -> Json | None:
    value = parent.get(key)
    return value if type(value) is dict else None


def require_spelling(parent: Json, keys: Iterable[str]) -> None:
    """Servers written in Go match keys in any letter case, so they would read a `Tools` that the relay had skipped."""
    for key in parent:
        if (folded := key.casefold()) != key and folded in keys:
            raise Uninspectable(f"`{key}` must be spelt `{folded}`")
