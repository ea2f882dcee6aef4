"""One entry of the log, and its forms: a row, public JSON and the call that it records."""

from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from callwall.engine.call import MICROCENTS, Call, moment_of
from callwall.engine.inputs import with_inputs
from callwall.readers.json_text import read_json
from callwall.store.db.database import Row, StoreError

Kind = Literal["decision", "hold", "change", "spend"]


class Event(Struct, omit_defaults=True, gc=False):
    """Absent text is "". Text must already be fit for the log: see `redaction`."""

    at: int
    kind: Kind
    key_id: str = ""
    agent: str = ""
    run_id: str = ""
    stage: str = ""
    tool: str = ""
    verdict: str = ""
    would_verdict: str = ""
    reason: str = ""
    rule: str = ""
    notes: str = ""
    guard: str = ""
    severity: str = ""
    alert: int = 0
    approval_id: str = ""
    policy_id: str = ""
    policy_version: int = 0
    cost: int = 0
    workspace: str = ""
    seq: int = 0
    event_id: str = ""
    # The fields from here on have no column that repeats them.
    claimed: bool = False  # the caller gave the agent's name, and no key vouches for it
    person: str = ""  # whose call it is: the owner of its key
    key_name: str = ""
    cause: str = ""
    shadowed: bool = False  # the policy's shadow mode turned the verdict into `audit`
    request: bool = False  # a model request: `arguments.tools` are the tools that it offers
    server: str = ""
    skill: str = ""
    call_id: str = ""
    machine: str = ""  # the enrolled machine on which it happened
    device_event_id: str = ""  # its id in that machine's own log
    destination: str = ""
    addresses: tuple[str, ...] = ()
    fired: tuple[str, ...] = ()  # the other rules that matched
    author: str = ""
    action: str = ""
    details: dict[str, Any] | None = None
    masked: bool = False  # whether the logged arguments or context lack something that was sent
    cut: bool = False
    digest: str = ""  # binds the next three, which stand outside the sealed text
    arguments: str = ""  # JSON text
    context: str = ""
    inputs: str = ""  # the rest of what the decision read: see `engine.inputs`
    seal: str = ""

    @property
    def erased(self) -> bool:
        return bool(self.digest) and not self.arguments

    @property
    def method(self) -> str:
        """Of an HTTP request."""
        return str(read_json(self.inputs).get("method", "")) if self.destination and self.inputs else ""

    @property
    def callee(self) -> str:
        """The tool, or a request's method and URL without the query."""
        return self.tool or f"{self.method} {self.destination.partition('?')[0]}".strip()[:120]

    def as_json(self) -> dict[str, Any]:
        fields = {name: None if value == "" else value for name, value in structs.asdict(self).items()}
        del fields["cost"], fields["digest"]
        return fields | {
            "at": rfc3339(self.at),
            "cost_cents": cents(self.cost),
            "alert": bool(self.alert),
            "arguments": read_json(self.arguments or "null"),
            "context": read_json(self.context or "null"),
            "inputs": read_json(self.inputs or "null"),
            "erased": self.erased,
        }

    def as_call(self) -> Call:
        """The call as it was judged, but for what has been masked, cut or erased."""
        stage: Any = self.stage or "mcp"
        call = Call(
            self.tool,
            read_json(self.arguments or "{}"),
            stage,
            agent=None if self.claimed else self.agent or None,
            claimed_agent=self.agent if self.claimed else None,
            server=self.server or None,
            skill=self.skill or None,
            call_id=self.call_id or None,
            context=read_json(self.context) if self.context else None,
            destination=self.destination or None,
            addresses=self.addresses,
            run_id=self.run_id or None,
            cost=max(self.cost, 0),
            at=self.at,
            key=self.key_id,
        )
        return with_inputs(call, read_json(self.inputs)) if self.inputs else call


QUERY_COLUMNS = Event.__struct_fields__[: Event.__struct_fields__.index("claimed")]
EVENT_COLUMNS = "body, arguments, context, inputs, seal"

decode_body = msgspec.json.Decoder(Event).decode


def event_of(row: Row) -> Event:
    """From a row of EVENT_COLUMNS. What is shown is what was sealed."""
    try:
        event = decode_body(row[0])
    except (msgspec.DecodeError, TypeError):
        raise StoreError("an event of the log cannot be read: run `callwall audit verify`") from None
    event.arguments, event.context, event.inputs, event.seal = row[1:5]
    if not event.cause and event.kind == "decision":
        _upgrade(event)
    return event


def _upgrade(event: Event) -> None:
    """Version 0.1.0 recorded no cause, but its events are sealed, so their wording can be relied on."""
    event.shadowed = event.reason.startswith("[shadow]")
    event.request = event.stage == "inbound" and event.arguments.startswith('{"tools":[')
    if event.guard:
        event.cause = "guard" if event.guard in ("allowed_tools", "ssrf", "injection", "dlp") else "caller"
    elif event.verdict != "deny" or event.approval_id or event.reason.startswith(("rule `", "no rule ")):
        event.cause = "rule" if event.rule else "default"
    else:
        event.cause = "refused"


def caller_facts(person: str, key_name: str, agent: str, claimed: bool) -> dict[str, str]:
    """Who is behind a call, for people to read. What is vouched for comes first, and a claim is marked."""
    facts = {"Person": person, "Key": key_name, "Agent (claimed by the caller)" if claimed else "Agent": agent}
    return {name: value for name, value in facts.items() if value}


def rfc3339(at: int) -> str:
    return moment_of(at).isoformat(timespec="microseconds").replace("+00:00", "Z")


def cents(cost: int) -> int | Decimal:
    return Decimal(cost) / MICROCENTS if cost % MICROCENTS else cost // MICROCENTS
