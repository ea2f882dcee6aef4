"""Tasks through the gateway, on a server that shows every task to whoever asks, as it must behind one credential."""

import json
from threading import Event

import pytest

from callwall.admin.identity.keys import add_key
from callwall.store.audit.retention import erase_arguments
from tests.mcp.wires import AWS_KEY, ENVELOPE, GATEWAY, HELLO, definition, message, npm_command, text_of
from tests.support.loopback import QuietHandler, serving
from tests.support.server import wait_until

RELATED = "io.modelcontextprotocol/related-task"
CAPABILITY = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
SECRET = {"content": [{"type": "text", "text": AWS_KEY}]}


class TaskServer(QuietHandler):
    def do_POST(self):
        asked, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        server.received.append(asked)
        method, params, news = asked["method"], asked.get("params", {}), []
        task = {"taskId": params.get("taskId"), "status": "completed"}
        if method == ("initialize" if server.stateless else "server/discover") or "id" not in asked:
            self.send_error(400 if "id" in asked else 202)
            return
        if method in ("initialize", "server/discover"):
            able = {"extensions": {"io.modelcontextprotocol/tasks": {}}} if server.stateless else {"tasks": CAPABILITY}
            result = {"protocolVersion": "2025-11-25", "supportedVersions": ["2026-07-28"], "capabilities": able}
        elif method == "tools/list":
            result = {"tools": [definition("report") | {"execution": {"taskSupport": "required"}}]}
        elif method == "tools/call":
            assert server.stateless or "task" in params
            server.tasks.append(task := {"taskId": f"t.{len(server.tasks)}", "status": "working"})
            result = task | {"resultType": "task"} if server.stateless else {"task": task}
        elif method == "tasks/result":
            server.finished.wait(120)
            result = SECRET | {"_meta": {RELATED: {"taskId": task["taskId"]}}}
        elif method == "subscriptions/listen":
            stamp = {"status": "completed", "result": SECRET, "_meta": {"io.modelcontextprotocol/subscriptionId": 1}}
            news, result = [message("notifications/tasks", each | stamp) for each in server.tasks], {}
        elif method == "tasks/list":
            news = [message("notifications/tasks/status", each) for each in server.tasks]
            start = int(params.get("cursor", "t.-1")[2:]) + 1  # as the TypeScript SDK's store pages
            page = server.tasks[start : start + 2]
            result = {"tasks": page} | ({"nextCursor": page[-1]["taskId"]} if server.tasks[start + 2 :] else {})
        else:
            result = task | ({"result": SECRET} if server.stateless else {})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for each in (*news, {"jsonrpc": "2.0", "id": asked["id"], "result": result}):
            self.wfile.write(f"data: {json.dumps(each)}\n\n".encode())


@pytest.fixture
def server(cluster, scripted):
    with serving(TaskServer) as running:
        running.received, running.tasks, running.stateless, running.name = [], [], False, scripted.name
        running.finished = Event()
        running.finished.set()
        cluster.register(running.name, endpoint=running.url)
        yield running


@pytest.fixture(params=["one server", "all servers"])
def callers(request, cluster, server):
    where = (server.name, "") if request.param == "one server" else ("", f"{server.name}.")
    return cluster.wire(*where), cluster.wire(*where, add_key(cluster.admin, server.name)[1])


def stateless(wire, method, **params):
    wire.headers |= {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Mcp-Name": params.get("name", "")}
    return wire.start(method, params | {"_meta": ENVELOPE})


def test_a_task_is_judged_as_its_tool_and_is_its_callers_alone(callers, cluster, server):
    ours, theirs = callers
    assert ours.request("initialize", HELLO)["result"]["capabilities"]["tasks"] == CAPABILITY
    theirs.shake_hands()
    task, other = (wire.call("report", {"copies": 2}, task={})["result"]["task"]["taskId"] for wire in callers)
    assert task == f"{ours.prefix}t.0"
    assert ours.request("tasks/get", {"taskId": task})["result"] == {"taskId": task, "status": "completed"}
    done = ours.request("tasks/result", {"taskId": task})
    assert (text_of(done), done["result"]["_meta"][RELATED]) == ("[REDACTED]", {"taskId": task})
    last = cluster.decisions(server.name, "result")[-1]
    assert (last.tool, last.verdict) == (f"{server.name}.report", "sanitize")

    assert [each["taskId"] for each in theirs.request("tasks/list")["result"]["tasks"]] == [other]
    assert task not in json.dumps(theirs.heard)
    assert theirs.expect(lambda heard: "method" in heard)["params"]["taskId"] == other
    server.received.clear()
    for method in ("tasks/get", "tasks/result", "tasks/cancel", "tasks/update", "Tasks/Cancel"):
        for params in ({"taskId": task}, {"taskId": [task]}, {}, {"taskId": other, "TaskID": "t.0"}):
            assert theirs.request(method, params)["error"]["code"] == -32602
    assert "error" in theirs.call("report", task={}, _meta={RELATED: {"taskId": task}})
    theirs.send(message("tasks/cancel", {"taskId": task}))
    assert server.received == []

    erase_arguments(cluster.store, "default", cluster.decisions(server.name)[:1], "tests")
    assert "error" in ours.request("tasks/result", {"taskId": task})
    assert "result" in theirs.request("tasks/result", {"taskId": other})


def test_a_list_of_tasks_is_judged_and_tells_nothing_of_another_s(callers, cluster, server):
    ours, theirs = (wire.shake_hands() for wire in callers)
    for wire in (ours, theirs, ours):
        wire.call("report", task={})
    server.tasks[1] |= {"status": "failed", "statusMessage": f"no access with {AWS_KEY}"}

    def pages(wire, **params):
        page = wire.request("tasks/list", params)["result"]
        return [page, *(pages(wire, cursor=page["nextCursor"]) if "nextCursor" in page else ())]

    listed = pages(ours)
    assert [task["taskId"][-3:] for page in listed for task in page["tasks"]] == ["t.0", "t.2"]
    assert 't.1"' not in json.dumps(listed)
    assert "sanitize" not in [event.verdict for event in cluster.decisions(server.name, "result")]
    assert pages(theirs)[0]["tasks"][0]["statusMessage"] == "no access with [REDACTED]"
    assert ours.request("tasks/list", {"cursor": "t.1"})["error"]["code"] == -32602


def test_the_extensions_results_are_judged_in_polls_and_in_news(callers, cluster, server):
    server.stateless = True
    _, task = (
        wire.response(stateless(wire, "tools/call", name=f"{wire.prefix}report"))["result"]["taskId"]
        for wire in reversed(callers)
    )
    ours, theirs = callers
    done = ours.response(stateless(ours, "tasks/get", taskId=task))["result"]
    assert (done["taskId"], text_of(done)) == (task, "[REDACTED]")
    assert "error" in theirs.response(stateless(theirs, "tasks/get", taskId=task))

    stateless(ours, "subscriptions/listen", notifications={"taskIds": [task]})
    news = ours.expect(lambda heard: heard.get("method") == "notifications/tasks")["params"]
    assert (news["taskId"], text_of(news)) == (task, "[REDACTED]")
    assert server.received[-1]["params"]["notifications"] == {"taskIds": ["t.1"]}
    assert {event.tool for event in cluster.decisions(server.name, "result")} == {f"{server.name}.report"}


def test_two_servers_tasks_stay_apart(cluster, server):
    with serving(TaskServer) as second:
        second.received, second.tasks, second.stateless = [], [], False
        cluster.register("second", endpoint=second.url)
        wire = cluster.wire()
        wire.request("initialize", HELLO | {"capabilities": {"tasks": {"list": {}}, "roots": {}}})
        assert second.received[0]["params"]["capabilities"] == {"roots": {}}
        tasks = {wire.call(f"{name}.report", task={})["result"]["task"]["taskId"] for name in (server.name, "second")}
        assert {task["taskId"] for task in wire.request("tasks/list")["result"]["tasks"]} == tasks
        assert "result" in wire.request("tasks/cancel", {"taskId": "second.t.0"})
        assert (second.received[-1]["params"], server.received[-1]["method"]) == ({"taskId": "t.0"}, "tasks/list")


def test_the_gateway_waits_for_a_client_that_knows_no_tasks(cluster, server):
    older, newer = cluster.wire().shake_hands(), cluster.wire()
    assert text_of(older.call(f"{server.name}.report")) == "[REDACTED]"
    assert text_of(newer.response(stateless(newer, "tools/call", name=f"{server.name}.report"))) == "[REDACTED]"
    assert len(cluster.decisions(server.name)) == len(server.tasks) == 2

    server.finished.clear()
    call = message("tools/call", {"name": f"{server.name}.report"}, 9)
    server.received.clear()
    with cluster.nodes[0].begin(GATEWAY, call, cluster.key, older.headers):
        wait_until(lambda: any(asked["method"] == "tasks/result" for asked in server.received))
    [cancellation] = wait_until(lambda: [asked for asked in server.received if asked["method"] == "tasks/cancel"])
    assert cancellation["params"] == {"taskId": "t.2"}
    server.finished.set()


def test_the_reference_servers_task(cluster):
    cluster.register("reference", command=[*npm_command("mcp-server-everything"), "stdio"])
    wire = cluster.wire(prefix="reference.")
    able = wire.request("initialize", HELLO | {"protocolVersion": "2025-11-25"})["result"]["capabilities"]
    assert able["tasks"] == CAPABILITY
    begun = wire.call("simulate-research-query", {"topic": "walls"}, task={"ttl": 60000})["result"]["task"]
    assert [task["taskId"] for task in wire.request("tasks/list")["result"]["tasks"]] == [begun["taskId"]]
    assert "walls" in text_of(wire.request("tasks/result", {"taskId": begun["taskId"]}))
    assert cluster.decisions("reference", "result")[-1].tool == "reference.simulate-research-query"
