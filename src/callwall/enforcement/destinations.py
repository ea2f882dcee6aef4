"""A connection is judged by its name first, then looked up once, and logged as one event with all its addresses."""

import socket
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.guards.finding import Finding, fault
from callwall.readers.hosts import read_destination

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

MAX_ADDRESSES = 32
RESOLVE_SECONDS = 10
_UNRESOLVED = Finding(
    "deny", "the destination's name does not resolve, so its addresses cannot be judged", "unresolved"
)

Resolver = Callable[[str], Sequence[str]]
_Foresight = Callable[[Call], Decision]


def system_resolver(name: str) -> list[str]:
    return [str(answer[4][0]) for answer in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


def resolved(call: Call, foresee: _Foresight | None, resolve: Resolver | None) -> Call:
    """The call with its addresses, or with a finding that it has none. Once it is approved, there is no `foresee`."""
    destination = read_destination(call.destination or "")
    if call.addresses or destination is None:
        return call
    if destination.address is not None:
        return replace(call, addresses=(destination.host,))
    # A look-up carries data out by itself, so a name that is denied is never resolved, nor yet one that is held.
    if foresee and not (by_name := foresee(call)).goes_ahead:
        return call if by_name.held else call.with_finding(fault(by_name.reason, cause="earlier_denial"))
    try:
        addresses = tuple(dict.fromkeys((resolve or system_resolver)(destination.host)))[:MAX_ADDRESSES]
    except (OSError, UnicodeError):
        addresses = ()
    return replace(call, addresses=addresses) if addresses else call.with_finding(_UNRESOLVED)


async def resolved_async(call: Call, foresee: _Foresight | None, resolve: Resolver | None) -> Call:
    import asyncio

    if call.addresses or (destination := read_destination(call.destination or "")) is None:
        return call
    if destination.address is not None:
        return replace(call, addresses=(destination.host,))
    try:
        async with asyncio.timeout(RESOLVE_SECONDS):
            return await asyncio.get_running_loop().run_in_executor(_threads(), resolved, call, foresee, resolve)
    except TimeoutError:
        return call.with_finding(_UNRESOLVED)


@cache
def _threads() -> "ThreadPoolExecutor":
    """Of their own, so that slow look-ups starve nothing else."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(32, "callwall-resolve")
