import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai._streaming import SSEDecoder

from callwall.web.sse import EventTooLarge, Framer, SseEvent, write_event

PIECES = [
    "data: ",
    "data:",
    "data",
    "event: ",
    "id: ",
    "retry: 5",
    ":",
    " ",
    "\n",
    "\r",
    "\r\n",
    "\n\n",
    "é",
    "\u2028x",
]
streams = st.lists(st.sampled_from(PIECES), max_size=30).map(lambda pieces: "".join(pieces).encode())


def framed(*chunks, limit=1000):
    framer = Framer(limit)
    return [event for chunk in chunks for event in framer.feed(chunk)] + framer.close()


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_fields_are_read_with_any_line_end(end):
    raw = end.join([b": hello", b"id: 7", b"event: note", b"data: one", b"data:two", b"retry: 10", b"", b""])
    assert framed(raw) == [SseEvent(raw, b"one\ntwo", b"note", b"7")]


def test_an_event_comes_out_as_soon_as_it_ends():
    framer = Framer()
    assert framer.feed(b"data: a\r\n") == []
    assert [event.data for event in framer.feed(b"\r\ndata: b")] == [b"a"]
    assert [event.data for event in framer.close()] == [b"b"]


def test_a_byte_order_mark_is_skipped_at_the_start_only():
    first, second = framed(b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n")
    assert (first.data, first.stray) == (b"a", b"")
    assert (second.data, second.stray) == (None, b"\xef\xbb\xbfdata: b")


def test_bare_lines_are_reported_and_left_out_of_a_rewrite():
    [event] = framed(b'event: e\n{"a": 1}\ndata: x\n\n')
    assert event.stray == b'{"a": 1}'
    assert event.with_data(b"y") == b"event: e\ndata: y\n\n"


@pytest.mark.parametrize("chunks", [[b"data: " + b"x" * 2000 + b"\n\n"], [b"x" * 600] * 2])
def test_a_large_event_is_refused(chunks):
    with pytest.raises(EventTooLarge, match="limit of 1,000 bytes"):
        framed(*chunks)


def test_the_limit_is_on_one_event_not_on_a_chunk():
    assert len(framed(b"data: x\n\n" * 500)) == 500


def test_written_data_cannot_start_another_event():
    [event] = framed(write_event(b"a\r\rdata: b", b"name", b"1"))
    assert (event.data, event.name, event.id) == (b"a\n\ndata: b", b"name", b"1")


@given(streams)
def test_splits_change_nothing_and_no_byte_is_lost(stream):
    whole = framed(stream)
    assert b"".join(event.raw for event in whole) == stream
    assert framed(*(bytes([byte]) for byte in stream)) == whole
    for cut in range(len(stream)):
        assert framed(stream[:cut], stream[cut:]) == whole


@given(streams)
def test_the_official_decoder_sees_the_same_events(stream):
    stream += b"\n\n\n"
    theirs = [(event.event, event.data) for event in SSEDecoder().iter_bytes(iter([stream])) if event.data]
    ours = [(event.name and event.name.decode(), event.data.decode()) for event in framed(stream) if event.data]
    assert ours == theirs
