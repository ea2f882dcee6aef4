"""Strategies for policies as people write them, over a vocabulary small enough that rules often meet."""

from decimal import Decimal

from hypothesis import strategies as st

from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import read_rule

TOOLS = ["db.read", "db.drop", "mcp__db__read", "read", "shell.exec", "exec"]
GLOBS = st.sampled_from(["*", "*", "db.*", "db.read", "*.read", "*read", "mcp__db__*", "mcp__db__read", "*.exec"])
NUMBERS = st.sampled_from([0, 1, 5, 5.5, 100, Decimal("100.00000000000000000001")])
WORDS = st.sampled_from(["a", "ab", "b", "5", "true"])
SCALARS = NUMBERS | WORDS | st.booleans()


def few(items, most=2):
    return st.lists(items, min_size=1, max_size=most)


OPERANDS = {
    **dict.fromkeys(["gt", "gte", "lt", "lte"], NUMBERS),
    "eq": SCALARS,
    "in": few(SCALARS, 3),
    "contains": few(WORDS),
    "regex": few(st.sampled_from(["^a", "b$", "[0-9]"])),
    "runs": few(st.sampled_from(["git", "git push", "git push -f", "rm"])),
    "path_in": few(st.sampled_from(["/srv", "/srv/keys", "**/.env"])),
    "host_in": few(st.sampled_from(["10.0.0.0/8", "10.1.0.0/16", "*.example.com", "a.example.com"])),
    "sql_kind": few(st.sampled_from(["read", "ddl"])),
}
TESTS = st.one_of(
    st.fixed_dictionaries({"exists": st.booleans()}),
    *(st.fixed_dictionaries({prefix + name: value}) for name, value in OPERANDS.items() for prefix in ("", "not_")),
)
CLAUSES = st.one_of(
    st.fixed_dictionaries({"path": st.just("$.x"), "op": st.just(name), "value": value})
    for name, value in {"eq": SCALARS, "in": few(SCALARS), "gt": NUMBERS, "lt": NUMBERS, "contains": WORDS}.items()
)
ARGUMENT_VALUES = [
    *(None, 0, 1, 3, 5, 5.0, 6, 100, 101, -1, True, False, "a", "ab", "b", "5", "101", "true", "1,000", {}, []),
    *([1, 500], ["a", "b"], ["a", 7], "git push -f", "git status", "rm x; git push", "$cmd", "/srv/keys/a", "/srv/x"),
    *("notes", "10.1.2.3", "10.9.9.9", "https://a.example.com", "b.example.com", "SELECT 1", "DROP TABLE t"),
]
_HOURS = st.fixed_dictionaries(
    {"start": st.just("08:30"), "end": st.sampled_from(["19:00", "24:00", "06:00"])},
    optional={"days": few(st.sampled_from(["mon", "sat"])), "timezone": st.just("Europe/Paris")},
)
_VERDICTS = st.one_of(
    st.fixed_dictionaries({"verdict": st.sampled_from(["allow", "audit", "deny", "deny", "pending_approval"])}),
    st.fixed_dictionaries({"verdict": st.sampled_from(["allow", "deny"])}),
    st.sampled_from(
        [
            {"verdict": "sanitize", "sanitize": {"presets": ["email"], "custom": ["a"]}},
            {"verdict": "cap_cost", "cap_cost_cents": 0},
            {"verdict": "cap_cost", "cap_cost_cents": 5},
            {"verdict": "audit", "alert": True},
        ]
    ),
)
_EXTRAS = st.one_of(
    st.fixed_dictionaries({name: value})
    for name, value in {
        "when": st.dictionaries(st.sampled_from(["arguments.x", "arguments.x[*]", "context.x"]), TESTS, min_size=1),
        "args_match": st.fixed_dictionaries({"clauses": few(CLAUSES)}),
        "tool": GLOBS | few(GLOBS),
        "tool_name_glob": GLOBS,
        "stage": st.sampled_from(["inbound", "response", "mcp", "egress", "call", "all"]),
        "agent_scope": few(st.sampled_from(["*", "ops-*", "ops-1"])),
        "skill": st.sampled_from(["*", "web"]),
        "priority": st.integers(-1, 1),
        "shadow": st.booleans(),
        "enabled": st.booleans(),
        "outside_hours": _HOURS,
        "request": st.sampled_from([{"host": "a.example.com"}, {"host": "*", "method": ["put"], "path": "/a/**"}]),
        "egress": st.sampled_from([{"deny": ["*"], "allow": ["a.example.com"]}, {"deny": ["10.0.0.0/8"]}]),
        "total": st.fixed_dictionaries({"path": st.just("arguments.x"), "over": NUMBERS}),
        "sequence": st.builds(lambda n: {"steps": [{"match": "db.*", "min_count": n}]}, st.integers(1, 3)),
        "unless_after": st.just({"tool": "read", "same": ["arguments.x"], "per": "agent"}),
    }.items()
)


def loads(rule):
    try:
        return read_rule(rule)
    except PolicyError:
        return None


def _merged(parts):
    return {key: value for part in parts for key, value in part.items()}


RULES = st.builds(lambda verdict, extras: _merged([*extras, verdict]), _VERDICTS, st.lists(_EXTRAS, max_size=4)).filter(
    loads
)
BOUNDARY_RULES = st.fixed_dictionaries(
    {"action": st.sampled_from(["BLOCK", "QUARANTINE", "alert", "ALLOW"])},
    optional={
        "name": st.text(min_size=1, max_size=12),
        "tool_target": GLOBS,
        "severity": st.just("HIGH"),
        "condition": st.one_of(
            st.fixed_dictionaries({"field": st.just("arguments.x"), "operator": st.just(name), "value": value})
            for name, value in {"EQUALS": SCALARS, "GTE": NUMBERS, "NOT_IN_LIST": few(WORDS), "CONTAINS": WORDS}.items()
        ),
    },
)
