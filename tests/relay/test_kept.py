"""What is kept between requests, on both databases."""

import gzip
import os

from callwall.ids import DAY
from callwall.shared_state import held_responses as kept
from callwall.shared_state.owners import owner_writer, owners_of
from tests.support.model_provider import scripted_provider
from tests.support.model_wire import Use, events, whole
from tests.support.postgres import postgres_server, store  # noqa: F401
from tests.support.server import serve

REFUND = Use("refund", {"amount": 600})


def test_a_held_reply_survives_a_restart(store, tmp_path):  # noqa: F811
    env = {name: value for name, value in os.environ.items() if name.startswith("CALLWALL_")}
    policy, request = {"tool": "refund", "verdict": "pending_approval"}, {"model": "m", "messages": []}
    with scripted_provider() as provider:
        provider.script([REFUND])
        options = {"args": [f"--upstream=openai={provider.url}"], "env": env}
        with serve(tmp_path, policy, **options) as server:
            key = server.key()
            error = server.request("POST", "/v1/chat/completions", request, key).json()["error"]
        server.cli("approvals", "approve", error["approval_id"])
        with serve(tmp_path, policy, **options) as server:
            assert server.request("POST", "/v1/chat/completions", request, key).content == whole("chat", REFUND, turn=1)
        assert len(provider.received) == 1
    with store.read() as tx:
        assert tx.all("SELECT id FROM held_replies") == []


def test_owed_results_are_one_keys_own_and_can_be_replaced(store):  # noqa: F811
    kept.keep_results(store, "key", "conv", [{"call_id": "a"}])
    kept.keep_results(store, "key", "conv", [{"call_id": "b"}])
    assert kept.find_results(store, "key", "conv") == [{"call_id": "b"}]
    assert kept.find_results(store, "other", "conv") == []
    kept.keep_results(store, "key", "conv", [])
    assert kept.find_results(store, "key", "conv") == []


def test_a_file_has_its_last_maker_and_a_response_all_of_them(store):  # noqa: F811
    for name, lasting in (("response", DAY), ("file", None)):
        assert kept.glance(store, "default", "key")[2] is False
        with store.write() as tx:
            for owner in ("ada", "bob", "bob"):
                owner_writer([name], owner, lasting)(tx)
    assert kept.glance(store, "default", "key")[2] is True
    assert owners_of(store, ["response", "file", "other"]) == [{"ada", "bob"}, {"bob"}, set()]


def test_a_transcript_is_small_and_complete_up_to_its_limit(monkeypatch):
    stream, transcript = events("chat", "Some words. " * 3000), kept.Transcript()
    for event in stream:
        transcript.add(event)
        transcript.compact()
    body, packed = b"".join(stream), transcript.packed()
    assert gzip.decompress(packed) == body and len(packed) < len(body) / 10
    monkeypatch.setattr(kept, "MAX_TRANSCRIPT_BYTES", len(body))
    transcript.add(b"\n")
    assert transcript.packed() is None
