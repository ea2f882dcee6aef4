"""A workspace's own upstreams and provider credentials. A credential goes in encrypted and is never shown again."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid, NotFound
from callwall.engine.call import moment_of
from callwall.store import now
from callwall.store.db.database import Transaction
from callwall.web.reach import is_http_url, why_not_public

BUILT_IN = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
CREDENTIAL = "provider credential"
NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_MAX_URL = 2048
_MAX_CREDENTIAL = 8192


class Upstream(Struct, frozen=True):
    name: str
    url: str | None = None  # None: the server's own for this name
    built_in: bool = False
    has_credential: bool = False
    updated_at: datetime | None = None
    updated_by: str | None = None

    @property
    def own_url(self) -> bool:
        return self.url is not None

    @property
    def path(self) -> str:
        """What an agent adds to the server's address to get its base URL."""
        return "" if self.built_in else f"/relay/{self.name}"


def list_upstreams(actor: Actor) -> list[Upstream]:
    with actor.reading("admin") as tx:
        return list(_select(tx, actor).values())


def get_upstream(actor: Actor, name: str) -> Upstream:
    with actor.reading("admin") as tx:
        return _find(tx, actor, name)


def save_upstream(actor: Actor, name: str, url: str | None = None, credential: str | None = None) -> Upstream:
    """Creates or changes. None leaves a field as it is, and an empty text clears it."""
    details: dict[str, Any] = {"name": name}
    with actor.changing("admin", "upstream.save", details) as tx:
        if not re.fullmatch(NAME, name):
            raise Invalid("an upstream's name is 1 to 64 letters, digits, `-` and `_`", "name")
        where = (actor.workspace, name)
        row = tx.one(
            "SELECT url, public_only, credential_encrypted FROM upstreams WHERE workspace = ? AND name = ?", where
        )
        saved_url, public_only, sealed = row or (None, 0, None)
        if url is not None and (given := _checked_url(actor, url.strip())) != saved_url:
            # Otherwise whoever may edit the address could have the credential sent to them.
            saved_url, public_only, sealed = given, int(not actor.is_operator), None
        if credential is not None:
            sealed = _sealed(actor, credential.strip())
        if not (saved_url or sealed or row or name in BUILT_IN):
            raise Invalid("give the upstream's `url`, such as https://api.example.com", "url")
        details |= {"url": saved_url, "has_credential": sealed is not None}
        tx.run("DELETE FROM upstreams WHERE workspace = ? AND name = ?", where)
        tx.insert(
            "upstreams",
            workspace=actor.workspace,
            name=name,
            url=saved_url,
            public_only=public_only,
            credential_encrypted=sealed,
            updated_at=now(),
            updated_by=actor.name,
        )
        return _find(tx, actor, name)


def remove_upstream(actor: Actor, name: str) -> None:
    with actor.changing("admin", "upstream.remove", {"name": name}) as tx:
        _find(tx, actor, name)
        tx.run("DELETE FROM upstreams WHERE workspace = ? AND name = ?", (actor.workspace, name))


def url_fault(url: str) -> str | None:
    """Why a request's path cannot be added to this."""
    if len(url) > _MAX_URL or not is_http_url(url):
        return "must be an http or https URL, such as https://api.example.com"
    if "@" in urlsplit(url).netloc or "?" in url or "#" in url:
        return "must not hold a user, a password, a query or a fragment"
    return None


def _checked_url(actor: Actor, url: str) -> str | None:
    if not url:
        return None
    if fault := url_fault(url):
        raise Invalid(f"`url` {fault}", "url")
    if why := why_not_public(url):
        actor.require_operator(f"an upstream that is not public ({why})")
    return url.rstrip("/")


def _sealed(actor: Actor, credential: str) -> str | None:
    if len(credential) > _MAX_CREDENTIAL or not re.fullmatch("[!-~]*", credential):
        raise Invalid(
            "`credential` must be the provider's key alone, with no spaces or unusual characters", "credential"
        )
    return actor.store.encrypt(credential, CREDENTIAL) if credential else None


def _find(tx: Transaction, actor: Actor, name: str) -> Upstream:
    found = _select(tx, actor).get(name)
    if found is None:
        raise NotFound(f"there is no upstream `{name}`")
    return found


def _select(tx: Transaction, actor: Actor) -> dict[str, Upstream]:
    found = {name: Upstream(name, built_in=True) for name in BUILT_IN}
    for name, url, sealed, updated_at, updated_by in tx.all(
        "SELECT name, url, credential_encrypted, updated_at, updated_by FROM upstreams"
        " WHERE workspace = ? ORDER BY name",
        (actor.workspace,),
    ):
        found[name] = Upstream(name, url, name in BUILT_IN, sealed is not None, moment_of(updated_at), updated_by)
    return found
