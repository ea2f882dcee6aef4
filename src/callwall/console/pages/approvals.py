"""Held calls, and a reviewer's decision on one."""

from litestar import MediaType, Response

from callwall.admin import approvals
from callwall.console.requests import split_request
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.enforcement.client import HoldState

_PAGE = 25


@page("/approvals", "reviewer")
def list_holds(visit: PageRequest) -> Answer:
    waiting = visit.asked("show") != "all"
    before = visit.asked("before") or None
    state: HoldState | None = "pending" if waiting else None
    holds = approvals.list_holds(visit.actor, state=state, limit=_PAGE, before=before)
    # Large calls make a page short, so its length does not say whether it is the last.
    more = holds and approvals.list_holds(visit.actor, state=state, limit=1, before=holds[-1].id)
    return visit.show(
        "parts/holds.html" if visit.wants_part else "approvals.html",
        holds=holds,
        askers=[*map(approvals.who_asked, holds)],
        only_waiting=waiting,
        older=holds[-1].id if more else None,
    )


@page("/approvals/waiting", "reviewer")
def count_holds(visit: PageRequest) -> Answer:
    return visit.show("parts/waiting.html")


@page("/approvals/{hold_id:str}", "reviewer")
def show_hold(visit: PageRequest, hold_id: str) -> Answer:
    hold = approvals.read_hold(visit.actor, hold_id, with_call=not visit.wants_part)
    if visit.wants_part:
        return Response(hold.state.encode(), media_type=MediaType.TEXT)
    waiting = [] if hold.state == "pending" else approvals.list_holds(visit.actor, limit=1)
    around = approvals.circumstances(visit.actor, hold)
    asked, context = split_request(around.event, hold.context)
    return visit.show(
        "hold.html", hold=hold, around=around, asked=asked, context=context, next_hold=waiting[0] if waiting else None
    )


@action("/approvals/{hold_id:str}/approve", "reviewer", form_on=show_hold)
@action("/approvals/{hold_id:str}/reject", "reviewer", form_on=show_hold)
def decide(visit: PageRequest, hold_id: str) -> Answer:
    approve = visit.request.url.path.endswith("/approve")
    approvals.decide_hold(visit.actor, hold_id, approve, visit.typed("note").strip())
    return visit.go(f"/approvals/{hold_id}")
