"""One real server in front of one scripted provider; each test has a policy and a key of its own."""

import os
from unittest import mock

import pytest

from callwall.admin.actor import local_admin
from callwall.admin.identity import keys
from callwall.admin.policies import policies
from callwall.policy.load.documents import read_document
from callwall.store import open_store
from callwall.store.query.search import EventFilter, iter_events
from callwall.store.tables import STORED_OWNERS
from tests.support.model_clients import CONVERSATIONS
from tests.support.model_provider import scripted_provider
from tests.support.server import serve

PROVIDER_KEYS = {"OPENAI_API_KEY": "for-openai", "ANTHROPIC_API_KEY": "for-anthropic", "GEMINI_API_KEY": "for-gemini"}


class Agent:
    def __init__(self, server, admin, policy):
        self.server, self.admin = server, admin
        self.policy = policies.create_policy(admin, read_document(policy), name=os.urandom(6).hex())
        self.key, self.secret = keys.add_key(admin, self.policy.name, policy_id=self.policy.id)

    def converse(self, api, **options):
        conversation = CONVERSATIONS[api](self.server.url, self.secret, **options)
        if api != "gemini":
            conversation.client = conversation.client.with_options(max_retries=0)
        return conversation

    def post(self, path, json=None, **options):
        return self.server.request("POST", path, json, self.secret, **options)

    def events(self, **matching):
        return list(iter_events(self.admin.store, "default", EventFilter(key_id=self.key.id, **matching)))

    def spent(self):
        """In cents."""
        return sum(event.cost for event in self.events() if event.verdict not in ("deny", "pending_approval")) / 1e6


@pytest.fixture(scope="module")
def relay_deployment(tmp_path_factory):
    home = tmp_path_factory.mktemp("relay") / "home"
    with scripted_provider() as provider:
        upstreams = [f"--upstream={name}={provider.url}" for name in ("openai", "anthropic", "gemini", "local")]
        with serve(home, args=[*upstreams, "--share-keys-with=trusted-tenant"], env=PROVIDER_KEYS) as server:
            with mock.patch.dict(os.environ, {"CALLWALL_HOME": str(home)}, clear=True):
                store = open_store()
            yield server, provider, local_admin(store)
            store.close()
        assert "Traceback" not in server.output()


@pytest.fixture
def provider(relay_deployment):
    relay_deployment[1].reset()
    with relay_deployment[2].store.write() as tx:  # the provider's ids start again
        STORED_OWNERS.where(tx).delete()
    return relay_deployment[1]


@pytest.fixture
def agent(relay_deployment, provider):
    """Makes an agent whose policy has these rules and settings."""
    server, _, admin = relay_deployment
    return lambda *rules, **settings: Agent(server, admin, {"rules": list(rules), **settings})
