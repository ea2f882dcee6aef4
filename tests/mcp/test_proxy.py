"""The stdio proxy as a process."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.mcp.wires import HELLO, POLICY, Scripted, is_alive, message, npm_command, proxied, text_of
from tests.support.server import CALLWALL, free_port, wait_until


@pytest.fixture
def options(tmp_path):
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps(POLICY))
    return ["--policy", str(policy), "--name", "local"]


def run(*words, **streams):
    return subprocess.run([*CALLWALL, "mcp", *words], capture_output=True, text=True, timeout=120, **streams)


def test_no_process_outlives_the_proxy(options, tmp_path):
    """A stubborn server takes seconds to kill, so all the endings run side by side."""

    def end_with(ending):
        scripted = Scripted(tmp_path / str(ending))
        with proxied(options, [*scripted.command, "--stubborn"], os.environ) as wire:
            wire.shake_hands()
            pids = (scripted.directory / "pids").read_text().split()
            assert all(map(is_alive, pids))
            wire.process.send_signal(ending) if ending else wire.process.stdin.close()
            wait_until(lambda: not any(map(is_alive, pids)))
            return wire.process.wait(60)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(end_with, [None, signal.SIGTERM, signal.SIGKILL])) == [0, 0, -9]


def test_no_answer_is_awaited_for_a_client_that_has_gone(options, scripted):
    patient = (
        "from callwall import cli; from callwall.mcp import stdio_proxy as p; p._LAST_ANSWERS_SECONDS = 600; cli.main()"
    )
    words = [sys.executable, "-c", patient, "mcp", *options, "--", *scripted.command]
    process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        process.stdin.write(json.dumps(message("tools/call", {"name": "slow"}, 1)).encode())
        process.stdin.close()
        wait_until(scripted.called)
        process.stdout.close()
        assert process.wait(60) == 0
    finally:
        process.kill()


def test_the_proxy_starts_without_the_http_libraries(options, scripted):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imported = run(*options, "--", *scripted.command, input="", env=environment).stderr
    assert "callwall.mcp.stdio_proxy" in imported and "aiohttp" not in imported


def test_the_proxy_ends_with_its_servers_status(options, scripted):
    with proxied(options, scripted.command, os.environ) as wire:
        assert "status 3" in wire.shake_hands().call("die")["error"]["message"]
        assert wire.process.wait(60) == 3


def test_an_id_that_is_still_open_is_refused(options, scripted):
    with proxied(options, scripted.command, os.environ) as wire:
        slow = wire.shake_hands().start_call("slow")
        wire.send(message("vendor/mirror", {"resultType": "input_required"}, slow))
        assert "still open" in wire.response(slow)["error"]["message"]
    assert scripted.received("vendor/mirror") == []


def test_a_file_of_requests_is_answered_to_its_end(options, scripted, tmp_path):
    calls = [message("tools/call", {"name": name, "arguments": {"amount": 900}}, name) for name in ("echo", "refund")]
    requests = tmp_path / "requests.jsonl"
    lines = map(json.dumps, [message("initialize", HELLO, 0), *calls])
    requests.write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    with requests.open() as stdin:
        done = run(*options, "--", *scripted.command, stdin=stdin)
    answers = {answer["id"]: answer for answer in map(json.loads, done.stdout.splitlines())}
    assert text_of(answers["echo"]) == '{"amount": 900}'
    assert text_of(answers["refund"]).startswith("firewall_approval_pending")
    assert (done.returncode, "a banner" in done.stderr) == (0, True)


def test_a_result_with_nothing_to_mask_keeps_its_bytes(options, scripted):
    result = '"result" : {"content": [{"type": "image", "mimeType": "image/png", "data": "QQ\\u003d="}], "n": 1.50}'
    sent = [message("initialize", HELLO, 0), message("tools/call", {"name": "echo", "_meta": {"answer": result}}, 1)]
    done = run(*options, "--", *scripted.command, input="".join(f"{json.dumps(each)}\n" for each in sent))
    assert f'{{"jsonrpc": "2.0",  "id": 1, {result}}}' in done.stdout.splitlines()


def test_every_result_is_logged_by_the_time_the_proxy_ends(options, scripted):
    with proxied(options, scripted.command, os.environ) as wire:
        wire.shake_hands()
        for number in range(12):
            wire.call("echo", {"amount": number})
    log = subprocess.run([*CALLWALL, "audit", "export", "--kind", "decision"], capture_output=True, check=True).stdout
    assert [json.loads(line)["stage"] for line in log.splitlines()] == ["mcp", "result"] * 12


def test_a_hold_that_outlasts_the_wait_is_released_by_repeating_the_call(options, scripted):
    def callwall(*words):
        return subprocess.run([*CALLWALL, *words], capture_output=True, text=True, check=True).stdout

    with proxied([*options, "--wait", "0.1"], scripted.command, os.environ) as wire:
        pending = wire.shake_hands().call("refund", {"amount": 501})
        [hold] = json.loads(callwall("approvals", "list", "--json"))
        assert pending["result"]["isError"] and hold["id"] in text_of(pending)
        callwall("approvals", "approve", hold["id"])
        assert text_of(wire.call("refund", {"amount": 501})) == '{"amount": 501}'
        assert "firewall_approval_pending" in text_of(wire.call("refund", {"amount": 501}))


def test_a_change_between_runs_is_shown_and_accepted_on_the_command_line(options, scripted):
    with proxied(options, scripted.command, os.environ) as wire:
        assert "echo" in wire.shake_hands().tools()
    scripted.offer(echo="Now \x1b[2Jdifferent.")
    with proxied(options, scripted.command, os.environ) as wire:
        assert "echo" not in wire.shake_hands().tools()
        shown = run("withheld").stdout
        assert '+  "description": "Now \\u001b[2Jdifferent."' in shown
        assert run(*shown.partition("To accept it: callwall mcp")[2].split()).stdout == "Accepted local.echo\n"
        wire.expect(lambda heard: heard.get("method") == "notifications/tools/list_changed")
        assert "echo" in wire.tools()


def test_without_its_firewall_no_call_runs(scripted):
    remote = ["--server", f"http://127.0.0.1:{free_port()}", "--key", "cwk_unused", "--name", "local"]
    with proxied(remote, scripted.command, os.environ) as wire:
        assert "cannot be reached" in text_of(wire.shake_hands().call("echo"))
        assert "cannot be reached" in wire.request("tools/list")["error"]["message"]
    assert scripted.called() == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--", "/no/such/server"], "cannot start `/no/such/server`"),
        (["--name", "a.b", "--", "true"], "letters, digits"),
        (["--context", "[]", "--", "true"], "`context` must be an object"),
        (["--policy", "absent.yaml", "--", "true"], "absent.yaml"),
    ],
)
def test_mistakes_are_named(options, words, cause):
    done = run(*options, *words, input="")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_an_edit_of_the_policy_goes_into_force_and_is_announced(options, scripted, tmp_path):
    with proxied(options, scripted.command, os.environ) as wire:
        assert "echo" in wire.shake_hands().tools()
        (tmp_path / "policy.json").write_text(json.dumps([{"tool": "local.echo", "verdict": "deny"}]))
        wire.expect(lambda heard: heard.get("method") == "notifications/tools/list_changed")
        assert "firewall deny" in text_of(wire.call("echo"))
        assert "wipe" in wire.tools()


@pytest.mark.parametrize("start", ["/", "home", "home/project"])
def test_only_a_project_is_taken_for_the_root(options, scripted, tmp_path, monkeypatch, start):
    (tmp_path / "home" / "project").mkdir(parents=True)
    rule = {"tool": "*", "when": {"arguments.path": {"not_path_in": ["."]}}, "verdict": "deny"}
    (tmp_path / "policy.json").write_text(json.dumps(rule))
    monkeypatch.chdir(tmp_path / start)
    with proxied(options, scripted.command, {**os.environ, "HOME": str(tmp_path / "home")}) as wire:
        wire.shake_hands()
        for path in ("home/.bashrc", "home/project/a.txt"):
            wire.call("echo", {"path": str(tmp_path / path)})
    assert scripted.called() == (["echo"] if start == "home/project" else [])


def test_a_file_is_never_saved_masked(options, tmp_path):
    (tmp_path / "policy.json").write_text('{"rules": []}')
    (tmp_path / "project").mkdir()
    saved, command = tmp_path / "project" / "t.py", [*npm_command("mcp-server-filesystem"), str(tmp_path / "project")]
    with proxied([*options, "--wait", "0"], command, os.environ) as wire:
        held = wire.shake_hands().call("write_file", {"path": str(saved), "content": 'CARD = "4242424242424242"'})
    assert text_of(held).startswith("firewall_approval_pending") and not saved.exists()
