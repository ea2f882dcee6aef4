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
# generate: both stages, and spend. offer: tools are stored for later. retrieve: an earlier reply. harmless: neither.
Kind = Literal["generate", "offer", "retrieve", "harmless", "refused"]

_CHAT, _RESPONSES, _ANTHROPIC, _GEMINI = Chat(), Responses(), Anthropic(), Gemini()
_USUAL: dict[Family, Dialect] = {"openai": _CHAT, "anthropic": _ANTHROPIC, "gemini": _GEMINI}
_ID = r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,255}"
_MODEL = rf"(?:(?:{_ID}/){{0,6}}models|tunedModels)/(?P<model>{_ID})"
_ADDRESS = re.compile(rf"(?:/relay/({NAME}))?((?:/v1(?:beta1?|alpha)?)?(/.*))", re.DOTALL)
_TABLE: list[tuple[str, str, Kind, Family | None, Dialect | None]] = [
    ("POST", "/chat/completions", "generate", "openai", _CHAT),
    ("POST", "/responses(/compact)?", "generate", "openai", _RESPONSES),
    ("POST", "/messages", "generate", "anthropic", _ANTHROPIC),
    ("POST", f"/{_MODEL}:(generateContent|streamGenerateContent)", "generate", "gemini", _GEMINI),
    ("POST", "/openai/chat/completions", "generate", "gemini", _CHAT),
    ("POST", "/responses/input_tokens", "harmless", "openai", None),
    ("GET", f"/responses/{_ID}", "retrieve", "openai", _RESPONSES),
    ("POST", f"/responses/{_ID}/cancel", "retrieve", "openai", _RESPONSES),
    ("POST", f"/conversations(/{_ID}/items)?", "offer", "openai", _RESPONSES),
    ("POST", "/cachedContents", "offer", "gemini", _GEMINI),
    ("DELETE", f"/(responses|conversations)/{_ID}", "harmless", "openai", None),
    ("DELETE", f"/cachedContents/{_ID}", "harmless", "gemini", None),
    ("POST", "/(embeddings|moderations|images/(generations|edits))", "harmless", "openai", None),
    ("POST", "/audio/(speech|transcriptions|translations)", "harmless", "openai", None),
    ("POST", "/messages/count_tokens", "harmless", "anthropic", None),
    ("POST", f"/{_MODEL}:(countTokens|embedContent|batchEmbedContents)", "harmless", "gemini", None),
    ("GET", rf"/models(/{_ID}(:{_ID}){{0,5}}){{0,3}}", "harmless", None, None),
]
_ROUTES = [(method, re.compile(path), kind, family, dialect) for method, path, kind, family, dialect in _TABLE]


class Route(Struct, frozen=True, gc=False):
    kind: Kind
    upstream: str
    family: Family  # says where the provider wants its key
    dialect: Dialect  # at the least, the shape of errors
    path: str = ""  # at the upstream; of plain characters only, so that it reads the same there
    model: str | None = None


def find_route(request: Request) -> Route:
    address = _ADDRESS.fullmatch(request.scope["path"])
    named, path, operation = address.groups() if address else (None, "", "")
    if b"upgrade" not in request.headers or request.headers[b"upgrade"] == b"h2c":
        for method, pattern, kind, family, dialect in _ROUTES:
            if method == request.scope["method"] and (match := pattern.fullmatch(operation)):
                family = family or _apparent_family(request, path)
                model = match.groupdict().get("model")
                return Route(kind, named or family, family, dialect or _USUAL[family], path, model)
    family = _apparent_family(request, path)
    return Route("refused", named or family, family, _USUAL[family])


def _apparent_family(request: Request, path: str) -> Family:
    if b"anthropic-version" in request.headers or path.startswith("/v1/messages"):
        return "anthropic"
    is_gemini = b"x-goog-api-key" in request.headers or path.startswith(("/v1beta", "/v1alpha"))
    return "gemini" if is_gemini else "openai"
