"""A workspace's own upstreams and provider credentials. A credential goes in encrypted and is never shown again."""

import re
from datetime import datetime
from typing import Any

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid, NotFound
from callwall.shared_state import vault
from callwall.shared_state.providers import BUILT_IN, NAME, ProviderRow, url_fault
from callwall.store import now
from callwall.store.db.database import Transaction
from callwall.store.tables import UPSTREAMS
from callwall.web.cloud_keys import GOOGLE_TOKENS, GoogleKey, read_cloud_key
from callwall.web.reach import why_not_public

_MAX_CREDENTIAL = 8192


class ProviderUpstream(Struct, frozen=True):
    name: str
    url: str | None = None  # None: the server's own for this name
    built_in: bool = False
    has_credential: bool = False
    updated_at: datetime | None = None
    updated_by: str | None = None

    @property
    def path(self) -> str:
        """What an agent adds to the server's address to get its base URL."""
        return "" if self.built_in else f"/relay/{self.name}"


def list_upstreams(actor: Actor) -> list[ProviderUpstream]:
    """List the upstreams, without their credentials."""
    with actor.reading("admin") as tx:
        return list(_select(tx, actor).values())


def get_upstream(actor: Actor, name: str) -> ProviderUpstream:
    """Read an upstream."""
    with actor.reading("admin") as tx:
        return _find(tx, actor, name)


def save_upstream(actor: Actor, name: str, url: str | None = None, credential: str | None = None) -> ProviderUpstream:
    """Creates or changes. None leaves a field as it is, and an empty text clears it."""
    details: dict[str, Any] = {"name": name}
    with actor.changing("admin", "upstream.save", details) as tx:
        if not re.fullmatch(NAME, name):
            raise Invalid("an upstream's name is 1 to 64 letters, digits, `-` and `_`", "name")
        key = {"workspace": actor.workspace, "name": name}
        row = UPSTREAMS.where(tx, **key).get(ProviderRow)
        saved_url, public_only, has_credential = (
            (row.url, row.public_only, bool(row.sealed)) if row else (None, False, False)
        )
        if url is not None and (given := _checked_url(actor, url.strip())) != saved_url:
            # Otherwise whoever may edit the address could have the credential sent to them.
            saved_url, public_only, credential = given, not actor.is_operator, credential or ""
        if credential is not None:
            if has_credential := bool(secret := _checked_credential(actor, credential.strip())):
                vault.keep(actor.store, tx, actor.workspace, vault.PROVIDER, name, secret)
            else:
                vault.forget(tx, actor.workspace, vault.PROVIDER, name)
        if not (saved_url or has_credential or row or name in BUILT_IN):
            raise Invalid("give the upstream's `url`, such as https://api.example.com", "url")
        details |= {"url": saved_url, "has_credential": has_credential}
        UPSTREAMS.upsert(tx, key, url=saved_url, public_only=public_only, updated_at=now(), updated_by=actor.name)
        return _find(tx, actor, name)


def remove_upstream(actor: Actor, name: str) -> None:
    """Remove an upstream. A built-in one goes back to the server's settings."""
    with actor.changing("admin", "upstream.remove", {"name": name}) as tx:
        _find(tx, actor, name)
        UPSTREAMS.where(tx, workspace=actor.workspace, name=name).delete()
        vault.forget(tx, actor.workspace, vault.PROVIDER, name)


def _checked_url(actor: Actor, url: str) -> str | None:
    if not url:
        return None
    if fault := url_fault(url):
        raise Invalid(f"`url` {fault}", "url")
    if why := why_not_public(url):
        actor.require_operator(f"an upstream that is not public ({why})")
    return url.rstrip("/")


def _checked_credential(actor: Actor, credential: str) -> str:
    try:
        cloud_key = read_cloud_key(credential)
    except ValueError as fault:
        raise Invalid(f"`credential` {fault}", "credential") from None
    if isinstance(cloud_key, GoogleKey) and cloud_key.token_uri != GOOGLE_TOKENS:
        actor.require_operator("a key whose `token_uri` is not Google's")
    if len(credential) > _MAX_CREDENTIAL or not (cloud_key or re.fullmatch("[!-~]*", credential)):
        raise Invalid(
            "`credential` must be the provider's key alone, with no spaces or unusual characters", "credential"
        )
    return credential


def _find(tx: Transaction, actor: Actor, name: str) -> ProviderUpstream:
    found = _select(tx, actor).get(name)
    if found is None:
        raise NotFound(f"there is no upstream `{name}`")
    return found


def _select(tx: Transaction, actor: Actor) -> dict[str, ProviderUpstream]:
    found = {name: ProviderUpstream(name, built_in=True) for name in BUILT_IN}
    for row in UPSTREAMS.where(tx, workspace=actor.workspace).find(ProviderRow):
        built_in, sealed = row.name in BUILT_IN, row.sealed is not None
        found[row.name] = ProviderUpstream(row.name, row.url, built_in, sealed, row.updated_at, row.updated_by)
    return found
