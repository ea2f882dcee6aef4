"""Holds and caps across workers. Each request has a connection of its own, so any worker may get it."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.model_provider import Raw, scripted_provider
from tests.support.model_wire import Use, streamed, whole
from tests.support.server import serve, wait_until

POLICY = {
    "rules": [{"tool": "pay", "verdict": "pending_approval"}, {"verdict": "cap_cost", "cap_cost_cents": 15}],
}


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    with scripted_provider() as provider:
        upstreams = [f"--upstream={name}={provider.url}" for name in ("openai", "anthropic", "gemini")]
        with serve(tmp_path_factory.mktemp("workers"), POLICY, upstreams, workers=2) as server:
            yield server, provider, server.key()
        assert "Traceback" not in server.output()


def ask(workers, run, **fields):
    server, _, key = workers
    request = {"model": "gpt-4o", "messages": [], **fields}
    return server.request("POST", "/v1/chat/completions", request, key, {"X-Callwall-Run": run})


@pytest.mark.parametrize("write", [whole, streamed])
def test_a_held_reply_is_kept_for_every_worker_and_released_once(workers, write):
    server, provider, _ = workers
    body = write("chat", "Paying.", Use("pay", {"cents": 5}))
    provider.reset()
    provider.script(Raw([body]))

    def repeat(_):
        return ask(
            workers, write.__name__, stream=write is streamed, max_tokens=10, stream_options={"include_usage": True}
        )

    [approval_id] = {re.search(r"apr_\w+", repeat(number).text)[0] for number in range(8)}
    assert len(provider.received) == 1
    server.cli("approvals", "approve", approval_id)
    with ThreadPoolExecutor(8) as pool:
        assert [answer.content for answer in pool.map(repeat, range(8))].count(body) == 1


def test_cheap_requests_without_a_limit_wait_for_those_on_other_workers(workers):
    _, provider, _ = workers
    provider.reset()
    provider.script(*[Raw([lambda: time.sleep(0.05), whole("chat", "Hi")])] * 10)
    with ThreadPoolExecutor(10) as pool:
        assert all(pool.map(lambda _: ask(workers, "open-ended").ok, range(10)))


def test_workers_share_a_cap(workers):
    _, provider, _ = workers
    go = threading.Event()
    provider.reset()
    provider.script(*[Raw([lambda: go.wait(30), whole("chat", "Hi", tokens=(0, 5000))])] * 10)
    with ThreadPoolExecutor(10) as pool:
        answers = [pool.submit(ask, workers, "capped", max_tokens=4900) for _ in range(10)]
        wait_until(lambda: sum(answer.done() for answer in answers) + len(provider.received) == 10)
        go.set()
    assert sorted(answer.result().status_code for answer in answers) == [200] * 3 + [400] * 7
