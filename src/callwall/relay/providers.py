"""Where a request goes, and with whose credential."""

import asyncio
import os
import re
from collections.abc import Collection
from functools import cached_property

import aiohttp
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from callwall.enforcement.client.keys import KeyClient
from callwall.errors import UserError
from callwall.ids import AGENT_KEY, DEFAULT_WORKSPACE
from callwall.relay.identities import IDENTITIES, Identity, identity_of, missing_extra
from callwall.shared_state.providers import (
    BUILT_IN,
    NAME,
    ProviderRow,
    registered_providers,
    url_fault,
    workspace_names,
)
from callwall.web.asgi import HttpError
from callwall.web.client import proxy_session
from callwall.web.cloud_keys import read_cloud_key
from callwall.web.credentials import Credential
from callwall.web.reach import why_not_public

_MAX_HABITS = 4096
_VERSION_AT_END = re.compile(r"/v1(beta1?|alpha)?$")
_MOUNT = re.compile(r"/(openai(?!/chat/)|anthropic|api)(?=/)")


class Provider(Struct, frozen=True):
    name: str
    base: str  # normalised, with no slash at the end
    credential: Credential | None
    public_only: bool = False
    key_withheld: bool = False  # the server has a key, which this workspace may not spend
    identity: Identity | None = None  # in place of a fixed credential

    def url(self, path: str, query: str) -> URL:
        # People paste a provider's base URL with its version, which the request's path has too.
        base = self.base
        if path.startswith("/v1") and (version := _VERSION_AT_END.search(base)):
            base = _without(base, version[0])
        elif mount := _MOUNT.match(path):
            base = _without(_without(base, "/v1"), mount[0])
        return URL(f"{base}{path}?{query}" if query else base + path, encoded=True)


class Habits(dict[tuple[str, str, str], str]):
    """What replies have shown of each upstream's model names: the model and tier behind each, and keys it refuses."""

    @cached_property
    def first_requests(self) -> dict[tuple[str, str, str], asyncio.Event]:
        """Those in flight for names that have had no reply. Each is set at its end."""
        return {}

    @cached_property
    def prefixes(self) -> "Habits":
        """The token counts of requests. They are apart, since they fill up far sooner."""
        return Habits()

    def note(self, key: tuple[str, str, str], value: str) -> None:
        if len(self) >= _MAX_HABITS:
            self.clear()
        self[key] = value


class Providers:
    """The server's own upstreams, under each workspace's, and the connections to them."""

    def __init__(self, given: dict[str, str], share_keys_with: Collection[str] = ()) -> None:
        for name, url in given.items():
            if not re.fullmatch(NAME, name):
                raise UserError(f"the upstream's name `{name}` must be 1 to 64 letters, digits, `-` and `_`")
            if fault := url_fault(url):
                raise UserError(f"the upstream `{name}` {fault}")
        self._own = {name: _own_provider(name, url) for name, url in (BUILT_IN | given).items()}
        self._may_spend = {DEFAULT_WORKSPACE, *share_keys_with}
        self._workspaces: dict[str, tuple[int, dict[str, Provider]]] = {}
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self.habits = Habits()

    async def find(self, firewall: KeyClient, name: str) -> Provider:
        """As of the client's epoch."""
        workspace, epoch = firewall.workspace, firewall.epoch
        known = self._workspaces.get(workspace)
        if known is None or known[0] < epoch:
            registered = await firewall.read_async(registered_providers, firewall.store, workspace)
            names = await firewall.read_async(workspace_names, firewall.store, workspace)
            known = self._workspaces[workspace] = epoch, self._merged(registered, bool(names & self._may_spend))
        if name not in known[1]:
            message = f"there is no upstream `{name}`; an admin registers one, or `serve --upstream NAME=URL` does"
            raise HttpError(404, "unknown_upstream", message)
        return known[1][name]

    def _merged(self, registered: list[tuple[ProviderRow, str | None]], may_spend: bool) -> dict[str, Provider]:
        found = {
            name: own
            if may_spend or not (own.credential or own.identity)
            else replace(own, credential=None, identity=None, key_withheld=True)
            for name, own in self._own.items()
        }
        for row, credential in registered:
            name, url = row.name, row.url
            if url is None:
                if credential and name in found:
                    found[name] = _provider(name, found[name].base, credential)
            elif row.public_only and why_not_public(_base(url)):
                found.pop(name, None)  # an address needs no resolver, so it is checked here, as the client reads it
            else:
                # The server's own credential never goes to an address that a workspace chose.
                found[name] = _provider(name, url, credential, row.public_only)
        return found

    def session(self, provider: Provider) -> aiohttp.ClientSession:
        if provider.public_only not in self._sessions:
            self._sessions[provider.public_only] = proxy_session(public_only=provider.public_only)
        return self._sessions[provider.public_only]

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


def _provider(name: str, url: str, key: str | None, public_only: bool = False) -> Provider:
    base = _base(url)
    if key and (cloud_key := read_cloud_key(key)):
        return Provider(name, base, None, public_only, identity=identity_of(base, cloud_key))
    return Provider(name, base, Credential(base, key) if key else None, public_only)


def variable_prefix(name: str) -> str:
    return name.upper().replace("-", "_")


def _own_provider(name: str, url: str) -> Provider:
    """With the key, or the machine's own identity in a cloud, that the environment names for it."""
    prefix = variable_prefix(name)
    variables = [f"{prefix}_API_KEY", *(["GOOGLE_API_KEY"] if name == "gemini" else [])]
    keys = [os.environ.get(variable, "").strip() for variable in variables]
    # The shell may have been set up for an agent. Only an upstream that is another callwall could want its key.
    key = next(
        (key for key in keys if key and not (key.startswith(AGENT_KEY) and _base(url) in BUILT_IN.values())), None
    )
    try:
        provider = _provider(name, url, key)
    except ValueError as fault:
        raise UserError(f"{prefix}_API_KEY {fault}") from None
    if cloud := os.environ.get(f"{prefix}_IDENTITY", "").strip().lower():
        if cloud not in IDENTITIES:
            raise UserError(f"{prefix}_IDENTITY must be aws, azure or google")
        if key:
            raise UserError(f"{prefix}_IDENTITY and {prefix}_API_KEY are both set; the upstream `{name}` takes one")
        provider = replace(provider, identity=IDENTITIES[cloud](provider.base, None))
    if provider.identity and (missing := missing_extra(provider.identity.cloud)):
        raise UserError(f"the credential of the upstream `{name}` {missing}")
    return provider


def _without(base: str, segment: str) -> str:
    """A host may be named like a segment, as `http://api` is."""
    return base if base.endswith(f":/{segment}") else base.removesuffix(segment)


def _base(url: str) -> str:
    return str(URL(url)).rstrip("/")
