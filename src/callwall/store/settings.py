"""A workspace's settings for enforcement. Each is a row of JSON text; an absent one has its default."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from callwall.errors import UserError
from callwall.ids import DEFAULT_WORKSPACE
from callwall.store.db.database import Transaction
from callwall.store.store import Store
from callwall.store.tables import POLICIES, SETTINGS

_SERVED_URL, _SERVED_POLICY = "served_url", "served_policy"


class Settings(Struct, frozen=True):
    hold_seconds: Annotated[int, Meta(ge=1, le=30 * 86_400)] = 3600
    retention_days: Annotated[int, Meta(ge=0, le=36_500)] = 0  # 0 keeps every event
    history_days: Annotated[int, Meta(ge=1, le=36_500)] = 90  # how long a run that makes no call is remembered
    device_offline_hours: Annotated[int, Meta(ge=1, le=24 * 365)] = 72  # how long a signed bundle lasts
    device_silence_hours: Annotated[int, Meta(ge=1, le=24 * 365)] = 96
    public_url: Annotated[str, Meta(pattern=r"^(https?://[^\s<>|]+)?\Z", max_length=2000)] = ""  # for links


def read_settings(tx: Transaction, workspace: str) -> Settings:
    rows = SETTINGS.where(tx, workspace=workspace).tuples("name", "value")
    given = {name: msgspec.json.decode(value) for name, value in rows if name in Settings.__struct_fields__}
    return Settings(**given)


def write_settings(tx: Transaction, workspace: str, changes: dict[str, Any]) -> Settings:
    if unknown := changes.keys() - Settings.__struct_fields__:
        raise UserError(f"`{min(unknown)}` is no setting; there are {', '.join(Settings.__struct_fields__)}")
    try:
        msgspec.convert(changes, Settings)
    except msgspec.ValidationError as error:
        raise UserError(f"a setting is not valid: {error}") from None
    _write(tx, workspace, changes)
    return read_settings(tx, workspace)


def record_server(store: Store, url: str, policy_id: str | None = None) -> None:
    """Where the last server to start can be reached, for links to it, and what its `--policy` file became."""
    with store.write() as tx:
        _write(tx, DEFAULT_WORKSPACE, {_SERVED_URL: url, _SERVED_POLICY: policy_id})


def served_policy(tx: Transaction, workspace: str) -> str | None:
    """The id of the policy that `serve --policy` keeps in force, unless the command line has replaced it since."""
    stored = SETTINGS.where(tx, workspace=workspace, name=_SERVED_POLICY).scalar("value")
    served: str | None = POLICIES.where(tx, id=stored and msgspec.json.decode(stored), is_default=True).scalar("id")
    return served


def console_url(tx: Transaction, workspace: str) -> str:
    served = SETTINGS.where(tx, workspace=DEFAULT_WORKSPACE, name=_SERVED_URL).scalar("value")
    url = read_settings(tx, workspace).public_url or (served and msgspec.json.decode(served))
    return (url or "http://127.0.0.1:8484").rstrip("/")


def _write(tx: Transaction, workspace: str, changes: dict[str, Any]) -> None:
    for name, value in changes.items():
        SETTINGS.upsert(tx, {"workspace": workspace, "name": name}, value=msgspec.json.encode(value).decode())
