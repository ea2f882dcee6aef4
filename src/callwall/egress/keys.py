"""The server's proxy: an agent key is the password, and gets its workspace's CA and its own stored credentials."""

import socket
import ssl
from functools import lru_cache, partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from callwall.egress.origins import Origins
from callwall.egress.placeholders import Placeholders
from callwall.egress.proxy import EgressProxy
from callwall.egress.sessions import Caller, Outfit
from callwall.enforcement.client.keys import AgentKeys, KeyClient
from callwall.outbound.proxies import Proxies
from callwall.shared_state.proxy_credentials import for_key

if TYPE_CHECKING:
    from callwall.egress.authority import Authority


async def serve_keys(keys: AgentKeys, listener: socket.socket, tls: ssl.SSLContext | None = None) -> EgressProxy:
    outfits: WeakKeyDictionary[KeyClient, tuple[int, Outfit]] = WeakKeyDictionary()

    async def outfit_of(firewall: KeyClient) -> Outfit:
        epoch, known = firewall.epoch, outfits.get(firewall)
        if known is None or known[0] != epoch:
            seed, credentials = await firewall.read_async(for_key, firewall.store, firewall.workspace, firewall.key_id)
            known = outfits[firewall] = epoch, Outfit(_authority(seed) if seed else None, Placeholders(credentials))
        return known[1]

    async def authenticate(password: str) -> Caller | None:
        if firewall := await keys.authenticate_async(password):
            await firewall.current_epoch()  # whether a tunnel is opened is settled before anything is decided
        return Caller(firewall, partial(outfit_of, firewall)) if firewall else None

    # The shell that starts the server may have been set up for its agents.
    proxies, own = Proxies(), listener.getsockname()[:2]
    ways = (proxies.to(scheme, "callwall.invalid", 1) for scheme in ("http", "https"))
    is_itself = any(way and way.port == own[1] and way.host in (own[0], "localhost", "127.0.0.1") for way in ways)
    proxy = EgressProxy(authenticate, Origins(proxies=None if is_itself else proxies), tls=tls)
    await proxy.start(listener)
    return proxy


@lru_cache(maxsize=256)
def _authority(seed: bytes) -> "Authority":
    from callwall.egress.authority import Authority

    return Authority(seed=seed)
