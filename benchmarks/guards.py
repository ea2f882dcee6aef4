"""The guards on short calls, on 100 KB of arguments and of results; the log's masking; the readers; a cold start."""

import base64
import inspect
import json
import pydoc
import pydoc_data.topics
import random
import subprocess
import sys
import time
import typing
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.harness import Row
from callwall import Policy
from callwall.enforcement.evaluation import Evaluation
from callwall.engine.call import Call
from callwall.guards.cascade import Guards
from callwall.policy.model import Document
from callwall.readers.arguments import Arguments
from callwall.readers.languages import read_program
from callwall.readers.secrets import mask_for_log
from callwall.readers.sql import read_sql

SIZE = 100_000
CALL = {
    "order": "W-20931",
    "amount": 129.5,
    "currency": "EUR",
    "reason": "arrived damaged",
    "notify": True,
    "region": "eu-west",
    "items": 3,
}
QUERY = (
    "SELECT c.name, SUM(o.total) AS spent FROM customers c JOIN orders o ON o.customer_id = c.id "
    "WHERE o.status = 'paid' GROUP BY c.name ORDER BY spent DESC LIMIT 10"
)
LINES = {
    "python": "import subprocess; subprocess.run(['pytest', '-q'])",
    "javascript": "text(await tools.exec_command({cmd: 'ls -la'}))",
    "powershell": "Get-ChildItem | Where-Object { $_.Length -gt 1 }",
}
SENTENCES = (
    "Le garçon a reçu sa commande, mais l’écran était déjà fêlé à l’arrivée.",
    "Die Straße zum Lager ist wegen größerer Schäden bis März gesperrt.",
    "El niño pidió otra copia de la factura mañana por la tarde.",
    "Заказ будет доставлен в четверг, курьер позвонит за час.",
    "您的订单已经发货，预计三天内送达。",
    "ご注文の商品は明日発送されます。",
    "Η παραγγελία σας στάλθηκε σήμερα 📦.",
    "تم شحن طلبك اليوم.",
)
COLD_START = """
import time
from callwall.guards.cascade import Guards
from callwall.policy.model import Document
from callwall.readers.arguments import Arguments
from callwall.readers.secrets import mask_for_log
call = {"file_path": "/srv/app/src/orders.py", "content": "def total(items):\\n    return sum(items)\\n"}
start = time.process_time()
Guards(Document()).inspect("write", None, "mcp", Arguments(call))
mask_for_log(call)
print(time.process_time() - start)
"""


def large_texts() -> dict[str, str]:
    chance = random.Random(1)
    numbers = (f"{chance.randrange(10**6)},{chance.random() * 1000:.4f},{chance.getrandbits(31)}" for _ in range(5000))
    prose = "".join(pydoc_data.topics.topics.values())[:SIZE]
    table = (" ".join(str(chance.randrange(1000, 10_000)) for _ in range(10)) for _ in range(SIZE // 50))
    return {
        "prose": prose,
        "code": inspect.getsource(typing)[:SIZE],
        "non-ASCII text": " ".join(chance.choices(SENTENCES, k=4000)).encode()[:SIZE].decode(errors="ignore"),
        "digits": "\n".join(numbers)[:SIZE],
        "base64": base64.b64encode(chance.randbytes(SIZE)).decode()[:SIZE],
        "code without spaces": "".join(inspect.getsource(inspect).split())[:SIZE],
        "a table of four-digit numbers": "\n".join(table),
        "full-width text": prose[: SIZE // 3].translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)}),
        "base64 of text": base64.b64encode(prose.encode()).decode()[:SIZE],
    }


def large_results(texts: dict[str, str]) -> dict[str, object]:
    chance, words = random.Random(2), texts["prose"].split()

    def note() -> str:
        return " ".join(words[(at := chance.randrange(len(words))) : at + 8])

    lines = (f"2026-03-12T10:{n % 60:02}:07Z INFO worker-{n % 9} took {n * 7 % 900} ms: {note()}" for n in range(1200))
    rows = [{"id": n, "state": "open", "total": n * 1.5, "tags": ["new"], "note": note()} for n in range(820)]
    people = [{"email": f"u{n}@shop.example", "page": f"https://shop.example/{n}", "note": note()} for n in range(700)]
    return {
        "prose": texts["prose"],
        "a log": "\n".join(lines)[:SIZE],
        "source code": texts["code"],
        "HTML": pydoc.html.document(typing)[:SIZE],
        "JSON text": json.dumps(rows),
        "JSON text with 1,400 addresses": json.dumps(people),
        "objects": rows,
    }


def result_of(content: object) -> Call:
    return Call("read_file", {"path": "report"}, "result", result=content, run_id="a run")


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The best of several rounds, in CPU time."""
    rounds = []
    for _ in range(7):
        start = time.process_time()
        for _ in range(repeats):
            work()
        rounds.append((time.process_time() - start) / repeats)
    return min(rounds)


def rate_rows(path: str, rates: dict[str, float]) -> list[Row]:
    slowest, *_, fastest = sorted(rates.values())
    figure = f"{slowest:.0f} to {fastest:.0f} MB/s, median {median(rates.values()):.0f}"
    return [
        *(Row(f"{path}: {name}", f"{rate:.0f} MB/s", "", True) for name, rate in rates.items()),
        Row(f"{path}: all {len(rates)} kinds", figure, "100 MB/s", slowest >= 100, path=path),
    ]


def measure() -> list[Row]:
    guards = Guards(Document())

    def inspecting(arguments: dict[str, object]) -> Callable[[], object]:
        work = partial(guards.inspect, "refund", None, "mcp", Arguments(arguments))
        if work():
            raise RuntimeError("a guard fired on the benchmark's clean input")
        return work

    rows = []
    for name, work, repeats, limit in (
        ("guards, a clean call of seven arguments", inspecting(CALL), 5000, 4),
        ("guards, the same with a public URL", inspecting({**CALL, "url": "https://api.example.org/v1/a"}), 5000, 15),
        ("masking a clean call for the log", partial(mask_for_log, CALL), 5000, 4),
        ("reading a query with a join", partial(read_sql, QUERY), 50, 1000),
        *((f"reading a line of {name}", partial(read_program, name, line), 50, 1000) for name, line in LINES.items()),
    ):
        micros = seconds(work, repeats) * 1e6
        rows.append(Row(name, f"{micros:.1f} µs", f"{limit} µs", micros <= limit))
    arguments, results, policy = {}, {}, Policy.from_dict([])
    for name, text in large_texts().items():
        arguments[name] = len(text.encode()) / seconds(inspecting({"content": text}), 20) / 1e6
    for name, content in large_results(large_texts()).items():
        size = len((content if isinstance(content, str) else json.dumps(content)).encode())
        results[name] = size / seconds(partial(Evaluation, policy, result_of(content)), 5) / 1e6
    rows += rate_rows("guards, 100 KB of arguments", arguments)
    rows += rate_rows("guards and provenance, a result of 100 KB", results)
    millis = min(float(subprocess.check_output([sys.executable, "-c", COLD_START])) for _ in range(5)) * 1000
    rows.append(Row("guards and masking, first call of a process", f"{millis:.1f} ms", "5 ms", millis <= 5))
    return rows
