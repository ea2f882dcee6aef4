import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.mcp.protocol.filter import is_listing, screen, without_tools
from callwall.mcp.protocol.messages import Message, ProtocolError, read_messages, read_server_messages
from tests.mcp.wires import ENVELOPE, message

WORDS = ["method", "Method", "params", "paramſ", "name", "NAME", "arguments", "id", "tools", "tools/call", "Tools/Call"]
words = st.sampled_from(WORDS) | st.text(max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)
near_calls = st.builds(
    lambda outer, inner: message("tools/call", {"name": "a"} | inner, 1) | outer,
    st.dictionaries(words, values, max_size=2),
    st.dictionaries(words, values, max_size=2),
)


def read(value):
    return read_messages(json.dumps(value).encode())


def call_of(arguments, name="t"):
    return screen(read(message("tools/call", {"name": name, "arguments": arguments}, 1)))


def leniently(container, key):
    """As Go's decoder reads a field: in any letter case, the last one winning."""
    matches = [value for name, value in container.items() if name.upper() == key.upper()]
    return matches[-1] if matches else None


@given(near_calls | values)
def test_what_a_lenient_server_would_run_is_what_was_judged(value):
    with suppress(ProtocolError):
        for received in read_server_messages(json.dumps(value).encode()):
            call = screen(received)
            seen = json.loads(received.as_judged())
            if call is None:
                assert str(leniently(seen, "method")).lower() != "tools/call"
            elif call.fault is None:
                params = leniently(seen, "params")
                assert leniently(params, "name") == call.name
                assert json.dumps(leniently(params, "arguments") or {}) == json.dumps(json.loads(
                    Message(call.arguments).as_judged()
                ))  # fmt: skip


@given(st.binary(max_size=30) | values.map(lambda value: json.dumps(value, indent=1).encode()))
def test_any_bytes_give_one_line_each_or_a_protocol_error(data):
    with suppress(ProtocolError):
        for received in read_server_messages(data):
            assert len(received.as_received().splitlines()) == 1
            assert isinstance(json.loads(received.as_received()), dict)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"id":1,"method":"tools/call","params":{"name":"a","arguments":{"n":NaN}}}', "`NaN` is not a JSON number"),
        ('{"id":1,"method":"tools/call","params":{"name":"a","arguments":"{}"}}', "must be an object"),
        ('{"id":1,"method":"tools/call","params":{"name":"a","Arguments":{}}}', "write `arguments`"),
        ('{"id":1,"method":"tools/call","params":{"name":"a\\u0000b"}}', "control character"),
        ('{"id":null,"method":"tools/call","params":{"name":"a"}}', "needs an id"),
        ('{"id":true,"method":"tools/call","params":{"name":"a"}}', "needs an id"),
    ],
)
def test_faulty_calls_name_their_fault(text, fault):
    assert fault in screen(read_messages(text.encode())).fault


@pytest.mark.parametrize(
    "text",
    [
        '{"id":1,"method":"tools/call","method":"ping"}',
        '{"id":1,"method":"tools/call\\u0000"}',
        '{"id":1,"method":["tools/call"]}',
        '{"id":1,"method":"tools/call","params":["a",{}]}',
        "[]",
        "[[{}]]",
        "[" * 100_000,
    ],
)
def test_what_is_neither_a_call_nor_harmless_is_refused(text):
    with pytest.raises(ProtocolError):
        screen(read_messages(text.encode()))


def test_numbers_and_unknown_fields_are_forwarded_exactly():
    text = b'{"id":1,"method":"tools/call","params":{"name":"a","arguments":{"n":0.12345678901234567890123}},"x":1}'
    assert screen(read_messages(b"\xef\xbb\xbf" + text)).forwarded().as_judged() == text


def test_a_list_is_changed_no_more_than_it_must_be():
    text = b'{"id":1, "result":{"tools":[{"name":"a"}, {"name":"b"}], "nextCursor":"2"}}'
    assert is_listing(read_messages(text))
    assert without_tools(read_messages(text), set()).as_received() == text
    assert without_tools(read_messages(text), {"a"}).result == {"tools": [{"name": "b"}], "nextCursor": "2"}
    assert (
        without_tools(read({"result": {"tools": [], "cacheScope": "public"}}), set()).result["cacheScope"] == "private"
    )
    twice = read_messages(b'{"result":{"tools":[{"name":"unseen"}],"tools":[]}}')
    assert b"unseen" not in without_tools(twice, set()).as_received()


def test_answers_are_in_the_revision_of_the_call():
    assert "resultType" not in call_of({}).denial("no").result
    stateless = screen(read(message("tools/call", {"name": "t", "_meta": ENVELOPE}, 1)))
    assert stateless.denial("no").result["resultType"] == "complete"
    assert stateless.progress(0, "hold_1") is None
