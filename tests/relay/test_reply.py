"""What holds for every API, streamed and not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall.relay import reply as reply_module
from callwall.relay.dialect import Problem
from callwall.relay.fields import Uninspectable
from callwall.relay.reply import CutOff
from tests.support.model_clients import API_ERRORS, read_with_sdk
from tests.support.model_wire import APIS, Use, dumps, events, gemini_chunk, sse, streamed, whole
from tests.support.relayed import NOTICE, Relayed, allow, deny, mask, relayed

SEARCH = Use("search", {"query": "crème brûlée 🍮"})
SHELL = Use("shell", {"command": "XXXXXXXXXXXXXXXXXXXX"})
every_api = pytest.mark.parametrize("api", APIS)
both_ways = pytest.mark.parametrize("stream", [False, True])


def body_of(api, stream, *script):
    return (streamed if stream else whole)(api, *script)


@every_api
@both_ways
def test_allowed_calls_arrive_byte_for_byte(api, stream):
    body = body_of(api, stream, "Un café ☕", SEARCH, SHELL)
    run = relayed(api, body)
    assert (run.sent, run.judged) == (body, [SEARCH, SHELL])


@every_api
@both_ways
@pytest.mark.parametrize("script", [(SHELL, SEARCH), (SEARCH, SHELL), (SEARCH, SHELL, SEARCH)])
def test_the_calls_beside_a_denied_one_stay(api, stream, script):
    sent = relayed(api, body_of(api, stream, "Looking.", *script), deny("shell")).sent
    turn = read_with_sdk(api, sent, stream=stream)
    assert turn.calls == [call for call in script if call is SEARCH]
    assert turn.wants_results and turn.text.startswith("Looking.") and turn.text.endswith(NOTICE)
    assert b"XX" not in sent and b"shell" not in sent


@every_api
@both_ways
def test_with_no_call_left_the_turn_ends(api, stream):
    sent = relayed(api, body_of(api, stream, SHELL), deny()).sent
    assert read_with_sdk(api, sent, stream=stream) == (NOTICE, [], False)


@every_api
@both_ways
def test_a_mask_reaches_every_copy(api, stream):
    sent = relayed(api, body_of(api, stream, SHELL), mask(lambda _: {"command": "é"})).sent
    assert read_with_sdk(api, sent, stream=stream).calls == [Use("shell", {"command": "é"})]
    assert b"XX" not in sent


@every_api
@pytest.mark.parametrize("rule", [allow, deny("shell")])
def test_every_split_gives_the_same_bytes(api, rule):
    body = streamed(api, "é🍮", Use("search", {"q": "ü"}), Use("shell", {}))
    expected = relayed(api, body, rule).sent
    assert relayed(api, body, rule, range(1, len(body))).sent == expected
    inside_characters = [cut for cut in range(len(body)) if body[cut] & 0xC0 == 0x80]
    for cut in [*inside_characters, *range(0, len(body), 5)]:
        assert relayed(api, body, rule, [cut]).sent == expected


@every_api
def test_text_is_passed_on_event_by_event(api):
    stream = events(api, "Nothing but text, in several pieces.")
    run = Relayed(api, stream[0], deny())
    assert [run.feed(event) for event in stream] == stream


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
@pytest.mark.parametrize("rule", [allow, deny()])
def test_text_after_a_call_does_not_wait_for_the_end(api, rule):
    stream = events(api, SHELL, "Then more text follows")
    run = Relayed(api, stream[0], rule)
    for event in stream:
        if (sent := run.feed(event)) and b"Then mo" in event:
            break
    assert b"Then mo" in sent and event is not stream[-1]
    turn = read_with_sdk(api, relayed(api, b"".join(stream), rule).sent, stream=True)
    assert turn.calls == ([SHELL] if rule is allow else []) and turn.text.endswith("Then more text follows")


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_stream_that_dies_inside_a_call_delivers_none_of_it(api):
    stream = events(api, "Hello", SHELL)
    last = max(number for number, event in enumerate(stream) if b"XXXXXXX" in event and b"XXXXXXXX" not in event)
    run = Relayed(api, stream[0], allow)
    run.feed(b"".join(stream[:last]))
    with pytest.raises(CutOff):
        run.close()
    assert b"Hello" in run.sent and b"shell" not in run.sent


@every_api
def test_the_sdk_raises_on_the_relays_error_event(api):
    first = events(api, "Hello there, you")[0]
    run = Relayed(api, first, allow)
    sent = run.feed(first) + run.reply.failure(Problem(400, "firewall_approval_pending", "Wait.", "hold_1"))
    with pytest.raises(API_ERRORS, match="Wait"):
        read_with_sdk(api, sent, stream=True)


@every_api
def test_the_sdk_skips_keep_alives(api):
    first, *rest = events(api, "Hello there", SEARCH)
    alive = Relayed(api, first, allow).reply.keep_alive
    assert read_with_sdk(api, alive + first + alive + b"".join(rest), stream=True).calls == [SEARCH]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_providers_error_inside_a_call_arrives_without_the_call(api):
    stream = events(api, SHELL)
    error = sse({"type": "error", "error": {"message": "Overloaded"}}, named=True)
    assert relayed(api, b"".join([*stream[:3], error, *stream[3:]])).sent == stream[0] + error


@every_api
@both_ways
def test_escapes_in_keys_hide_nothing(api, stream):
    body = body_of(api, stream, SHELL)
    for word in (b'"tool_calls":', b'"function_call",', b'"tool_use",', b'"functionCall"', b'"item"', b'"output"'):
        body = body.replace(word, b'"\\u%04x' % word[1] + word[2:])
    assert b"XX" not in relayed(api, body, deny()).sent


@every_api
@both_ways
def test_a_repeated_key_is_refused(api, stream):
    body = body_of(api, stream, SHELL).replace(b'"name": "shell"', b'"name": "shell", "name": "search"')
    with pytest.raises(Uninspectable, match="`name` is repeated"):
        relayed(api, body)


@every_api
@pytest.mark.parametrize(
    "disguise",
    [
        lambda body: body.decode().encode("utf-16"),
        lambda body: b"\xef\xbb\xbf" + body,
        lambda body: b": comment\n\n" + body,
        lambda body: body + b"\n" + body,
        lambda body: b"data: [" + body + b"]\n\n",
        lambda body: b"data: [DONE]" + body + b"\n\n",
    ],
)
def test_what_is_neither_json_nor_events_is_refused(api, disguise):
    with pytest.raises(Uninspectable):
        relayed(api, disguise(whole(api, SHELL)))


@every_api
@pytest.mark.parametrize(
    "respell",
    [
        lambda body: b"\xef\xbb\xbf" + body,
        lambda body: body.replace(b"\r\n", b"\n").replace(b"\n", b"\r"),
        lambda body: body.replace(b"data: ", b"data:"),
        lambda body: body.replace(b'"name"', b'\ndata: "name"'),
        lambda body: body.replace(b"data: ", b"unknown: field\ndata: "),
        bytes.rstrip,
    ],
)
def test_any_legal_framing_is_inspected(api, respell):
    run = relayed(api, respell(streamed(api, SHELL)), deny())
    assert run.judged == [SHELL] and b"XX" not in run.sent


@both_ways
def test_a_reply_that_must_be_held_whole_has_a_limit(stream, monkeypatch):
    monkeypatch.setattr(reply_module, "MAX_HELD_BYTES", 500)
    with pytest.raises(Uninspectable, match="over the limit"):
        relayed("chat", body_of("chat", stream, Use("write", {"text": "x" * 600})))


def test_a_reply_has_a_limit_of_calls():
    with pytest.raises(Uninspectable, match="4,096 tool calls"):
        relayed("chat", whole("chat", *[SEARCH] * 4097))


def array_of(*parts):
    chunks = [gemini_chunk([part]) for part in parts[:-1]] + [gemini_chunk([parts[-1]], (1, 1))]
    return ("[" + "\n,\r\n".join(map(dumps, chunks)) + "\n]").encode()


def test_geminis_array_stream_is_inspected_as_it_comes():
    body = array_of({"text": 'a "}" and a \\'}, {"functionCall": {"name": "shell", "args": SHELL.arguments}})
    assert Relayed("gemini", body, allow).feed(body[: body.index(b"functionCall")]) == body[: body.index(b"\n,")]
    assert relayed("gemini", body, allow, range(1, len(body))).sent == body
    sent = relayed("gemini", body, deny(), range(1, len(body))).sent
    assert json.loads(sent)[1]["candidates"][0]["content"]["parts"][0]["text"].endswith(NOTICE) and b"XX" not in sent


def test_an_array_stream_stays_json_when_its_first_piece_changes_or_it_fails():
    body = array_of({"functionCall": {"name": "shell", "args": {}}}, {"text": ""})
    assert len(json.loads(relayed("gemini", body, deny()).sent)) == 2
    failure = Relayed("gemini", body, allow).reply.failure(Problem(502, "upstream_failed", "Gone."))
    assert json.loads(failure)[0]["error"]["message"] == "Gone."


@pytest.mark.parametrize("body", [b"[[{}]]", b"[{} {}]", b"[{}, 1]", b"[{}", b'["{}"]', b"[}", b"[{}]{}"])
def test_a_bad_array_is_refused(body):
    with pytest.raises(Uninspectable):
        relayed("gemini", body)


values = st.recursive(st.text(max_size=8) | st.integers() | st.booleans(), lambda inner: st.lists(inner, max_size=2))
uses = st.builds(
    Use, st.sampled_from(["search", "shell"]), st.dictionaries(st.text('ab"\n é', max_size=3), values, max_size=2)
)


@every_api
@settings(max_examples=25)
@given(st.lists(uses | st.text("ab \u2028é", min_size=1), min_size=1, max_size=4), st.booleans(), st.data())
def test_the_sdk_gets_exactly_the_calls_that_were_allowed(api, script, stream, data):
    body = body_of(api, stream, *script)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=4)))
    run = relayed(api, body, deny("shell"), cuts)
    calls = [part for part in script if isinstance(part, Use)]
    assert run.judged == calls
    assert read_with_sdk(api, run.sent, stream=stream).calls == [call for call in calls if call.name == "search"]


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", b'{"choices": [{"message": {"tool_calls": [{"custom": {"name": "run", "input": "private"}}]}}]}'),
        ("responses", b'{"output": [{"type": "custom_tool_call", "name": "run", "input": "private"}]}'),
        ("responses", b'{"output": [{"type": "novel_call", "input": "private"}]}'),
    ],
)
def test_a_mask_that_also_hits_a_key_leaves_no_copy(api, body):
    sent = relayed(api, body, mask(lambda _: {"[hidden]put": "[hidden]"})).sent
    assert b"private" not in sent and b'"[hidden]"' in sent
