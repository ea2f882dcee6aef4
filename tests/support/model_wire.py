"""Replies of the four model APIs, written from a short script: text, and calls."""

import json
from typing import NamedTuple

APIS = ("chat", "responses", "anthropic", "gemini")
MODELS = {"chat": "gpt-4o", "responses": "gpt-4o", "anthropic": "claude-sonnet-4-5", "gemini": "gemini-2.5-pro"}


class Use(NamedTuple):
    """A call in a script. `arguments` is an object, or text to send as it is."""

    name: str
    arguments: object

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else dumps(self.arguments)


class Thought(NamedTuple):
    """Signed thinking, for Anthropic's Messages and for Responses."""

    text: str

    @property
    def signature(self):
        return f"signed:{self.text.encode().hex()}"


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def pieces(text, size=7):
    return [text[start : start + size] for start in range(0, len(text), size)]


def sse(payload, *, named=False, end="\n"):
    name = f"event: {payload['type']}{end}" if named else ""
    return f"{name}data: {payload if isinstance(payload, str) else dumps(payload)}{end}{end}".encode()


def whole(api, *script, tokens=(20, 10), turn=0):
    """The body of a reply that is not streamed."""
    return dumps(_WHOLE[api](script, tokens, turn)).encode()


def events(api, *script, tokens=(20, 10), turn=0):
    """The events of a streamed reply. With `tokens=None`, a Chat Completions stream states no usage."""
    return list(_STREAMED[api](script, tokens, turn))


def streamed(api, *script, **options):
    return b"".join(events(api, *script, **options))


def _uses(script):
    return [part for part in script if isinstance(part, Use)]


def chat_chunk(delta, finish=None, index=0, **more):
    choices = [] if delta is None else [{"index": index, "delta": delta, "finish_reason": finish}]
    return sse(
        {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o", "choices": choices, **more}
    )


def chat_fragment(index, arguments, name=None, call_id=None, choice=0):
    fragment = {"function": {"arguments": arguments}}
    if index is not None:
        fragment["index"] = index
    if name:
        fragment["function"]["name"] = name
        fragment["type"] = "function"
    if call_id:
        fragment["id"] = call_id
    return chat_chunk({"tool_calls": [fragment]}, index=choice)


def _chat_usage(tokens):
    return {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)}


def _chat_whole(script, tokens, turn):
    message = {"role": "assistant", "content": "".join(part for part in script if isinstance(part, str)) or None}
    if uses := _uses(script):
        message["tool_calls"] = [
            {"id": f"call_{turn}_{n}", "type": "function", "function": {"name": use.name, "arguments": use.text}}
            for n, use in enumerate(uses)
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if uses else "stop"}
    head = {"id": "c1", "object": "chat.completion", "created": 1, "model": "gpt-4o"}
    return {**head, "choices": [choice], "usage": _chat_usage(tokens)}


def _chat_events(script, tokens, turn):
    yield chat_chunk({"role": "assistant", "content": ""})
    number = 0
    for part in script:
        if isinstance(part, str):
            yield from (chat_chunk({"content": piece}) for piece in pieces(part))
        else:
            yield chat_fragment(number, "", part.name, f"call_{turn}_{number}")
            yield from (chat_fragment(number, piece) for piece in pieces(part.text))
            number += 1
    yield chat_chunk({}, "tool_calls" if number else "stop")
    if tokens:
        yield chat_chunk(None, usage=_chat_usage(tokens))
    yield sse("[DONE]")


def _item(part, number, turn):
    if isinstance(part, dict):
        return part
    if isinstance(part, Thought):
        return {"type": "reasoning", "id": f"rs_{turn}_{number}", "summary": [], "encrypted_content": part.signature}
    if isinstance(part, Use):
        ids = {"id": f"fc_{turn}_{number}", "call_id": f"call_{turn}_{number}"}
        return {"type": "function_call", **ids, "name": part.name, "arguments": part.text, "status": "completed"}
    content = [{"type": "output_text", "text": part, "annotations": []}]
    return {
        "type": "message",
        "id": f"msg_{turn}_{number}",
        "role": "assistant",
        "status": "completed",
        "content": content,
    }


def _responses_whole(script, tokens, turn):
    return {
        "id": f"resp_{turn}",
        "object": "response",
        "created_at": 1,
        "model": "gpt-4o",
        "status": "completed",
        "output": [_item(part, number, turn) for number, part in enumerate(script)],
        "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)},
    }


def _responses_payloads(script, tokens, turn):
    response = _responses_whole(script, tokens, turn)
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": [], "usage": None}}
    for index, (part, item) in enumerate(zip(script, response["output"], strict=True)):
        place = {"item_id": item["id"], "output_index": index}
        blank = {"arguments": ""} if isinstance(part, Use) else {"content": []} if isinstance(part, str) else {}
        yield {"type": "response.output_item.added", "output_index": index, "item": {**item, **blank}}
        if isinstance(part, Use):
            for piece in pieces(part.text):
                yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
            yield {"type": "response.function_call_arguments.done", **place, "arguments": part.text}
        elif isinstance(part, str):
            place |= {"content_index": 0, "logprobs": []}
            yield {"type": "response.content_part.added", **place, "part": {**item["content"][0], "text": ""}}
            yield from ({"type": "response.output_text.delta", **place, "delta": piece} for piece in pieces(part))
            yield {"type": "response.output_text.done", **place, "text": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}


def _responses_events(script, tokens, turn):
    for number, payload in enumerate(_responses_payloads(script, tokens, turn)):
        yield sse({**payload, "sequence_number": number}, named=True)


def _anthropic_whole(script, tokens, turn):
    content = [
        {"type": "tool_use", "id": f"toolu_{turn}_{number}", "name": part.name, "input": part.arguments}
        if isinstance(part, Use)
        else {"type": "thinking", "thinking": part.text, "signature": part.signature}
        if isinstance(part, Thought)
        else part
        if isinstance(part, dict)
        else {"type": "text", "text": part}
        for number, part in enumerate(script)
    ]
    return {
        "id": f"msg_{turn}",
        "type": "message",
        "role": "assistant",
        "model": MODELS["anthropic"],
        "content": content,
        "stop_reason": "tool_use" if _uses(script) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]},
    }


def _anthropic_payloads(script, tokens, turn):
    message = _anthropic_whole(script, tokens, turn)
    usage = {"input_tokens": tokens[0], "output_tokens": 1}
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None, "usage": usage}}
    for index, (part, block) in enumerate(zip(script, message["content"], strict=True)):
        if isinstance(part, Use):
            blank, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces(part.text)]
        elif isinstance(part, Thought):
            blank = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(part.text)]
            deltas.append({"type": "signature_delta", "signature": part.signature})
        elif isinstance(part, dict):
            blank, deltas = {}, []
        else:
            blank, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(part)]
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **blank}}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": tokens[1]}}
    yield {"type": "message_stop"}


def _anthropic_events(script, tokens, turn):
    return (sse(payload, named=True) for payload in _anthropic_payloads(script, tokens, turn))


def gemini_chunk(parts, tokens=None):
    """With `tokens`, the last chunk."""
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
    if not tokens:
        return {"candidates": [candidate], "modelVersion": MODELS["gemini"]}
    usage = {"promptTokenCount": tokens[0], "candidatesTokenCount": tokens[1], "totalTokenCount": sum(tokens)}
    return {
        "candidates": [{**candidate, "finishReason": "STOP"}],
        "usageMetadata": usage,
        "modelVersion": MODELS["gemini"],
    }


def _gemini_part(part, script):
    if isinstance(part, str):
        return {"text": part}
    signature = {"thoughtSignature": "c2lnbmVk"} if part is _uses(script)[0] else {}
    return {"functionCall": {"name": part.name, "args": part.arguments}, **signature}


def _gemini_whole(script, tokens, turn):
    return gemini_chunk([_gemini_part(part, script) for part in script], tokens)


def _gemini_events(script, tokens, turn):
    parts = [one for part in script for one in (pieces(part) if isinstance(part, str) else [part])]
    for number, part in enumerate(parts, 1):
        yield sse(gemini_chunk([_gemini_part(part, script)], tokens if number == len(parts) else None), end="\r\n")


_WHOLE = {"chat": _chat_whole, "responses": _responses_whole, "anthropic": _anthropic_whole, "gemini": _gemini_whole}
_STREAMED = {
    "chat": _chat_events,
    "responses": _responses_events,
    "anthropic": _anthropic_events,
    "gemini": _gemini_events,
}
