"""Writes a least-privilege policy for observed traffic: deny by default, and hold what is out of the ordinary.

Each rule is tried on a sample of the calls before it is kept. The tests hold made-up values, never the calls' own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import Any, NamedTuple

from callwall.analysis.learn.bounds import LearnedBound, host_entries, propose_bounds
from callwall.analysis.learn.traffic import ArgumentProfile, ToolProfile, Traffic, ValueCounts
from callwall.analysis.lint.examples import with_value
from callwall.analysis.value_kinds import last_key
from callwall.effects.drafts import draft_description
from callwall.effects.reading import Effects
from callwall.effects.tools import SHIPPED
from callwall.engine.call import Call, read_call
from callwall.engine.decision import GOES_AHEAD
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import read_document
from callwall.policy.value_paths import ValuePath
from callwall.policy.write.documents import flow_text, when_data, yaml_text
from callwall.readers.arguments import Arguments
from callwall.store.log.events import Event

_MOST_INTERRUPTED = 0.02  # of the very calls that a rule was learned from
_MOST_TOOLS_NAMED = 2
_MOST_OPEN_NAMED = 20


class Learned(NamedTuple):
    text: str
    calls: int
    tools: int
    sampled: int
    stopped: Counter[str]  # of the sampled calls, by the rule or guard that would stop them


class _Hold(NamedTuple):
    path: ValuePath
    bound: LearnedBound
    tools: list[str]


def calls_that_ran(events: Iterable[Event]) -> Iterator[Call]:
    """What was stopped, or what a guard in shadow would have stopped, is no habit to learn."""
    for event in events:
        flagged = event.guard and event.would_verdict not in ("", "sanitize")
        is_call = event.kind == "decision" and event.stage not in ("inbound", "prompt", "result")
        if is_call and event.verdict in GOES_AHEAD and not flagged:
            yield event.as_call()


def learn(calls: Iterable[Call], *, name: str = "learned", shadow: bool = False) -> Learned:
    traffic = Traffic()
    for call in calls:
        traffic.see(call)
    # A name with a star would be a glob, and let other tools in.
    tools = {
        tool: traffic.tools[tool]
        for tool in sorted(traffic.tools)
        if "*" not in tool and tool.isprintable() and tool == tool.strip()
    }
    if not tools and not traffic.destinations:
        raise UserError("there are no calls to learn from: each needs a `tool`, or at stage egress a `destination`")
    holds = _holds(tools)
    rules = [(_hold_rule(hold), hold.bound.evidence) for hold in holds]
    if tools:
        rules.append(({"label": "tools in use", "tool": list(tools), "verdict": "allow"}, "Every tool that was called"))
    if hosts := host_entries(traffic.destinations):
        rules.append(
            ({"label": "hosts in use", "egress": {"allow": hosts}, "verdict": "allow"}, "Outbound connections")
        )
    settings = {"name": name, "default_verdict": "deny", "on_inbound_deny": "strip"}
    described = {"tools": drafts} if (drafts := _descriptions(tools)) else {}
    policy = Policy(read_document({**settings, **described, "rules": [rule for rule, _ in rules]}))
    samples = [call for profile in tools.values() for call in profile.samples]
    decisions = (decision for decision in map(policy.decide, samples) if not decision.goes_ahead)
    stopped = Counter(f"guard `{each.guard}`" if each.guard else f"rule `{each.rule}`" for each in decisions)
    lines = [
        f"# Learned from traffic (calls: {traffic.calls:,}, tools: {len(tools):,}). It allows what was seen, so",
        "# read it before you enforce it. A call outside a bound waits for a person, and any other tool is denied.",
        *_left_open(tools, holds),
        yaml_text(settings | ({"shadow_mode": True} if shadow else {})),
        *(
            [f"# Guessed from names, for rules on effects. Correct what is wrong.\n{yaml_text(described)}"]
            * bool(drafts)
        ),
        "rules:",
        *(indent(f"# {evidence}.\n{yaml_text([rule])}", "  ") for rule, evidence in rules),
        "tests:",
        *(f"  - {flow_text(test)}" for test in _tests(policy, holds, list(tools))),
    ]
    return Learned("\n".join(lines) + "\n", traffic.calls, len(tools), len(samples), stopped)


def _descriptions(tools: dict[str, ToolProfile]) -> dict[str, dict[str, Any]]:
    """For the tools that the catalog does not have."""
    drafts = {
        name: draft_description(
            Effects(SHIPPED[name], Arguments(call.arguments), call.schema) for call in profile.samples
        )
        for name, profile in tools.items()
        if not SHIPPED[name].sources
    }
    return {name: draft for name, draft in drafts.items() if draft}


def _left_open(tools: dict[str, ToolProfile], holds: list[_Hold]) -> list[str]:
    """Comments that name the risky arguments for which the calls justify no bound."""
    bounded = {(tool, hold.path) for hold in holds for tool in hold.tools}
    names = [
        f"#   {argument.path} of {tool}"
        for tool, profile in tools.items()
        for argument in profile.arguments.values()
        if argument.kind and (argument.readable or argument.numbers) and (tool, argument.path) not in bounded
    ]
    if len(names) > _MOST_OPEN_NAMED:
        names[_MOST_OPEN_NAMED:] = [f"#   and {len(names) - _MOST_OPEN_NAMED:,} more"]
    return names and ["# The calls justify no bound on these, so any value goes ahead. Add rules of your own:", *names]


def _holds(tools: dict[str, ToolProfile]) -> list[_Hold]:
    """Tools with the same bound on the same argument share a rule."""
    by_name: defaultdict[str, ValueCounts] = defaultdict(ValueCounts)
    for profile in tools.values():
        for argument in profile.arguments.values():
            pooled = by_name[last_key(argument.path)]
            pooled.update(argument.values)
            pooled.overflowed |= argument.values.overflowed
    holds: dict[str, _Hold] = {}
    for tool, profile in tools.items():
        for argument in profile.arguments.values():
            if bound := _first_quiet_bound(argument, by_name[last_key(argument.path)], profile.samples):
                key = flow_text(when_data(bound.conditions))
                if key in holds and holds[key].bound.evidence != bound.evidence:
                    shared = bound._replace(evidence="Each of these tools kept within this bound")
                    holds[key] = holds[key]._replace(bound=shared)
                holds.setdefault(key, _Hold(argument.path, bound, [])).tools.append(tool)
    return list(holds.values())


def _first_quiet_bound(argument: ArgumentProfile, same_name: ValueCounts, samples: list[Call]) -> LearnedBound | None:
    for bound in propose_bounds(argument, same_name):
        rule = {"when": when_data(bound.conditions), "verdict": "deny"}
        try:
            policy = Policy(read_document({"guards": False, "rules": [rule]}))
        except PolicyError:
            continue  # a value that was seen is not one that a policy can name
        interrupted = sum(not policy.decide(call).goes_ahead for call in samples)
        if interrupted <= _MOST_INTERRUPTED * len(samples):
            return bound
    return None


def _hold_rule(hold: _Hold) -> dict[str, Any]:
    tools = hold.tools
    whose = " and ".join(tools) if len(tools) <= _MOST_TOOLS_NAMED else f"{tools[0]} and {len(tools) - 1} others"
    argument = str(hold.path).removeprefix("arguments").removeprefix(".")
    return {
        "label": f"{argument} of {whose} {hold.bound.summary}",
        "tool": tools[0] if len(tools) == 1 else tools,
        "when": when_data(hold.bound.conditions),
        "verdict": "pending_approval",
    }


def _tests(policy: Policy, holds: list[_Hold], tools: list[str]) -> Iterator[dict[str, Any]]:
    """Each bound from both sides. One that a guard or another rule would decide shows nothing, and is left out."""
    cases: list[tuple[dict[str, Any], str]] = [({"tool": "a_tool_never_seen"}, "deny")]
    cases += [({"tool": tool}, "allow") for tool in tools[:1]]
    for hold in holds:
        base: dict[str, Any] = {"tool": hold.tools[0]}
        if hold.bound.conditions[-1].value == ["."]:
            base["context"] = {"cwd": "/srv/project"}
        cases.append((with_value(base, hold.path, hold.bound.usual), "allow"))
        cases.append((with_value(base, hold.path, hold.bound.unusual), "pending_approval"))
    for call, verdict in cases:
        if policy.decide(read_call(call)).verdict == verdict:
            yield {**call, "expect": verdict}
