"""The management application in this process, with a user of each role."""

from contextlib import contextmanager

from litestar.testing import TestClient

from callwall.admin.actor import ROLES, local_admin
from callwall.admin.identity import credentials, keys, users
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.engine.call import read_call
from callwall.server.management.app import build_app
from callwall.server.management.routing import PREFIX
from callwall.server.management.site import Site

URL = "http://127.0.0.1:8484"


def actor_with(store, role, workspace=None, name=None):
    """A new user, as the services see them, and their access token."""
    admin = local_admin(store, workspace)
    _, token = users.new_token(admin, users.add_user(admin, name or role, role).id)
    return credentials.holder(store, "token", token), token


def verdict_of(store, key, tool, arguments=None, **fields):
    return judged(store, key, tool, arguments, **fields).decision.verdict


def judged(store, key, tool, arguments=None, **fields):
    """What enforcement makes of a call with this agent key."""
    return (
        AgentKeys(DecisionService(store))
        .authenticate(key)
        .decide(read_call({"tool": tool, "arguments": arguments, **fields}))
    )


class Deployment:
    def __init__(self, store, client):
        self.store, self.client, self.admin = store, client, local_admin(store)
        self.tokens = {role: actor_with(store, role)[1] for role in ROLES}
        _, self.agent_key = keys.add_key(self.admin, "agent")

    def request(self, method, path, json=None, role="admin", token=None, **options):
        """`path` is under the API's prefix. With `role=None` and no `token`, no credential is sent."""
        token = token or self.tokens.get(role)
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | options.pop("headers", {})
        return self.client.request(method, PREFIX + path, json=json, headers=headers, **options)

    def ok(self, method, path, json=None, **options):
        response = self.request(method, path, json, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def error(self, method, path, json=None, **options):
        """The status, with the code, message and details."""
        response = self.request(method, path, json, **options)
        assert not response.is_success, response.text
        return {"status": response.status_code, **response.json()["error"]}


@contextmanager
def deployed(store, url=URL, extra_routes=()):
    with TestClient(build_app(DecisionService(store), Site(url), extra_routes), base_url=url) as client:
        client.follow_redirects = False
        yield Deployment(store, client)
