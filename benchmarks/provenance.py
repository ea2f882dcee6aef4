"""How often an ordinary result is changed, on text that the guards were not warmed with."""

import sysconfig
import time
from pathlib import Path

from benchmarks.harness import Row
from callwall import Policy
from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import Call

POLICY = Policy.from_dict({"rules": []})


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


def measure() -> list[Row]:
    return ordinary(sources())
