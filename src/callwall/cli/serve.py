"""`callwall serve`."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from typing import Any

import click

from callwall.cli.reporting import printable
from callwall.errors import UserError
from callwall.machine import refuse_on_windows
from callwall.readers.json_text import write_json
from callwall.server.options import ServerOptions, load_tls
from callwall.server.process import listen, run_server

_FILE = click.Path(exists=True, dir_okay=False)
_PORT = click.IntRange(0, 65535)
_POSITIVE = click.FloatRange(0, min_open=True)


def _upstreams(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    if not all(name and url.startswith(("http://", "https://")) for name, _, url in pairs):
        raise click.BadParameter("write NAME=URL, as in openai=http://127.0.0.1:11434")
    return {name: url for name, _, url in pairs}


@click.command("serve", context_settings={"show_default": True})
@click.option("--policy", type=_FILE, help="The default policy, reloaded when the file changes.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=_PORT, default=8484, help="The port to listen on.")
@click.option("--workers", type=click.IntRange(1), default=1, help="How many processes serve requests.")
@click.option(
    "--upstream",
    "upstreams",
    multiple=True,
    metavar="NAME=URL",
    callback=_upstreams,
    help="Where the relay sends a provider's requests. Repeatable.",
)
@click.option(
    "--share-keys-with",
    multiple=True,
    metavar="WORKSPACE",
    help="Let this workspace spend the provider keys in the server's environment.",
)
@click.option("--egress-port", type=_PORT, help="Also run the egress proxy, on this port.")
@click.option("--egress-host", default="127.0.0.1", help="The egress proxy's address. Beyond loopback, add --tls-cert.")
@click.option(
    "--public-url", envvar="CALLWALL_PUBLIC_URL", help="Where people reach the server, if not at --host and --port."
)
@click.option(
    "--allowed-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Another host name that the console and the gateway answer to.",
)
@click.option("--tls-cert", "tls_certificate", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="The certificate's key, if it is in a file of its own.")
@click.option(
    "--trusted-proxy",
    "trusted_proxies",
    multiple=True,
    metavar="CIDR",
    help="Believe the X-Forwarded-* headers of a proxy in this range.",
)
@click.option("--key-rate", type=_POSITIVE, help="Requests a second that a worker takes from one agent key.")
@click.option(
    "--in-flight-mb",
    type=click.IntRange(64),
    default=256,
    help="Megabytes of request bodies that a worker holds at once.",
)
@click.option("--client-timeout", type=_POSITIVE, default=30, help="Seconds for a client to send its request.")
@click.option("--drain", type=click.IntRange(1), default=30, help="Seconds for open requests to end at shutdown.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="The format of the server's own log lines.",
)
@click.option("--access-log", is_flag=True, help="Print a line for each request.")
@click.option("--otel", is_flag=True, help="Send traces to OTEL_EXPORTER_OTLP_ENDPOINT (the `otel` extra).")
def command(**given: Any) -> None:
    """Run the decision API, model relay, MCP gateway and console."""
    refuse_on_windows("the server")
    if given["tls_certificate"]:
        load_tls(given["tls_certificate"], given["tls_key"])
    elif given["tls_key"]:
        raise UserError("--tls-key needs --tls-cert")
    if given["otel"] and not (find_spec("opentelemetry") and find_spec("opentelemetry.exporter")):
        raise UserError("--otel needs the `otel` extra: install callwall[otel]")
    listener, egress = listen(given["host"], given["port"], "--host or --port"), None
    given["port"] = listener.getsockname()[1]
    if given["egress_port"] is not None:
        egress = listen(given["egress_host"], given["egress_port"], "--egress-host or --egress-port")
        given["egress_port"] = egress.getsockname()[1]
    options = ServerOptions(**given)
    _announce(options, _prepare_store(options))
    with suppress(KeyboardInterrupt):
        if not run_server(options, console_pages, listener, egress):
            raise SystemExit(1)


def console_pages() -> Sequence[Any]:
    from callwall.console.app import console_routes

    return console_routes()


def _prepare_store(options: ServerOptions) -> list[str]:
    """Whatever can be refused is refused here, before any worker starts. Returns what is left for the user to do."""
    from callwall.admin.actor import local_admin
    from callwall.admin.identity import keys, users
    from callwall.admin.policies import files, policies, upgrades
    from callwall.enforcement.client.policy_files import PolicyFile
    from callwall.server.management.site import Site
    from callwall.store import open_store
    from callwall.store.settings import record_server

    Site(options.url, options.allowed_hosts)
    with closing(open_store()) as store:
        served = files.serve_file(store, PolicyFile(options.policy).load()).id if options.policy else None
        record_server(store, options.url, served)
        for sentence in upgrades.upgrade_policies(store):
            line = (
                write_json({"level": "info", "message": sentence}).decode()
                if options.log_format == "json"
                else sentence
            )
            click.echo(printable(line), err=True)
        admin = local_admin(store)
        steps = {
            "callwall user add NAME --role admin   # prints a link that signs you in": users.has_users(store),
            "callwall key add NAME                 # prints a key for an agent": keys.list_keys(admin),
            "callwall init                         # writes a policy for --policy; until then, only the guards apply": (
                policies.list_policies(admin)
            ),
        }
    return [step for step, done in steps.items() if not done]


def _announce(options: ServerOptions, steps: list[str]) -> None:
    if options.log_format == "json":
        return
    url = options.url
    lines = [
        f"callwall is starting at {url}",
        f"  console       {url}/",
        f"  decision API  {url}/api/v1/firewall/evaluate",
        f"  model relay   {url}/v1",
        f"  MCP gateway   {url}/api/v1/firewall/mcp",
    ]
    if options.egress_port:
        lines.append(f"  egress proxy  {options.url_of(options.egress_host, options.egress_port)}")
    if options.policy:
        lines.append(f"  policy        {os.path.abspath(options.policy)}")
    if steps:
        lines += ["", "Next, in another terminal:", *(f"  {step}" for step in steps)]
    click.echo(printable("\n".join(lines), multiline=True), err=True)
