"""Spend is written exactly once, whatever becomes of the store or the worker."""

import asyncio
import shutil
from pathlib import Path

import pytest

from callwall.enforcement.budget import ModelRequest
from callwall.enforcement.charges import LEASE_SECONDS, Bookkeeper, Cost
from callwall.engine.call import MICROCENTS as CENT
from callwall.engine.call import Call
from callwall.ids import SECOND, now
from callwall.store.db.database import StoreError
from tests.support.enforcing import client_for, events

CAP = {"verdict": "cap_cost", "cap_cost_cents": 100}
PAST_THE_LEASE = (LEASE_SECONDS + 1) * SECOND


def reserve(client, cents, if_lost=0):
    request = ModelRequest(Call(stage="inbound", cost=cents * CENT, run_id="r"), (), b"", if_lost=if_lost * CENT)
    return client.reserve(request)


def spend(store):
    return [event.cost // CENT for event in events(store) if event.kind == "spend"]


@pytest.mark.parametrize("reserved", [0, 16])
@pytest.mark.parametrize("committed", [False, True], ids=["refused", "committed unawares"])
async def test_a_cost_that_the_store_did_not_confirm_is_written_once_by_any_worker(
    store, monkeypatch, reserved, committed
):
    client = client_for(store, CAP)
    made, committer = await reserve(client, reserved), client.service.committer
    commit = committer.commit

    def fail(jobs, *timeout):
        if committed:
            commit(jobs)
        return [StoreError("the connection was lost")]

    with monkeypatch.context() as patch:
        patch.setattr(committer, "commit", fail)
        await client.settle(made, Cost(64 * CENT))
    [waiting] = Path(store.home, "unwritten-spend").iterdir()
    shutil.copy(waiting, waiting.with_name("as-if-two-workers-read-it.charge"))
    waiting.with_name("damaged.charge").write_bytes(b"\xff")
    Bookkeeper(store).catch_up(set(), now())
    assert spend(store) == [64 - reserved] and [path.name for path in waiting.parent.iterdir()] == [
        "damaged.unreadable"
    ]
    assert [(await reserve(client, cents)).decision.verdict for cents in (37, 36)] == ["deny", "allow"]


async def test_a_reservation_expires_unless_its_worker_renews_it(store):
    client = client_for(store, CAP)
    living, dead = await reserve(client, 10, if_lost=1), await reserve(client, 90, if_lost=5)
    Bookkeeper(store).catch_up(set(), now())
    assert spend(store) == []
    Bookkeeper(store).catch_up({living.event_id}, now() + PAST_THE_LEASE // 2)
    for _ in range(2):
        Bookkeeper(store).catch_up(set(), now() + PAST_THE_LEASE)
    assert spend(store) == [-85]
    await client.settle(dead, Cost(40 * CENT))  # it was only slow
    assert [(await reserve(client, cents)).decision.verdict for cents in (51, 50)] == ["deny", "allow"]


async def test_with_no_cap_a_steady_stream_of_costs_shares_commits_and_the_last_is_still_written(store, monkeypatch):
    monkeypatch.setattr("callwall.enforcement.commit.loop._STEADY_SECONDS", 0.5)
    monkeypatch.setattr("callwall.enforcement.commit.loop._STEADY_JOBS", 0)
    client, commits = client_for(store), []
    client.service.on_commit = commits.append
    for _ in range(5):
        last = client.settle(await reserve(client, 0), Cost(CENT))
        await asyncio.sleep(0.01)
    await last
    assert spend(store) == [1] * 5 and len(commits) < 10
