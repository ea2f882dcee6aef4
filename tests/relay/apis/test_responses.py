import json

import pytest

from callwall.relay.apis.responses_items import REMARK_PREFIX, notice_item
from callwall.relay.fields import Uninspectable
from tests.support.model_clients import read_with_sdk
from tests.support.model_wire import Use, events, sse, streamed, whole
from tests.support.relayed import DIALECTS, NOTICE, deny, mask, relayed

RESPONSES = DIALECTS["responses"]
IDS = {"id": "item_1", "call_id": "call_1", "status": "completed"}
both_ways = pytest.mark.parametrize("write", [whole, streamed])


def payloads(body):
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: ")]


@both_ways
@pytest.mark.parametrize(
    ("item", "call"),
    [
        ({"type": "custom_tool_call", "name": "sql", "input": "XX"}, Use("sql", {"input": "XX"})),
        ({"type": "local_shell_call", "action": {"command": ["XX"]}}, Use("local_shell", {"command": ["XX"]})),
        ({"type": "shell_call", "action": {"commands": ["XX"]}}, Use("shell", {"commands": ["XX"]})),
        ({"type": "apply_patch_call", "operation": {"path": "XX"}}, Use("apply_patch", {"path": "XX"})),
        ({"type": "computer_call", "action": {"text": "XX"}}, Use("computer", {"text": "XX"})),
        ({"type": "computer_call", "actions": [{"text": "XX"}]}, Use("computer", {"actions": [{"text": "XX"}]})),
        (
            {"type": "tool_search_call", "execution": "client", "arguments": {"q": "XX"}},
            Use("tool_search", {"q": "XX"}),
        ),
        ({"type": "video_read_call", "execution": "client", "file_id": "XX"}, Use("video_read", {"file_id": "XX"})),
        ({"type": "teleport_call", "to": "XX"}, Use("teleport", {"to": "XX"})),
        (
            {"type": "function_call", "namespace": "crm", "name": "get", "arguments": '{"a":"XX"}'},
            Use("get", {"a": "XX"}),
        ),
        (
            {"type": "function_call", "namespace": "mcp__crm__", "name": "get", "arguments": '{"a":"XX"}'},
            Use("mcp__crm__get", {"a": "XX"}),
        ),
        (
            {"type": "mcp_approval_request", "server_label": "crm", "name": "get", "arguments": '{"a":"XX"}'},
            Use("crm.get", {"a": "XX"}),
        ),
    ],
)
def test_each_kind_of_call(write, item, call):
    body = write("responses", {**IDS, **item})
    run = relayed("responses", body)
    assert (run.sent, run.judged) == (body, [call])
    denied = relayed("responses", body, deny()).sent
    assert read_with_sdk("responses", denied, stream=write is streamed) == (NOTICE, [], False)
    changed = json.loads(json.dumps(call.arguments).replace("XX", "yy"))
    masked = relayed("responses", body, mask(lambda _: changed)).sent
    assert b"XX" not in denied + masked
    assert relayed("responses", masked).judged == [Use(call.name, changed)]


@both_ways
@pytest.mark.parametrize(
    "item",
    [
        {"type": "web_search_call", "action": {"query": "x"}},
        {"type": "mcp_call", "name": "get", "arguments": "{}"},
        {"type": "tool_search_call", "execution": "server"},
        {"type": "shell_call", "environment": {"type": "container_reference"}, "action": {"commands": ["ls"]}},
    ],
)
def test_what_the_provider_has_already_run_passes(write, item):
    body = write("responses", {**IDS, **item})
    assert relayed("responses", body, deny()).sent == body


@pytest.mark.parametrize("copy", ["output_item.added", "arguments.delta", "arguments.done", "response.completed"])
def test_a_copy_that_differs_never_arrives(copy):
    stream = events("responses", Use("shell", {"c": "ls"}))
    other = [
        event.replace(b"ls", b"XX").replace(b'"arguments": ""', b'"arguments": "XX"')
        if copy.encode() in event
        else event
        for event in stream
    ]
    assert other != stream
    run = relayed("responses", b"".join(other))
    assert run.judged == read_with_sdk("responses", run.sent, stream=True).calls == [Use("shell", {"c": "ls"})]
    assert b"XX" not in run.sent


def test_a_shell_commands_deltas_are_held_and_checked():
    first, added, *rest = events("responses", {**IDS, "type": "shell_call", "action": {"commands": ["ls"]}})
    for text, arrives in (("ls", True), ("XX", False)):
        piece = {"type": "response.shell_call_command.delta", "output_index": 0, "command_index": 0, "delta": text}
        body = b"".join([first, added, sse(piece, named=True), *rest])
        assert (b"command.delta" in relayed("responses", body).sent) == arrives
        assert b"command.delta" not in relayed("responses", body, deny()).sent


def test_a_call_in_the_last_event_alone_is_judged():
    first, *_, last = events("responses", Use("shell", {"c": "XX"}))
    run = relayed("responses", first + last, deny())
    assert len(run.judged) == 1 and b"XX" not in run.sent


def test_a_call_is_delivered_once_and_stray_pieces_never():
    *head, done, last = events("responses", Use("shell", {}))
    stray = sse({"type": "response.function_call_arguments.delta", "output_index": 7, "delta": "XX"}, named=True)
    sent = relayed("responses", b"".join([stray, *head, done, done, stray, last])).sent
    assert b"XX" not in sent and sent.count(b"event: response.output_item.done") == 1


def test_calls_that_share_an_index_are_kept_apart():
    calls = [Use("search", {"n": 1}), Use("shell", {"n": 2})]
    run = relayed("responses", streamed("responses", *calls).replace(b'"output_index": 1', b'"output_index": 0'))
    assert run.judged == read_with_sdk("responses", run.sent, stream=True).calls == calls


def test_a_rewritten_stream_is_numbered_without_gaps():
    sent = relayed("responses", streamed("responses", "Hi", Use("shell", {"c": "x" * 99}), "Bye"), deny()).sent
    numbers = [payload["sequence_number"] for payload in payloads(sent)]
    assert numbers == list(range(len(numbers)))


def test_an_item_in_an_unknown_event_is_refused():
    with pytest.raises(Uninspectable):
        relayed("responses", streamed("responses", Use("shell", {})).replace(b"output_item.done", b"output_item.new"))


def function(name):
    return {"type": "function", "name": name}


def full_request():
    return {
        "tools": [
            function("a"),
            {"type": "namespace", "name": "crm", "tools": [{"type": "custom", "name": "b"}]},
            {"type": "shell"},
            {"type": "computer_use_preview"},
            {"type": "web_search_preview"},
            {"type": "mcp", "server_label": "git", "require_approval": "never"},
            {
                "type": "mcp",
                "server_label": "pay",
                "require_approval": "always",
                "allowed_tools": {"tool_names": ["c"]},
            },
        ],
        "input": [
            {"type": "additional_tools", "tools": [function("d")]},
            {"type": "tool_search_output", "tools": [function("e")]},
            {
                "type": "configuration_update",
                "tools": {"add": [{"definition": function("f")}], "remove": [function("z")]},
            },
            {"type": "configuration_update", "tools": {"replace": [{"reference": {"type": "code_interpreter"}}]}},
            {"type": "mcp_list_tools", "server_label": "git", "tools": [{"name": "g"}]},
        ],
        "tool_choice": {"type": "allowed_tools", "tools": [function("a"), {"type": "web_search_preview"}]},
    }


def test_every_place_that_offers_a_tool():
    offered = RESPONSES.offered({**full_request(), "prompt": {"id": "pmpt_1"}})
    assert [tool.name for tool in offered if not tool.provider_run] == ["a", "b", "shell", "computer", "pay.c", *"def"]
    hosted = ["web_search_preview", "git.*", "code_interpreter", "git.g", "stored_prompt"]
    assert [tool.name for tool in offered if tool.provider_run] == hosted


@pytest.mark.parametrize("position", range(12))
def test_a_stripped_tool_is_offered_nowhere_and_the_others_stay(position):
    request = full_request()
    offered = RESPONSES.offered(request)
    gone = offered.pop(position)
    RESPONSES.strip(request, [gone])
    assert [tool.name for tool in RESPONSES.offered(request)] == [tool.name for tool in offered]
    assert len(request["tool_choice"]["tools"]) == (1 if gone.name in ("a", "web_search_preview") else 2)
    assert all(tool.get("tools", True) for tool in request["tools"])


def test_a_notice_goes_back_to_the_provider_as_plain_text():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    body = whole("responses", reasoning, Use("search", {}), Use("shell", {}))
    request = {"input": json.loads(relayed("responses", body, deny("shell")).sent)["output"]}
    assert RESPONSES.mend_history(request, [])
    notice, call = request["input"]
    assert notice == {"type": "message", "role": "assistant", "content": NOTICE}
    assert call["name"] == "search" and "id" not in call
    assert not RESPONSES.mend_history(request, [])


def test_the_remark_on_a_mask_does_not_part_a_call_from_its_reasoning():
    reasoning, call = {"type": "reasoning", "id": "rs_1"}, {"type": "function_call", "id": "fc_1", "call_id": "c"}
    request = {"input": [reasoning, notice_item(REMARK_PREFIX + "1", "Masked."), dict(call)]}
    assert RESPONSES.mend_history(request, [])
    assert request["input"] == [{"type": "message", "role": "assistant", "content": "Masked."}, reasoning, call]
