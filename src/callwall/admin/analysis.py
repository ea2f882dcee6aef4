"""Lint, comparisons over past calls, learning and anomalies for one workspace, behind its roles."""

from collections.abc import Iterator
from itertools import chain

from msgspec import structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.admin.in_force import governed_keys, policy_of_key
from callwall.admin.policies.policies import get_policy, update_policy
from callwall.admin.policies.rules import update_rule
from callwall.admin.policies.saved import SavedPolicy
from callwall.analysis.anomalies import Anomaly, find_anomalies
from callwall.analysis.learn.drafting import calls_that_ran, learn
from callwall.analysis.lint.checks import lint
from callwall.analysis.lint.findings import LintFinding
from callwall.analysis.lint.known_tools import KnownTool
from callwall.analysis.recent import last_entries, log_length
from callwall.analysis.replay.differences import Simulation
from callwall.analysis.replay.shadow import ShadowReport, shadow_entries
from callwall.analysis.replay.simulation import Simulator
from callwall.analysis.replay.steps import Step, replay_in_steps
from callwall.policy.model import Document, without_shadow
from callwall.store import now
from callwall.store.discovered import list_tools
from callwall.store.log.events import Event
from callwall.store.query.search import EventFilter, find_events

MAX_ENTRIES = 200_000
_PAGE = 500
_MOST_SHORT_PAGES = 10


def lint_policy(actor: Actor, document: Document, *, strict: bool = True) -> list[LintFinding]:
    """Names and paths are checked against the tools that have been seen."""
    actor.require("member")
    tools = [KnownTool(tool.name, tool.schema) for tool in list_tools(actor.store, actor.workspace)]
    # A rule often guards a tool that no agent has used yet, so only a near miss of a seen name is a finding.
    return [
        finding for finding in lint(document, tools, strict=strict) if finding.kind != "unknown_tool" or finding.hint
    ]


def simulate(actor: Actor, document: Document, *, policy_id: str | None = None, limit: int = 5000) -> Simulation:
    """Over the log's last `limit` entries. With `policy_id`, over those that it judged, if it judged any."""
    actor.require("developer")
    if policy_id:
        own_id = get_policy(actor, policy_id).id
        events = last_entries(actor.store, actor.workspace, _checked(limit))
        own = Simulator(document).replay(e for e in events if e.policy_id == own_id or e.kind == "spend")
        if own.calls:
            return own
    return Simulator(document).replay(last_entries(actor.store, actor.workspace, _checked(limit)))


def compare(actor: Actor, draft: Document, baseline_id: str | None = None, *, limit: int = 5000) -> Simulation:
    """The draft beside a saved policy, by default the default one, over the calls in the log's last `limit` entries.

    Those are the calls that this policy judged or would now judge; if there are none, all calls.
    """
    *_, last = compare_in_steps(actor, draft, baseline_id, limit)
    return last.simulation


def compare_in_steps(actor: Actor, draft: Document, baseline_id: str | None, limit: int) -> Iterator[Step]:
    actor.require("developer")
    baseline = get_policy(actor, baseline_id) if baseline_id else policy_of_key(actor, None)
    beside = (baseline.document, (baseline.id, baseline.version)) if baseline else (Document(), ("", -1))
    for step in replay_in_steps(Simulator(draft, *beside), _calls_under(actor, baseline, limit)):
        if step.simulation.calls:
            yield step
        else:
            others = replay_in_steps(Simulator(draft, *beside), last_entries(actor.store, actor.workspace, limit))
            yield from (structs.replace(each, borrowed=True) for each in others)


def shadow_report(actor: Actor, policy_id: str, *, limit: int = 5000) -> ShadowReport:
    """Over the log's last `limit` entries, and a tenth as many older calls for which something in shadow fired."""
    *_, (report, _) = shadow_report_in_steps(actor, policy_id, limit)
    return report


def shadow_report_in_steps(actor: Actor, policy_id: str, limit: int) -> Iterator[tuple[ShadowReport, Step]]:
    actor.require("developer")
    policy = get_policy(actor, policy_id)
    enforced, older, room = without_shadow(policy.document), list[Event](), _checked(limit) // 10 + 1
    shadowed, in_shadow = EventFilter(policy_id=policy.id, shadowed=True), enforced != policy.document
    before = max(log_length(actor.store, actor.workspace) - limit, 0) + 1 if in_shadow else None
    for _ in range(room // _PAGE + _MOST_SHORT_PAGES):
        if before is None or room <= 0:
            break
        page = find_events(actor.store, actor.workspace, shadowed, limit=min(_PAGE, room), before=before)
        older[:0], before, room = page.items[::-1], page.next, room - len(page.items)
    events = chain(older, _calls_under(actor, policy, limit) if in_shadow else ())
    rules, identity = {saved.id: saved.rule for saved in policy.rules}, (policy.id, policy.version)
    for step in replay_in_steps(Simulator(enforced, policy.document, identity), events):
        found = step.simulation
        entries = shadow_entries(rules, found)
        yield ShadowReport(*identity, policy.shadow_mode, found.changed, not before, entries, found), step


def enforce(actor: Actor, policy_id: str, rule_id: int | None = None, version: int | None = None) -> SavedPolicy:
    """Ends the policy's shadow mode, or one rule's."""
    actor.require("developer")
    if rule_id is None:
        return update_policy(actor, policy_id, {"shadow_mode": False}, version)
    return update_rule(actor, get_policy(actor, policy_id).rule(rule_id).id, {"shadow": False}, version)[0]


def try_candidate(actor: Actor, policy_id: str, against: str | None = None, limit: int = 5000) -> Simulation:
    """What would change if this policy took the place of another, which meanwhile stays enforced."""
    return compare(actor, as_promoted(actor, policy_id), against, limit=limit)


def as_promoted(actor: Actor, policy_id: str) -> Document:
    actor.require("developer")
    return structs.replace(get_policy(actor, policy_id).document, shadow_mode=False)


def learn_from_log(actor: Actor, *, agent: str | None = None, limit: int = 50_000, shadow: bool = False) -> str:
    """A policy, as YAML, for the calls that went ahead among the log's last `limit` entries. Nothing is saved."""
    actor.require("developer")
    events = last_entries(actor.store, actor.workspace, _checked(limit), agent=agent)
    return learn(calls_that_ran(events), shadow=shadow).text


def list_anomalies(actor: Actor) -> list[Anomaly]:
    """List the last day's retry loops, spikes in rate and spend, and first uses of a tool."""
    actor.require("member")
    return find_anomalies(actor.store, actor.workspace, now())


def _calls_under(actor: Actor, policy: SavedPolicy | None, limit: int) -> Iterator[Event]:
    key_ids, own_id = {key.id for key in governed_keys(actor, policy)}, policy.id if policy else ""
    events = last_entries(actor.store, actor.workspace, _checked(limit))
    return (each for each in events if each.kind == "spend" or each.key_id in key_ids or each.policy_id == own_id)


def _checked(limit: int) -> int:
    if not 1 <= limit <= MAX_ENTRIES:
        raise Invalid(
            f"`limit` must be from 1 to {MAX_ENTRIES:,}; `callwall replay` reads a log of any length", "limit"
        )
    return limit
