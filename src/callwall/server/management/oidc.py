"""Sign-in through an OpenID Connect provider: the code flow with PKCE, for users whom an admin has added."""

import hmac
import logging
from collections.abc import Mapping
from typing import Any

import msgspec
from litestar import Request, Response, get
from litestar.di import NamedDependency
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromQuery
from litestar.response import Redirect
from msgspec import Struct

from callwall.admin.errors import NotSignedIn
from callwall.admin.identity import sign_in
from callwall.errors import UserError
from callwall.ids import SECOND
from callwall.server.management.browser import address_of, cookie_name, local_path, set_cookie, set_session
from callwall.server.management.site import OidcSettings, Site
from callwall.store import Store, now

_START, _CALLBACK, _FAILED = "/sign-in/oidc", "/sign-in/oidc/callback", "/sign-in?failed=oidc"
_FLOW_SECONDS = 600
_PROVIDER_SECONDS = 10
_MAX_REMEMBERED = 1000  # a cookie holds 4 KB
_PURPOSE = "oidc"
_log = logging.getLogger("callwall.oidc")


class _Flow(Struct):
    """Kept, encrypted, in the browser that began it, so that any worker can finish it."""

    state: str
    nonce: str
    code_verifier: str
    destination: str
    workspace: str
    expires_at: int


def oidc_routes(site: Site) -> list[HTTPRouteHandler]:
    if site.oidc is None:
        return []
    provider = _Provider(site.oidc, site.url + _CALLBACK)

    @get(_START, sync_to_thread=True, status_code=303)
    def start(
        store: NamedDependency[Store], next: FromQuery[str] = "/", workspace: FromQuery[str] = ""
    ) -> Response[Any]:
        try:
            url, flow = provider.begin(local_path(next[:_MAX_REMEMBERED]), workspace[:_MAX_REMEMBERED])
        except provider.failures as error:
            return _failed(error)
        response = Redirect(url, status_code=303)
        set_cookie(response, site, _PURPOSE, store.encrypt(msgspec.json.encode(flow), _PURPOSE), _FLOW_SECONDS)
        return response

    @get(_CALLBACK, sync_to_thread=True, status_code=303)
    def finish(request: Request[Any, Any, Any], store: NamedDependency[Store]) -> Response[Any]:
        try:
            flow = _flow_of(store, request.cookies.get(cookie_name(site, _PURPOSE)))
            name, subject = provider.identify(flow, request.query_params)
            response = Redirect(flow.destination, status_code=303)
            set_session(
                response, site, sign_in.with_identity(store, name, subject, flow.workspace, address_of(request))
            )
        except provider.failures as error:
            response = _failed(error)
        set_cookie(response, site, _PURPOSE, "", 0)
        return response

    return [start, finish]


def _flow_of(store: Store, cookie: str | None) -> _Flow:
    flow = msgspec.json.decode(store.decrypt(cookie, _PURPOSE), type=_Flow) if cookie else None
    if flow is None or flow.expires_at < now():
        raise NotSignedIn("this browser began no sign-in in the last ten minutes")
    return flow


def _failed(error: Exception) -> Redirect:
    _log.warning("a sign-in through OIDC failed: %r", error)
    return Redirect(_FAILED, status_code=303)


def _entra_name(claims: Mapping[str, Any]) -> str:
    """Microsoft Entra ID lets anyone's `email` be anything, and sends no `email_verified`.

    A member's sign-in name is given by the tenant's admins, in a domain that it has verified. A guest's is not.
    """
    if claims.get("xms_edov") in (True, "true", "1"):  # the address is in a domain that its tenant has verified
        name = claims.get("email")
    elif claims.get("idp", claims["iss"]) != claims["iss"] or claims.get("acct") in (1, "1"):
        raise NotSignedIn("a guest of the tenant needs the optional claims `email` and `xms_edov` in the ID token")
    else:
        name = claims.get("preferred_username") or claims.get("upn")
    if not isinstance(name, str):
        raise NotSignedIn("Entra ID gave no sign-in name; CALLWALL_OIDC_NAME_CLAIM names the claim to use")
    return name


class _Provider:
    def __init__(self, settings: OidcSettings, callback_url: str) -> None:
        import httpx2
        from authlib.common.errors import AuthlibBaseError
        from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
        from authlib.integrations.httpx_client import OAuth2Client
        from joserfc.errors import JoseError

        from callwall.outbound.transport import client_options

        # The last three are how Authlib meets a provider whose answers lack a part.
        self.failures = (AuthlibBaseError, JoseError, httpx2.HTTPError, UserError, ValueError, KeyError, RuntimeError)
        self._settings, self._callback_url = settings, callback_url
        client_class = type("Client", (OAuth2Mixin, OpenIDMixin, BaseApp), {"client_cls": OAuth2Client})
        self._client = client_class(
            FrameworkIntegration("callwall"),
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": "openid email profile",
                "code_challenge_method": "S256",
                **client_options(_PROVIDER_SECONDS),
            },
        )

    def begin(self, destination: str, workspace: str) -> tuple[str, _Flow]:
        made = self._client.create_authorization_url(self._callback_url)
        expires_at = now() + _FLOW_SECONDS * SECOND
        return made["url"], _Flow(
            made["state"], made["nonce"], made["code_verifier"], destination, workspace, expires_at
        )

    def identify(self, flow: _Flow, answer: Mapping[str, Any]) -> tuple[str, str]:
        """The user's name, and the provider's lasting id for them."""
        if not hmac.compare_digest(answer.get("state", "").encode(), flow.state.encode()):
            raise NotSignedIn("the provider's answer belongs to another sign-in")
        if "code" not in answer:
            raise NotSignedIn(f"the provider refused: {answer.get('error', '')[:100]}")
        token = self._client.fetch_access_token(
            self._callback_url, code=answer["code"], code_verifier=flow.code_verifier
        )
        audience = {"aud": {"essential": True, "values": [self._settings.client_id]}}
        claims = self._client.parse_id_token(token, flow.nonce, claims_options=audience)
        if claims is None:
            raise NotSignedIn("the provider sent no ID token")
        subject, claim = f"{claims['iss']} {claims['sub']}", self._settings.name_claim
        if claim == "email" and "email_verified" not in claims and {"tid", "oid"} <= claims.keys():
            return _entra_name(claims), subject
        lacking = claim not in claims or (claim == "email" and "email_verified" not in claims)
        if lacking and "userinfo_endpoint" in self._client.server_metadata:
            claims = self._client.userinfo(token={**token, "userinfo": claims})
        if not isinstance(claims.get(claim), str):
            raise NotSignedIn(f"the provider gave no `{claim}`; CALLWALL_OIDC_NAME_CLAIM names the claim to use")
        if claim == "email" and claims.get("email_verified") not in (True, "true"):
            raise NotSignedIn("the provider does not say that it has verified this e-mail address")
        return claims[claim], subject
