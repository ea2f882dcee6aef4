"""Furnishes a new store for the demo: a policy, a key for each agent, an admin, and the past day's log."""

from importlib.resources import files
from random import Random
from typing import NamedTuple

from callwall.admin.actor import local_admin
from callwall.admin.identity import keys, users
from callwall.admin.policies import policies
from callwall.demo import traffic
from callwall.enforcement.approvals.review import decide_hold
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.policy.load.documents import parse_document
from callwall.store import DEFAULT_WORKSPACE, Store, now

ADMIN = "demo"


class Shop(NamedTuple):
    keys: dict[str, str]  # by agent
    sign_in_token: str


def furnish(store: Store, chance: Random) -> Shop:
    admin = local_admin(store)
    document = parse_document(files("callwall.demo").joinpath("policy.yaml").read_bytes())
    policies.create_policy(admin, document, is_default=True)
    agent_keys = {agent: keys.add_key(admin, agent, agent)[1] for agent in traffic.AGENTS}
    _play_past_day(store, agent_keys, chance)
    return Shop(agent_keys, users.new_link(admin, users.add_user(admin, ADMIN, "admin").id))


def approve(store: Store, hold_id: str) -> None:
    decide_hold(store, DEFAULT_WORKSPACE, hold_id, True, ADMIN)


def _play_past_day(store: Store, agent_keys: dict[str, str], chance: Random) -> None:
    """Through the real service, with its clock set back."""
    clock = [0]
    clients = AgentKeys(DecisionService(store, clock=lambda: clock[0]))
    for clock[0], agent, call in traffic.past_day(chance, now()):
        firewall = clients.authenticate(agent_keys[agent])
        assert firewall
        # With `ask` no hold is opened, so the tour's refund is the only one that waits.
        call.can_ask = True
        firewall.decide(call)
