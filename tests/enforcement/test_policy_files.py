import asyncio
import sys
import threading

import pytest

from callwall.enforcement.client import policy_files
from callwall.enforcement.client.policy_cache import load_cached
from callwall.enforcement.client.policy_files import PolicyFile
from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import load_document
from callwall.store import open_store

WHOLE = """name: p
rules:
  - tool: drop
    verdict: deny
  - tool: read
    verdict: allow
    when:
      arguments.size: {lt: 500}
default_verdict: deny
"""
LINES = WHOLE.splitlines(keepends=True)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "policy.yaml").write_text(WHOLE)
    return tmp_path / "policy.yaml"


@pytest.mark.parametrize("text", ["name: p\n", "name: p\nrules:\n", "rules:\r\n  # - a\r\n", "".join(LINES[:7])])
def test_a_file_that_is_plainly_cut_is_refused(path, text):
    path.write_text(text)
    with pytest.raises(PolicyError, match="the file ends"):
        load_document(path)


@pytest.mark.parametrize("text", ["rules: []", '{"name": "p", "rules": null}', "name:\ndefault_verdict: deny"])
def test_a_policy_may_have_no_rules(path, text):
    path.write_text(text)
    assert load_document(path).rules == ()


def test_no_beginning_of_the_file_is_taken_at_once(path, monkeypatch):
    last = load_document(path)
    monkeypatch.setattr(policy_files, "PATIENCE_SECONDS", -1)
    for size in range(len(WHOLE) - 1):
        path.write_text(WHOLE[:size])
        with pytest.raises(PolicyError):
            PolicyFile(str(path), last).load()
    path.write_text(WHOLE.replace("rules:", "rules:\n  - {tool: wipe, verdict: deny}"))
    assert len(PolicyFile(str(path), last).load().rules) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="leases")
def test_a_file_that_a_writer_has_open_is_not_taken(path, monkeypatch):
    monkeypatch.setattr(policy_files, "PATIENCE_SECONDS", 0.05)
    with path.open("a"), pytest.raises(PolicyError, match="still being written"):
        PolicyFile(str(path)).load()


def test_a_hook_waits_for_the_rest_of_the_file(path):
    open_store().close()
    load_cached(str(path))
    path.write_text("".join(LINES[:4]))
    threading.Timer(0.3, path.write_text, [WHOLE]).start()
    assert load_cached(str(path)).default_verdict == "deny"


async def test_following_skips_halves_and_bad_edits_and_takes_a_removal(path, monkeypatch):
    monkeypatch.setattr(policy_files, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(policy_files, "_RETRY_SECONDS", 0.02)
    file, heard, loop = PolicyFile(str(path)), asyncio.Queue(), asyncio.get_running_loop()
    file.load()
    following = asyncio.create_task(
        file.follow(lambda document: loop.call_soon_threadsafe(heard.put_nowait, len(document.rules)), heard.put_nowait)
    )
    async with asyncio.timeout(30):
        path.write_text("".join(LINES[:4]))
        await asyncio.sleep(0.2)
        path.write_text(WHOLE + "include: more.yaml\n")
        assert "stays in force" in await heard.get()
        await asyncio.sleep(0.1)
        path.with_name("whole").write_text("[{tool: a, verdict: deny}]")
        path.with_name("whole").replace(path.with_name("more.yaml"))  # not watched yet, so it could be read empty
        assert await heard.get() == 3
        monkeypatch.setattr(policy_files, "QUIET_SECONDS", 0.1)
        path.write_text("".join(LINES[:4]))
        assert await heard.get() == 1
    following.cancel()
