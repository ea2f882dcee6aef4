"""What the demo's agents do. The calls are only judged: no command, query or address in them is ever used."""

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from callwall.engine.call import MICROCENTS, Call
from callwall.ids import DAY, SECOND

Step = tuple[str, dict[str, Any]]
Task = tuple[str, list[Step]]  # the run's id, and its calls

SUPPORT, CODING, ANALYST = "support-bot", "coding-agent", "analyst"


def _ticket(chance: Random) -> Task:
    order, customer = f"A-{chance.randrange(1000, 9999)}", chance.randrange(100, 999)
    steps: list[Step] = [
        ("crm.get_customer", {"customer_id": f"C-{customer}"}),
        ("crm.get_order", {"order": order}),
        ("docs.search", {"query": chance.choice(["return window", "late delivery", "damaged item", "gift cards"])}),
    ]
    if chance.random() < 0.5:
        amount = chance.randrange(520, 1400) if chance.random() < 0.2 else chance.randrange(8, 240)
        steps.append(("refund_customer", {"order": order, "amount": amount, "currency": "EUR"}))
    if chance.random() < 0.25:
        steps.append(
            ("chat.post", {"channel": "#support", "text": f"Order {order}: call c{customer}@example.com back"})
        )
    domain = "example.org" if chance.random() < 0.12 else "example.com"
    steps.append(("email.send", {"to": f"c{customer}@{domain}", "subject": f"About your order {order}"}))
    return f"ticket-{chance.randrange(10_000, 99_999)}", steps


def _pull_request(chance: Random) -> Task:
    module = chance.choice(["cart", "checkout", "search", "stock"])
    commands = [f"pytest tests/test_{module}.py", "git diff --stat", f"git commit -am 'Fix {module} rounding'"]
    if chance.random() < 0.3:
        commands.append(chance.choice(["git push --force origin main", "cd data && sudo rm -fr ./uploads"]))
    steps: list[Step] = [("files.read", {"path": f"src/shop/{module}.py"})]
    return f"pr-{chance.randrange(10_000, 99_999)}", steps + [("shell.exec", {"command": line}) for line in commands]


def _report(chance: Random) -> Task:
    queries = [
        f"SELECT country, sum(total) FROM orders WHERE week = {chance.randrange(1, 53)} GROUP BY country",
        f"SELECT sku, count(*) FROM returns GROUP BY sku ORDER BY 2 DESC LIMIT {chance.choice([10, 20, 50])}",
    ]
    if chance.random() < 0.2:
        queries.append("WITH old AS (DELETE FROM orders WHERE total = 0 RETURNING id) SELECT count(*) FROM old")
    steps: list[Step] = [("db.query", {"sql": sql}) for sql in queries]
    return f"report-{chance.randrange(10_000, 99_999)}", [*steps, ("sheets.append", {"sheet": "weekly", "rows": 12})]


_TASKS: dict[str, Callable[[Random], Task]] = {SUPPORT: _ticket, CODING: _pull_request, ANALYST: _report}
AGENTS = tuple(_TASKS)


def next_task(chance: Random) -> tuple[str, list[Call]]:
    """An agent's name, and the calls of one of its runs."""
    agent = chance.choices(AGENTS, weights=(6, 2, 2))[0]
    run_id, steps = _TASKS[agent](chance)
    costs = [int(chance.uniform(1, 6) * MICROCENTS) for _ in steps]
    return agent, [Call(*step, run_id=run_id, cost=cost) for step, cost in zip(steps, costs, strict=True)]


def past_day(chance: Random, until: int) -> Iterator[tuple[int, str, Call]]:
    """A day of calls, each with its time and agent: busier at some hours, and with one agent stuck in a loop."""
    at, looped = until - DAY, False
    while (at := at + _pause(chance, until - at)) < until - 60 * SECOND:
        agent, calls = next_task(chance)
        if not looped and until - at < DAY // 8:
            stuck = [Call("db.query", {"sql": "DROP TABLE staging_orders"}, run_id="report-cleanup") for _ in range(12)]
            agent, calls, looped = ANALYST, stuck, True
        for call in calls:
            at += int(chance.uniform(1, 4) * SECOND)
            yield at, agent, call


def _pause(chance: Random, age: int) -> int:
    busy = 1.25 + math.cos(2 * math.pi * (age / DAY - 0.2))
    return int(chance.uniform(150, 450) / busy * SECOND)
