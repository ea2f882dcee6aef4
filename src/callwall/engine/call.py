"""The call that is judged, with all that its verdict depends on, and its public JSON form."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from callwall.errors import UserError
from callwall.guards.finding import Finding
from callwall.policy.globs import ToolNames, split_tool, tool_names
from callwall.policy.model import CONTENT_STAGES, PromptKind, Stage
from callwall.readers.place import NO_PLACE, STATED, Links, Place

if TYPE_CHECKING:
    from callwall.guards.self_protection import Installation

MICROCENTS = 1_000_000
MAX_NAME = 1024
MAX_COST_CENTS = 10**9
STAGES: tuple[Stage, ...] = get_args(Stage)
_MOST_PLACES = 8
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class InvalidCall(UserError, ValueError):
    """A field of the call has the wrong type or value."""


class Call(Struct, gc=False):
    """A call, or text on its way to the model. The decision on that has `result`: what to give the model instead.

    A prompt is `Call(stage="prompt", text=..., run_id=...)`; see `PromptKind` for text that the user did not write.
    A result is `Call(tool, arguments, "result", result=..., call_id=..., run_id=...)`, with its call's own tool,
    server, arguments and id. `result` is any JSON value, MCP's content included, or an exception's text. Report only
    calls that ran: where the agent asks its own user, the result is the approval. Set `can_rewrite=False` if the model
    gets the result whatever is decided, or if a prompt can be stopped but not changed. Neither stage is ever held.
    """

    tool: str = ""
    arguments: Any = field(default_factory=dict)  # an object, or raw JSON text
    stage: Stage = "mcp"
    server: str | None = None  # the MCP server that has the tool
    aliases: tuple[str, ...] = ()  # a provider's other names for it, which only restricting rules see
    skill: str | None = None
    schema: dict[str, Any] | None = None
    call_id: str | None = None
    destination: str | None = None
    addresses: tuple[str, ...] = ()
    cost: int = 0  # micro-cents
    at: int | None = None  # UTC microseconds; None is now

    agent: str | None = None
    claimed_agent: str | None = None  # a name that no key vouches for: logged, and judged as absent
    key: str = ""  # the agent key's id, to which runs belong
    run_id: str | None = None
    run_made_up: bool = False  # the entry point named the run, since the agent did not
    context: dict[str, Any] | None = None
    conversation: str | None = None  # whose provenance it is where the agent names no run

    text: str = ""
    prompt_kind: PromptKind = "user"
    result: Any = None

    place: Place | None = None  # where the tool runs, if the entry point knows
    installation: "Installation | None" = None  # callwall's own files there
    provider_run: bool = False  # the provider runs this tool itself, so `inbound` is the only chance to stop it
    can_rewrite: bool = True  # whether the entry point can pass on masked arguments, or take an offered tool away
    can_rename: bool = True  # whether it can also change an argument's name
    can_ask: bool = False  # the agent asks its own user, so a held call opens no hold
    findings: tuple[Finding, ...] = ()
    method: str = ""  # of a request, whose `destination` is its URL. Several that it may mean are joined by `|`
    self_protected: bool = False  # that guard has seen it already, as it has a logged call on its own machine
    answers: Any = None  # in a replay: what the run's provenance said, as the log has it

    @property
    def names(self) -> ToolNames:
        """What rules know the tool as. With a server: `server.name` and `mcp__server__name` too."""
        if self.server is None:
            return self.tool
        name = self.tool.removeprefix(f"{self.server}.").removeprefix(f"mcp__{self.server}__")
        return tuple(dict.fromkeys((self.tool, f"mcp__{self.server}__{name}", f"{self.server}.{name}")))

    @property
    def full_name(self) -> str:
        """The same on every path."""
        return tool_names(self.names)[-1]

    @property
    def skills(self) -> set[str]:
        """The stated skill, and the server: stating a skill frees no tool from the rules for its server."""
        return {name for name in (self.skill, self.server or split_tool(self.tool)[0]) if name}

    def with_finding(self, finding: Finding) -> "Call":
        """The log keeps a call's findings, so a replay needs neither the schema nor the disk that they came from."""
        return replace(self, findings=(*self.findings, finding))


def normalise(call: Call, reads_paths: bool) -> Call:
    """Completes a call that has a place or a server. Every path's calls come through here, in `Policy.assess`."""
    place, context = call.place, call.context
    if place:
        if reads_paths and place.cwd:
            context = {"cwd": place.cwd, "home": place.home, **(context or {})}
        if reads_paths and place.find_worktrees:
            place = replace(place, worktrees=worktrees_of(call))
        # Links change, so each judgement follows them anew.
        place = replace(place, resolve_links=Links(place.resolve_links)) if place.resolve_links else place
    return replace(call, place=place, context=context, skill=call.skill or call.server)


def place_of(call: Call) -> Place:
    """The context has the last word on each directory, and on the shell."""
    place = call.place or NO_PLACE
    if context := call.context:
        place = replace(place, **{name: text for name in STATED if isinstance(text := context.get(name), str) and text})
    return place if place.root or place.root == place.cwd else replace(place, root=place.cwd)


def places_of(call: Call) -> list[Place]:
    """Each in which the call may run: a hook cannot know whether a server's tool takes a directory."""
    place, others = place_of(call), call.context and call.context.get("maybe_cwd")
    if not isinstance(others, list):
        return [place]
    known = [each for each in others[:_MOST_PLACES] if isinstance(each, str)]
    return [place, *(replace(place, cwd=each) for each in [*known, *[None] * (len(known) < len(others))])]


def worktrees_of(call: Call) -> tuple[str, ...]:
    place = place_of(call)
    return place.find_worktrees(place.root) if place.find_worktrees and place.root else place.worktrees


def start_of(call: Call) -> Place:
    """Where the call starts, before its own `cwd` argument: a hook has already added that to `context.cwd`."""
    place, start = place_of(call), (call.context or {}).get("agent_cwd")
    return replace(place, cwd=start) if start and isinstance(start, str) else place


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def moment_of(at: int) -> datetime:
    return _EPOCH + timedelta(microseconds=at)


def read_call(fields: Any) -> Call:
    """A call from its public JSON form. Unknown keys are ignored; null counts as absent."""
    if not isinstance(fields, dict):
        raise InvalidCall('a call must be a JSON object, such as {"tool": "search", "arguments": {}}')
    get = fields.get
    tool, alias = get("tool"), get("tool_name")
    if tool and alias and tool != alias:
        raise InvalidCall("`tool` and `tool_name` differ")
    stage = get("stage") or "mcp"
    if stage not in STAGES:
        raise InvalidCall(f"`stage` must be one of {', '.join(STAGES)}")
    arguments = get("arguments")
    call = Call(_name("tool", alias if tool is None else tool), {} if arguments is None else arguments, stage)
    for key, value in fields.items():
        if value is not None and key in _OPTIONAL_FIELDS and (key != "text" or stage == "prompt"):
            attribute, read, _ = _OPTIONAL_FIELDS[key]
            setattr(call, attribute, read(key, value))
    if stage in CONTENT_STAGES and (needed := "text" if stage == "prompt" else "result") not in fields:
        raise InvalidCall(f"stage `{stage}` needs `{needed}`")
    return call


def refuse_unjudged(call: Call, fields: dict[str, Any]) -> None:
    """A misspelt key would otherwise pass every rule that names a tool, or that reads an argument."""
    if not call.tool and call.stage in ("response", "mcp", "result"):
        raise InvalidCall("the call has no `tool`")
    if not call.arguments and (stray := next((name for name in _OTHER_NAMES if fields.get(name)), None)):
        raise InvalidCall(f"`{stray}` would not be judged: send it as `arguments`")


def refuse_unknown_fields(fields: dict[str, Any]) -> None:
    """In Python a mistyped keyword is a bug: ignoring it would judge the call without that field."""
    if unknown := fields.keys() - _OPTIONAL_FIELDS.keys() - {"stage"}:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")


def call_fields(call: Call) -> dict[str, Any]:
    """The public JSON form of a call, which `read_call` reads back."""
    fields = {key: getattr(call, attribute) for key, (attribute, _, _) in _OPTIONAL_FIELDS.items()}
    fields["cost_cents"] = Decimal(call.cost) / MICROCENTS
    fields["at"] = None if call.at is None else moment_of(call.at).isoformat()
    given = {key: value for key, value in fields.items() if value and (key, value) != ("prompt_kind", "user")}
    if call.stage in CONTENT_STAGES:
        given |= {"text": call.text} if call.stage == "prompt" else {"result": call.result}
    return {"tool": call.tool, "arguments": call.arguments, "stage": call.stage, **given}


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidCall(f"`{key}` must be text")
    return value


def _name(key: str, value: Any) -> str:
    if value is not None and len(_text(key, value)) > MAX_NAME:
        raise InvalidCall(f"`{key}` is over the limit of {MAX_NAME} characters")
    return value or ""


def _optional_name(key: str, value: Any) -> str | None:
    return _name(key, value) or None


def _object(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidCall(f"`{key}` must be an object")
    return value


def _prompt_kind(key: str, value: Any) -> Any:
    if value not in get_args(PromptKind):
        raise InvalidCall(f"`{key}` must be one of {', '.join(get_args(PromptKind))}")
    return value


def _addresses(key: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise InvalidCall(f"`{key}` must be a list of IP addresses")
    return tuple(value)


def _cost(key: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal) or not 0 <= value <= MAX_COST_CENTS:
        raise InvalidCall(f"`{key}` must be a number from 0 to {MAX_COST_CENTS}")
    return int((Decimal(str(value)) * MICROCENTS).to_integral_value("ROUND_CEILING"))


def _time(key: str, value: Any) -> int:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(_text(key, value).upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or not 1 < moment.year < 9999:
        raise InvalidCall(f"`{key}` must be an RFC 3339 time with its offset, such as 2027-01-04T10:00:00Z")
    return microseconds(moment)


_OTHER_NAMES = ("args", "arguments_json", "input", "parameters", "params", "tool_input")
Name = Annotated[str, Meta(max_length=MAX_NAME)]
# Beside `tool`, `arguments` and `stage`: each public field's attribute, its reader, and its type in JSON.
_OPTIONAL_FIELDS: dict[str, tuple[str, Callable[[str, Any], Any], Any]] = {
    "agent": ("agent", _optional_name, Name),
    "server": ("server", _optional_name, Name),
    "skill": ("skill", _optional_name, Name),
    "call_id": ("call_id", _optional_name, Name),
    "context": ("context", _object, dict[str, Any]),
    "schema": ("schema", _object, dict[str, Any]),
    "destination": ("destination", _text, str),
    "method": ("method", _name, Name),
    "addresses": ("addresses", _addresses, list[str]),
    "run_id": ("run_id", _optional_name, Name),
    "conversation": ("conversation", _optional_name, Name),
    "text": ("text", _text, str),
    "prompt_kind": ("prompt_kind", _prompt_kind, PromptKind),
    "result": ("result", lambda key, value: value, Any),
    "cost_cents": ("cost", _cost, Annotated[float, Meta(ge=0, le=MAX_COST_CENTS)]),
    "at": ("at", _time, str),
}
PUBLIC_TYPES: dict[str, Any] = {"tool": Name, "arguments": dict[str, Any] | str, "stage": Stage}
PUBLIC_TYPES |= {key: kind for key, (_, _, kind) in _OPTIONAL_FIELDS.items()}
SERVERS_OWN = ("at", "addresses")  # a server takes these from no caller
