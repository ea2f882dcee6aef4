"""Two nodes on one store, shared by the tests of a file. Each test registers servers of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from callwall.admin.actor import local_admin
from callwall.admin.identity.keys import add_key
from callwall.admin.registry.servers import add_server, delete_server, list_servers
from callwall.enforcement.approvals.review import decide_hold, list_holds
from callwall.store import open_store
from callwall.store.query.search import iter_events
from tests.mcp.wires import GATEWAY, POLICY, HttpWire, Scripted, proxied, sdk_server_at
from tests.support.server import free_port, serve, wait_until


class Cluster:
    def __init__(self, nodes, store):
        self.nodes = nodes
        self.env = nodes[0].env
        self.store = store
        self.admin = local_admin(store)
        self.key = add_key(self.admin, "tests")[1]

    def register(self, name, **fields):
        return add_server(self.admin, {"name": name, **fields})

    def url(self, name=""):
        return f"{self.nodes[0].url}{GATEWAY}/{name}".rstrip("/")

    def wire(self, name="", prefix="", key=None):
        return HttpWire([f"{node.url}{GATEWAY}/{name}".rstrip("/") for node in self.nodes], key or self.key, prefix)

    def proxy_options(self, name):
        return ["--policy", str(self.nodes[0].policy_file), "--name", name]

    def hold_on(self, tool):
        def pending():
            return next((hold for hold in list_holds(self.store, "default") if hold.tool == tool), None)

        return wait_until(pending)

    def decide(self, tool, approve, note=""):
        decide_hold(self.store, "default", self.hold_on(tool).id, approve, "reviewer", note)

    def decisions(self, server, stage="mcp"):
        return [event for event in iter_events(self.store, "default") if event.stage == stage and event.skill == server]


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            nodes = list(pool.map(stack.enter_context, [serve(home, POLICY), serve(home)]))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CALLWALL_HOME", str(home))
            patch.delenv("CALLWALL_DATABASE_URL", raising=False)
            patch.delenv("CALLWALL_SECRET", raising=False)
            store = stack.enter_context(closing(open_store()))
        yield Cluster(nodes, store)


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    for server in list_servers(_cluster.admin):
        delete_server(_cluster.admin, server.id)


@pytest.fixture
def scripted(tmp_path):
    return Scripted(tmp_path / "server")


@pytest.fixture(params=["proxy", "remote proxy", "one server", "all servers"])
def wire(request, cluster, scripted):
    """A client that has shaken hands with the scripted server, by each way there is to reach one."""
    name = scripted.name
    if "proxy" in request.param:
        remote = ["--server", cluster.nodes[0].url, "--name", name, "--wait", "60"]
        options = remote if "remote" in request.param else cluster.proxy_options(name)
        with proxied(options, scripted.command, cluster.env | {"CALLWALL_KEY": cluster.key}) as pipe:
            yield pipe.shake_hands()
    else:
        cluster.register(name, command=scripted.command)
        yield (cluster.wire(name) if request.param == "one server" else cluster.wire(prefix=f"{name}.")).shake_hands()


@pytest.fixture(scope="module")
def sdk_url():
    with sdk_server_at(free_port()) as url:
        yield url
