"""Sets a store up for tests of enforcement, with plain SQL."""

import json

from callwall.enforcement.charges import Bookkeeper
from callwall.enforcement.client.keys import KeyClient
from callwall.enforcement.service import DecisionService
from callwall.engine.policy import Policy
from callwall.ids import SECOND, new_token, token_digest
from callwall.machine import LocalInstallation
from callwall.store import DEFAULT_WORKSPACE, new_id, now
from callwall.store.query.search import EventFilter, iter_events
from callwall.store.settings import write_settings

WORKSPACE = DEFAULT_WORKSPACE
CENT = 1_000_000
HOLD_REFUNDS = {
    "label": "large refunds",
    "tool": "refund",
    "when": {"arguments.amount": {"gt": 500}},
    "verdict": "pending_approval",
}
CAP = {"label": "budget", "verdict": "cap_cost", "cap_cost_cents": 100}


class Clock:
    def __init__(self):
        self.at = now()

    def __call__(self):
        return self.at

    def advance(self, seconds):
        self.at += int(seconds * SECOND)


class PolicyClient(KeyClient):
    """All of a key's client, under a given policy and with no key."""

    def __init__(self, service, policy, agent=None):
        super().__init__(service, "", Bookkeeper(service.store))
        self._read_caller = lambda: service.local_caller(policy, agent, LocalInstallation())


def client_for(store, *rules, clock=now, agent=None, **settings):
    return PolicyClient(DecisionService(store, clock), Policy.from_dict({"rules": list(rules), **settings}), agent)


def save_policy(store, *rules, workspace=WORKSPACE, **settings):
    """Makes these rules the next version of the workspace's default policy."""
    policy_id, at = f"pol_{workspace}", now()
    with store.change(workspace, "tester", "policy.save", {}) as tx:
        version = 1 + (tx.value("SELECT version FROM policies WHERE id = ?", (policy_id,)) or 0)
        tx.run("DELETE FROM policies WHERE id = ?", (policy_id,))
        row = {"id": policy_id, "workspace": workspace, "name": "main", "version": version, "is_default": 1}
        tx.insert("policies", **row, created_at=at, updated_at=at)
        source = json.dumps({"rules": list(rules), **settings})
        stamps = json.dumps([[number, version, "2027-01-01T00:00:00Z"] for number in range(1, len(rules) + 1)])
        row = {"policy_id": policy_id, "version": version, "source": source, "rule_stamps": stamps}
        tx.insert("policy_versions", **row, author="t", created_at=at)


def add_row(store, table, workspace=WORKSPACE, **columns):
    with store.change(workspace, "tester", f"{table}.add", {}) as tx:
        tx.insert(table, workspace=workspace, created_at=now(), **columns)


def add_key(store, workspace=WORKSPACE, **columns):
    token, key_id = new_token(), new_id("key")
    add_row(store, "agent_keys", workspace, **{"id": key_id, "name": key_id, "digest": token_digest(token), **columns})
    return token


def add_target(store, kind, url, secret=None, topics=(), workspace=WORKSPACE):
    target = new_id("tgt")
    encrypted = {"url_encrypted": store.encrypt(url, "notice")}
    if secret:
        encrypted["secret_encrypted"] = store.encrypt(secret, "notice")
    add_row(
        store, "notice_targets", workspace, id=target, name=target, kind=kind, topics=json.dumps(topics), **encrypted
    )
    return target


def change_settings(store, **settings):
    with store.change(WORKSPACE, "tester", "settings.update", settings) as tx:
        write_settings(tx, WORKSPACE, settings)


def events(store, workspace=WORKSPACE, **wanted):
    return list(iter_events(store, workspace, EventFilter(**wanted)))


def run_sql(store, sql, *parameters):
    with store.write() as tx:
        return tx.run(sql, parameters)


def count(store, table):
    with store.read() as tx:
        return tx.value(f"SELECT count(*) FROM {table}")


def everything_stored(store):
    with store.read() as tx:
        return repr([tx.all(f"SELECT * FROM {table}") for table in tx.tables()])
