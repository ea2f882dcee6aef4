"""Replies of Bedrock's Converse and InvokeModel and of Ollama's own API, written from the scripts of `model_wire`."""

import json
import struct
from base64 import b64encode
from binascii import crc32

from tests.support import model_wire
from tests.support.model_wire import Thought, Use, dumps, pieces

FORMS = ("converse", "nova", "claude", "oss", "ollama")
_NATIVE = {"claude": "anthropic", "oss": "chat"}


def frame(payload, **headers):
    """Each header's name gets its colon and hyphens."""
    head = b"".join(
        struct.pack(f"!B{len(name) + 1}sBH", len(name) + 1, b":" + name.replace("_", "-").encode(), 7, len(value))
        + value.encode()
        for name, value in headers.items()
    )
    body = payload if isinstance(payload, bytes) else dumps(payload).encode()
    prelude = struct.pack("!II", 16 + len(head) + len(body), len(head))
    message = prelude + struct.pack("!I", crc32(prelude)) + head + body
    return message + struct.pack("!I", crc32(message))


def named(event):
    """Bedrock pads each event."""
    [(name, payload)] = event.items()
    return frame({**payload, "p": "abcdef"}, event_type=name, content_type="application/json", message_type="event")


def chunk(event):
    return named({"chunk": {"bytes": b64encode(dumps(event).encode()).decode()}})


def chunks_of(sse_events):
    """The events of Messages or Chat Completions as InvokeModelWithResponseStream sends them."""
    texts = [event.partition(b"data: ")[2] for event in sse_events]
    return [chunk(json.loads(text)) for text in texts if text.startswith(b"{")]


def _block(part, number, turn):
    if isinstance(part, Use):
        return {"toolUse": {"toolUseId": f"tooluse_{turn}_{number}", "name": part.name, "input": part.arguments}}
    if isinstance(part, Thought):
        return {"reasoningContent": {"reasoningText": {"text": part.text, "signature": part.signature}}}
    return part if isinstance(part, dict) else {"text": part}


def _converse_whole(script, tokens, turn):
    return {
        "output": {"message": {"role": "assistant", "content": [_block(p, n, turn) for n, p in enumerate(script)]}},
        "stopReason": "tool_use" if any(isinstance(part, Use) for part in script) else "end_turn",
        "usage": {"inputTokens": tokens[0], "outputTokens": tokens[1], "totalTokens": sum(tokens)},
        "metrics": {"latencyMs": 5},
    }


def converse_events(*script, tokens=(20, 10), turn=0):
    reply = _converse_whole(script, tokens, turn)
    yield {"messageStart": {"role": "assistant"}}
    for index, part in enumerate(script):
        place = {"contentBlockIndex": index}
        if isinstance(part, Use):
            start = {"toolUse": {"toolUseId": f"tooluse_{turn}_{index}", "name": part.name}}
            yield {"contentBlockStart": {"start": start, **place}}
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(part.text)]
        elif isinstance(part, Thought):
            deltas = [{"reasoningContent": {"text": piece}} for piece in pieces(part.text)]
            deltas.append({"reasoningContent": {"signature": part.signature}})
        else:
            deltas = [{"text": piece} for piece in pieces(part)]
        yield from ({"contentBlockDelta": {"delta": delta, **place}} for delta in deltas)
        yield {"contentBlockStop": place}
    yield {"messageStop": {"stopReason": reply["stopReason"]}}
    yield {"metadata": {"usage": reply["usage"], "metrics": reply["metrics"]}}


def _ollama(script, tokens=None):
    message = {"role": "assistant", "content": "".join(part for part in script if isinstance(part, str))}
    if uses := [part for part in script if isinstance(part, Use)]:
        message["tool_calls"] = [{"function": {"name": use.name, "arguments": use.arguments}} for use in uses]
    ending = tokens and {"done_reason": "stop", "prompt_eval_count": tokens[0], "eval_count": tokens[1]}
    return {"model": "qwen3:8b", "message": message, "done": bool(tokens), **(ending or {})}


def whole(form, *script, tokens=(20, 10), turn=0):
    if form in _NATIVE:
        return model_wire.whole(_NATIVE[form], *script, tokens=tokens, turn=turn)
    return dumps(_ollama(script, tokens) if form == "ollama" else _converse_whole(script, tokens, turn)).encode()


def events(form, *script, tokens=(20, 10), turn=0):
    if form in _NATIVE:
        return chunks_of(model_wire.events(_NATIVE[form], *script, tokens=tokens, turn=turn))
    if form != "ollama":
        return list(map(named if form == "converse" else chunk, converse_events(*script, tokens=tokens, turn=turn)))
    parts = [one for part in script for one in (pieces(part) if isinstance(part, str) else [part])]
    return [f"{dumps(line)}\n".encode() for line in (*(_ollama([part]) for part in parts), _ollama([], tokens))]
