"""The model providers that a workspace has registered, with their credentials, as the relay needs them."""

from datetime import datetime
from urllib.parse import urlsplit

from msgspec import Struct

from callwall.shared_state import vault
from callwall.store import Store
from callwall.store.tables import UPSTREAMS, WORKSPACES
from callwall.web.reach import is_http_url

BUILT_IN = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_MAX_URL = 2048


class ProviderRow(Struct):
    name: str
    url: str | None  # None: the server's own for this name
    public_only: bool
    sealed: str | None  # its credential, from the vault
    updated_at: datetime
    updated_by: str


def registered_providers(store: Store, workspace: str) -> list[tuple[ProviderRow, str | None]]:
    """Each with its credential in the clear."""
    with store.read() as tx:
        rows = UPSTREAMS.where(tx, workspace=workspace).find(ProviderRow)
    return [(row, row.sealed and store.decrypt(row.sealed, vault.PROVIDER).decode()) for row in rows]


def workspace_names(store: Store, workspace: str) -> set[str]:
    """Its id and its name."""
    with store.read() as tx:
        return {workspace, WORKSPACES.where(tx, id=workspace).scalar("name")}


def url_fault(url: str) -> str | None:
    """Why a request's path cannot be added to this."""
    if len(url) > _MAX_URL or not is_http_url(url):
        return "must be an http or https URL, such as https://api.example.com"
    if "@" in urlsplit(url).netloc or "?" in url or "#" in url:
        return "must not hold a user, a password, a query or a fragment"
    return None
