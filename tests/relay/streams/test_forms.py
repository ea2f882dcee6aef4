"""Bedrock's frames and Ollama's lines through the relay's I/O-free half, split anywhere, and read back by botocore."""

import json
from base64 import b64decode
from contextlib import suppress

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall.relay.dialect import Problem
from callwall.relay.fields import Uninspectable
from callwall.relay.reply import CutOff
from tests.support.cloud_clients import converse_message
from tests.support.cloud_wire import FORMS, chunk, converse_events, events, frame, named, whole
from tests.support.model_clients import read_with_sdk
from tests.support.model_wire import Use, sse
from tests.support.relayed import NOTICE, Relayed, deny, mask, relayed

SHELL, SEARCH = Use("shell", {"command": "XXXX"}), Use("search", {"query": "café"})
words = st.text(' ab"\\\n{}é\u2028😀', min_size=1, max_size=12)
uses = st.builds(Use, st.sampled_from(["shell", "search"]), st.dictionaries(st.sampled_from("xy"), words))
scripts = st.builds(lambda said, calls: [*said, *calls], st.lists(words, max_size=2), st.lists(uses, max_size=3))
quick = settings(max_examples=40, derandomize=True, deadline=None)
every_form = pytest.mark.parametrize("form", FORMS)


def as_read(form, body):
    """The text and calls that a client finds in a stream."""
    if form == "ollama":
        messages = [json.loads(line)["message"] for line in body.decode().split("\n")[:-1]]
        calls = [Use(**call["function"]) for message in messages for call in message.get("tool_calls", ())]
        return "".join(message["content"] for message in messages), calls
    frames = EventStreamBuffer()
    frames.add_data(body)
    found = [{one.headers[":event-type"]: json.loads(one.payload)} for one in frames]
    found = found if form == "converse" else [json.loads(b64decode(one["chunk"]["bytes"])) for one in found]
    if form in ("claude", "oss"):
        body = b"".join(sse(json.dumps(one) if form == "oss" else one, named=form == "claude") for one in found)
        return tuple(read_with_sdk("anthropic" if form == "claude" else "chat", body, stream=True)[:2])
    blocks, _ = converse_message(found)
    calls = [Use(use["name"], use["input"]) for block in blocks if (use := block.get("toolUse"))]
    return "".join(block.get("text", "") for block in blocks), calls


@every_form
@quick
@given(script=scripts, data=st.data())
def test_where_a_stream_is_split_changes_nothing(form, script, data):
    body, calls = b"".join(events(form, *script)), [part for part in script if isinstance(part, Use)]
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=6)))
    allowed = relayed(form, body, cuts=cuts)
    assert (allowed.sent, allowed.judged) == (body, calls)
    sent = relayed(form, body, deny("shell"), cuts).sent
    text, ran = as_read(form, sent)
    assert sent == relayed(form, body, deny("shell")).sent
    assert ran == [call for call in calls if call.name != "shell"] and text.count(NOTICE) == len(calls) - len(ran)
    masked = relayed(form, body, mask(lambda _: {"x": "-"}), cuts).sent
    assert as_read(form, masked)[1] == [Use(call.name, {"x": "-"}) for call in calls]


@every_form
def test_byte_by_byte(form):
    body = b"".join(events(form, "Hi.", SHELL, SEARCH))
    sent = relayed(form, body, deny("shell"), range(1, len(body))).sent
    assert sent == relayed(form, body, deny("shell")).sent and as_read(form, sent)[1] == [SEARCH]


@every_form
@quick
@given(data=st.data())
def test_a_damaged_or_cut_stream_delivers_no_denied_call(form, data):
    body = bytearray(b"".join(events(form, "Hi.", SHELL)))
    place = data.draw(st.integers(1, len(body) - 1))
    body[place:] = data.draw(st.sampled_from([b"", bytes([body[place] ^ 1]) + body[place + 1 :]]))
    run = Relayed(form, b"".join(events(form)), deny())
    with suppress(Uninspectable, CutOff):
        run.feed(bytes(body))
        run.close()
    assert not run.sent or relayed(form, run.sent).judged == []


@every_form
def test_a_whole_reply(form):
    body = whole(form, "Hi.", SHELL, SEARCH)
    assert relayed(form, body).sent == body
    sent = relayed(form, body, deny("shell")).sent
    assert relayed(form, sent).judged == [SEARCH] and b"XXXX" not in sent and NOTICE.encode() in sent


@every_form
def test_text_goes_at_once_and_a_call_waits(form):
    *start, last = events(form, "Hi.", SHELL)
    run = Relayed(form, start[0], deny())
    run.feed(b"".join(start))
    assert not run.judged and run.sent and b"".join(events(form, "Hi.", SHELL)).startswith(run.sent)
    run.feed(last)
    run.close()
    assert run.judged == [SHELL]


@pytest.mark.parametrize("form", ["converse", "nova", "claude", "oss"])
def test_the_providers_exception_passes_and_the_calls_before_it_do_not(form):
    failure = frame({"message": "slow down"}, exception_type="throttlingException", message_type="exception")
    run = relayed(form, b"".join(events(form, SHELL)[:-1]) + failure)
    assert run.sent.endswith(failure) and not run.judged and relayed(form, run.sent).judged == []


def test_an_error_too_long_for_a_header_is_still_a_frame():
    frames, reply = EventStreamBuffer(), Relayed("converse", b"\0", deny()).reply
    frames.add_data(reply.failure(Problem(400, "firewall_blocked", "😀" * 70_000)))
    assert frames.next().headers[":error-code"] == "firewall_blocked"


def _start(index, name, **more):
    return {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": {"name": name, **more}}}}


def _input(index, text):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": {"toolUse": {"input": text}}}}


def _stop(index):
    return {"contentBlockStop": {"contentBlockIndex": index}}


def test_calls_that_overlap_are_sent_one_after_the_other():
    mixed = [_start(0, "a"), _start(1, "b"), _input(0, '{"x": 1}'), _input(1, '{"y": 2}'), _stop(0), _stop(1)]
    sent = relayed("converse", b"".join(map(named, mixed))).sent
    assert as_read("converse", sent)[1] == [Use("a", {"x": 1}), Use("b", {"y": 2})]


def test_a_tool_that_bedrock_runs_is_no_call():
    body = b"".join(map(named, [_start(0, "nova_grounding", type="server_tool_use"), _input(0, "{}"), _stop(0)]))
    run = relayed("converse", body, deny())
    assert run.sent == body and [name for _, name in run.reply.reader.hosted] == ["nova_grounding"]


def test_a_copy_of_the_models_own_reply_goes_with_a_withheld_call():
    reply = {**json.loads(whole("converse", SHELL)), "additionalModelResponseFields": {"content": [SHELL.arguments]}}
    assert b"XXXX" not in relayed("converse", json.dumps(reply).encode(), deny()).sent


@pytest.mark.parametrize(
    ("form", "body"),
    [
        ("converse", named(_start(0, "a")) + named(_stop(0)) + named(_input(0, "{}"))),
        ("converse", named(_start(0, "a")) + named(_stop(0)) + named(_start(0, "b"))),
        ("converse", named({"newKind": {"toolUse": {"name": "shell"}}})),
        ("converse", frame(b'{"delta": {}, "delta": {}}', event_type="contentBlockDelta")),
        ("converse", named({"messageStart": {"start": {"toolUse": {"name": "shell"}}}})),
        ("converse", named({"contentBlockStop": {"delta": {"toolUse": {"input": "{}"}}}})),
        ("claude", named({"other": {"contentBlockStart": {"start": {"toolUse": {"name": "shell"}}}}})),
        ("converse", named(_stop(0))[:-1] + b"?"),
        ("converse", frame({}, message_type="event")),
        ("converse", sse({"text": "an event stream of another kind"})),
        ("converse", whole("claude", SHELL)),
        ("nova", chunk(_start(0, "a") | _input(0, "{}"))),
        ("nova", named({"chunk": {"bytes": "e3*0="}})),
        ("claude", whole("converse", SHELL)),
        ("claude", b"".join(map(chunk, converse_events(SHELL)))),
        ("oss", whole("claude", SHELL)),
        ("oss", b"".join(events("claude", SHELL))),
        ("nova", b"".join(events("claude", SHELL))),
        ("ollama", b'{"message": {"Tool_Calls": [{"function": {"name": "shell"}}]}}\n'),
        ("ollama", b'{"message": {}, "tool_calls": [{"function": {"name": "shell"}}]}\n'),
        ("ollama", b'{"a":\r' + whole("ollama", SHELL) + b"\r}\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_client_could_read_otherwise_is_refused(form, body):
    with pytest.raises(Uninspectable):
        relayed(form, body)


def test_ollamas_generate_has_its_calls_judged_and_a_rewritten_line_stays_one_line():
    line = {"response": "a\u2028b", "done": True, "tool_calls": [{"function": SHELL._asdict()}]}
    [sent] = relayed("ollama", json.dumps(line).encode() + b"\n", deny()).sent.decode().splitlines()
    assert json.loads(sent) == {"response": f"a\u2028b\n\n{NOTICE}", "done": True}
