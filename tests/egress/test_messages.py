import asyncio
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from callwall.egress.messages import CHUNKED, ProxyRequest, Refusal, read_body
from tests.support.egress import Fed


@given(st.lists(st.binary(min_size=1, max_size=20), max_size=4), st.integers(1, 40))
def test_a_body_is_the_same_however_it_is_split_and_ends_where_it_should(chunks, step):
    wire = b"".join(b"%x;a=b\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\nHost: other\r\n\r\n"

    async def read():
        channel = Fed(wire + b"next", step)
        return b"".join([piece async for piece in read_body(channel, CHUNKED)]), await channel.read_exactly(4)

    assert asyncio.run(read()) == (b"".join(chunks), b"next")


@given(st.lists(st.sampled_from([b"Host", b"A", b":", b" ", b"\r", b"\n", b"\r\n", b"\0", b"other"]), max_size=12))
def test_no_header_changes_the_host(pieces):
    with suppress(Refusal):
        request = ProxyRequest(b"GET http://shop.example/ HTTP/1.1\r\n" + b"".join(pieces) + b"\r\n\r\n")
        lines = request.head_for(b"shop.example", request.path, request.passed_on()).splitlines()
        assert [line for line in lines if line.lower().startswith((b"host:", b"host ", b" "))] == [
            b"Host: shop.example"
        ]
