"""Past each stated limit comes a refusal that names it, from a process with little memory and processor time."""

import json
import resource
import subprocess
import sys

import pytest

from tests.support.server import CALLWALL, EVALUATE, serve

MB = 2**20
MEMORY = 600 * MB
PROCESSOR_SECONDS = 20
NESTED_ALIASES = "".join(f"- &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce a memory cap")


def cap(pid=0):
    resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.prlimit(pid, resource.RLIMIT_CPU, (PROCESSOR_SECONDS, PROCESSOR_SECONDS))


def capped(*words, given=""):
    return subprocess.run([*CALLWALL, *words], input=given, capture_output=True, text=True, preexec_fn=cap)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: "# " + "a" * 11 * MB, "10 MB"),
        (lambda: "- verdict: deny\n" * 200_000, "20,000"),
        (lambda: "[" * MB, "levels"),
        (lambda: "- &a0 [x]\n" + NESTED_ALIASES, "alias"),
    ],
    ids=["bytes", "rules", "depth", "aliases"],
)
def test_a_policy_past_a_limit_is_refused(tmp_path, write, cause):
    (tmp_path / "policy.yaml").write_text(write())
    done = capped("lint", tmp_path / "policy.yaml")
    assert (done.returncode, cause in done.stdout + done.stderr) == (2, True), done.stderr[-500:]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: {"text": "a" * 9 * MB}, "8 MB"),
        (lambda: '{"a":' * MB, "128 levels"),
        (lambda: {"command": "a|" * MB}, "over the limit"),
        (lambda: {"command": "$(" * MB}, "deeper than the limit"),
        (lambda: {"query": "SELECT " + "1 + " * MB + "1"}, "SQL"),
        (lambda: {"query": "SELECT " + "(" * 10_000}, "SQL"),
    ],
    ids=["bytes", "depth", "pipes", "substitutions", "terms", "brackets"],
)
def test_a_call_past_a_limit_or_a_budget_is_denied(tmp_path, write, cause):
    conditions = [{"arguments.command": {"runs": ["rm"]}}, {"arguments.query": {"sql_kind": ["ddl"]}}]
    (tmp_path / "policy.json").write_text(json.dumps([{"verdict": "deny", "when": when} for when in conditions]))
    done = capped(
        "replay", tmp_path / "policy.json", "-", "--json", given=json.dumps({"tool": "t", "arguments": write()})
    )
    decision = json.loads(done.stdout)
    assert (decision["verdict"], cause in decision["reason"]) == ("deny", True), decision["reason"]


def test_a_server_refuses_what_is_too_large_and_goes_on(tmp_path):
    lists = b"[" + b"[]," * 20 * MB + b"[]]"
    bodies = [
        (b'{"tool": "t", "arguments": {"a": %b}}' % lists, 403, "8 MB"),
        (b'{"tool": "t", "context": {"a": %b}}' % lists, 413, "8 MB"),
        (lists, 400, "not a JSON object"),
        (b" " * 65 * MB, 413, "64 MB"),
        (b'{"tool": "t", "arguments": {"a": "%b"}}' % (b"\\u00e9" * 3 * MB), 200, "audit"),
    ]
    with serve(tmp_path) as server:
        key = server.key()
        cap(server.process.pid)
        for body, status, cause in bodies:
            response = server.request("POST", EVALUATE, key=key, data=body)
            assert (response.status_code, cause.encode() in response.content[:300]) == (status, True)
