"""Routes for the model relay's upstreams and their credentials."""

from callwall.admin.actor import Actor
from callwall.admin.registry import upstreams as registry
from callwall.admin.registry.upstreams import ProviderUpstream
from callwall.server.management.routing import Body, Page, api


class UpstreamChange(Body):
    """An absent field stays as it is, and an empty one is cleared."""

    url: str | None = None
    credential: str | None = None


class UpstreamBody(Body):
    name: str
    url: str | None = None
    credential: str | None = None


@api("GET", "/upstreams", "admin")
def list_upstreams(actor: Actor) -> Page[ProviderUpstream]:
    """List the upstreams, without their credentials."""
    return Page(registry.list_upstreams(actor))


@api("POST", "/upstreams", "admin", status=201)
def add_upstream(actor: Actor, data: UpstreamBody) -> ProviderUpstream:
    """Register an upstream, which agents reach under /relay/NAME, or give one its credential."""
    return registry.save_upstream(actor, data.name, data.url, data.credential)


@api("GET", "/upstreams/{name:str}", "admin")
def get_upstream(actor: Actor, name: str) -> ProviderUpstream:
    """Read an upstream."""
    return registry.get_upstream(actor, name)


@api("PUT", "/upstreams/{name:str}", "admin")
def change_upstream(actor: Actor, name: str, data: UpstreamChange) -> ProviderUpstream:
    """Set an upstream's URL or credential. A new URL drops the credential that was stored for the old one."""
    return registry.save_upstream(actor, name, data.url, data.credential)


@api("DELETE", "/upstreams/{name:str}", "admin", status=204)
def remove_upstream(actor: Actor, name: str) -> None:
    """Remove an upstream. A built-in one goes back to the server's settings."""
    registry.remove_upstream(actor, name)
