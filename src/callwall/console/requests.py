"""What a connection or an HTTP request asks for, as a hold's or an event's page shows it."""

from typing import Any

from callwall.store.log.events import Event
from callwall.store.log.redaction import loggable_text


def split_request(event: Event | None, context: Any) -> tuple[dict[str, Any], Any]:
    """The request, and the rest of the context, in which the proxy puts a held request's whole URL and its body."""
    if event is None or event.stage != "egress":
        return {}, context
    judged = {"method": event.method, "url": event.destination} if event.method else {"destination": event.destination}
    told = context.get("request") if isinstance(context, dict) else None
    if isinstance(told, dict):
        # Any caller can write a context, so it counts only where it agrees with what was judged.
        agrees = {"method": told.get("method"), "url": loggable_text(str(told.get("url")))} == judged
        if agrees or event.action == "hold.opened":  # a laptop sends nothing else
            return told, {name: value for name, value in context.items() if name != "request"}
    return judged if event.destination else {}, context
