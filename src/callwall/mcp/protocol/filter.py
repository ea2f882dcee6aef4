"""What the proxy and the gateway do to messages, without I/O: which are calls, which are refused, what is hidden."""

from collections.abc import Container, Iterable
from hashlib import sha256
from typing import Any, NamedTuple

from callwall.mcp.protocol.messages import (
    BLOCKED,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LISTEN,
    PROGRESS,
    Message,
    ProtocolError,
    as_id,
    failure,
    notification,
)
from callwall.readers.json_text import canonical_json
from callwall.readers.names import fold, look_alike

CALL = "tools/call"
GET_PROMPT = "prompts/get"
MAX_TOOL_NAME = 512
_MESSAGE_KEYS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_ROUND_KEYS = frozenset({"_meta", "requestState", "inputResponses"})
_CONTENT_METHODS = {  # with the keys of their params
    CALL: _ROUND_KEYS | {"name", "arguments"},
    GET_PROMPT: _ROUND_KEYS | {"name", "arguments"},
    "resources/read": _ROUND_KEYS | {"uri"},
    "completion/complete": _ROUND_KEYS | {"ref", "argument", "context"},
}
# These run the session, list what there is, or follow up a call that was judged. Every other request is judged.
_UNJUDGED = frozenset({
    "initialize", "server/discover", "ping", "logging/setLevel", LISTEN, "resources/subscribe", "resources/unsubscribe",
    "tools/list", "prompts/list", "resources/list", "resources/templates/list",
    "tasks/list", "tasks/get", "tasks/result", "tasks/update", "tasks/cancel",
})  # fmt: skip
_FOLDED_METHODS = frozenset(map(fold, _CONTENT_METHODS))

Definition = dict[str, Any]


class Permit(NamedTuple):
    """How a call goes ahead."""

    masked_arguments: Any | None = None
    event_id: str | None = None


class CallMessage:
    """A request to judge. `fault` says why it cannot be forwarded, whatever the policy says.

    Any but a `tools/call` counts as a call of a tool that is named after the method, with the params as arguments.
    """

    __slots__ = ("arguments", "fault", "is_tool", "message", "name", "permit", "schema")

    def __init__(self, message: Message, fault: str | None) -> None:
        self.is_tool, params = message.method == CALL, message.params
        if self.is_tool:
            name, arguments = params.get("name"), params.get("arguments")
        else:
            name, arguments = message.method, {key: value for key, value in params.items() if key not in _ROUND_KEYS}
        if not isinstance(name, str) or not 0 < len(name) <= MAX_TOOL_NAME:
            raise ProtocolError(INVALID_PARAMS, f"`name` must be a tool's name, of up to {MAX_TOOL_NAME} characters")
        self.message = message
        self.name = name
        self.schema: dict[str, Any] = {}  # this and the permit are known once it is admitted
        self.permit = Permit()
        self.arguments: dict[str, Any] = arguments if isinstance(arguments, dict) and not message.doubt else {}
        self.fault = fault or look_alike_fault(params, _CONTENT_METHODS.get(message.method or "", _ROUND_KEYS))
        if message.id is None:
            self.fault = "a call needs an id"
        elif not isinstance(arguments, dict | None):
            self.fault = "`arguments` must be an object"
        elif not isinstance(message.fields.get("params"), dict | None):
            self.fault = "`params` must be an object"
        elif not name.isprintable():
            self.fault = "the tool's name holds a control character"

    def with_params(self, /, **params: Any) -> "CallMessage":
        fields = self.message.fields | {"params": self.message.params | params}
        return CallMessage(Message(fields, None, self.message.doubt), self.fault)

    @property
    def can_be_masked(self) -> bool:
        """Only where its result can say so, which that of a task cannot."""
        return self.message.method in (CALL, GET_PROMPT) and self.message.params.get("task") is None

    def forwarded(self) -> Message:
        masked = self.permit.masked_arguments
        if masked is None:
            return self.message
        return self.message.with_params(**({"arguments": masked} if self.is_tool else masked))

    def with_notice(self, response: Message, text: str) -> Message:
        """The server's result, with a text of ours after its own content."""
        block = {"type": "text", "text": text}
        key, added = ("content", block) if self.is_tool else ("messages", {"role": "user", "content": block})
        content = response.result.get(key) or []
        return response.with_result(**{key: [*content, added]}) if isinstance(content, list) else response

    def denial(self, reason: str) -> Message:
        return self.tool_error(f"firewall deny: {reason}")

    def pending(self, approval_id: str, reason: str) -> Message:
        return self.tool_error(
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

    def tool_error(self, text: str) -> Message:
        if not self.is_tool:
            return failure(self.message.id, ProtocolError(BLOCKED, text))
        return self.message.answer({"content": [{"type": "text", "text": text}], "isError": True})


def screen(message: Message) -> CallMessage | None:
    """A client's message as a call to judge, or None if it may pass. Raises ProtocolError if it may do neither."""
    fault: str | None = look_alike_fault(message.fields, _MESSAGE_KEYS)
    if message.doubt:
        fault = f"parsers disagree on this message: {message.doubt}"
    method = message.method
    if method in _CONTENT_METHODS:
        return CallMessage(message, fault)
    if method is None and not message.is_response:
        fault = "`method` must be text"
    elif method is not None and (not method.isprintable() or fold(method) in _FOLDED_METHODS):
        fault = f"a server might read the method `{method[:80]}` as another one"
    if fault:
        raise ProtocolError(INVALID_REQUEST, fault)
    return CallMessage(message, None) if message.is_request and method not in _UNJUDGED else None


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


def named_entries(entries: Any, named_by: str = "name") -> list[Definition]:
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get(named_by), str)]


def without_tools(listing: Message, hidden: Container[str]) -> Message:
    """What a caller may see depends on its key, so no shared cache may keep the list."""
    tools = listing.result["tools"]
    unwanted = {id(tool) for tool in named_entries(tools) if tool["name"] in hidden}
    changes: dict[str, Any] = {"tools": [tool for tool in tools if id(tool) not in unwanted]} if unwanted else {}
    if listing.result.get("cacheScope", "private") != "private":
        changes["cacheScope"] = "private"
    return listing.with_result(**changes) if changes or listing.doubt else listing
