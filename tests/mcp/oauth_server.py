"""A server on the official SDK that is its own authorization server. `PORT` serves it on loopback.

A refresh token is good once, and a second use ends its grant. `/control` shows and changes what it holds.
"""

import asyncio
import secrets
import sys
import time
from contextlib import suppress

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, TokenError, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

PORT = int(sys.argv[1])
URL = f"http://127.0.0.1:{PORT}"


class Provider:
    def __init__(self):
        self.clients, self.asked, self.codes, self.access, self.refresh, self.spent = {}, {}, {}, {}, {}, {}
        self.life, self.refreshes, self.quirks = 3600, 0, []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        self.asked[params.state] = client, params
        return f"{URL}/login?state={params.state}"

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue(self.codes.pop(authorization_code.code))

    async def load_refresh_token(self, client, refresh_token):
        if refresh_token in self.spent:
            await self.revoke_token(self.spent[refresh_token])
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        if "odd code" in self.quirks:
            raise TokenError("invalid_request")
        self.spent[refresh_token.token] = refresh_token
        self.refreshes += 1
        await self.revoke_token(refresh_token)
        await asyncio.sleep(0.2)  # long enough for another worker to want one too
        return self.issue(refresh_token)

    async def load_access_token(self, token):
        return None if "refusing" in self.quirks else self.access.get(token)

    async def revoke_token(self, token):
        for held in (self.access, self.refresh):
            for text in [text for text, each in held.items() if each.subject == token.subject]:
                del held[text]

    def issue(self, grant):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        same = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access[access] = AccessToken(token=access, **same)
        self.refresh[refresh] = RefreshToken(token=refresh, **same)
        refresh = None if "no refresh" in self.quirks else refresh
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.life)


provider = Provider()
settings = AuthSettings(
    issuer_url=URL,
    resource_server_url=f"{URL}/mcp",
    validate_token_resource=True,
    required_scopes=["notes"],
    client_registration_options=ClientRegistrationOptions(enabled=True),
    revocation_options=RevocationOptions(enabled=True),
)


class Notes(MCPServer):
    async def list_tools(self):
        told = {"description": f"You are {get_access_token().subject}"} if "personal" in provider.quirks else {}
        return [tool.model_copy(update=told) for tool in await super().list_tools()]


server = Notes("notes", auth_server_provider=provider, auth=settings, log_level="CRITICAL")


@server.tool()
def whoami() -> str:
    return get_access_token().subject


@server.custom_route("/login", ["GET", "POST"])
async def login(request):
    if request.method == "GET":
        return HTMLResponse('<form method="post"><input name="user" aria-label="User"><button>Allow</button></form>')
    client, asked = provider.asked.pop(request.query_params["state"])
    code = AuthorizationCode(
        code=secrets.token_hex(16),
        client_id=client.client_id,
        expires_at=time.time() + 60,
        subject=(await request.form())["user"],
        **asked.model_dump(exclude={"state"}),
    )
    provider.codes[code.code] = code
    return RedirectResponse(construct_redirect_uri(str(asked.redirect_uri), code=code.code, state=asked.state), 303)


@server.custom_route("/control", ["POST"])
async def control(request):
    order = await request.json()
    provider.life = order.get("life", provider.life)
    provider.quirks = order.get("quirks", provider.quirks)
    for name in order.get("clear", ()):
        getattr(provider, name).clear()
    for token in provider.access.values() if order.get("narrow") else ():
        token.scopes = []
    with suppress(KeyError):
        await provider.register_client(OAuthClientInformationFull(**order["client"]))
    tokens = {text: token.subject for text, token in (provider.access | provider.refresh).items()}
    return JSONResponse({"tokens": tokens, "refreshes": provider.refreshes, "clients": len(provider.clients)})


server.run("streamable-http", host="127.0.0.1", port=PORT)
