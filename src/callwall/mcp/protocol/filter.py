"""What the proxy and the gateway do to messages, without I/O: which are calls, which are refused, what is hidden."""

from collections.abc import Container, Iterable
from hashlib import sha256
from typing import Any, NamedTuple

from callwall.mcp.protocol.messages import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    PROGRESS,
    Message,
    ProtocolError,
    as_id,
    notification,
)
from callwall.readers.json_text import canonical_json
from callwall.readers.names import fold, look_alike

CALL = "tools/call"
MAX_TOOL_NAME = 512
_MESSAGE_KEYS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_CALL_KEYS = frozenset({"name", "arguments", "_meta", "requestState", "inputResponses"})

Definition = dict[str, Any]


class Permit(NamedTuple):
    """How a call goes ahead."""

    masked_arguments: Any | None = None


class CallMessage:
    """A `tools/call`. `fault` says why it cannot be forwarded, whatever the policy says."""

    __slots__ = ("arguments", "fault", "message", "name", "permit", "schema")

    def __init__(self, message: Message, fault: str | None) -> None:
        name, arguments = message.params.get("name"), message.params.get("arguments")
        if not isinstance(name, str) or not 0 < len(name) <= MAX_TOOL_NAME:
            raise ProtocolError(INVALID_PARAMS, f"`name` must be a tool's name, of up to {MAX_TOOL_NAME} characters")
        self.message = message
        self.name = name
        self.schema: dict[str, Any] = {}  # this and the permit are known once it is admitted
        self.permit = Permit()
        self.arguments: dict[str, Any] = arguments if isinstance(arguments, dict) and not message.doubt else {}
        self.fault = fault or look_alike_fault(message.params, _CALL_KEYS)
        if message.id is None:
            self.fault = "a call needs an id"
        elif not isinstance(arguments, dict | None):
            self.fault = "`arguments` must be an object"
        elif not name.isprintable():
            self.fault = "the tool's name holds a control character"

    def renamed(self, name: str) -> "CallMessage":
        return CallMessage(Message(self.message.with_params(name=name).fields, None, self.message.doubt), self.fault)

    def forwarded(self) -> Message:
        masked = self.permit.masked_arguments
        return self.message if masked is None else self.message.with_params(arguments=masked)

    def denial(self, reason: str) -> Message:
        return self._tool_error(f"firewall deny: {reason}")

    def pending(self, approval_id: str, reason: str) -> Message:
        return self._tool_error(
            f"firewall_approval_pending: {reason} (approval id {approval_id}). "
            "The call has not run. Once a person approves it, repeat it with the same arguments."
        )

    def progress(self, step: int, approval_id: str) -> Message | None:
        """The steps are tiny, to stay under those of the server, which reports on the same token afterwards."""
        token = as_id(self.message.meta.get("progressToken"))
        if token is None:
            return None
        text = f"Waiting for a person to approve this call (approval id {approval_id})"
        return notification(PROGRESS, progressToken=token, progress=step / 1e6, message=text)

    @property
    def continues(self) -> bool:
        """Whether it claims to answer an `input_required` result."""
        params = self.message.params
        return ("inputResponses" in params or "requestState" in params) and self.message.stateless

    def round_digest(self, request_state: Any) -> str:
        """Names one round of one logical call."""
        return sha256(canonical_json([self.name, self.arguments, request_state])).hexdigest()

    def _tool_error(self, text: str) -> Message:
        return self.message.answer({"content": [{"type": "text", "text": text}], "isError": True})


def screen(message: Message) -> CallMessage | None:
    """A client's message as a call to judge, or None if it may pass. Raises ProtocolError if it may do neither."""
    fault: str | None = look_alike_fault(message.fields, _MESSAGE_KEYS)
    if message.doubt:
        fault = f"parsers disagree on this message: {message.doubt}"
    method = message.method
    if method == CALL:
        return CallMessage(message, fault)
    if method is None and not message.is_response:
        fault = "`method` must be text"
    elif method is not None and (not method.isprintable() or fold(method) == CALL):
        fault = f"a server might read the method `{method[:80]}` as another one"
    if fault:
        raise ProtocolError(INVALID_REQUEST, fault)
    return None


def look_alike_fault(names: Iterable[str], known: Iterable[str]) -> str | None:
    """`known` is a set or a mapping."""
    strangers = [name for name in names if name not in known]
    if not strangers:
        return None
    spellings = {fold(name): name for name in known}
    for name in strangers:
        if meant := spellings.get(fold(name)):
            return look_alike(name, meant)
    return None


def is_listing(message: Message) -> bool:
    """Judged by its shape, not its id: a list may come on a resumed stream, or under an id spelled another way."""
    return isinstance(message.result.get("tools"), list)


def named_entries(entries: Any) -> list[Definition]:
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("name"), str)]


def without_tools(listing: Message, hidden: Container[str]) -> Message:
    """What a caller may see depends on its key, so no shared cache may keep the list."""
    tools = listing.result["tools"]
    unwanted = {id(tool) for tool in named_entries(tools) if tool["name"] in hidden}
    changes: dict[str, Any] = {"tools": [tool for tool in tools if id(tool) not in unwanted]} if unwanted else {}
    if listing.result.get("cacheScope", "private") != "private":
        changes["cacheScope"] = "private"
    return listing.with_result(**changes) if changes or listing.doubt else listing
