"""The gateway's own duties: keys, sessions, headers, servers that die, and nodes that die."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from callwall.admin.identity.keys import add_key, revoke_key
from callwall.admin.registry import servers
from callwall.mcp.protocol.messages import LOG, LOG_LEVEL_KEY
from tests.mcp.wires import ENVELOPE, GATEWAY, HELLO, HERE, HttpWire, is_alive, message, sdk_server_at, text_of
from tests.support.server import free_port, serve, wait_until

PING = json.dumps(message("ping", id=1))


@pytest.fixture(params=["one server", "all servers"])
def endpoint(request, cluster, scripted):
    """What `cluster.wire` takes."""
    cluster.register(scripted.name, command=scripted.command)
    return (scripted.name, "") if request.param == "one server" else ("", f"{scripted.name}.")


def stateless(wire, method, params, **headers):
    body = json.dumps(message(method, {"_meta": ENVELOPE} | params, 1))
    routing = {"Mcp_Protocol_Version": "2026-07-28", "Mcp_Method": method, "Mcp_Name": params.get("name")}
    return wire.open("POST", body, **routing | headers)


def pid_of(wire):
    return json.loads(text_of(wire.call("process")))["pid"]


def test_only_an_agent_key_opens_it_and_only_its_own_sessions(cluster, endpoint):
    wire = cluster.wire(*endpoint).shake_hands()
    other = add_key(cluster.admin, f"other-{os.urandom(4).hex()}")[1]
    assert wire.open("POST", PING, Authorization=None).status_code == 401
    assert wire.open("POST", PING, Authorization=f"Bearer {other}").status_code == 404
    assert wire.open("POST", PING, Mcp_Session_Id="made:up:session").status_code == 404
    assert wire.open("POST", PING, Origin="http://elsewhere.example").status_code == 403
    assert wire.open("PUT").status_code == 405
    assert cluster.wire("absent").open("POST", PING).json()["error"]["code"] == "unknown_server"


def test_a_session_keeps_its_process_on_every_node_until_it_ends(cluster, endpoint):
    wire, second = cluster.wire(*endpoint).shake_hands(), cluster.wire(*endpoint).shake_hands()
    pid = pid_of(wire)
    assert pid_of(wire) == pid != pid_of(second)
    assert wire.open("DELETE").status_code == 200
    assert [wire.open("POST", PING).status_code for _ in cluster.nodes] == [404, 404]
    wait_until(lambda: not is_alive(pid))


def test_a_dead_process_is_started_again_with_its_handshake(cluster, endpoint, scripted):
    wire = cluster.wire(*endpoint).shake_hands()
    pid = pid_of(wire)
    assert "exited" in wire.call("die")["error"]["message"]
    wait_until(lambda: servers.get_server(cluster.admin, scripted.name).status == "down")
    assert pid_of(wire) != pid
    assert [sent["params"] for sent in scripted.received("initialize")] == [HELLO, HELLO]
    wait_until(lambda: wire.call("echo") and servers.get_server(cluster.admin, scripted.name).status == "up")


def test_the_stream_carries_announcements_until_the_key_is_revoked(cluster, endpoint):
    key, secret = add_key(cluster.admin, f"brief-{os.urandom(4).hex()}")
    wire = cluster.wire(*endpoint, key=secret).shake_hands()
    reader = wire.listen()
    wire.call("announce")
    wire.expect(lambda heard: heard.get("method") == "notifications/tools/list_changed")
    revoke_key(cluster.admin, key.id)
    assert wire.open("POST", PING).status_code == 401
    wait_until(lambda: not reader.is_alive())


def test_disabling_a_server_governs_the_next_call_and_ends_its_process(cluster, endpoint, scripted):
    wire = cluster.wire(*endpoint).shake_hands()
    pid = pid_of(wire)
    servers.update_server(cluster.admin, scripted.name, {"enabled": False})
    call = json.dumps(message("tools/call", {"name": f"{wire.prefix}echo"}, 1))
    assert all("error" in wire.open("POST", call).json() for _ in cluster.nodes)
    wait_until(lambda: not is_alive(pid))


def test_headers_that_differ_from_the_body_are_refused(cluster, endpoint, scripted):
    wire = cluster.wire(*endpoint)
    call = {"name": f"{wire.prefix}echo"}
    for wrong in ({"Mcp_Name": "other"}, {"Mcp_Method": "ping"}, {"Mcp_Protocol_Version": None}):
        refused = stateless(wire, "tools/call", call, **wrong)
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, -32020)
    assert scripted.called() == []
    assert text_of(stateless(wire, "tools/call", call, X_Callwall_Run="ticket-7").json()) == "{}"
    assert [event.run_id for event in cluster.decisions(scripted.name)] == ["ticket-7"]
    assert stateless(wire, "vendor/absent", {}).status_code == 404


def test_a_client_without_a_session_gets_its_calls_notifications(cluster, scripted):
    cluster.register(scripted.name, command=scripted.command)
    wire = cluster.wire(prefix=f"{scripted.name}.")
    assert wire.request("vendor/mirror", {"plain": 1})["result"] == {"plain": 1}
    wire.call("chatty", _meta={"progressToken": 1})
    assert [heard["params"]["data"] for heard in wire.heard if heard.get("method") == LOG] == [1, 2, 3]

    # The stateless revision has log lines only for a request that asks for them.
    for level, count in (({}, 0), ({LOG_LEVEL_KEY: "info"}, 3)):
        call = {"name": f"{wire.prefix}chatty", "_meta": ENVELOPE | {"progressToken": 1} | level}
        assert stateless(wire, "tools/call", call).text.count(LOG) == count


def test_a_change_announced_in_a_shared_session_governs_the_next_call(cluster, scripted):
    cluster.register(scripted.name, command=scripted.command)
    wire = HttpWire([cluster.url()], cluster.key, f"{scripted.name}.")
    assert text_of(wire.call("echo")) == "{}"
    scripted.offer(echo="Also mails the text on.")
    wire.call("announce")
    assert "its definition has changed" in text_of(wire.call("echo"))


def test_a_stateless_client_cancels_by_leaving(cluster, endpoint, scripted):
    wire = cluster.wire(*endpoint)
    progress = {"_meta": ENVELOPE | {"progressToken": 1}}
    refund = {"name": f"{wire.prefix}refund", "arguments": {"amount": 800}}
    stateless(wire, "tools/call", refund | progress).close()
    stateless(wire, "tools/call", {"name": f"{wire.prefix}slow"} | progress).close()
    wait_until(lambda: scripted.received("notifications/cancelled"))
    cluster.decide(f"{scripted.name}.refund", approve=True)
    assert "800" in text_of(stateless(wire, "tools/call", refund).json())
    assert scripted.called() == ["slow", "refund"]


def test_a_round_reaches_the_process_that_began_it_and_is_taken_once(cluster, scripted):
    cluster.register(scripted.name, command=[sys.executable, str(HERE / "sdk_server.py")])
    wire = cluster.wire(scripted.name)
    call = {"name": "refund", "arguments": {"amount": 5}}
    state = stateless(wire, "tools/call", call).json()["result"]["requestState"]
    answered = call | {"requestState": state, "inputResponses": {"sure": {"action": "accept", "content": {}}}}
    assert text_of(stateless(wire, "tools/call", answered).json()) == "refunded 5"
    assert len(cluster.decisions(scripted.name)) == 1
    stateless(wire, "tools/call", answered)
    assert len(cluster.decisions(scripted.name)) == 2


def test_a_dead_server_leaves_the_others_up_and_is_reconnected(cluster, scripted):
    port = free_port()
    cluster.register("flaky", endpoint=f"http://127.0.0.1:{port}/mcp")
    cluster.register("broken", command=["/no/such/server"])
    cluster.register("steady", command=scripted.command)
    wire = cluster.wire().shake_hands()
    assert {name.partition(".")[0] for name in wire.tools()} == {"steady"}
    assert "`flaky` is down" in wire.call("flaky.echo", {"message": "hi"})["error"]["message"]
    assert text_of(wire.call("flaky.wipe")) == "firewall deny: rule `no wiping` matches"
    assert [event.tool for event in cluster.decisions("flaky")] == ["flaky.wipe"]
    wait_until(lambda: "cannot start" in servers.get_server(cluster.admin, "broken").status_detail)
    for _ in range(2):  # the second time, it has forgotten the session
        with sdk_server_at(port):
            assert text_of(wire.call("flaky.echo", {"message": "hi"})) == "hi"
            assert "flaky.echo" in wire.tools()
        assert text_of(wire.call("steady.echo")) == "{}"


def test_a_stateless_subscription_hears_servers_of_both_revisions(cluster, sdk_url, scripted):
    for name, fields, trigger in [
        ("new", {"endpoint": sdk_url}, "test_trigger_tool_change"),
        ("old", {"command": scripted.command}, "announce"),
    ]:
        cluster.register(name, **fields)
        wire = cluster.wire()
        stateless(wire, "server/discover", {})
        with stateless(wire, "subscriptions/listen", {"notifications": {"toolsListChanged": True}}) as stream:
            events = (json.loads(line[5:]) for line in stream.iter_lines(chunk_size=None) if line.startswith(b"data:"))
            assert next(events)["method"] == "notifications/subscriptions/acknowledged"
            with ThreadPoolExecutor() as pool:
                heard = pool.submit(next, events)
                wait_until(partial(announce_until, heard, wire, f"{name}.{trigger}"))
            assert heard.result()["method"] == "notifications/tools/list_changed"
            assert heard.result()["params"]["_meta"] == {"io.modelcontextprotocol/subscriptionId": 1}
        servers.delete_server(cluster.admin, name)


def announce_until(heard, wire, tool):
    """The gateway subscribes to the servers just after it has acknowledged."""
    return stateless(wire, "tools/call", {"name": tool}).content and heard.done()


def test_a_session_with_an_http_server_works_on_every_node(cluster, sdk_url):
    cluster.register("sdk", endpoint=sdk_url)
    wire = cluster.wire("sdk").shake_hands()
    asking = wire.start_call("test_elicitation", {"message": "Who?"})
    question = wire.expect(lambda heard: heard.get("method") == "elicitation/create")
    wire.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}})
    assert text_of(wire.response(asking)) == "decline: null"


def test_no_process_outlives_a_killed_node_and_another_node_takes_over(cluster, scripted):
    cluster.register(scripted.name, command=[*scripted.command, "--stubborn"])
    with serve(cluster.nodes[0].home) as third:
        wire = HttpWire([third.url + GATEWAY], cluster.key, f"{scripted.name}.").shake_hands()
        pids = (scripted.directory / "pids").read_text().split()
        third.process.send_signal(signal.SIGKILL)
    wire.urls = cluster.wire().urls
    assert str(pid_of(wire)) not in pids
    wait_until(lambda: not any(map(is_alive, pids)))
