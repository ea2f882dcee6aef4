import pytest

from callwall.mcp.protocol.messages import HANDSHAKE_VERSIONS, Message, read_messages
from callwall.mcp.upstreams.client_session import Bond, ClientSession

PLAIN = b'{"id": 1, "result": {"a": 2}}'
REWRITTEN = b'{"id":1,"result":{"a":2}}'


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        (PLAIN, PLAIN),
        (b'{"id": 1.0, "result": {"a": 2}}', REWRITTEN),
        (b'{"id": "1", "result": {"a": 2}}', REWRITTEN),
        (b'{"id": 1, "result": {"a": 1, "a": 2}}', REWRITTEN),
    ],
)
async def test_an_answer_is_written_anew_only_for_another_id_or_a_doubt(answer, passed):
    class Server:
        async def exchange(self, exchange, sink):
            await sink.begin(200)
            await sink.deliver(read_messages(answer))

    link = ClientSession(Server(), "key", Bond(HANDSHAKE_VERSIONS[-1], None, {}, ""))
    assert (await link.ask(Message({"id": 1, "method": "ping"}))).as_received() == passed
