"""The one rule model that every source format is read into. Values here have already been validated."""

from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct, structs

Verdict = Literal["allow", "audit", "sanitize", "pending_approval", "deny"]
RuleVerdict = Literal["allow", "audit", "sanitize", "pending_approval", "deny", "cap_cost"]
Stage = Literal["inbound", "response", "mcp", "egress", "prompt", "result"]
RuleStage = Literal["inbound", "response", "mcp", "egress", "prompt", "result", "call", "all"]
# `user`: the user or the application wrote it, so it vouches for its values.
# `opening`: it opens a conversation, which may be a sub-agent's; it vouches unless the run is already untrusted.
# `aside`: it opens a request that offers no tools, such as one to digest a page; only a run's first vouches.
# `reminder`: the agent's software put it in the user's role, so it vouches for nothing.
# `summary`: likewise, but made from results, so it also makes the run untrusted.
PromptKind = Literal["user", "opening", "aside", "reminder", "summary"]
Severity = Literal["low", "medium", "high", "critical"]
ClauseOperator = Literal["eq", "contains", "regex", "in", "cidr_match", "gt", "lt"]
Operator = Literal[
    "eq", "in", "gt", "gte", "lt", "lte", "contains", "regex", "exists",
    "cidr_match", "host_in", "path_in", "runs", "touches", "writes", "sql_kind", "sql_table", "sql_function",
    "email_in", "from",
]  # fmt: skip
Number = int | float | Decimal

STRICTNESS: dict[Verdict, int] = {"allow": 0, "audit": 1, "sanitize": 2, "pending_approval": 3, "deny": 4}
CALL_STAGES: tuple[Stage, ...] = ("response", "mcp")
CONTENT_STAGES: tuple[Stage, ...] = ("prompt", "result")
RUN_PATHS = ("run.untrusted", "run.private")
SQL_OPERATORS = ("sql_kind", "sql_table", "sql_function")
PARSING_OPERATORS = ("runs", "touches", "writes", *SQL_OPERATORS)
# Each path under `effects`, and the operators that it takes.
EFFECT_OPERATORS: dict[str, tuple[str, ...]] = {
    "commands": ("runs",),
    **dict.fromkeys(("reads", "writes", "deletes", "destroys"), ("path_in",)),
    "connects": ("host_in", "from"),
    "queries": SQL_OPERATORS,
    "recipients": ("in", "email_in", "from"),
    "links": ("host_in", "from"),
    "risks": ("in",),
}
LANGUAGE_KEYS = ("shell", "powershell", "python", "javascript", "patch")
# The keys of a tool's description that name arguments.
PATH_KEYS = (
    *LANGUAGE_KEYS, "sql", "cwd", "reads", "writes", "deletes", "lists", "searches", "filters", "connects",
    "recipients", "sends", "ignores",
)  # fmt: skip
METHODS = (
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY", "PURGE", "SEARCH", "REPORT", "COPY",
    "MOVE", "LOCK", "UNLOCK", "MKCOL", "MERGE", "PROPFIND", "PROPPATCH", "WEBSOCKET",
)  # fmt: skip
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


class Clause(Struct, frozen=True):
    """One test of `args_match_json`: strict types, false on any doubt."""

    path: str
    op: ClauseOperator
    value: Any


class Condition(Struct, frozen=True):
    """One operator of `when`. `value` is a scalar for `eq`, `exists` and the comparisons, else always a list."""

    path: str
    op: Operator
    value: Any
    negated: bool = False
    dialect: str | None = None

    @property
    def on_effects(self) -> bool:
        return self.path.startswith("effects")

    @property
    def on_provenance(self) -> bool:
        return self.op == "from" or self.path in RUN_PATHS


class Egress(Struct, frozen=True):
    deny: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()


class Requests(Struct, frozen=True):
    """HTTP requests to some hosts. Without methods or paths, any will do."""

    host: tuple[str, ...]
    method: tuple[str, ...] = ()
    path: tuple[str, ...] = ()


class Sanitizer(Struct, frozen=True):
    presets: tuple[str, ...] = ()
    custom: tuple[str, ...] = ()


class Step(Struct, frozen=True):
    match: str
    min_count: int = 1
    egress: bool = False


class Sequence(Struct, frozen=True):
    steps: tuple[Step, ...]
    window_seconds: int = 0


class Total(Struct, frozen=True):
    path: str
    over: Decimal
    window_seconds: int = 0


class UnlessAfter(Struct, frozen=True):
    tools: tuple[str, ...]
    same: tuple[str, ...] = ()


class Hours(Struct, frozen=True):
    """Opening hours, in minutes after midnight. The rule holds outside them, or with `inside` within them."""

    start: int
    end: int
    days: tuple[str, ...] = ()
    timezone: str | None = None
    inside: bool = False


class Rule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An empty matcher holds. `stage` is resolved: what `tool:` and the boundary format imply is already applied."""

    verdict: RuleVerdict
    on_doubt: Verdict | None = None  # where it matches only through doubt; by default, its own verdict
    position: int = 0  # from 1, in the order written
    id: str | None = None
    priority: int = 0
    label: str | None = None
    notes: str | None = None
    enabled: bool = True
    expires: str | None = None  # in UTC, as 2027-03-01T00:00:00Z
    reviewer: bool = False  # the agent's own user cannot answer its hold
    severity: Severity | None = None
    shadow: bool = False
    notify: bool = False
    approvers: tuple[str, ...] = ()  # the users who alone can approve its holds
    alert: bool = False  # the boundary format's BLOCK and ALERT: flagged in the log, and firing on doubt
    stage: RuleStage = "all"
    tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    clauses: tuple[Clause, ...] = ()
    conditions: tuple[Condition, ...] = ()
    egress: Egress | None = None
    request: Requests | None = None
    sanitize: Sanitizer | None = None
    hours: Hours | None = None
    cap_cost_cents: int | None = None
    sequence: Sequence | None = None
    total: Total | None = None
    unless_after: UnlessAfter | None = None
    per: str = "run"  # whose history: `run`, `agent`, `key` or a path; written on the rule or inside its matcher
    file: str | None = None
    line: int | None = None

    @property
    def name(self) -> str:
        return self.label or self.id or f"#{self.position}"

    @property
    def restricts(self) -> bool:
        return self.verdict not in ("allow", "audit")

    @property
    def paths(self) -> list[str]:
        """Every path that the rule reads, as it is written. Effects may come from any argument."""
        paths = [clause.path for clause in self.clauses]
        paths += ["arguments" if condition.on_effects else condition.path for condition in self.conditions]
        paths += [self.total.path] if self.total else []
        paths += self.unless_after.same if self.unless_after else ()
        paths += [self.per] if self.per not in ("run", "agent", "key") else []
        return list(dict.fromkeys(paths))

    @property
    def reads_arguments(self) -> bool:
        in_conditions = any(condition.path.startswith(("$", "arguments", "effects")) for condition in self.conditions)
        return in_conditions or bool(self.clauses or self.total or self.unless_after)

    @property
    def reads_provenance(self) -> bool:
        return any(condition.on_provenance for condition in self.conditions)

    @property
    def reads_history(self) -> bool:
        counts = self.verdict == "cap_cost" or bool(self.sequence or self.total or self.unless_after)
        return counts or self.reads_provenance

    @property
    def reads_clock(self) -> bool:
        return bool(self.hours or self.expires)

    @property
    def fires_on_doubt(self) -> bool:
        return self.restricts or self.alert


class ToolDescription(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None leaves a key to the next description. Those in `PATH_KEYS` hold paths."""

    shell: tuple[str, ...] | None = None
    powershell: tuple[str, ...] | None = None
    python: tuple[str, ...] | None = None
    javascript: tuple[str, ...] | None = None
    patch: tuple[str, ...] | None = None
    sql: tuple[str, ...] | None = None
    cwd: tuple[str, ...] | None = None
    reads: tuple[str, ...] | None = None
    writes: tuple[str, ...] | None = None
    deletes: tuple[str, ...] | None = None
    lists: tuple[str, ...] | None = None
    searches: tuple[str, ...] | None = None
    filters: tuple[str, ...] | None = None
    connects: tuple[str, ...] | None = None
    recipients: tuple[str, ...] | None = None
    sends: tuple[str, ...] | None = None
    ignores: tuple[str, ...] | None = None
    risks: tuple[str, ...] | None = None
    returns: Literal["trusted", "untrusted"] | None = None
    trusted: tuple[str, ...] | None = None
    private: bool | None = None


class Guard(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    enabled: bool = True
    except_tools: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()  # ssrf: egress entries; provenance: those, and address globs
    presets: tuple[str, ...] = ()  # dlp only; empty means the default list
    results: bool = True  # dlp only


class GuardSettings(Struct, frozen=True):
    allowed_tools: Guard = Guard(verdict="deny")
    ssrf: Guard = Guard(verdict="deny")
    injection: Guard = Guard(verdict="pending_approval")
    dlp: Guard = Guard(verdict="sanitize")
    arguments: Guard = Guard(verdict="pending_approval")
    provenance: Guard = Guard(verdict="pending_approval")


class Expectation(Struct, frozen=True):
    """A call as written in `tests`, and the decision fields that it must get."""

    call: dict[str, Any]
    expect: dict[str, Any]
    line: int | None = None


class PolicyTest(Struct, frozen=True):
    """Calls that share one history."""

    calls: tuple[Expectation, ...]
    name: str | None = None


class Document(Struct, frozen=True, kw_only=True):
    """A whole policy. `rules` stand in the order in which they are tried, disabled ones included."""

    name: str | None = None
    description: str | None = None
    default_verdict: Literal["allow", "audit", "deny"] = "audit"
    shadow_mode: bool = False
    timezone: str | None = None
    allowed_tools: dict[str, tuple[str, ...]] | None = None  # agent glob -> tool globs; a plain list is under `*`
    tools: dict[str, ToolDescription] | None = None  # by glob
    guards: GuardSettings = GuardSettings()
    on_inbound_deny: Literal["block", "strip"] = "block"
    on_response_deny: Literal["stop", "continue"] = "stop"
    hold_wait_seconds: float | None = None
    priced_as: dict[str, str] | None = None  # a glob of deployments or model ids -> a listed model, or `free`
    rules: tuple[Rule, ...] = ()
    tests: tuple[PolicyTest, ...] = ()
    files: tuple[str, ...] = ()  # absolute paths of the file and of all that it includes
    extends: tuple[str, ...] = ()  # the templates that those name, whose rules and settings are among the above


def merged(descriptions: list[ToolDescription]) -> ToolDescription:
    """For each key, the first that has it."""
    if len(descriptions) == 1:
        return descriptions[0]
    given = (pair for each in reversed(descriptions) for pair in structs.asdict(each).items() if pair[1] is not None)
    return ToolDescription(**dict(given))


def without_shadow(document: Document) -> Document:
    """The policy as it will be once all of it is enforced."""
    rules = tuple(structs.replace(rule, shadow=False) for rule in document.rules)
    return structs.replace(document, rules=rules, shadow_mode=False)
