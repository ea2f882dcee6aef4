import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared import inbound

from callwall.mcp.protocol.headers import check_params, decode_value, encode_value, param_headers, passed_on
from callwall.mcp.protocol.messages import Message, ProtocolError
from tests.mcp.wires import ENVELOPE, message

SCHEMA = {
    "properties": {
        "region": {"type": "string", "x-mcp-header": "Region"},
        "inner": {"properties": {"size": {"type": "integer", "x-mcp-header": "Size"}}},
    }
}
texts = st.text() | st.builds("=?base64?{}?=".format, st.text("AB=?", max_size=5))


@given(texts)
def test_values_are_spelled_as_the_official_sdk_spells_them(text):
    assert encode_value(text) == inbound.encode_header_value(text)
    assert decode_value(encode_value(text)) == text


@given(st.none() | texts, st.none() | st.integers() | st.booleans())
def test_mirrored_arguments_agree_with_the_official_sdk(region, size):
    arguments = {"region": region, "inner": {"size": size}}
    theirs = inbound.mcp_param_headers(inbound.x_mcp_header_map(SCHEMA), arguments)
    ours = param_headers(SCHEMA, arguments)
    assert ours == {name.lower(): value for name, value in theirs.items()}
    check_params(SCHEMA, arguments, ours)


@pytest.mark.parametrize(
    ("arguments", "headers"),
    [
        ({"region": "eu"}, {}),
        ({"region": "eu"}, {"mcp-param-region": "us"}),
        ({}, {"mcp-param-region": "us"}),
        ({"region": "eu"}, {"mcp-param-region": "=?base64?ZXU?="}),
        ({"inner": {"size": 1}}, {"mcp-param-size": "sNaN"}),
    ],
)
def test_a_header_that_differs_from_the_body_is_refused(arguments, headers):
    with pytest.raises(ProtocolError, match="mcp-param-"):
        check_params(SCHEMA, arguments, headers)


def test_the_clients_credentials_stay_here():
    given = dict.fromkeys(
        ["authorization", "cookie", "mcp-session-id", "x-callwall-run", "mcp-param-x", "traceparent"], ""
    )
    checked = Message(message("tools/call", {"_meta": ENVELOPE}, 1))
    assert list(passed_on(given, checked)) == ["mcp-param-x", "traceparent"]
    assert list(passed_on(given)) == ["traceparent"]
