"""When the jobs of an event loop are committed, and with which others."""

import asyncio

import pytest

from callwall.engine.call import Call
from tests.support.enforcing import client_for


@pytest.fixture
def gate(store, monkeypatch):
    """Its `commits` are the stages of each commit's events."""
    monkeypatch.setattr("callwall.enforcement.commit.loop._SLOW_DISK_SECONDS", 60)
    gate = client_for(store, {"stage": "result", "tool": "secretive", "verdict": "deny"})
    gate.commits = []
    gate.service.on_commit = lambda events: gate.commits.append([event.stage for event in events])
    return gate


def test_calls_that_come_together_share_a_commit_after_any_number_of_lone_ones(gate):
    async def main():
        for _ in range(5):
            await gate.decide_async(Call("lone"))
            await asyncio.sleep(0)
        for _ in range(2):
            await asyncio.gather(*(gate.decide_async(Call("many")) for _ in range(30)))

    asyncio.run(main())
    sizes = [len(commit) for commit in gate.commits]
    assert sizes in ([1] * 5 + [1, 29, 30], [1] * 5 + [30, 30])
