import pytest

from callwall.mcp import catalog
from callwall.mcp.catalog import Catalog, Screening, list_all
from callwall.mcp.protocol.messages import Message, ProtocolError
from tests.mcp.wires import definition


async def test_a_tool_added_unannounced_is_listed_before_its_first_call(monkeypatch):
    monkeypatch.setattr(catalog, "_RELIST_SECONDS", 600)
    offered, asked, known = [definition("old")], [], Catalog()

    async def ask(method, params):
        asked.append(method)
        return Message({"result": {"tools": list(offered)}})

    async def review(definitions):
        return Screening({}, [])

    for name in ("old", "absent", "old", "absent"):
        await known.look_up(name, ask, review)
    assert asked == ["tools/list"] * 2
    offered.append(definition("new"))
    await known.look_up("new", ask, review)
    assert known.tools["new"] == definition("new")


def refusing(code, text):
    async def ask(method, params):
        return Message({"error": {"code": code, "message": text}})

    return ask


@pytest.mark.parametrize(("code", "text"), [(-32601, "no"), (-32000, "Unknown method: x"), (1, "Method not supported")])
async def test_a_server_without_the_method_has_no_entries(code, text):
    assert await list_all(refusing(code, text), "tools/list", "tools") == []


@pytest.mark.parametrize(("code", "text"), [(-32603, "try again"), (-32022, "Unsupported protocol version")])
async def test_any_other_failure_is_not_taken_for_an_empty_list(code, text):
    with pytest.raises(ProtocolError, match=text):
        await list_all(refusing(code, text), "tools/list", "tools")
