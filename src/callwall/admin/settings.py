"""A workspace's settings, and the secret that signs decisions sent to the approval callback."""

import base64
from typing import Any

import msgspec
from msgspec import structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Forbidden, Invalid
from callwall.enforcement.approvals.callback import new_signing_secret
from callwall.store.db.database import Transaction
from callwall.store.settings import Settings, read_settings, write_settings
from callwall.store.tables import WORKSPACES

# One erases the log, the other says where reviewers are sent to sign in.
_ADMINS_ONLY = ("retention_days", "public_url")
_SECRET_BYTES = range(24, 65)  # as Standard Webhooks asks


def get_settings(actor: Actor) -> dict[str, Any]:
    """Read the workspace's settings."""
    with actor.reading("member") as tx:
        return _shown(tx, actor)


def update_settings(actor: Actor, changes: dict[str, Any]) -> dict[str, Any]:
    """Takes back all that `get_settings` gave; only what differs counts as a change."""
    details: dict[str, Any] = {}
    with actor.changing("developer", "settings.update", details) as tx:
        before = _shown(tx, actor)
        write_settings(tx, actor.workspace, _checked({n: changes[n] for n in changes.keys() - {"callback_enabled"}}))
        after = _shown(tx, actor)
        details |= {name: value for name, value in after.items() if value != before[name]}
        for name in _ADMINS_ONLY:
            if name in details and not actor.can("admin"):
                raise Forbidden(f"changing `{name}` needs the role `admin`, and yours is `{actor.role}`")
    return after


def set_callback_secret(actor: Actor, secret: str | None = None) -> str:
    """Turns the callback on, with this secret or a new one. It cannot be read again."""
    with actor.changing("admin", "callback.enable", {}) as tx:
        secret = checked_signing_secret(secret) if secret else new_signing_secret()
        _set_callback(tx, actor, actor.store.encrypt(secret, "callback"))
    return secret


def disable_callback(actor: Actor) -> None:
    """Turn the approval callback off."""
    with actor.changing("admin", "callback.disable", {}) as tx:
        _set_callback(tx, actor, None)


def checked_signing_secret(secret: str) -> str:
    try:
        size = len(base64.b64decode(secret.removeprefix("whsec_"), validate=True))
    except ValueError:
        size = 0
    if size not in _SECRET_BYTES or not secret.startswith("whsec_"):
        raise Invalid("`secret` must be `whsec_` and then 24 to 64 bytes in base64; leave it out to get one", "secret")
    return secret


def _checked(changes: dict[str, Any]) -> dict[str, Any]:
    for field in (field for field in structs.fields(Settings) if field.name in changes):
        try:
            msgspec.convert(changes[field.name], field.type)
        except msgspec.ValidationError:
            kind = msgspec.inspect.type_info(field.type)
            if isinstance(kind, msgspec.inspect.IntType):
                raise Invalid(
                    f"`{field.name}` must be a whole number from {kind.ge} to {kind.le:,}", field.name
                ) from None
            if field.name == "public_url":
                raise Invalid("`public_url` must be like https://callwall.example.com, or empty", field.name) from None
    return changes


def _set_callback(tx: Transaction, actor: Actor, encrypted: str | None) -> None:
    WORKSPACES.where(tx, id=actor.workspace).update(callback_secret_encrypted=encrypted)


def _shown(tx: Transaction, actor: Actor) -> dict[str, Any]:
    secret = WORKSPACES.where(tx, id=actor.workspace).scalar("callback_secret_encrypted")
    return structs.asdict(read_settings(tx, actor.workspace)) | {"callback_enabled": secret is not None}
