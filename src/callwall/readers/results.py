"""A tool's result as data. Text is also read as JSON or YAML if the whole of it is; a string inside data never is."""

import re
from typing import Any

from callwall.readers.arguments import MAX_DEPTH, Arguments
from callwall.readers.json_text import MalformedJson, read_json

MAX_YAML = 256 * 1024
UNREAD = object()  # looks like data, but is past a limit, or parsers would disagree on it
_YAML_START = re.compile(r"\s*+(?:---\s*+)?(?:- ++)*+[\w\"'][^\n:]{0,80}+:\s|\s*+(?:---\s*+)?- ")
_LITERAL = re.compile(r"(?ai)true|false|null|-?(?:0|[1-9]\d{0,40})(?:\.\d{1,40})?")
_ENVELOPE = ("content", "structuredContent", "isError", "resultType", "_meta")
_BLOCK_TYPES = ("text", "image", "audio", "resource", "resource_link", "input_text", "output_text", "input_image")


def parts_of(result: Any) -> tuple[list[Any], list[str]]:
    """The result's data, and its texts. Of MCP's content blocks, that is the structured content and each text."""
    if isinstance(result, str):
        return [], [result]
    blocks: Any = result.get("content") if isinstance(result, dict) else result
    is_content = isinstance(blocks, list | tuple) and (blocks or blocks is not result)
    if not is_content or not all(isinstance(each, dict) and each.get("type") in _BLOCK_TYPES for each in blocks):
        return [result], []
    data = [each for each in blocks if not isinstance(each.get("text"), str)]
    if isinstance(result, dict):
        data += filter(None, [result.get("structuredContent")])
        data += filter(None, [{name: own for name, own in result.items() if name not in _ENVELOPE}])
    return data, [each["text"] for each in blocks if isinstance(each.get("text"), str)]


def read_data(text: str) -> Any:
    """An object or a list, UNREAD, or None for prose."""
    text = text.removeprefix("\ufeff")
    try:
        if text.lstrip()[:1] in ("{", "["):
            data = read_json(text)
            Arguments({"": data})  # bounds every later walk
            return data
        return (_read_yaml(text) if len(text) <= MAX_YAML else UNREAD) if _YAML_START.match(text) else None
    except MalformedJson:
        return None
    except ValueError:
        return UNREAD


def _read_yaml(text: str) -> Any:
    """From events, so that neither depth nor aliases can blow up. Only what JSON would read is not text."""
    import yaml

    open_lists: list[list[Any]] = [[]]
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.ScalarEvent):
                typed = not event.style and _LITERAL.fullmatch(event.value)
                open_lists[-1].append(read_json(event.value.lower()) if typed else event.value)
            elif isinstance(event, yaml.AliasEvent):
                open_lists[-1].append(None)
            elif isinstance(event, yaml.CollectionStartEvent):
                open_lists.append([])
                if len(open_lists) > MAX_DEPTH:
                    return UNREAD
            elif isinstance(event, yaml.CollectionEndEvent):
                items: Any = open_lists.pop()
                if isinstance(event, yaml.MappingEndEvent):
                    names, items = items[::2], dict(zip(map(str, items[::2]), items[1::2], strict=True))
                    if len(items) < len(names):
                        return UNREAD
                open_lists[-1].append(items)
    except (yaml.YAMLError, UnicodeError):
        return None
    documents = open_lists[0]
    return documents[0] if len(documents) == 1 and isinstance(documents[0], dict | list) else None
