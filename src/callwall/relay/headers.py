"""Which headers cross the relay. The agent key never goes to a provider, and the provider's never comes back."""

import re
from urllib.parse import parse_qsl, quote, unquote, urlencode

from aiohttp import ClientResponse

from callwall.ids import AGENT_KEY, USER_TOKEN
from callwall.relay.fields import Uninspectable
from callwall.relay.identities import Identity, missing_extra
from callwall.relay.providers import Provider, variable_prefix
from callwall.relay.routes import Route
from callwall.shared_state.providers import BUILT_IN
from callwall.web.asgi import HttpError, Request
from callwall.web.credentials import Credential

_OF_ONE_CONNECTION = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding"
    b" upgrade http2-settings content-length".split()
)
_KEY_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key")
_ACCESS_KEY = re.compile(r"\S+ +Credential=([^/]*)/")
_KEY_PARAMETERS = ("key", "access_token")
# The overrides would make a provider run another route than the one that was judged.
_NOT_SENT = _OF_ONE_CONNECTION | frozenset(
    b"host accept-encoding expect cookie origin referer forwarded x-real-ip"
    b" x-http-method x-http-method-override x-method-override x-original-url x-rewrite-url".split()
)
_NOT_RETURNED = _OF_ONE_CONNECTION | frozenset(
    b"content-encoding set-cookie location alt-svc strict-transport-security date server etag".split()
)
_TOKENS = ("eyJ", "ya29.")  # how Microsoft Entra's and Google's access tokens begin
_CLOUD = re.compile(
    r"https://(bedrock-\w+\.[\w-]+\.(amazonaws\.com|api\.aws)|[\w-]*aiplatform\.googleapis\.com"
    r"|[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com)(/|$)"
)
_BEARERS = ("openai", "bedrock", "ollama")
_SESSION_HEADERS = (b"x-claude-code-session-id", b"session_id", b"session-id", b"x-session-id", b"conversation_id")
_PLAIN_CHARSETS = ("", "utf-8", "utf8", "us-ascii", "iso-8859-1")
# A reply shares the console's origin, so a browser must not run it.
_INERT = [(b"content-security-policy", b"sandbox"), (b"x-content-type-options", b"nosniff")]


def agent_key(request: Request) -> str | None:
    """From the firewall's own header, or from wherever an SDK puts a provider's key."""
    if given := request.header(b"x-callwall-key"):
        return given.strip()
    keys = [_key_in(value) for name in _KEY_HEADERS if (value := request.header(name))]
    if request.scope["query_string"] and (in_query := request.query("key")):
        keys.append(in_query)
    return next((key for key in keys if key.startswith(AGENT_KEY)), keys[0] if keys else None)


def session_id(request: Request) -> str | None:
    return next((request.header(name) for name in _SESSION_HEADERS if request.headers.get(name)), None)


def _key_in(value: str) -> str:
    """AWS's SDKs sign, and name their access key. The signature is for the relay's address, and proves nothing more."""
    signed = _ACCESS_KEY.match(value) if value.startswith("AWS4-") else None
    return signed[1] if signed else value.rpartition(" ")[2]


def _is_ours(value: str) -> bool:
    return value.rpartition(" ")[2].startswith((AGENT_KEY, USER_TOKEN))


def _is_key(value: str) -> bool:
    return value[:5] not in ("", "AWS4-") and not _is_ours(value)


def _parameters(request: Request) -> list[tuple[str, str, str]]:
    """Each as it came, and its name and value."""
    if not (query := request.scope["query_string"]):
        return []
    parts = ((each, each.partition("=")) for each in query.decode(errors="replace").split("&") if each)
    return [(each, unquote(name), unquote(value)) for each, (name, _, value) in parts]


def brings_own_key(request: Request) -> bool:
    """For the provider, so that the relay adds none."""
    if b"x-callwall-key" not in request.headers:
        return False
    given = (raw.decode(errors="replace") for name, raw in request.scope["headers"] if name in _KEY_HEADERS)
    in_query = (value for _, name, value in _parameters(request) if name in _KEY_PARAMETERS)
    return any(map(_is_key, given)) or not all(map(_is_ours, in_query))


def outbound(request: Request, route: Route, provider: Provider) -> tuple[list[tuple[str, str]], str, Identity | None]:
    """The headers and the query for the provider, and the identity whose headers are yet to be added."""
    if route.family == "bedrock" and (missing := missing_extra("aws")):
        raise HttpError(501, "missing_extra", f"Bedrock {missing}")
    own_keys_pass = b"x-callwall-key" in request.headers
    has_own_key = brings_own_key(request)
    headers = [("accept-encoding", "identity")]
    for name, raw in request.scope["headers"]:
        if name in _NOT_SENT or name.startswith((b"x-callwall-", b"x-forwarded-", b"x-amz-")):
            continue
        value = raw.decode(errors="replace")
        if _is_ours(value) or (name in _KEY_HEADERS and (not own_keys_pass or not _is_key(value))):
            continue
        headers.append((name.decode(), value))
    parameters = []
    for parameter, name, value in _parameters(request):
        if _is_ours(value) or name == "$httpMethod" or (name in _KEY_PARAMETERS and not own_keys_pass):
            continue
        parameters.append(parameter)
    if provider.identity and not has_own_key:
        # In the one spelling that AWS signs. Its error for a signature that does not match quotes the session token.
        return headers, urlencode(parse_qsl("&".join(parameters), True), quote_via=quote), provider.identity
    if provider.credential and not has_own_key:
        headers.append(_presented(route, provider.credential).header_for(provider.base))
    elif not has_own_key and provider.key_withheld:
        message = (
            f"This workspace has no key for `{provider.name}`: store one in the console, or keep your own key and send"
            " the agent key as X-Callwall-Key. The operator can share the server's with `serve --share-keys-with`."
        )
        raise HttpError(401, "no_provider_key", message)
    elif not has_own_key and (provider.base in BUILT_IN.values() or _CLOUD.match(provider.base)):
        prefix = variable_prefix(provider.name)
        variables = f"{prefix}_API_KEY" + ("" if provider.base in BUILT_IN.values() else f" or {prefix}_IDENTITY")
        message = (
            f"The firewall has no key for `{provider.name}`: set {variables} for the server (to the provider's key,"
            " not an agent key), store one in the console, or keep your own key and send the agent key as"
            " X-Callwall-Key."
        )
        raise HttpError(401, "no_provider_key", message)
    return headers, "&".join(parameters), None


def _presented(route: Route, credential: Credential) -> Credential:
    is_token = credential.value.startswith(_TOKENS)
    if route.mount == "azure" and not is_token:
        return credential.in_header("api-key")
    if (
        (is_token and route.mount)
        or route.family in _BEARERS
        or route.path.endswith(("/chat/completions", "awPredict"))
    ):
        return credential.in_header("authorization", "Bearer")
    return credential.in_header("x-api-key" if route.family == "anthropic" else "x-goog-api-key")


def returned(response: ClientResponse) -> list[tuple[bytes, bytes]]:
    folded = ((name.lower(), value) for name, value in response.raw_headers)
    return [(name, value) for name, value in folded if name not in _NOT_RETURNED] + _INERT


def require_plain_text(response: ClientResponse) -> None:
    """Clients that honour another character set would read other calls from the same bytes."""
    kind = response.headers.get("content-type", "").lower()
    if "charset" in kind and "charset=utf-8" not in kind and (response.charset or "").lower() not in _PLAIN_CHARSETS:
        raise Uninspectable("its character set is not UTF-8")
