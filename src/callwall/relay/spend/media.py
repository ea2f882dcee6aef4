"""The routes that cost money and carry no calls: embeddings, images, speech, transcription, and context to be stored.

Their replies pass unparsed, so usage is read from each one's two ends. Where there is none, the bound is counted.
"""

import json
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime

from callwall.enforcement.client.keys import Cost
from callwall.engine.call import MICROCENTS
from callwall.relay.fields import Json, Uninspectable, count_at, parse_object
from callwall.relay.routes import Route
from callwall.relay.spend.meter import priced
from callwall.relay.spend.prices import MAX_MODEL, Counts, bounded, counts_in, priced_as, prices_of
from callwall.relay.spend.tokens import UNKNOWN, most_tokens

_END_BYTES = 4096
_FORM_FIELD = re.compile(rb'; name="?(model|n|quality|size)"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r]{0,200})\r\n')
_USAGE = re.compile(r'"usage(?:Metadata)?"\s*:\s*(?=\{)')
_STORED_ID = re.compile(rb'"(?:id|name)"\s*:\s*"((?:conv_|[^"]{0,200}cachedContents/)[^"]+)"')
_INPUT_KEYS = (
    "input_tokens",
    "prompt_tokens",
    "promptTokenCount",
    "totalTokenCount",
    "prompt_eval_count",
    "inputTextTokenCount",
)
_BARE_COUNT = re.compile(r'"(prompt_eval_count|inputTextTokenCount)"\s*:\s*([0-9]{1,12})')  # Ollama's and Titan's
_NAMED = re.compile(rb'"model"\s*:\s*"([\w./:@-]{1,200})"')
_IMAGE_TOKENS = {"low": 512, "medium": 2048}
_LARGEST_IMAGE_TOKENS = 8192  # of gpt-image-1; later models draw up to four times the pixels
_DALL_E_CENTS = {"dall-e-2": 2, "dall-e-3": 4}  # for a square one; each of `hd` and a larger size adds as much again
_SPEECH_TOKENS_PER_CHARACTER = 2
_LEAST_BYTES_A_SECOND, _LEAST_WAVE_BYTES_A_SECOND = 750, 8000  # Opus at 6 kbit/s; the telephone
_USUAL_BYTES_A_SECOND = 16_000
_HEARD_TOKENS_A_SECOND, _WRITTEN_TOKENS_A_SECOND = 20, 8
_STORAGE_RATES = {True: 450, False: 100}  # of a cached token for an hour, by whether the model is a Pro


class MediaMeter:
    def __init__(
        self, route: Route, body: bytes, origin: str, request: Json | None, stated: Mapping[str, str] | None
    ) -> None:
        fields = _fields(body) if request is None else request
        self._kind, self._head, self._tail, self._flat = route.bills, b"", b"", 0
        self._size = len(body)
        usual = "dall-e-2" if self._kind == "images" else ""
        model = str(route.model or fields.get("model") or usual)[:MAX_MODEL]
        self._model, self._origin = priced_as(model, origin, stated)
        self._prices = prices_of(self._model, self._origin)
        self._counts = self._bound(fields, body)
        self.tokens = self._counts.get("input_tokens", 0)
        self._storage = _STORAGE_RATES["pro" in self._model] * _hours(fields) if self._kind == "cache" else 0.0
        self.most = self._cost(self._counts, exact=False).amount

    def _bound(self, fields: Json, body: bytes) -> Counts:
        if self._kind == "images":
            number, quality = count_at(fields, "n") or 1, str(fields.get("quality"))
            if cents := _DALL_E_CENTS.get(self._model):
                steps = 1 + (quality == "hd") + ("1792" in str(fields.get("size")))
                self._flat = number * cents * steps * MICROCENTS
                return {}
            scale = 1 if self._model.startswith("gpt-image-1") else 4
            given = body.count(b"; filename=") + body.count(b'"image_url"') + body.count(b'"file_id"')
            seen, drawn = (
                given * _LARGEST_IMAGE_TOKENS,
                number * scale * _IMAGE_TOKENS.get(quality, _LARGEST_IMAGE_TOKENS),
            )
            read = {"input_tokens": min(len(body), 128_000) + seen, "input_image_tokens": seen}
            return read | {"output_tokens": drawn, "output_image_tokens": drawn}
        if self._kind == "speech":
            text, speed = len(str(fields.get("input", ""))), fields.get("speed")
            spoken = text * _SPEECH_TOKENS_PER_CHARACTER * (1 if speed in (None, 1) else 4)
            return {
                "input_characters": text,
                "input_tokens": len(body),
                "output_tokens": spoken,
                "output_audio_tokens": spoken,
            }
        if self._kind == "transcription":
            is_wave = re.search(rb"\r\n\r\nRIFF....WAVEfmt ....\x01\x00", body[:_END_BYTES], re.DOTALL)
            return _heard(len(body) / (_LEAST_WAVE_BYTES_A_SECOND if is_wave else _LEAST_BYTES_A_SECOND))
        tokens = most_tokens(fields, len(body), self._model).tokens
        return {"input_tokens": self._prices.window + len(body) if tokens >= UNKNOWN else tokens}

    def watch(self, chunk: bytes) -> None:
        self._head += chunk[: _END_BYTES - len(self._head)]
        self._tail = (self._tail + chunk[-_END_BYTES:])[-_END_BYTES:]

    def stored_id(self) -> str:
        found = _STORED_ID.search(self._head)
        return found[1].decode(errors="replace") if found else ""

    def used(self, capped: bool) -> Cost:
        named = None if self._prices.known else _NAMED.search(self._tail) or _NAMED.search(self._head)
        if named and (prices := prices_of(named[1].decode(), self._origin)).known:
            self._model, self._prices = named[1].decode(), prices
        usage = _usage_in(self._tail) or _usage_in(self._head)
        counts = counts_in(usage, "openai", "images") if self._kind == "images" else None
        if counts is None and (seconds := count_at(usage, "seconds")):
            counts = _heard(seconds)
        elif counts is None and count_at(usage, *_INPUT_KEYS, "output_tokens"):
            counts = {"input_tokens": count_at(usage, *_INPUT_KEYS), "output_tokens": count_at(usage, "output_tokens")}
            if type(details := usage.get("input_token_details")) is dict:
                counts["input_audio_tokens"] = count_at(details, "audio_tokens")
        if counts is None and self._kind == "transcription" and not capped:
            return self._cost(_heard(self._size / _USUAL_BYTES_A_SECOND), exact=False)
        if counts and self._kind == "images":
            counts.setdefault(
                "output_image_tokens", counts.get("output_tokens", 0) - counts.get("output_text_tokens", 0)
            )
        self.tokens = (counts or self._counts).get("input_tokens", 0)
        return self._cost(counts or self._counts, exact=counts is not None)

    def _cost(self, counts: Counts, *, exact: bool) -> Cost:
        cost = priced(self._prices, self._model, counts, exact=exact)
        cost.amount = bounded(self._flat or cost.amount + self._storage * counts.get("input_tokens", 0))
        return cost


def _fields(body: bytes) -> Json:
    if body.lstrip(b" \t\r\n\xef\xbb\xbf").startswith(b"{"):
        return parse_object(body)
    fields: Json = {}
    for name, value in _FORM_FIELD.findall(body):
        if fields.setdefault(name.decode(), text := value.decode(errors="replace")) != text:
            raise Uninspectable(f"it gives `{name.decode()}` twice")
    return fields


def _heard(duration: float) -> Counts:
    """In each of the units that some model is priced by."""
    seconds = math.ceil(duration)
    tokens = dict.fromkeys(("input_tokens", "input_audio_tokens"), seconds * _HEARD_TOKENS_A_SECOND)
    return tokens | {
        "audio_seconds": seconds,
        "input_audio_seconds": seconds,
        "output_tokens": seconds * _WRITTEN_TOKENS_A_SECOND,
    }


def _hours(cache: Json) -> float:
    """For which Gemini keeps it."""
    try:
        if until := cache.get("expireTime") or cache.get("expire_time"):
            return max((datetime.fromisoformat(until) - datetime.now(UTC)).total_seconds(), 0) / 3600
        return min(max(0.0, float(str(cache.get("ttl") or "3600s").removesuffix("s"))), 1e10) / 3600
    except (TypeError, ValueError):
        raise Uninspectable("`ttl` or `expireTime` is not a time") from None


def _usage_in(end: bytes) -> Json:
    text = end.decode(errors="replace")
    for found in reversed(list(_USAGE.finditer(text))):
        try:
            usage: Json = json.JSONDecoder().raw_decode(text, found.end())[0]
        except ValueError:
            continue
        return usage
    return dict(_BARE_COUNT.findall(text))
