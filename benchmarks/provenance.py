"""What judging prompts and results costs: a long conversation, a million values, and ordinary results."""

import asyncio
import os
import sysconfig
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.harness import Row
from callwall import Policy
from callwall.enforcement.charges import Bookkeeper
from callwall.enforcement.client.keys import KeyClient
from callwall.enforcement.dry_run import DryRun
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.machine import LocalInstallation
from callwall.store import open_store

POLICY = Policy.from_dict({"rules": []})
TURNS = 200


class Client(KeyClient):
    def _read_caller(self):
        return self.service.local_caller(POLICY, None, LocalInstallation())


def sources() -> list[str]:
    files = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    own = (path for path in files if not {"site-packages", "test", "tests", "idle_test"} & {*path.parts})
    return [path.read_text(errors="replace") for path in own]


def ordinary(texts: list[str]) -> list[Row]:
    start = time.process_time()
    changed = sum(DryRun(POLICY).decide(Call("Read", {}, "result", result=text)).masked for text in texts)
    speed = sum(map(len, texts)) / 1e6 / (time.process_time() - start)
    name = f"the standard library's files as results, at {speed:.0f} MB/s: changed"
    return [Row(name, f"{changed} of {len(texts)}", "under 0.5%", changed < len(texts) * 0.005)]


async def conversation(client: Client, text: str) -> list[Row]:
    parts, took = [Call(stage="prompt", text="Tidy up the library.", run_id="long")], []
    for turn in range(TURNS):
        piece = text[turn * 10_000 : (turn + 1) * 10_000]
        parts.append(Call("Read", {}, "result", result=piece, call_id=str(turn), run_id="long"))
        start = time.process_time()
        await client.decide_conversation(parts)
        took.append(time.process_time() - start)
    last, anew = min(took[-5:]), sum(took[:20]) / 20 * TURNS
    return [
        Row("turn 200 of a 2 MB conversation", f"{last * 1000:.1f} ms", "a tenth of judging it anew", last < anew / 10)
    ]


def million(client: Client) -> list[Row]:
    def learn(runs: range) -> int:
        for run in runs:
            contacts = [{"email": f"u{run}.{number}@example.com"} for number in range(2000)]
            client.decide(Call("list_contacts", {}, "result", result=contacts, run_id=str(run // 10)))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    growth = (-learn(range(50)) + learn(range(50, 500))) / 1e6
    tracemalloc.stop()
    return [Row("memory from 100,000 vouched values to a million", f"{growth:+.1f} MB", "flat", growth < 2)]


def measure() -> list[Row]:
    texts = sources()
    with tempfile.TemporaryDirectory() as home:
        os.environ["CALLWALL_HOME"] = home
        os.environ.pop("CALLWALL_DATABASE_URL", None)
        store = open_store()
        client = Client(DecisionService(store), "", Bookkeeper(store))
        return [*ordinary(texts), *asyncio.run(conversation(client, "".join(texts))), *million(client)]
