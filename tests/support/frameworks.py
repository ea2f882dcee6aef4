"""The one policy, and the one set of scenarios, that every framework's adapter is put through."""

import threading

from callwall.enforcement.approvals.review import decide_hold, list_holds
from callwall.store import DEFAULT_WORKSPACE, open_store
from callwall.store.query.search import iter_events
from tests.support.server import wait_until

POLICY = {
    "rules": [
        # Strict types: only the tool's schema makes "9000" a number here.
        {
            "label": "too much",
            "tool": "*refund",
            "verdict": "deny",
            "args_match": {"clauses": [{"path": "$.amount", "op": "gt", "value": 5000}]},
        },
        {"label": "large", "tool": "*refund", "verdict": "pending_approval", "when": {"arguments.amount": {"gt": 500}}},
    ]
}


def logged(kind="decision"):
    store = open_store()
    try:
        events = iter_events(store, DEFAULT_WORKSPACE)
        return [event for event in events if event.kind == kind and event.stage not in ("prompt", "result")]
    finally:
        store.close()


def verdicts():
    return [event.verdict for event in logged()]


def review(approve):
    """Decides the next hold, as a reviewer in the console would, while the test goes on."""

    def decide():
        wait_until(lambda: list_holds(store, DEFAULT_WORKSPACE))
        decide_hold(store, DEFAULT_WORKSPACE, list_holds(store, DEFAULT_WORKSPACE)[0].id, approve, "reviewer", "no")
        store.close()

    store = open_store()
    threading.Thread(target=decide, daemon=True).start()
