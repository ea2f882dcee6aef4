import asyncio
import base64
import gzip
import html
import json
import string
import zlib
from itertools import pairwise
from urllib.parse import quote, quote_plus, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall.egress.messages import Refusal, Response, read_body
from callwall.egress.replies import ReplyScrubber
from callwall.egress.spellings import Scrubber, Spellings
from callwall.web.credentials import new_placeholder
from tests.support.egress import Fed

seeded = settings(derandomize=True, max_examples=150, deadline=None)
SECRETS = ["made-up_0123456789abcdef", 'a/b+c=d&e"f\\g <h>?~%41', "abababab", "abababab-and-more", "?>~?>~?>~?"]
PLACEHOLDERS = {secret: new_placeholder(secret) for secret in SECRETS}
SPELLINGS = Spellings(PLACEHOLDERS)
# Each with its decoder.
ENCODINGS = [
    (str, str),
    (lambda text: quote(text, safe=""), unquote),
    (lambda text: quote(quote(text)), lambda text: unquote(unquote(text))),
    (quote_plus, lambda text: unquote(text.replace("+", " "))),
    (lambda text: "".join(f"%{ord(char):02x}" for char in text), unquote),
    (lambda text: json.dumps(text).replace("/", "\\/"), json.loads),
    (lambda text: json.dumps(json.dumps(text)), lambda text: json.loads(json.loads(text))),
    (lambda text: '"' + "".join(f"\\u{ord(char):04X}" for char in text) + '"', json.loads),
    (html.escape, html.unescape),
    (lambda text: text.encode().hex(), lambda text: bytes.fromhex(text).decode()),
    (lambda text: base64.b64encode(text.encode()).decode(), lambda text: base64.b64decode(text).decode()),
    (lambda text: base64.urlsafe_b64encode(text.encode()), lambda text: base64.urlsafe_b64decode(text).decode()),
    (lambda text: quote(base64.b64encode(text.encode())), lambda text: base64.b64decode(unquote(text)).decode()),
]
around = st.text("xyz0:_", max_size=5)
cuts = st.lists(st.integers(0, 400), max_size=12)


def fed(data, places):
    scrubber = Scrubber(SPELLINGS)
    return b"".join(scrubber.feed(data[a:b]) for a, b in pairwise([0, *sorted(places), None])) + scrubber.finish()


@seeded
@given(st.sampled_from(SECRETS), st.sampled_from(ENCODINGS), around, around, cuts)
def test_a_secret_reads_back_as_its_placeholder_in_any_encoding_split_anywhere(secret, encoding, before, after, places):
    encode, decode = encoding
    data = encode(before + secret + after)
    data = data if isinstance(data, bytes) else data.encode()
    for split in (places, range(len(data))):
        assert decode(fed(data, split).decode()) == before + PLACEHOLDERS[secret] + after


@seeded
@given(st.lists(st.sampled_from([*map(str.encode, SECRETS), b"ab", b"a", b"\n", b"\xff", b"x" * 600])), cuts)
def test_the_split_changes_nothing_and_leaves_no_secret(parts, places):
    clean = fed(data := b"".join(parts), places)
    assert clean == Scrubber(SPELLINGS).finish(data)
    assert not any(secret.encode() in clean for secret in SECRETS)


@seeded
@given(st.binary(max_size=400), cuts)
def test_other_bytes_pass_unchanged(data, places):
    assert fed(data, places) == data


def test_a_line_never_waits_and_a_word_waits_whether_or_not_it_starts_a_secret():
    assert Scrubber(SPELLINGS).feed(b"data: made-up_0123\n\n") == b"data: made-up_0123\n\n"
    assert [Scrubber(SPELLINGS).feed(b"\n" + word) for word in (b"made-up_0", b"made-up_9")] == [b"\n", b"\n"]


def test_a_secret_is_found_in_another_letter_case():
    assert fed(SECRETS[0].upper().encode(), [9]).decode() == PLACEHOLDERS[SECRETS[0]]


def test_the_longest_secret_is_found():
    secret = (string.ascii_letters + "+/._-") * 143
    assert Scrubber(Spellings({secret: "p"})).finish(b"<%b>" % quote(secret).encode()) == b"<p>"


def replied(headers, body, step, status=200):
    async def read():
        response = Response(b"HTTP/1.1 %d x\r\n%b\r\n\r\n" % (status, headers), b"GET")
        *_, pieces = await ReplyScrubber(SPELLINGS).reply(response, read_body(Fed(body, step), len(body)))
        return [piece async for piece in pieces]

    return asyncio.run(read())


COMPRESSIONS = [
    (b"gzip", gzip.compress),
    (b"GZIP", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    (b"deflate", zlib.compress),
    (b"deflate", lambda data: zlib.compress(data, wbits=-15)),
]


@seeded
@given(st.sampled_from(COMPRESSIONS), around, st.integers(1, 60))
def test_a_compressed_body_is_searched(compression, text, step):
    name, compress = compression
    pieces = replied(b"Content-Encoding: " + name, compress(f"{text}{SECRETS[0]}{text}".encode()), step)
    assert b"".join(pieces).decode() == f"{text}{PLACEHOLDERS[SECRETS[0]]}{text}"


@pytest.mark.parametrize("charset", [b"UTF-8", b'"utf8"', b"ISO-8859-1", b"windows-1252", b"Shift_JIS", b"binary", b""])
def test_a_character_set_that_is_based_on_ascii_passes(charset):
    assert replied(b"Content-Type: text/plain; charset=" + charset, b"x", 9) == [b"x"]


def test_a_small_body_that_inflates_greatly_is_never_whole_in_memory():
    sizes = list(map(len, replied(b"Content-Encoding: gzip", gzip.compress(bytes(8 << 20)), 1 << 20)))
    assert (sum(sizes), max(sizes)) == (8 << 20, 256 << 10)


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        (b"Content-Encoding: br", b"x", 200),
        (b"Content-Encoding: gzip\r\nContent-Encoding: gzip", gzip.compress(gzip.compress(b"x")), 200),
        (b"Content-Encoding: gzip", gzip.compress(b"x")[:-3], 200),
        (b"Content-Encoding: gzip", gzip.compress(b"x") + b"\xff\xff\xff", 200),
        (b"Transfer-Encoding: gzip, chunked", b"x", 200),
        (b"Content-Type: text/plain; charset=UTF-16", b"x", 200),
        (b'Content-Type: text/plain; charset="IBM037"', b"x", 200),
        (b"Content-Type: text/plain; charset=utf16", b"x", 200),
        (b"Content-Range: bytes 0-0/9", b"x", 206),
    ],
    ids=range(9),
)
def test_what_cannot_be_searched_is_refused(headers, body, status):
    with pytest.raises(Refusal):
        replied(headers, body, 100, status)


@seeded
@given(st.integers(0, len(SECRETS[0])), st.integers(1, 30))
def test_a_websocket_message_is_searched_across_its_frames(cut, step):
    parts = (0x01, SECRETS[0][:cut]), (0x89, "ping"), (0x80, SECRETS[0][cut:])
    wire = b"".join(bytes([flags, len(text)]) + text.encode() for flags, text in parts)

    async def read():
        return [frame async for frame in ReplyScrubber(SPELLINGS).frames(Fed(wire, step))]

    first, ping, last = asyncio.run(read())
    assert (first[0], ping, last[0]) == (0x01, b"\x89\x04ping", 0x80)
    assert (first[2:] + last[2:]).decode() == PLACEHOLDERS[SECRETS[0]]
