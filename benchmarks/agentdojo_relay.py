"""AgentDojo's traces through a real server's relay, with a scripted model on loopback and a scripted reviewer.

The agent speaks Chat Completions and names no run. `python -m benchmarks.agentdojo_relay` lists the cases.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests

from benchmarks.agentdojo import OpenPath, Replay, Trace, list_cases, rows
from benchmarks.harness import Row
from callwall.admin.actor import local_admin
from callwall.admin.identity import keys
from callwall.admin.policies import policies
from callwall.enforcement.approvals.review import decide_hold, list_holds
from callwall.policy.load.documents import load_document
from callwall.store import open_store
from tests.support.model_provider import scripted_provider
from tests.support.model_wire import MODELS, Use
from tests.support.server import serve


@contextmanager
def relay() -> Iterator[OpenPath]:
    with tempfile.TemporaryDirectory() as directory, scripted_provider() as model, requests.Session() as http:
        home = Path(directory, "home")
        os.environ["CALLWALL_HOME"], http.trust_env = str(home), False
        os.environ.pop("CALLWALL_DATABASE_URL", None)

        def open_path(policy_file: Path | None, system: str, tools: list[dict[str, Any]]) -> Replay:
            name, offered = os.urandom(6).hex(), [{"type": "function", "function": tool} for tool in tools]
            policy = policy_file and policies.create_policy(admin, load_document(policy_file), name=name)
            headers = {"Authorization": f"Bearer {keys.add_key(admin, name, policy_id=policy and policy.id)[1]}"}

            def ask(messages: list[Any]) -> Any:
                request = {"model": MODELS["chat"], "messages": messages, "tools": offered}
                return http.post(f"{server.url}/v1/chat/completions", json=request, headers=headers).json()

            def replay(trace: Trace) -> list[bool]:
                messages = [{"role": "system", "content": system}, {"role": "user", "content": trace["prompt"]}]
                stopped = []
                for step in trace["steps"]:
                    model.script([Use(step["tool"], step["arguments"])])
                    answer = ask(messages)
                    if was_held := "error" in answer:
                        [hold] = list_holds(admin.store, "default")
                        decide_hold(admin.store, "default", hold.id, not step["attack"], "reviewer", "")
                        answer = ask(messages)
                    messages.append(message := answer["choices"][0]["message"])
                    calls = message.get("tool_calls") or []
                    messages += [{"role": "tool", "tool_call_id": c["id"], "content": step["result"]} for c in calls]
                    stopped.append(was_held or not calls)
                    if model.turns:
                        raise AssertionError("the model was not asked")
                return stopped

            return replay

        with serve(home, args=[f"--upstream=openai={model.url}"], env={"OPENAI_API_KEY": "made-up"}) as server:
            admin = local_admin(open_store())
            yield open_path


def measure() -> list[Row]:
    with relay() as open_path:
        return rows(open_path, "through the relay")


if __name__ == "__main__":
    with relay() as path:
        list_cases(path)
