"""`callwall run --credential` and the server's stored credentials, with real programs and a TLS server on loopback."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from callwall.egress.bundles import system_roots, write_bundles
from tests.support.egress import origin, server_tls
from tests.support.needs import ROOT, program
from tests.support.receiver import receiving
from tests.support.server import CALLWALL, free_port, serve, wait_until

SECRET = "made-up-0123456789-value"
PYTHON = """
import os, sys, urllib.request
assert sys.version_info >= (3, 13)
print(urllib.request.urlopen(urllib.request.Request(sys.argv[1], headers={"X-Api-Key": os.environ["TOKEN"]})).read())
"""
NODE = "fetch(process.argv[1], {headers: {'X-Api-Key': process.env.TOKEN}}).then(r => r.text()).then(console.log)"
SCRIPT = """set -e
for url in "$@"; do
  curl -q -sSf --compressed -H "X-Api-Key: $TOKEN" $url/curl
  git -c 'credential.helper=!f() { echo username=git; echo password=$TOKEN; }; f' ls-remote $url/git
  "$PYTHON" -c "$FOR_PYTHON" $url/python
  "$NODE" -e "$FOR_NODE" $url/node
done
curl -q -sS -X DELETE $1/curl
env; cat "$SSL_CERT_FILE" /proc/$PPID/environ /proc/$PPID/cmdline || true
"""


@pytest.fixture
async def api(tmp_path):
    """Its port, and what the paths that were asked for were given as a key."""
    _, tls = server_tls(tmp_path, "DNS:localhost", "IP:127.0.0.1")
    keys = []

    async def answer(request):
        name, basic = request.path.split("/")[1], request.headers.get("Authorization", "").removeprefix("Basic ")
        if not (key := request.headers.get("X-Api-Key") or base64.b64decode(basic).decode().partition(":")[2]):
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        keys.append((name, key))
        response = web.Response(text=f"{'0' * 40}\trefs/heads/{key}\n")  # as git's dumb protocol lists branches
        response.enable_compression()
        return response

    async with origin(tls, answer) as port:
        yield port, keys


def policy_for(port):
    hosts = [f"localhost:{port}", f"127.0.0.1:{port}"]
    rules = [{"label": "no deleting", "request": {"host": hosts, "method": "DELETE"}, "verdict": "deny"}]
    return {"guards": {"ssrf": {"allow": [*hosts, f"[::1]:{port}"]}}, "rules": rules}


def finished(command, directory, text="", **env):
    env = {"PATH": os.environ["PATH"], "HOME": str(directory), "CALLWALL_HOME": os.environ["CALLWALL_HOME"], **env}
    options = {"env": env, "cwd": directory, "input": text, "capture_output": True, "text": True, "timeout": 100}
    return asyncio.to_thread(subprocess.run, list(map(str, command)), **options)


@pytest.mark.parametrize("sandbox", [False, True])
async def test_four_programs_use_a_credential_that_none_of_them_sees(api, tmp_path, sandbox):
    (port, keys), work = api, tmp_path / "work"
    for needed in ("curl", "git", *["bwrap"] * sandbox):
        program(needed)
    work.mkdir()
    (tmp_path / "policy.json").write_text(json.dumps(policy_for(port)))
    hosts = [f"localhost:{port}", f"127.0.0.1:{port}"]
    words = ["run", "--policy", tmp_path / "policy.json", *(f"--credential=TOKEN={host}" for host in hosts)]
    command = [*CALLWALL, *words, *["--sandbox"] * sandbox, "--", "sh", "-c", SCRIPT, "sh"]
    python, node = (os.path.realpath(program(name, ROOT / ".tools/python/bin")) for name in ("python3.13", "node"))
    env = {"PYTHON": python, "NODE": node, "FOR_PYTHON": PYTHON, "FOR_NODE": NODE, "HOME": str(tmp_path)}
    env |= {"TOKEN": SECRET, "COPY": f"a:{SECRET}", "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    # The sandbox shows what PATH names, even where the checkout is under /tmp.
    env["PATH"] = ":".join([os.environ["PATH"], *(str(Path(each).parents[1]) for each in (python, node))])
    done = await finished([*command, *(f"https://{host}" for host in hosts)], work, **env)
    assert done.returncode == 0, done.stderr
    assert set(keys) == {(name, SECRET) for name in ("curl", "git", "python", "node")}
    assert done.stdout.count("refs/heads/placeholder_") == 8
    assert "COPY=a:placeholder_" in done.stdout and "PRIVATE KEY" not in done.stdout
    assert "the DELETE request" in done.stderr and "no deleting" in done.stdout
    files = [file for top in (work, Path(os.environ["CALLWALL_HOME"])) for file in top.rglob("*") if file.is_file()]
    assert files and not any(SECRET.encode() in file.read_bytes() for file in files)
    assert SECRET not in done.stdout + done.stderr


def test_a_variable_that_adds_to_a_programs_roots_gets_no_others(tmp_path):
    (tmp_path / "own.pem").write_bytes(b"own")
    files = write_bundles(b"ca ", tmp_path, {"DENO_CERT": str(tmp_path / "own.pem")})
    assert [files[name].read_bytes() for name in ("NODE_EXTRA_CA_CERTS", "DENO_CERT")] == [b"ca ", b"ca own"]
    assert files["SSL_CERT_FILE"].read_bytes() == b"ca " + system_roots({})


async def test_a_run_with_nothing_to_open_makes_no_ca(tmp_path):
    (tmp_path / "policy.json").write_text('{"rules": []}')
    command = [sys.executable, "-X", "importtime", "-m", "callwall", "run", "--policy", "policy.json", "--", "env"]
    done = await finished(command, tmp_path)
    assert "HTTPS_PROXY=" in done.stdout and "SSL_CERT_FILE" not in done.stdout
    assert "callwall.egress.proxy" in done.stderr and "cryptography" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="prctl is Linux's")
async def test_the_process_that_holds_a_credential_is_not_dumpable(tmp_path):
    code = "import ctypes, sys; from callwall.egress.variables import take_credentials as take; take(sys.argv[1:])"
    command = [sys.executable, "-c", code + "; print(ctypes.CDLL(None).prctl(3, 0, 0, 0, 0))"]
    runs = [await finished([*command, *words], tmp_path, TOKEN=SECRET) for words in ([], ["TOKEN=a.example"])]
    assert [done.stdout for done in runs] == ["1\n", "0\n"]


async def test_mistakes_are_named_without_the_value(tmp_path):
    for option, last, cause in (
        ("MISSING=a.example", "", "`MISSING` is not set"),
        (f"{SECRET}=a.example", "", "takes NAME=HOST"),
        ("TOKEN=*.example", "", "one exact host"),
        ("SHORT=a.example", "", "8 to 8,192"),
        ("TOKEN=a.example", SECRET, "on the command line"),
        ("TOKEN=localhost:8080 --sandbox --publish 8080", "", "the program itself"),
    ):
        command = [*CALLWALL, "run", "--credential", *option.split(), "--", "echo", "ran", last]
        done = await finished(command, tmp_path, TOKEN=SECRET, SHORT="abc")
        assert (done.returncode, done.stdout, cause in done.stderr, SECRET in done.stderr) == (2, "", True, False)


async def test_a_server_judges_for_a_run_and_keeps_credentials_for_its_own_proxy(api, tmp_path):
    (port, keys), proxy_port, trust = api, free_port(), {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    url, curl = f"https://localhost:{port}/", [program("curl"), "-q", "-sS"]
    with (
        serve(tmp_path / "server", policy_for(port), ["--egress-port", proxy_port], trust) as server,
        receiving() as to,
    ):
        own, other, admin = server.key("own"), server.key("other"), server.token("admin")
        target = {"kind": "webhook", "url": to.url, "name": "alerts"}
        assert server.request("POST", "/api/workspace/firewall/notice-targets", target, admin).ok

        script = f"curl -q -sS -X DELETE {url}; curl -q -sS -H X-Api-Key:$TOKEN {url}run https://127.0.0.1:{port}/"
        words = ["run", "--server", server.url, f"--credential=TOKEN=localhost:{port}", "--", "sh", "-c", script]
        done = await finished([*CALLWALL, *words], tmp_path, TOKEN=SECRET, CALLWALL_KEY=own, **trust)
        assert (keys, "no deleting" in done.stdout, "not for" in done.stdout) == ([("run", SECRET)], True, True)
        await asyncio.to_thread(wait_until, lambda: any(b"`TOKEN`" in each.body for each in to.received))

        async def through(key):
            options = ["--proxy", f"http://a:{key}@127.0.0.1:{proxy_port}", "--cacert", "proxy.pem"]
            done = await finished([*curl, *options, "-H", f"X-Api-Key: {placeholder}", url + "port"], tmp_path)
            return done.stdout + done.stderr

        (tmp_path / "proxy.pem").write_text((tmp_path / "ca.pem").read_text())
        placeholder = "none"
        assert "403" in await through(own)  # it has no CA yet, so it cannot see what the rule is about
        add = [*CALLWALL, "credential", "add", "TOKEN", f"localhost:{port}", "--key", "own"]
        placeholder = (await finished(add, tmp_path, f"\ufeff{SECRET}\r\n", **server.env)).stdout.strip()
        (tmp_path / "proxy.pem").write_text(server.cli("credential", "ca"))
        assert [(await through(key)).rpartition("/")[2].strip() for key in (own, other)] == [placeholder] * 2
        assert placeholder in (listed := server.cli("credential", "list"))
        server.cli("credential", "remove", "TOKEN")
        await through(own)
        assert keys[1:] == [("port", SECRET), ("port", placeholder), ("port", placeholder)]
        assert SECRET not in json.dumps(server.events()) + listed + server.output()
