import os

import pytest

from callwall.enforcement.approvals.review import read_hold
from callwall.engine.call import Call
from callwall.shared_state.held_responses import HeldReply, keep_reply
from callwall.store import now, open_store
from callwall.store.audit.retention import erase_arguments, prune_log
from callwall.store.audit.verify import verify_log
from tests.support.enforcing import HOLD_REFUNDS, WORKSPACE, add_target, client_for, count, events, everything_stored


def test_pruning_needs_little_room_and_gives_room_back():
    store = open_store()
    gate, path = client_for(store), store.database.location
    for _ in range(2000):
        gate.decide(Call("write", {"text": "word " * 1600}))
    store.database.scrub()
    before = os.path.getsize(path)
    assert prune_log(store, WORKSPACE, now(), "ada") == 2000
    assert os.path.getsize(f"{path}-wal") < before / 3
    store.database.shrink()
    assert os.path.getsize(path) + os.path.getsize(f"{path}-wal") < before / 10
    assert verify_log(store, WORKSPACE).ok


def test_erasing_reaches_notifications_and_holds(store):
    add_target(store, "slack", "http://127.0.0.1:9/")
    gate = client_for(store, HOLD_REFUNDS)
    gone, kept = (gate.decide(Call("refund", {"amount": 600, "to": to}, run_id=to[0])) for to in ("Ms Ito", "Sam Roe"))
    erase_arguments(store, WORKSPACE, events(store, run_id="M"), "ada")
    assert "Ms Ito" not in everything_stored(store) and count(store, "outbox") == 2
    assert everything_stored(store).count("Sam Roe") == 2
    hold = read_hold(store, WORKSPACE, gone.approval_id)
    assert (hold.state, hold.arguments) == ("expired", None)
    with store.read() as tx:
        assert tx.all("SELECT id FROM holds WHERE call_encrypted IS NOT NULL") == [(kept.approval_id,)]
    assert verify_log(store, WORKSPACE).ok


@pytest.mark.parametrize("erased", [0, 1])
async def test_erasing_any_call_of_a_held_response_erases_the_response(store, erased):
    gate = client_for(store, HOLD_REFUNDS)
    for name in ("other", "this"):
        calls = [[Call("refund", {"amount": amount}, "response", run_id=name)] for amount in (600, 700)]
        first, _ = await gate.decide_many(calls)
        keep_reply(
            store, HeldReply(name, "text/plain", b"both calls", False), gate.caller.key_id, name, first.approval_id
        )
    erase_arguments(store, WORKSPACE, [events(store, run_id="this")[erased]], "ada")
    with store.read() as tx:
        assert tx.all("SELECT id FROM held_replies") == [("other",)]
