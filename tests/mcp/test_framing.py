from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from callwall.mcp.protocol.framing import LineSplitter

streams = st.lists(st.sampled_from([b"\n", b"\r\n", b"\r", b" ", b"{}", b"abcdef", b"\xe2\x80\xa8"])).map(b"".join)


@given(streams, st.lists(st.integers(0, 60)), st.integers(1, 20))
def test_the_lines_do_not_depend_on_the_cuts(stream, cuts, limit):
    splitter = LineSplitter(limit)
    chunks = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    lines = [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.finish()
    expected = [None if len(line) > limit else line.strip() for line in stream.split(b"\n")]
    assert lines == [line for line in expected if line != b""]


def test_an_endless_line_is_reported_at_once_and_only_once():
    splitter = LineSplitter(10)
    assert splitter.feed(b"x" * 11) == [None]
    assert splitter.feed(b"x" * 100) == []
    assert splitter.feed(b"x\n{}\n") == [b"{}"]
