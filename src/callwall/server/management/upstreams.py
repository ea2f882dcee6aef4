"""Routes for the model relay's upstreams and their credentials."""

from callwall.admin.actor import Actor
from callwall.admin.registry import upstreams as registry
from callwall.admin.registry.upstreams import ProviderUpstream
from callwall.server.management.routing import Body, api, expose


class UpstreamChange(Body):
    """An absent field stays as it is, and an empty one is cleared."""

    url: str | None = None
    credential: str | None = None


class UpstreamBody(UpstreamChange, kw_only=True):
    name: str


list_upstreams = expose("GET", "/upstreams", "admin", registry.list_upstreams)
get_upstream = expose("GET", "/upstreams/{name:str}", "admin", registry.get_upstream)
remove_upstream = expose("DELETE", "/upstreams/{name:str}", "admin", registry.remove_upstream)


@api("POST", "/upstreams", "admin", status=201)
def add_upstream(actor: Actor, data: UpstreamBody) -> ProviderUpstream:
    """Register an upstream, which agents reach under /relay/NAME, or give one its credential."""
    return registry.save_upstream(actor, data.name, data.url, data.credential)


@api("PUT", "/upstreams/{name:str}", "admin")
def change_upstream(actor: Actor, name: str, data: UpstreamChange) -> ProviderUpstream:
    """Set an upstream's URL or credential. A new URL drops the credential that was stored for the old one."""
    return registry.save_upstream(actor, name, data.url, data.credential)
