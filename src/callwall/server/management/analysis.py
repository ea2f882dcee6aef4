"""Routes that give evidence about a policy: lint, simulation, the shadow report, learning and anomalies."""

from typing import Annotated, Any

from litestar.params import Parameter
from msgspec import Meta, Struct

from callwall.admin import analysis as services
from callwall.admin.actor import Actor
from callwall.admin.in_force import in_force
from callwall.admin.policies.dry_runs import chosen_document
from callwall.admin.policies.policies import get_policy, promote
from callwall.admin.policies.saved import MAX_NUMBER
from callwall.analysis.lint.findings import LintFinding
from callwall.analysis.replay.differences import Simulation
from callwall.analysis.replay.shadow import ShadowReport
from callwall.policy.model import Document, without_shadow
from callwall.server.management.policies import draft_of, policy_json
from callwall.server.management.routing import Body, Page, api, expose

Entries = Annotated[int, Meta(ge=1, le=services.MAX_ENTRIES, description="How many of the log's last entries to read.")]
EntriesAsked = Annotated[int, Parameter(ge=1, le=services.MAX_ENTRIES)]
Number = Annotated[int, Meta(ge=0, le=MAX_NUMBER)]
Draft = Annotated[Any, Meta(description="A draft: an object, a list of rules, or YAML text.")]


class LintBody(Body):
    policy_id: str | None = None
    policy: Draft = None
    strict: bool = True


class SimulateBody(Body):
    policy_id: str | None = None
    policy: Draft = None
    enforce: bool = False
    limit: Entries = 5000


class EnforceBody(Body):
    rule_id: Number | None = None
    version: Number | None = None


class CompareBody(Body):
    policy: Draft
    policy_id: str | None = None
    limit: Entries = 5000


class PromoteBody(Body):
    replaces: str | None = None
    version: Number | None = None


class LearnBody(Body):
    agent: str | None = None
    shadow: bool = False
    limit: Entries = 50_000


class LearnedPolicy(Struct):
    text: str


policy_status = expose("GET", "/policies/{policy_id:str}/status", "developer", in_force)
list_anomalies = expose("GET", "/anomalies", "member", services.list_anomalies)


@api("GET", "/policies/{policy_id:str}/lint", "member")
def lint_saved_policy(actor: Actor, policy_id: str, strict: bool = True) -> Page[LintFinding]:
    """List the rules of a saved policy that never fire, or that are easy to get past."""
    return Page(services.lint_policy(actor, get_policy(actor, policy_id).document, strict=strict))


@api("POST", "/lint", "developer")
def lint_draft(actor: Actor, data: LintBody) -> Page[LintFinding]:
    """Lint a draft `policy`, the policy `policy_id` or the default."""
    document = chosen_document(actor, data.policy_id, draft_of(data.policy))
    return Page(services.lint_policy(actor, document, strict=data.strict))


@api("POST", "/simulate", "developer")
def simulate(actor: Actor, data: SimulateBody) -> Simulation:
    """Replay the log under a draft `policy`, the policy `policy_id` or the default, and keep nothing.

    With `policy_id`, only the calls that this policy judged are replayed, if it judged any.
    With `enforce`, nothing is in shadow.
    """
    document = chosen_document(actor, data.policy_id, draft_of(data.policy))
    document = without_shadow(document) if data.enforce else document
    return services.simulate(actor, document, policy_id=data.policy_id, limit=data.limit)


@api("POST", "/compare", "developer")
def compare(actor: Actor, data: CompareBody) -> Simulation:
    """Replay the log under both a draft `policy` and the policy `policy_id` or the default, and list what differs."""
    return services.compare(actor, draft_of(data.policy) or Document(), data.policy_id, limit=data.limit)


@api("GET", "/policies/{policy_id:str}/trial", "developer")
def try_candidate(actor: Actor, policy_id: str, against: str | None = None, entries: EntriesAsked = 5000) -> Simulation:
    """Report what would change if the policy took the place of the policy `against`, or of the default."""
    return services.try_candidate(actor, policy_id, against, entries)


@api("POST", "/policies/{policy_id:str}/promote", "developer")
def promote_policy(actor: Actor, policy_id: str, data: PromoteBody) -> dict[str, Any]:
    """Put the policy in force, out of shadow mode, for all the keys of the policy `replaces` or of the default."""
    return policy_json(promote(actor, policy_id, data.replaces, data.version))


@api("GET", "/policies/{policy_id:str}/shadow", "developer")
def shadow_report(actor: Actor, policy_id: str, limit: EntriesAsked = 5000) -> ShadowReport:
    """Report what ending the policy's shadow mode, and its rules' shadow, would change."""
    return services.shadow_report(actor, policy_id, limit=limit)


@api("POST", "/policies/{policy_id:str}/enforce", "developer")
def enforce_policy(actor: Actor, policy_id: str, data: EnforceBody) -> dict[str, Any]:
    """End the policy's shadow mode, or with `rule_id` that rule's shadow."""
    return policy_json(services.enforce(actor, policy_id, data.rule_id, data.version))


@api("POST", "/learn", "developer")
def learn_policy(actor: Actor, data: LearnBody) -> LearnedPolicy:
    """Write a least-privilege policy, as YAML, for the log's calls that went ahead. Nothing is saved."""
    return LearnedPolicy(services.learn_from_log(actor, agent=data.agent, limit=data.limit, shadow=data.shadow))
