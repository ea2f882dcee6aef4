"""The providers' routes that the relay serves. One that is not listed could carry calls unseen, and is refused."""

import re
from typing import Literal

from msgspec import Struct

from callwall.relay.apis.anthropic import Anthropic
from callwall.relay.apis.chat import Chat
from callwall.relay.apis.gemini import Gemini
from callwall.relay.apis.responses import Responses
from callwall.relay.dialect import Dialect
from callwall.shared_state.providers import NAME
from callwall.web.asgi import Request

PREFIXES = ("/v1/", "/v1beta/", "/v1alpha/", "/relay/")

Family = Literal["openai", "anthropic", "gemini"]
# generate: both stages. offer: tools are stored for later. retrieve: an earlier reply. harmless: neither.
Kind = Literal["generate", "offer", "retrieve", "harmless", "refused"]
# What the provider charges for. A conversation's items are free until a model reads them.
Bills = Literal["model", "embeddings", "images", "speech", "transcription", "cache", "items"]

_CHAT, _RESPONSES, _ANTHROPIC, _GEMINI = Chat(), Responses(), Anthropic(), Gemini()
_USUAL: dict[Family, Dialect] = {"openai": _CHAT, "anthropic": _ANTHROPIC, "gemini": _GEMINI}
_ID = r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,255}"
_STORED = f"(?P<stored>{_ID})"
_MODEL = rf"(?:(?:{_ID}/){{0,6}}models|tunedModels)/(?P<model>{_ID})"
_ADDRESS = re.compile(rf"(?:/relay/({NAME}))?((?:/v1(?:beta1?|alpha)?)?(/.*))", re.DOTALL)
_TABLE: list[tuple[str, str, Kind, Family | None, Dialect | None, Bills | None]] = [
    ("POST", "/chat/completions", "generate", "openai", _CHAT, "model"),
    ("POST", "/responses(/compact)?", "generate", "openai", _RESPONSES, "model"),
    ("POST", "/messages", "generate", "anthropic", _ANTHROPIC, "model"),
    ("POST", f"/{_MODEL}:(generateContent|streamGenerateContent)", "generate", "gemini", _GEMINI, "model"),
    ("POST", "/openai/chat/completions", "generate", "gemini", _CHAT, "model"),
    ("POST", "/responses/input_tokens", "harmless", "openai", None, None),
    ("GET", f"/responses/{_STORED}", "retrieve", "openai", _RESPONSES, None),
    ("POST", f"/responses/{_STORED}/cancel", "retrieve", "openai", _RESPONSES, None),
    ("POST", f"/conversations(/{_STORED}/items)?", "offer", "openai", _RESPONSES, "items"),
    ("POST", "/cachedContents", "offer", "gemini", _GEMINI, "cache"),
    ("DELETE", f"/(responses|conversations)/{_ID}", "harmless", "openai", None, None),
    ("DELETE", f"/cachedContents/{_ID}", "harmless", "gemini", None, None),
    ("POST", "/moderations", "harmless", "openai", None, None),
    ("POST", "/embeddings", "harmless", "openai", None, "embeddings"),
    ("POST", "/images/(generations|edits)", "harmless", "openai", None, "images"),
    ("POST", "/audio/speech", "harmless", "openai", None, "speech"),
    ("POST", "/audio/(transcriptions|translations)", "harmless", "openai", None, "transcription"),
    ("POST", "/messages/count_tokens", "harmless", "anthropic", None, None),
    ("POST", f"/{_MODEL}:countTokens", "harmless", "gemini", None, None),
    ("POST", f"/{_MODEL}:(embedContent|batchEmbedContents)", "harmless", "gemini", None, "embeddings"),
    ("GET", rf"/models(/{_ID}(:{_ID}){{0,5}}){{0,3}}", "harmless", None, None, None),
]
_ROUTES = [
    (method, re.compile(path), kind, family, dialect, bills) for method, path, kind, family, dialect, bills in _TABLE
]


class Route(Struct, frozen=True, gc=False):
    kind: Kind
    upstream: str
    family: Family  # says where the provider wants its key
    dialect: Dialect  # at the least, the shape of errors
    path: str = ""  # at the upstream; of plain characters only, so that it reads the same there
    model: str | None = None
    bills: Bills | None = None
    stored_id: str | None = None  # of the response that is fetched, or the conversation that is added to


def find_route(request: Request) -> Route:
    address = _ADDRESS.fullmatch(request.scope["path"])
    named, path, operation = address.groups() if address else (None, "", "")
    if b"upgrade" not in request.headers or request.headers[b"upgrade"] == b"h2c":
        for method, pattern, kind, family, dialect, bills in _ROUTES:
            if method == request.scope["method"] and (match := pattern.fullmatch(operation)):
                family = family or _apparent_family(request, path)
                model, stored = map(match.groupdict().get, ("model", "stored"))
                return Route(kind, named or family, family, dialect or _USUAL[family], path, model, bills, stored)
    family = _apparent_family(request, path)
    return Route("refused", named or family, family, _USUAL[family])


def _apparent_family(request: Request, path: str) -> Family:
    if b"anthropic-version" in request.headers or path.startswith("/v1/messages"):
        return "anthropic"
    is_gemini = b"x-goog-api-key" in request.headers or path.startswith(("/v1beta", "/v1alpha"))
    return "gemini" if is_gemini else "openai"
