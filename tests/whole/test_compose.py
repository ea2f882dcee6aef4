"""compose.yaml as Compose itself reads it, and a real server started with what it gives the container."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support.model_provider import scripted_provider
from tests.support.needs import ROOT, program
from tests.support.server import serve

SECRETS = {"POSTGRES_PASSWORD": "p4ss", "CALLWALL_SECRET": "5e" * 32}


@pytest.fixture
def container(tmp_path):
    compose = program("docker-compose", ROOT / ".tools" / "compose" / "bin")
    shutil.copy(ROOT / "compose.yaml", tmp_path)

    def container(**variables):
        (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        command, env = [compose, "config", "--format", "json"], {"HOME": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.stderr or json.loads(done.stdout)["services"]["callwall"]

    return container


def test_the_two_secrets_are_all_that_it_needs(container):
    assert "set it in .env" in container(POSTGRES_PASSWORD="p4ss")
    plain = container(**SECRETS)
    assert plain["init"] and "--policy" not in plain["command"]
    stages = re.findall(r"(?m)^FROM \S+ AS (\w+)", (ROOT / "Dockerfile").read_text())
    assert plain["build"]["target"] == stages[-1]
    assert container(**SECRETS, CALLWALL_TARGET="mcp")["build"]["target"] in stages[:-1]


def test_keys_sign_in_and_a_policy_reach_the_server(container, tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies" / "my policy.yaml").write_text("- {tool: wipe, verdict: deny}")
    with scripted_provider() as provider:
        given = container(
            **SECRETS,
            OPENAI_API_KEY="the-provider-s",
            CALLWALL_OIDC_ISSUER=provider.url,
            CALLWALL_OIDC_CLIENT_ID="callwall",
            CALLWALL_POLICY="my policy.yaml",
            CALLWALL_FLAGS=f"--upstream openai={provider.url}",
        )
        [mount] = [each for each in given["volumes"] if each["type"] == "bind" and each["read_only"]]
        flags = [word.replace(mount["target"], mount["source"]) for word in given["command"][1:]]
        env = {name: value for name, value in given["environment"].items() if name != "CALLWALL_DATABASE_URL"}
        with serve(tmp_path / "home", args=[*flags, "--host", "127.0.0.1"], env=env) as server:
            key = server.key()
            assert server.evaluate(key, "wipe").status_code == 403
            assert server.request("POST", "/v1/chat/completions", {"model": "gpt-4o", "messages": []}, key).ok
            assert provider.received[0].headers["authorization"] == "Bearer the-provider-s"
            server.token("admin")
            assert "/sign-in/oidc" in server.request("GET", "/sign-in").text
            ping = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
            for host, status in (("callwall:8484", 200), ("callwall.example:8484", 403)):
                assert server.request("POST", "/api/v1/firewall/mcp", ping, key, {"Host": host}).status_code == status
