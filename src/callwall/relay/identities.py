"""Who the server is to a cloud that takes no fixed key: each request is signed, or gets a token that soon expires.

Each cloud's own library does that, with a stored key or else with what the machine has, such as a role. They are
extras, and they block, so they are imported on first use and asked in a thread.
"""

import asyncio
import logging
import os
import re
import time
from abc import ABC, abstractmethod
from datetime import UTC
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from typing import Any, ClassVar

from msgspec import structs
from yarl import URL

from callwall.relay.dialect import Problem
from callwall.relay.fields import LARGE_BODY
from callwall.web.client import CONNECT_SECONDS
from callwall.web.cloud_keys import AwsKey, AzureKey, CloudKey, GoogleKey
from callwall.web.credentials import Credential

_MARGIN_SECONDS = 120  # before a token expires; the libraries renew theirs sooner than that
_AWS_REREAD_SECONDS = 60  # botocore renews temporary keys ten minutes before they expire
_AWS_REGION = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-[0-9]+)\.")
_MODULES = {"aws": "botocore", "azure": "azure.identity", "google": "google.auth"}

_log = logging.getLogger("callwall.relay")


@cache
def missing_extra(cloud: str) -> str | None:
    try:
        if find_spec(_MODULES[cloud]):
            return None
    except ModuleNotFoundError:
        pass
    return f"needs an extra on the server: pip install 'callwall[{cloud}]'"


class Identity(ABC):
    """For one upstream. Requests that find it expired share one renewal."""

    cloud: ClassVar[str]

    def __init__(self, base: str, key: Any) -> None:
        self._base, self._key = base, key
        self._source: Any = None  # the library's own object
        self._secret: Any = None
        self._until = 0.0
        self._renewal: asyncio.Future[None] | None = None

    @abstractmethod
    def _renew(self) -> None:
        """Sets `_secret` and `_until`."""

    async def _current(self) -> Any:
        if time.time() >= self._until:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.ensure_future(asyncio.to_thread(self._try_renewal))
            await asyncio.shield(self._renewal)
        return self._secret

    def _try_renewal(self) -> None:
        if fault := missing_extra(self.cloud):
            raise Problem(501, "missing_extra", f"This upstream's credential {fault}")
        try:
            self._renew()
        except Exception as error:  # each library has many of its own
            _log.warning("signing in to %s for %s failed: %r", self.cloud, self._base, error)
            message = f"The firewall could not sign in to {self.cloud} ({type(error).__name__}); its log has the cause."
            raise Problem(502, "provider_sign_in_failed", message) from None

    async def headers(self, method: str, url: URL, body: bytes) -> list[tuple[str, str]]:
        return [Credential.bearer(self._base, await self._current()).header_for(self._base)]


class Aws(Identity):
    cloud = "aws"

    def _renew(self) -> None:
        from botocore.credentials import Credentials
        from botocore.exceptions import NoCredentialsError
        from botocore.session import get_session

        if self._source is None:
            self._source = Credentials(*structs.astuple(self._key)) if self._key else get_session().get_credentials()
        if self._source is None:
            raise NoCredentialsError
        self._secret, self._until = self._source.get_frozen_credentials(), time.time() + _AWS_REREAD_SECONDS

    async def headers(self, method: str, url: URL, body: bytes) -> list[tuple[str, str]]:
        keys, host = await self._current(), url.host or ""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        named = _AWS_REGION.search(host)
        region = named[1] if named else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not region:
            message = "The upstream's host names no AWS region to sign for: set AWS_REGION for the server."
            raise Problem(401, "no_provider_key", message)
        signer = SigV4Auth(keys, "bedrock-mantle" if "bedrock-mantle" in host else "bedrock", region)
        request = AWSRequest(method, str(url), data=body)
        if len(body) > LARGE_BODY:
            await asyncio.to_thread(signer.add_auth, request)
        else:
            signer.add_auth(request)
        return list(request.headers.items())


class Google(Identity):
    cloud = "google"

    def _renew(self) -> None:
        import google.auth
        from google.auth.transport.requests import Request
        from google.oauth2.service_account import Credentials

        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        if self._source is None and self._key:
            read: Any = Credentials.from_service_account_info
            self._source = read(structs.asdict(self._key), scopes=scopes)
        elif self._source is None:
            self._source, _ = google.auth.default(scopes)
        self._source.refresh(partial(Request(), timeout=CONNECT_SECONDS))
        expiry = self._source.expiry
        self._secret = self._source.token
        self._until = expiry.replace(tzinfo=UTC).timestamp() - _MARGIN_SECONDS if expiry else 0


class Azure(Identity):
    cloud = "azure"

    def _renew(self) -> None:
        from azure.identity import ClientSecretCredential, DefaultAzureCredential

        if self._source is None and self._key:
            self._source = ClientSecretCredential(*structs.astuple(self._key), disable_instance_discovery=True)
        elif self._source is None:
            self._source = DefaultAzureCredential()
        token = self._source.get_token("https://cognitiveservices.azure.com/.default")
        self._secret, self._until = token.token, token.expires_on - _MARGIN_SECONDS


IDENTITIES: dict[str, type[Identity]] = {"aws": Aws, "azure": Azure, "google": Google}
_BY_KEY: dict[type[CloudKey], type[Identity]] = {AwsKey: Aws, AzureKey: Azure, GoogleKey: Google}


@lru_cache(256)  # so that a token outlives a change to the workspace's configuration
def identity_of(base: str, key: CloudKey) -> Identity:
    return _BY_KEY[type(key)](base, key)
