"""The scripted provider as Azure, Vertex, Bedrock and Ollama. It checks each one's credential, and issues tokens."""

import hmac
import json
import re
import time
from functools import reduce
from hashlib import sha256
from urllib.parse import parse_qs, parse_qsl, quote

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import cloud_wire
from tests.support.model_provider import Provider, Raw
from tests.support.model_wire import Thought

AWS_SECRETS = {"server-key": "server-secret", "stored-key": "stored-secret"}
REGION = "eu-west-1"
JSON = {"content-type": "application/json"}
FRAMES = {"content-type": "application/vnd.amazon.eventstream"}
_SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def as_json(value, status=200):
    return Raw([json.dumps(value).encode()], status, JSON)


def signer_of(request):
    """The access key whose signature it has, by AWS's published steps and with none of botocore."""
    if not (signed := _SIGNED.fullmatch(request.headers.get("authorization", ""))):
        return None
    key, scope, names, signature = signed.groups()
    date, (path, _, query) = request.headers["x-amz-date"], request.path.partition("?")
    required = {"host", *(name for name in request.headers if name.startswith("x-amz-"))}
    if scope != f"{date[:8]}/{REGION}/bedrock/aws4_request" or not required <= set(names.split(";")):
        return None
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    query = "&".join(
        sorted(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in parse_qsl(query, True))
    )
    parts = request.method, quote(path, safe="/~"), query, headers, names, sha256(request.body).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", date, scope, sha256("\n".join(parts).encode()).hexdigest()])
    secret = f"AWS4{AWS_SECRETS.get(key)}".encode()
    expected = reduce(lambda key, step: hmac.digest(key, step.encode(), "sha256"), [*scope.split("/"), text], secret)
    return key if expected.hex() == signature else None


class Clouds(Provider):
    def __init__(self, url):
        super().__init__(url)
        self._rsa = rsa.generate_private_key(65537, 2048)
        self.issued = []

    def reset(self):
        super().reset()
        self.sent = []
        self.token_seconds = 3600

    def google_key(self, account):
        pem = self._rsa.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        fields = {"client_email": f"{account}@example.com", "private_key": pem.decode(), "project_id": "shop"}
        return json.dumps({"type": "service_account", **fields, "token_uri": f"{self.url}/token"}, indent=2)

    def answer(self, request):
        if request.path == "/token":
            [assertion] = parse_qs(request.body.decode())["assertion"]
            claims = jwt.decode(assertion, self._rsa.public_key(), ["RS256"], options={"verify_aud": False})
            known = claims["scope"].endswith("/cloud-platform") and not claims["iss"].startswith("deleted")
            return self._issue("ya29.") if known else as_json({"error": "invalid_grant"}, 400)
        if request.path.startswith("/managed-identity?") and request.headers["x-identity-header"] == "for-identity":
            assert "cognitiveservices.azure.com" in request.path
            return self._issue("eyJ")
        if not self._is_known(request):
            return as_json({"message": "who are you?", "error": "who are you?"}, 403)
        answer = self._answer(request)
        self.sent.append(b"".join(part for part in answer.chunks if isinstance(part, bytes)))
        return answer

    def _issue(self, prefix):
        self.issued.append(f"{prefix}{len(self.issued)}")
        expiry = {"expires_in": self.token_seconds, "expires_on": str(int(time.time()) + self.token_seconds)}
        return as_json({"access_token": self.issued[-1], "token_type": "Bearer", **expiry})

    def _is_known(self, request):
        assert "cwk_" not in str(request)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.path.startswith("/model/"):
            return signer_of(request) or bearer == "bedrock-api-key"
        if "/projects/" in request.path:
            return bearer in self.issued
        if request.path.startswith(("/openai/v1/", "/anthropic/v1/")):
            return (
                signer_of(request) or bearer in self.issued or "for-azure" in (bearer, request.headers.get("x-api-key"))
            )
        if request.path.startswith("/openai/"):
            return request.headers.get("api-key") == "for-azure" or bearer in self.issued
        return not bearer

    def _answer(self, request):
        path = request.path
        form = "converse" if "/converse" in path else "nova" if "nova" in path else path == "/api/chat" and "ollama"
        if not form or (self.turns and isinstance(self.turns[0], Raw)):
            answer = super().answer(request)
            is_framed = path.endswith("-stream") and answer.headers["content-type"] == "text/event-stream"
            return Raw(cloud_wire.chunks_of(answer.chunks), 200, FRAMES) if is_framed else answer
        self.received.append(request)
        if fault := (_ollama_fault if form == "ollama" else _converse_fault)(request.json):
            return as_json({"message": fault, "error": fault}, 400)
        script, more = self.turns.popleft() if self.turns else ["Done."], {"tokens": self.tokens}
        if path.endswith("-stream") or (form == "ollama" and request.json.get("stream") is not False):
            return Raw(cloud_wire.events(form, *script, turn=len(self.received), **more), 200, FRAMES)
        return Raw([cloud_wire.whole(form, *script, turn=len(self.received), **more)], 200, JSON)


def _ollama_fault(body):
    calls = sum(len(message.get("tool_calls") or ()) for message in body["messages"])
    return calls != sum(message["role"] == "tool" for message in body["messages"]) and "a call has no result"


def _converse_fault(body):
    turns = [message["content"] for message in body["messages"]]
    for blocks, following in zip(turns, [*turns[1:], []], strict=True):
        calls = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        if calls != [block["toolResult"]["toolUseId"] for block in following if "toolResult" in block]:
            return "calls and results do not match"
        if calls and ("toolUse" not in blocks[-1] or "toolConfig" not in body):
            return "text between a call and its result, or calls with no toolConfig"
        if not blocks or any(not block.get("text", "x").strip() for block in blocks):
            return "a blank message or text"
        for number, block in enumerate(blocks):
            thought = block.get("reasoningContent", {}).get("reasoningText")
            if thought and (number or thought["signature"] != Thought(thought["text"]).signature):
                return "reasoning cannot be modified"
    return body.get("toolConfig", {}).get("tools") == [] and "an empty list of tools"
