"""The model providers that the relay forwards to, and their credentials."""

from callwall.admin.registry import upstreams as registry
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest

_HERE = "/settings/upstreams"


@page(_HERE, "admin")
def list_upstreams(visit: PageRequest) -> Answer:
    return visit.show("settings/upstreams.html", tab="upstreams", upstreams=registry.list_upstreams(visit.actor))


@action(_HERE, "admin", form_on=list_upstreams)
def save_upstream(visit: PageRequest) -> Answer:
    url, credential = (visit.typed(name).strip() or None for name in ("url", "credential"))
    upstream = registry.save_upstream(visit.actor, visit.typed("name").strip(), url, credential)
    return visit.go(_HERE, f"`{upstream.name}` is saved.")


@action(f"{_HERE}/remove", "admin", form_on=list_upstreams)
def remove_upstream(visit: PageRequest) -> Answer:
    registry.remove_upstream(visit.actor, visit.typed("upstream"))
    return visit.go(_HERE, "Removed, with its credential.")
