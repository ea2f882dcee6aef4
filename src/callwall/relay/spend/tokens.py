"""How many tokens a request puts before the model: a likely number for the log, and a bound for a cap.

No tokenizer makes more than a token of each byte, so the bound on text is its size. Media go by their kind.
"""

from typing import Any

from msgspec import Struct

from callwall.relay.fields import Json

CHARACTERS_PER_TOKEN = 4
UNKNOWN = 10**9  # only the model's window bounds it
_WINDOW = 4096
_ENCODED_WINDOW_TOKENS = 16
_IMAGE_TOKENS, _MINI_IMAGE_TOKENS = 10_000, 50_000  # gpt-4o-mini counts 33 times as many as gpt-4o
_TOKENS_PER_FILE_BYTE = 16  # a document's text is compressed, and each page is read as an image too
_KEPT_REASONING_TOKENS = 16_384
# Arguments and schemas are under other keys, so nothing in them is taken for a part of a message.
_HOLDERS = ("messages", "input", "items", "contents", "system", "systemInstruction", "system_instruction", "content")
_HOLDERS_IN_PARTS = ("content", "parts", "output", "source", "functionResponse", "function_response", "toolResult")
_DATA_KEYS = ("source", "image_url", "file", "inlineData", "inline_data", "url", "data", "file_data", "bytes")
_CONVERSE_MEDIA = {"image": "image", "document": "document", "video": "file", "audio": "file"}
_IMAGES = frozenset({"image", "image_url", "input_image", "computer_screenshot"})
_FILES = frozenset({"file", "input_file", "document", "video_url", "input_video", "audio_url", "item_reference"})


def likely_tokens(body: bytes) -> int:
    """Images and files, which are long runs of base64, count for far fewer tokens than their size."""
    encoded = sum(
        body.find(b" ", start, start + _WINDOW) < 0
        and body.find(b'"', start, start + _WINDOW) < 0
        and body.find(b"\\u", start, start + _WINDOW) < 0
        and body[start : start + _WINDOW].isascii()
        for start in range(0, len(body) - _WINDOW, _WINDOW)
    )
    return (len(body) - encoded * _WINDOW) // CHARACTERS_PER_TOKEN + encoded * _ENCODED_WINDOW_TOKENS


class Bound(Struct):
    tokens: int
    audio: bool = False  # some may be at the dearer rate of audio
    fetched: int = 0  # of the tokens, those behind an address or id, which may hold something else next time


def most_tokens(request: Json, size: int, model: str) -> Bound:
    """Leaves out the history that the request continues."""
    bound, per_image = Bound(size), _MINI_IMAGE_TOKENS if "4o-mini" in model else _IMAGE_TOKENS
    pending: list[Any] = [request.get(key) for key in _HOLDERS]
    for part in pending:
        if type(part) is list:
            pending += part
        elif type(part) is dict:
            kind = _kind(part)
            if kind in _IMAGES:
                bound.tokens += per_image - _inline_size(part)
                bound.fetched += 0 if _inline_size(part) else per_image
            elif kind in _FILES:
                bound.tokens += _TOKENS_PER_FILE_BYTE * _inline_size(part) or UNKNOWN
                bound.fetched += 0 if _inline_size(part) else UNKNOWN
                bound.audio |= kind != "document"
            elif kind == "input_audio":
                bound.audio = True
            elif kind == "reasoning" and not part.get("encrypted_content"):
                bound.tokens += _KEPT_REASONING_TOKENS
            else:
                pending += [part[key] for key in _HOLDERS_IN_PARTS if key in part]
    return bound


def _kind(part: Json) -> str:
    for key in ("inlineData", "inline_data", "fileData", "file_data"):
        if type(media := part.get(key)) is dict:
            family = str(media.get("mimeType") or media.get("mime_type")).partition("/")[0]
            inline = {"audio": "input_audio", "text": "text"} if key.startswith("inline") else {}
            return {"image": "image", **inline}.get(family, "file")
    kind, source = part.get("type"), part.get("source")
    if kind is None and len(part) == 1 and (held := next(iter(part))) in _CONVERSE_MEDIA and type(part[held]) is dict:
        source = part[held].get("source")
        return "text" if type(source) is dict and source.keys() <= {"text", "content"} else _CONVERSE_MEDIA[held]
    if kind == "document" and type(source) is dict and source.get("type") in ("text", "content"):
        return "text"
    if kind is None and part.keys() <= {"id", "type"} and "id" in part:
        return "item_reference"
    return kind if type(kind) is str else ""


def _inline_size(part: Json) -> int:
    """Of the base64 that the part holds. An address or an id has none."""
    for key in (*_DATA_KEYS, *_CONVERSE_MEDIA):
        value = part.get(key)
        if type(value) is dict:
            return _inline_size(value)
        if type(value) is str:
            return len(value) if key.endswith(("data", "bytes")) or value.startswith("data:") else 0
    return 0
