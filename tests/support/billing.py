"""A model that runs up all the cost that a request leaves it room for, and a ledger of what it has billed."""

import json
import time

from tests.support.model_provider import EVENT_STREAM, Raw
from tests.support.model_wire import MODELS, events, whole

JSON = {"content-type": "application/json"}
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
# The published prices, in cents for a token read and written.
PRICES = {"chat": (25e-5, 1e-3), "responses": (25e-5, 1e-3), "anthropic": (3e-4, 15e-4), "gemini": (125e-6, 1e-3)}
LONGEST = {"chat": 16_384, "responses": 16_384, "anthropic": 64_000, "gemini": 65_536}
STORED_TOKENS, RESULT_TOKENS = 100_000, 8000
_STORED = (b"previous_response_id", b"conversation", b"cachedContent", b"file_id", b"fileUri", b"thread")


def model_request(api, text="Hi", limit=None, stream=False, parts=(), **more):
    """The path and the body."""
    if api == "gemini":
        action = "streamGenerateContent?alt=sse" if stream else "generateContent"
        body = {"contents": [{"parts": [{"text": text}, *parts]}], **more}
        return f"/v1beta/models/{MODELS[api]}:{action}", body | {"generationConfig": {"maxOutputTokens": limit}}
    holder, limit_key = ("input", "max_output_tokens") if api == "responses" else ("messages", "max_tokens")
    messages = [{"role": "user", "content": [{"type": "text", "text": text}, *parts]}]
    return PATHS[api], {"model": MODELS[api], holder: messages, limit_key: limit, "stream": stream, **more}


class Biller:
    """A turn for the scripted provider. It bills in full even if nobody reads its answer."""

    def __init__(self):
        self.bills = []

    @property
    def cents(self):
        return sum(self.bills)

    def __call__(self, request):
        api, body = request.api, request.json
        limits = [body.get(key) for key in ("max_completion_tokens", "max_tokens", "max_output_tokens")]
        limits.append(body.get("generationConfig", {}).get("maxOutputTokens"))
        written = min(next(filter(None, limits), LONGEST[api]), LONGEST[api])
        searches = 0
        if b"web_search" in request.body:
            searches = body.get("max_tool_calls") or body["tools"][0].get("max_uses") or 500
        # The worst tokenizer: one token for each byte of the text.
        read = request.body.count(b"~") + STORED_TOKENS * any(key in request.body for key in _STORED)
        read += searches * RESULT_TOKENS
        long_context = api == "anthropic" and read > 200_000
        self.bills.append(
            read * PRICES[api][0] * (1 + long_context) + written * PRICES[api][1] * (1 + long_context / 2) + searches
        )
        script = ["Some words."] + [{"type": "web_search_call", "id": "ws"}] * searches * (api == "responses")
        options = {"tokens": (read, written), "turn": len(self.bills)}
        if body.get("stream") or "streamGenerate" in request.path:
            first, *rest = events(api, *script, **options)
            return Raw([first, lambda: time.sleep(0.1), *rest], headers=EVENT_STREAM)
        reply = json.loads(whole(api, *script, **options))
        if api == "anthropic":
            reply["usage"]["server_tool_use"] = {"web_search_requests": searches}
        if body.get("background"):
            reply |= {"status": "queued", "output": [], "usage": None}
        return Raw([lambda: time.sleep(0.1), json.dumps(reply).encode()], headers=JSON)
