"""The credentials that agent keys use through the server's egress proxy. A value goes in and never comes out."""

import os
from collections.abc import Sequence

from msgspec import Struct, json

from callwall.admin.actor import Actor
from callwall.admin.errors import NotFound
from callwall.admin.identity.keys import get_key
from callwall.shared_state import vault
from callwall.shared_state.proxy_credentials import CA, StoredCredential, ca_seed, stored_credentials
from callwall.web.credentials import behind_placeholder, new_placeholder


class ProxyCredential(Struct, frozen=True):
    name: str
    placeholder: str
    hosts: list[str]
    key_ids: list[str]


def list_credentials(actor: Actor) -> list[ProxyCredential]:
    with actor.reading("admin") as tx:
        stored = stored_credentials(actor.store, tx, actor.workspace)
    return [ProxyCredential(name, each.placeholder, each.places, each.key_ids) for name, each in stored.items()]


def save_credential(actor: Actor, name: str, value: str, places: Sequence[str], keys: Sequence[str]) -> ProxyCredential:
    """Creates or replaces. The placeholder stays, so a new value needs no change where the agents run."""
    for place in places:
        behind_placeholder(name, place, value, "")
    key_ids = [get_key(actor, key).id for key in keys]
    proxy_ca(actor)
    with actor.changing("admin", "credential.save", {"name": name, "hosts": list(places), "for": key_ids}) as tx:
        old = stored_credentials(actor.store, tx, actor.workspace).get(name)
        new = StoredCredential(value, old.placeholder if old else new_placeholder(value), list(places), key_ids)
        vault.keep(actor.store, tx, actor.workspace, vault.PROXY, name, json.encode(new))
    return ProxyCredential(name, new.placeholder, new.places, key_ids)


def remove_credential(actor: Actor, name: str) -> None:
    with actor.changing("admin", "credential.remove", {"name": name}) as tx:
        if name not in stored_credentials(actor.store, tx, actor.workspace):
            raise NotFound(f"there is no credential `{name}`")
        vault.forget(tx, actor.workspace, vault.PROXY, name)


def proxy_ca(actor: Actor, *, renew: bool = False) -> bytes:
    """Its seed. The proxy opens no TLS for a workspace until this has made one."""
    with actor.reading("admin") as tx:
        seed = ca_seed(actor.store, tx, actor.workspace)
    if seed is None or renew:
        with actor.changing("admin", "credential.new_ca", {}) as tx:
            seed = (None if renew else ca_seed(actor.store, tx, actor.workspace)) or os.urandom(32)
            vault.keep(actor.store, tx, actor.workspace, vault.PROXY_CA, CA, seed)
    return seed
