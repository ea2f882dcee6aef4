"""The Test tab: a dry run of one call, with its trace. Nothing is dispatched or stored."""

from callwall.admin import events
from callwall.admin.policies import dry_runs, policies
from callwall.console.pages.policies import show_tab
from callwall.console.routing import action, page
from callwall.console.sample_calls import read_sample, write_sample
from callwall.console.visit import Answer, PageRequest
from callwall.engine.decision import Decision
from callwall.store.log.redaction import CUT_MARK, MASK_MARKS

_EXAMPLE = '{\n  "tool": "refund_customer",\n  "arguments": {"order": "A-1042", "amount": 600}\n}'


@page("/policies/{policy_id:str}/test", "developer")
def show_test(visit: PageRequest, policy_id: str, decision: Decision | None = None) -> Answer:
    event_id = visit.asked("event")
    event = events.read_event(visit.actor, event_id) if event_id else None
    sample = write_sample(event.as_call()) if event else _EXAMPLE
    marks = (mark in visit.typed("call", sample) for mark in (*MASK_MARKS, CUT_MARK))
    lossy = any(marks) or bool(event and (event.erased or event.cut))
    policy = policies.get_policy(visit.actor, policy_id)
    return show_tab(visit, "test", policy, sample=sample, decision=decision, lossy=lossy)


@action("/policies/{policy_id:str}/test", "developer", form_on=show_test, once=False)
def run_test(visit: PageRequest, policy_id: str) -> Answer:
    call = read_sample(visit.typed("call"), "call")
    return show_test(visit, policy_id, dry_runs.dry_run(visit.actor, call, policy_id=policy_id))
