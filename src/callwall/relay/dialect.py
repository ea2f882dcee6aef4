"""What the shared flow asks of each model API, and the terms in which it is answered."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, Generic, Literal, TypeVar

from msgspec import Struct

from callwall.relay.fields import Json, Uninspectable, count_at, text_at
from callwall.web.sse import KEEP_ALIVE

MAX_CALLS = 4096
_HELD = "[callwall] The firewall held this call for a reviewer, and it did not run."
UNLIMITED_USES = 2  # an allowance, for a hosted tool whose uses the API cannot limit
# The list that holds a tool's entry, or the object that has it as a key. None: the tool cannot be taken out.
Home = list[Any] | Json | None
# Bedrock's binary streams. named: each frame is an event of its type. chunks: each holds an event of the model's own.
Frames = Literal["named", "chunks"]


class Offered(Struct, gc=False):
    """A tool that a request puts at the model's disposal."""

    name: str
    schema: Json | None = None
    home: Home = None
    entry: Any = None
    provider_run: bool = False
    aliases: tuple[str, ...] = ()  # other names under which a policy may restrict it
    server: str | None = None  # set where this stands for all the tools, unlisted, of a provider-run MCP server
    switched_off: frozenset[str] = frozenset()  # the exceptions to that


@dataclass
class Problem(Exception):
    """What the relay tells a client in place of a reply."""

    status: int
    code: str
    message: str
    approval_id: str | None = None

    def as_json(self) -> Json:
        fields = {"code": self.code, "message": self.message}
        return {**fields, "approval_id": self.approval_id} if self.approval_id else fields


class ToolCall:
    """A call that the client would run. The flow sets `notice` to withhold it, or `masked` to change it."""

    def __init__(self, name: str, arguments: Any = None) -> None:
        self.name = name
        self.arguments = arguments  # an object, or raw JSON text
        self.aliases: tuple[str, ...] = ()
        self.schema: Json | None = None  # where the reply itself declares the tool
        self.maskable = True
        self.notice: str | None = None
        self.masked: Json | None = None
        self.remark: str | None = None  # tells of the mask
        self.preface = ""  # the remarks on the calls that are released with this one, if it is the first
        self.id: Any = None
        self.replacement: Any = None

    @property
    def shown(self) -> Any:
        """The call that takes this one's place in the reply."""
        return self.replacement or self


def custom_input(arguments: Json) -> Any:
    """A custom tool's text, from its masked arguments. A pattern may have masked their one key as well."""
    [text] = arguments.values()
    return text


class Role(Enum):
    """What an event means for the calls around it."""

    TEXT = auto()  # for a person to read: it waits only behind a call that is still arriving
    CALL = auto()
    OTHER = auto()
    END = auto()
    FAILURE = auto()  # the provider's own error


AnyCall = TypeVar("AnyCall", bound=ToolCall)


class Reader(ABC, Generic[AnyCall]):
    """Reads one reply, whole or event by event, and writes it again once its calls are ruled on."""

    past: Sequence[AnyCall] = ()  # calls that have their results: they are masked, and not ruled on

    def __init__(self) -> None:
        self.calls: list[AnyCall] = []
        self.open = 0  # how many calls, or groups of calls, are still arriving
        # Clients could read different calls from these bytes, so they get the relay's reading instead.
        self.irregular = False
        self.prefaced: list[int] = []  # the positions, in order, before which a text has been put
        self.model = ""
        self.usage: Json = {}
        self.usage_final = False
        self.tier: str | None = None  # the service tier, where the reply states it apart from its usage
        self.fees: dict[str, int] = {}  # uses of hosted tools that are billed and are not in the usage
        self.id = self.turn = ""  # the reply's own id, and that of the history which the provider keeps of it
        self.is_kept = False  # the request asked the provider to keep it, which not every reply says
        self.hosted: dict[tuple[str, str], None] = {}  # the id and name of each use of a provider-run tool
        self.written = 0  # characters that the model has produced, for when no usage comes

    def read_whole(self, reply: Json) -> None:
        self.read(reply, None)

    def rewrite_whole(self, reply: Json) -> None:
        self.rewrite(reply, Role.CALL)

    @abstractmethod
    def read(self, event: Json, name: bytes | None) -> Role | AnyCall:
        """The event's role, or the call that it is a piece of."""

    @abstractmethod
    def complete(self, calls: Sequence[AnyCall]) -> None:
        """No more of these calls will come: set their names and arguments."""

    @abstractmethod
    def rewrite(self, event: Json, role: Role | AnyCall) -> list[Json] | None:
        """What to send in the event's place; None is the event as it came. `role` is what `read` gave for it."""

    def arrange(self, calls: Sequence[AnyCall]) -> None:
        """These calls are ruled on. Providers want a turn's calls last, next to their results, so notices go first."""
        for place, call in zip(calls, sorted(calls, key=lambda call: call.notice is None), strict=True):
            place.replacement = call
        if calls:
            calls[0].preface = "\n\n".join(call.remark for call in calls if call.remark and not call.notice)

    def moved(self, position: int) -> int:
        """Where the client finds what the provider put there."""
        return position + bisect_right(self.prefaced, position)

    def after_error(self, problem: Problem) -> Json | None:
        """The event that the provider would send after an error event, if any."""
        return None

    def unanswered(self, held: Sequence[AnyCall] = ()) -> tuple[str, list[Json]]:
        """The reply's id and a result for each withheld call, where the provider keeps the turn and expects them."""
        return "", []

    def add(self, call: AnyCall) -> AnyCall:
        if len(self.calls) >= MAX_CALLS:
            raise Uninspectable(f"it has more than the limit of {MAX_CALLS:,} tool calls")
        self.calls.append(call)
        return call

    def note_usage(self, model: Any, usage: Any, tier: Any = None, *, final: bool = True) -> None:
        if tier and type(tier) is str:
            self.tier = tier[:32]
        if model and type(model) is str:
            self.model = model
        if usage and type(usage) is dict:
            self.usage.update((key, count) for key, count in usage.items() if count is not None)
            self.usage_final |= final


class KeptReader(Reader[AnyCall]):
    """Of an API whose provider can keep the history, in which a withheld call then waits for its result."""

    @abstractmethod
    def error_for(self, call: AnyCall, text: str) -> Json:
        """What a client would send back had it declined the call itself."""

    def unanswered(self, held: Sequence[AnyCall] = ()) -> tuple[str, list[Json]]:
        withheld = {call: call.notice for call in self.calls if call.notice} | dict.fromkeys(held, _HELD)
        return self.turn, [self.error_for(call, text) for call, text in withheld.items() if self.turn]


class Dialect(ABC):
    """One model API."""

    reader: ClassVar[type[Reader[Any]]]
    prices: ClassVar[tuple[str, str]]  # the provider and the flavour under which genai-prices reads its usage
    output_limits: ClassVar[tuple[str, ...]]
    json_formats: ClassVar[tuple[tuple[str, ...], ...]]  # where a request gives the format of the text
    keep_alive: ClassVar[bytes] = KEEP_ALIVE
    named_events: ClassVar[bool] = False
    array_streams: ClassVar[bool] = False
    frames: ClassVar[Frames | None] = None
    status_of_unreadable: ClassVar[int] = 502  # of a reply that cannot be inspected
    caches_on_request: ClassVar[bool] = False  # only a request that asks for it is billed for writing to the cache
    rereads: ClassVar[bool] = False  # each use of a hosted tool bills the whole input again
    one_use_limit: ClassVar[bool] = False  # one limit covers the uses of all hosted tools

    @abstractmethod
    def offered(self, request: Json) -> list[Offered]: ...

    @abstractmethod
    def tidy(self, request: Json, removed: Sequence[Offered], names: set[str], emptied: set[int]) -> None:
        """Those tools have been taken out, leaving the lists with those ids empty: fix whatever else names them."""

    def error(self, problem: Problem) -> Json:
        """The body of an HTTP error. OpenAI's, unless the API has its own."""
        kind = "invalid_request_error" if problem.status < 500 else "server_error"
        return {"error": {**problem.as_json(), "type": kind, "param": None}}

    def error_event(self, problem: Problem) -> Json:
        return self.error(problem)

    def output_limit(self, request: Json) -> tuple[int, int]:
        """The most tokens that one answer may have (0 if the request does not say), and how many answers."""
        return count_at(request, *self.output_limits), count_at(request, "n") or 1

    def limit_output(self, request: Json, tokens: int) -> None:
        request[self.output_limits[0]] = tokens

    def use_limit(self, request: Json, tool: Offered) -> int:
        """How often a hosted tool is reckoned to be used, or 0 if `limit_uses` is to say."""
        return UNLIMITED_USES

    def limit_uses(self, request: Json, uses: int) -> bool:
        """Limits the hosted tools that have no limit. Whether the request was changed."""
        return False

    def passes(self, request: Json, input_tokens: int) -> int:
        """How often the provider may run a model over the input, hosted tools aside."""
        return 1

    def stored_context(self, request: Json) -> str | None:
        """The id of the input, kept by the provider, that is billed with this request."""
        return self.earlier_turn(request)

    def session(self, request: Json) -> str | None:
        """The conversation's id, if the client sends one."""
        metadata = request.get("metadata")
        found = type(metadata) is dict and (metadata.get("session_id") or metadata.get("conversation_id"))
        return found if type(found) is str else None

    def parses_text(self, request: Json) -> bool:
        """Whether the client has asked for JSON, and so would fail on a remark."""
        return any(_asks_for_json(request, *path) for path in self.json_formats)

    def streams_lines(self, request: Json) -> bool:
        """Whether the client will read a JSON object from each line, which a reply's first bytes cannot tell."""
        return False

    def ask_for_usage(self, request: Json) -> bool:
        """Whether the request had to be changed for its reply to state usage."""
        return False

    def earlier_turn(self, request: Json) -> str | None:
        """The id of the history, kept by the provider, that this request continues."""
        return None

    def go_on_from(self, request: Json, turn: str) -> None:
        """Makes the request continue that history instead."""
        request["previous_response_id"] = turn

    def keeps_history(self, request: Json) -> bool:
        """Whether a later request could continue this one without sending it again."""
        return False

    def mend_history(self, request: Json, results: list[Json]) -> bool:
        """Makes a history in which calls were withheld valid for the provider. Whether the request was changed."""
        return False

    def strip(self, request: Json, tools: Sequence[Offered]) -> None:
        self.take_out(tools)
        self.tidy(request, tools, {tool.name for tool in tools}, {id(tool.home) for tool in tools if not tool.home})

    @staticmethod
    def take_out(tools: Sequence[Offered]) -> None:
        doomed: dict[int, tuple[list[Any], set[int]]] = {}
        for tool in tools:
            if isinstance(tool.home, list):
                doomed.setdefault(id(tool.home), (tool.home, set()))[1].add(id(tool.entry))
            elif tool.home is not None:
                tool.home.pop(tool.entry, None)
        for home, entries in doomed.values():
            home[:] = [entry for entry in home if id(entry) not in entries]


def _asks_for_json(value: Any, *path: str) -> bool:
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return type(value) is str and "json" in value


def event_type(event: Json, name: bytes | None) -> str:
    """Some clients go by an event's name and others by its `type`, so the two must agree."""
    kind = text_at(event, "type")
    if name is None or name == b"message":
        return kind
    named = name.decode(errors="replace")
    if kind and kind != named and named != "error":
        raise Uninspectable("an event's name is not its `type`")
    return kind or named


def hosted_server(label: str, names: list[Any] | None, home: Home, entry: Json, asks: bool = False) -> list[Offered]:
    """An MCP server that the provider calls: each tool that `names` lists, else the whole. `asks`: the client first."""
    if not names:
        return [Offered(f"{label}.*", None, home, entry, not asks, ("mcp", label), None if asks else label)]
    return [hosted_tool(label, name, None, names, name, asks) for name in names]


def hosted_tool(label: str, name: str, schema: Json | None, home: Home, entry: Any, asks: bool = False) -> Offered:
    return Offered(f"{label}.{name}", schema, home, entry, not asks, hosted_aliases(label, name))


def hosted_aliases(label: str, name: str) -> tuple[str, ...]:
    return f"mcp__{label}__{name}", name, "mcp"
