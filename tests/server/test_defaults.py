"""What a server keeps in force, and keeps to itself, without being asked."""

import socket

import pytest

from callwall.cli.serve import command
from tests.support.server import free_port, serve

API = "/api/workspace/firewall"
POLICY = {"name": "company", "rules": [{"label": "rule-name", "tool": "tool-name", "verdict": "deny"}]}


def test_the_policy_file_cannot_be_displaced_until_the_server_starts_without_it(tmp_path):
    with serve(tmp_path, POLICY) as server:
        key, admin, developer = server.key("key-name", "agent-name"), server.token("admin"), server.token("developer")
        assert server.request("POST", f"{API}/policies", {"name": "open"}, developer).ok
        for token, method, path, body, status in (
            (admin, "POST", "/policies", {"name": "other", "is_default": True, "guards": False}, 409),
            (admin, "PUT", "/policies/open", {"is_default": True}, 409),
            (admin, "POST", "/policies/open/promote", {}, 409),
            (admin, "PUT", "/policies/company", {"is_default": False}, 409),
            (admin, "PUT", "/policies/company", {"enabled": False}, 409),
            (admin, "POST", "/policies/company/detach", None, 409),
            (admin, "DELETE", "/policies/company", None, 409),
            (developer, "PUT", "/keys/key-name", {"firewall_policy_id": "open"}, 403),
        ):
            assert server.request(method, API + path, body, token).status_code == status, (method, path)
            assert server.evaluate(key, "tool-name", run_id="run-name").json()["verdict"] == "deny"
        metrics = server.request("GET", "/metrics").text
        assert 'verdict="deny"' in metrics and "-name" not in metrics and "company" not in metrics
    with serve(tmp_path) as server:
        assert server.request("PUT", f"{API}/policies/open", {"is_default": True}, admin).ok
        assert server.evaluate(key, "tool-name").json()["verdict"] == "audit"


@pytest.mark.parametrize("flags, host", [([], "127.0.0.1"), (["--egress-host", "127.0.0.3"], "127.0.0.3")])
def test_the_egress_port_does_not_follow_the_server_s_address(flags, host, monkeypatch):
    def run_server(options, pages, listener: socket.socket, egress: socket.socket):
        with listener, egress:
            bound.extend(each.getsockname()[0] for each in (listener, egress))
        return True

    bound = []
    monkeypatch.setattr("callwall.cli.serve.run_server", run_server)
    command(["--host", "127.0.0.2", "--port", "0", "--egress-port", str(free_port()), *flags], standalone_mode=False)
    assert bound == ["127.0.0.2", host]
