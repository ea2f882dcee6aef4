"""`callwall run --sandbox`. The sandbox is started first, so that it is made while the proxy's code is imported."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from callwall.checkouts import project_around
from callwall.cli.reporting import say, warn
from callwall.enforcement.client.policy_files import PolicyFile
from callwall.errors import UserError
from callwall.inside import in_sandbox
from callwall.policy.model import Document
from callwall.policy.templates import template_path
from callwall.sandbox.launch import Launch, Openings, Started
from callwall.sandbox.layout import forget_project_imports
from callwall.sandbox.leftovers import Leftovers
from callwall.store.home import checkpoints_of, default_home, enrolment_file, make_home

if TYPE_CHECKING:
    from callwall.egress.program import ProxyOptions
    from callwall.enforcement.client import Client


def run_sandboxed(
    program: Sequence[str],
    policy: str | None,
    server: tuple[str, str] | None,
    agent: str | None,
    openings: Openings,
    options: "Callable[[], ProxyOptions]",
    dry_run: bool,
) -> int:
    """`server` is a URL and a key."""
    if in_sandbox():
        raise UserError("this is already a sandbox, and they do not nest: run the program as it is")
    forget_project_imports()
    home = make_home()
    joined = not server and os.path.lexists(enrolment_file(home))
    path = policy or _default_policy(home, joined)
    file = PolicyFile(path) if path else None
    own = file.load() if file else Document()
    documents = [_servers_policy(), own] if joined else [own]
    launch = Launch(program, documents, agent, (home, checkpoints_of(home), default_home()), openings)
    if openings.host_ports:
        launch.notice += _bypassed(openings.host_ports, () if server else documents, options(), server)
    if server and not policy:
        launch.notice.append(f"the server judges, but does not give out its policy: the mounts are those of {path}")
    for line in launch.notice:
        warn(line)
    if dry_run:
        for mount in launch.plan.mounts:
            say(f"{mount.access:8}{mount.path}")
        return 0
    with ExitStack() as stack:
        stack.callback(Leftovers(launch.site.layout).settle, warn)
        started = stack.enter_context(launch.started())

        @cache
        def firewall() -> "Client":
            from callwall.enforcement.client.choice import local_client
            from callwall.enforcement.client.remote import RemoteClient
            from callwall.engine.policy import Policy

            return stack.enter_context(
                closing(RemoteClient(*server) if server else local_client(Policy(own) if file else None, agent))
            )

        if server:
            firewall()  # refuses a bad URL, or a missing key
        ruled = [host for each in documents for rule in each.rules if rule.request for host in rule.request.host]
        given = replace(options(), ruled_hosts=None if server else ruled)
        return _serve(launch, started, firewall, given, None if server else file)


def _bypassed(
    ports: Sequence[int], documents: Sequence[Document], options: "ProxyOptions", server: tuple[str, str] | None = None
) -> list[str]:
    from callwall.sandbox.bridged_rules import Claim, bypassed, claims_of

    claims = [claim for document in documents for claim in claims_of(document)]
    claims += [Claim(f"the credential `{name}`", [str(each.destination)]) for name, each in options.credentials]
    if server:
        import asyncio

        from callwall.enforcement.client import Unavailable
        from callwall.enforcement.client.remote import RemoteClient

        try:
            with closing(RemoteClient(*server)) as client:
                rules = asyncio.run(client.request_rules())
        except Unavailable as error:
            raise UserError(f"nothing was run, since --host-port needs the server's rules: {error}") from None
        claims += [Claim("a rule of the server's on requests", rule.request.host) for rule in rules]
    return bypassed(claims, ports)


def _serve(
    launch: Launch, started: Started, firewall: "Callable[[], Client]", options: "ProxyOptions", file: PolicyFile | None
) -> int:
    import asyncio

    from callwall.sandbox.session import run_session
    from callwall.web.background import Background

    def use(document: Document) -> None:
        from callwall.enforcement.client.embedded import EmbeddedClient

        if exposed := next(filter(launch.could_be_replaced, document.files), None):
            raise UserError(f"{exposed} lies where the program can write, so it is read only at the start")
        notices = _bypassed(launch.openings.host_ports, [document], options)
        if isinstance(client := firewall(), EmbeddedClient):
            client.use(document)
        warn("the new policy judges calls and connections; the mounts stay as they were at the start")
        for line in notices:
            warn(line)

    async def serve() -> int:
        background = Background()
        if file:
            background.spawn(file.follow(use, warn))
        try:
            return await run_session(launch, started, firewall, options, warn)
        finally:
            await background.cancel()

    return asyncio.run(serve())


def _default_policy(home: str, joined: bool) -> str | None:
    """That of the hooks. A project's own file counts only beside a server's, which it can only tighten."""
    if joined:
        from callwall.enforcement.client.device.client import PROJECT_POLICY

        path = os.path.join(project_around(os.getcwd()), PROJECT_POLICY)
        return path if os.path.lexists(path) else None
    return path if os.path.exists(path := os.path.join(home, "coding.yaml")) else template_path("coding")


def _servers_policy() -> Document:
    from callwall.enforcement.client import Unavailable
    from callwall.enforcement.client.device.client import DeviceClient

    try:
        live = DeviceClient(None).caller.live
    except Unavailable as error:
        raise UserError(str(error)) from None
    if live.fault:
        raise UserError(f"nothing was run, since the server's policy is not known: {live.fault}")
    return replace(live.policy.document, files=())
