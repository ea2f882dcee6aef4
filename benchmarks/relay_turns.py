"""What prompts and results cost in the relay: the server's CPU time for a request, with a mock provider.

An agent's conversation grows by a call and a 10 kB result each turn, up to 2 MB. Every request is read whole, so turn
200 is compared with a request as large that has nothing to judge, and with the same history in a run that is new.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

import requests

from benchmarks import relay_provider as provider
from benchmarks.harness import LOAD_CORE, Row, free_port, serving
from benchmarks.provenance import TURNS, sources
from benchmarks.relay import relay_serving, request
from benchmarks.workload import Data

_RESULT = 10_000


def history(text: str, turns: int) -> list[Data]:
    messages: list[Data] = [{"role": "user", "content": "Tidy up the library."}]
    for turn in range(turns):
        function = {"name": "read_file", "arguments": json.dumps({"path": f"part{turn}.py"})}
        messages.append({"role": "assistant", "tool_calls": [{"id": f"call_{turn:020}", "function": function}]})
        result = text[turn * _RESULT : (turn + 1) * _RESULT]
        messages.append({"role": "tool", "tool_call_id": f"call_{turn:020}", "content": result})
    return messages


def cpu_milliseconds(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e6


def measure() -> list[Row]:
    port, usual, messages = free_port(), request(stream=False), history("".join(sources()), TURNS)
    with (
        serving([sys.executable, "-m", provider.__name__, str(port)], port, core=LOAD_CORE),
        relay_serving(f"http://127.0.0.1:{port}") as (target, server),
        requests.Session() as http,
    ):

        def cost(histories: Iterable[list[Data]], run: str = "") -> float:
            """The median of the last requests, in milliseconds."""
            headers, took = {"Authorization": f"Bearer {target.key}", "X-Callwall-Run": run}, []
            for each in histories:
                before = cpu_milliseconds(server.pid)
                http.post(target.url, json=usual | {"messages": each}, headers=headers).raise_for_status()
                took.append(cpu_milliseconds(server.pid) - before)
            last = sorted(took[-max(len(took) // 2, 5) :])
            return last[len(last) // 2]

        [prompt] = usual["messages"]
        repeated = cost([[prompt]] * 400)
        fresh = cost([{**prompt, "content": f"{number} {prompt['content']}"}] for number in range(400))
        last = cost((messages[: 2 * turn + 1] for turn in range(TURNS - 9, TURNS + 1)), "long")
        unjudged = cost([[{**message, "role": "assistant"} for message in messages]] * 10, "long")
        anew = min(cost([messages], f"anew {number}") for number in range(3))
    return [
        Row("relay, CPU for a request with nothing new", f"{repeated:.2f} ms", "", True),
        Row("relay, CPU for a request that opens a conversation", f"{fresh:.2f} ms", "", True),
        Row("relay, CPU for 2 MB with nothing to judge", f"{unjudged:.1f} ms", "", True),
        Row("relay, CPU for 2 MB that is all new", f"{anew:.0f} ms", "", True),
        Row("relay, CPU for turn 200 of those 2 MB", f"{last:.1f} ms", "a fifth of all new", last < anew / 5),
    ]
