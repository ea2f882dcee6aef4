"""One call under a wrong clock must do no lasting harm."""

import time

import pytest

from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.ids import DAY, HOUR, SECOND
from callwall.notifications.outbox import Notification, queue_notification
from callwall.notifications.sender import deliver_due
from callwall.store import now
from callwall.store.audit.checkpoints import last_checkpoint
from callwall.store.audit.retention import prune_log
from callwall.store.tables.jobs import take_lease
from tests.support.enforcing import WORKSPACE, add_target, change_settings, client_for, count, events, run_sql

YEAR = 365 * DAY
HOURLY = {"tool": "pay", "verdict": "deny", "total": {"path": "arguments.amount", "over": 100, "window_seconds": 3600}}


@pytest.fixture
def set_clock(store, monkeypatch):
    start = now()
    monkeypatch.setattr("callwall.jobs.in_process._SECONDS_FOR_JOBS_AT_EXIT", 60)
    return lambda offset: monkeypatch.setattr(time, "time_ns", lambda: (start + offset) * 1000)


def payments(store, set_clock, *times_and_amounts):
    gate, verdicts = client_for(store, HOURLY), []
    for offset, amount in times_and_amounts:
        set_clock(offset)
        verdicts.append(gate.decide(Call("pay", {"amount": amount}, run_id="r")).decision.goes_ahead)
    return verdicts


def hook(store):
    """One call, with the jobs that follow it in a process that then ends."""
    gate = client_for(store)
    gate.service = DecisionService(store, unattended=True)
    gate.decide(Call("read"))
    gate.service.close()


def test_a_window_slides_again_and_still_counts_the_call(store, set_clock):
    calls = [(YEAR, 100), (SECOND, 40), *((2 * HOUR * step, 40) for step in range(1, 6))]
    assert payments(store, set_clock, *calls) == [True, False, True, True, True, True, True]


def test_a_clock_that_is_behind_empties_no_window(store, set_clock):
    assert payments(store, set_clock, (0, 80), (-YEAR, 10), (SECOND, 40)) == [True, True, False]


def test_pruning_passes_an_event_from_the_future(store, set_clock):
    payments(store, set_clock, (0, 1), (YEAR, 1), (DAY, 1), (59 * DAY, 1), (-YEAR, 1), (60 * DAY, 1))
    assert prune_log(store, WORKSPACE, now() - 30 * DAY, "ada") == 3


def test_jobs_delete_nothing_early_and_go_on_afterwards(store, set_clock):
    change_settings(store, retention_days=30)
    payments(store, set_clock, (0, 80))
    for offset in (0, YEAR, HOUR):
        set_clock(offset)
        hook(store)
    assert len(events(store, kind="decision")) == 4 and count(store, "history") == 1
    assert last_checkpoint(store, WORKSPACE).seq == 5
    for offset in (40 * DAY, 40 * DAY + HOUR):
        set_clock(offset)
        hook(store)
    assert len(events(store, kind="decision")) == 2 and count(store, "history") == 0


def test_a_lease_from_the_future_is_void(store):
    assert take_lease(store, "job", now() + YEAR, 60)
    assert [take_lease(store, "job", now(), 60) for _ in range(2)] == [True, False]


def test_a_notification_from_the_future_is_tried(store):
    add_target(store, "slack", "no address")
    with store.write() as tx:
        queue_notification(tx, WORKSPACE, Notification("hold", "A call needs approval"))
    run_sql(store, "UPDATE outbox SET due_at = due_at + ?", YEAR)
    assert deliver_due(store) is None
