"""The providers' routes that the relay serves. One that is not listed could carry calls unseen, and is refused.

A path is a mount, which says whose service it is, and an operation, which is the same under every mount.
"""

import re
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from callwall.relay.apis.anthropic import Anthropic
from callwall.relay.apis.bedrock import Converse, InvokedChat, InvokedClaude, InvokedNova
from callwall.relay.apis.chat import Chat
from callwall.relay.apis.gemini import Gemini
from callwall.relay.apis.listings import Listing
from callwall.relay.apis.ollama import Ollama
from callwall.relay.apis.responses import Responses
from callwall.relay.dialect import Dialect
from callwall.shared_state.providers import NAME
from callwall.web.asgi import Request

PREFIXES = ("/v1/", "/v1beta/", "/v1alpha/", "/upload/", "/relay/")

Family = Literal["openai", "anthropic", "gemini", "bedrock", "ollama"]
# azure: its older paths, which take a key in a header of their own. hosted: the paths that several clouds share.
Mount = Literal["azure", "hosted", "vertex"]
# generate: both stages. offer: tools are stored for later. retrieve: an earlier reply. list: stored items.
Kind = Literal["generate", "offer", "retrieve", "list", "harmless", "refused"]
# What the provider charges for. A conversation's items are free until a model reads them.
Bills = Literal["model", "embeddings", "images", "speech", "transcription", "cache", "items"]

_CHAT, _RESPONSES, _ANTHROPIC, _GEMINI = Chat(), Responses(), Anthropic(), Gemini()
_CONVERSE, _OLLAMA, _LISTING = Converse(), Ollama(), Listing()
_PROMPTED, _CLAUDE, _NOVA = Converse(stored_prompt=True), InvokedClaude(), InvokedNova()
_USUAL: dict[Family, Dialect] = {
    "openai": _CHAT,
    "anthropic": _ANTHROPIC,
    "gemini": _GEMINI,
    "bedrock": _CONVERSE,
    "ollama": _OLLAMA,
}
_ID = r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,255}"
_STORED = f"(?P<stored>{_ID})"
_MODEL = rf"(?:(?:{_ID}/){{0,6}}models|tunedModels|endpoints)/(?P<model>{_ID})"
_RAW_PREDICT = f"models/(?P<model>{_ID}):(rawPredict|streamRawPredict)"
_EMBEDDER = f"(?=[a-z-]{{0,40}}embedding)(?P<model>{_ID})"
_AWS_ID = r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,255}"
_ARN = r"arn:aws[a-z-]{0,20}:[a-z]{1,20}:[a-z0-9-]{0,30}:[0-9]{0,12}:"
_INVOKE = "invoke(-with-response-stream)?"


def _bedrock(model: str = "", operation: str = _INVOKE, *, arn: str = "") -> str:
    """For the ids that begin with `model`, after any region, and for their ARNs. Or for those kinds of `arn` only."""
    resource = f"{_ARN}(?:{arn})/" if arn else f"(?:{_ARN}[a-z-]{{1,40}}/)?"
    start = rf"(?:[a-z-]{{2,10}}\.)?(?={model})" if model else ""
    return f"/model/(?P<model>{resource}{start}{_AWS_ID}(?:/[a-z0-9]{{12}})?)/{operation}"


_ADDRESS = re.compile(
    rf"(?:/relay/({NAME}))?((?:(?P<hosted>/(?:openai|anthropic)/v1)"
    rf"|(?P<azure>/openai(?!/chat/)(?:/deployments/({_ID}))?)"
    rf"|(?:/v1(?:beta1?|alpha)?)?(?P<vertex>/projects/{_ID}/locations/{_ID}(?:/endpoints/{_ID}|/publishers/openai/v1)?)?"
    r")(/.*))",
    re.DOTALL,
)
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
    ("GET", f"/conversations/{_STORED}/items(/{_ID})?", "list", "openai", _LISTING, None),
    ("GET", f"/responses/{_ID}/input_items", "list", "openai", _LISTING, None),
    ("GET POST DELETE", f"/conversations/{_ID}", "harmless", "openai", None, None),
    ("DELETE", f"/responses/{_ID}|/conversations/{_ID}/items/{_ID}", "harmless", "openai", None, None),
    ("POST", "/cachedContents", "offer", "gemini", _GEMINI, "cache"),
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
    ("GET POST", f"(/containers/{_ID})?/files", "harmless", None, None, None),
    ("GET DELETE", f"(/containers/{_ID})?/files/{_ID}(/content)?", "harmless", None, None, None),
    ("POST", f"/uploads(/{_ID}/(parts|complete|cancel))?", "harmless", "openai", None, None),
    ("POST", "/upload/v1(beta|alpha)?/files", "harmless", "gemini", None, None),
    # Vertex
    ("POST", "/publishers/anthropic/models/count-tokens:rawPredict", "harmless", "anthropic", None, None),
    ("POST", f"/publishers/anthropic/{_RAW_PREDICT}", "generate", "anthropic", None, "model"),
    ("POST", f"/publishers/mistralai/{_RAW_PREDICT}", "generate", "openai", None, "model"),
    ("POST", f"/publishers/google/models/{_EMBEDDER}:predict", "harmless", "gemini", None, "embeddings"),
    # Bedrock. An application's inference profile or a provisioned model does not name its family: Claude is tried.
    ("POST", _bedrock("", "converse(-stream)?", arn="prompt"), "generate", "bedrock", _PROMPTED, "model"),
    ("POST", _bedrock("", "converse(-stream)?"), "generate", "bedrock", None, "model"),
    ("POST", _bedrock(r"anthropic\."), "generate", "bedrock", _CLAUDE, "model"),
    ("POST", _bedrock(r"amazon\.nova-([0-9]-)?(micro|lite|pro|premier)"), "generate", "bedrock", _NOVA, "model"),
    ("POST", _bedrock(r"openai\."), "generate", "bedrock", InvokedChat(), "model"),
    ("POST", _bedrock(r"(amazon\.titan-|cohere\.)embed", "invoke"), "harmless", "bedrock", None, "embeddings"),
    ("POST", _bedrock(arn="application-inference-profile|provisioned-model"), "generate", "bedrock", _CLAUDE, "model"),
    ("POST", _bedrock("", "count-tokens"), "harmless", "bedrock", None, None),
    # Ollama
    ("POST", "/api/(chat|generate)", "generate", "ollama", None, "model"),
    ("POST", "/api/embed(dings)?", "harmless", "ollama", None, "embeddings"),
    ("GET", "/api/(tags|ps|version)", "harmless", "ollama", None, None),
    ("POST", "/api/show", "harmless", "ollama", None, None),
]
_ROUTES = [
    (methods.split(), re.compile(path), kind, family, dialect, bills)
    for methods, path, kind, family, dialect, bills in _TABLE
]
_REFUSED = (
    "The firewall does not relay this route or upgrade, because it could not inspect the tool calls in it."
    " It relays Chat Completions, Responses, Messages, generateContent, Converse and Ollama's chat, over HTTP."
)
_UNKNOWN_FAMILY = (
    "The firewall cannot inspect the tool calls of this model family in InvokeModel."
    " It reads those of Claude, Nova and OpenAI there, and those of every model in Converse."
)


class Route(Struct, frozen=True, gc=False):
    kind: Kind
    upstream: str
    family: Family  # with the mount, says where the provider wants its key
    dialect: Dialect  # at the least, the shape of errors
    path: str = ""  # at the upstream; of plain characters only, so that it reads the same there
    model: str | None = None
    bills: Bills | None = None
    stored_id: str | None = None  # of the response that is fetched, or the conversation that is read or added to
    mount: Mount | None = None
    why_refused: str = _REFUSED


def find_route(request: Request) -> Route:
    address = _ADDRESS.fullmatch(request.scope["path"])
    named, path, hosted, azure, deployment, vertex, operation = address.groups() if address else [""] * 7
    mount: Mount | None = "hosted" if hosted else "azure" if azure else "vertex" if vertex else None
    if b"upgrade" not in request.headers or request.headers[b"upgrade"] == b"h2c":
        method = request.scope["method"]
        for methods, pattern, kind, family, dialect, bills in _ROUTES:
            if method in methods and (match := pattern.fullmatch(operation)):
                family = family or _apparent_family(request, path)
                model, stored = map(match.groupdict().get, ("model", "stored")) if match.lastindex else (None, None)
                if family == "bedrock" and model:
                    path = path.replace(f"/model/{model}", f"/model/{quote(model, safe='')}", 1)
                dialect = dialect or _USUAL[family]
                return Route(kind, named or family, family, dialect, path, deployment or model, bills, stored, mount)
    family = _apparent_family(request, path)
    why = _UNKNOWN_FAMILY if family == "bedrock" and re.search(f"/{_INVOKE}$", path) else _REFUSED
    if re.search("/v1/v1(beta)?/", request.scope["path"]):
        why = "The path has its version twice: this client's base URL takes no /v1."
    return Route("refused", named or family, family, _USUAL[family], why_refused=why)


def _apparent_family(request: Request, path: str) -> Family:
    if path.startswith("/model/") or request.headers.get(b"authorization", b"").startswith(b"AWS4-"):
        return "bedrock"
    if path.startswith("/api/"):
        return "ollama"
    if b"anthropic-version" in request.headers or path.startswith("/v1/messages"):
        return "anthropic"
    is_gemini = b"x-goog-api-key" in request.headers or path.startswith(("/v1beta", "/v1alpha"))
    return "gemini" if is_gemini else "openai"
