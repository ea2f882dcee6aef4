"""`callwall doctor`."""

import json
from pathlib import Path

import click

from callwall.cli.reporting import say
from callwall.hooks.agents import AGENTS
from callwall.hooks.doctor import examine, is_present
from callwall.hooks.installing import Site
from callwall.store.home import home_directory


@click.command("doctor")
@click.argument("agents", type=click.Choice(list(AGENTS)), nargs=-1, metavar="[AGENT]...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each agent.")
@click.option(
    "--root", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Find managed settings below this."
)
def command(agents: tuple[str, ...], as_json: bool, root: Path | None) -> None:
    """Say whether each coding agent's calls are judged in this directory, and what to do if not.

    With no AGENT, each that is on this machine. The status is 1 unless there is one and all are judged.
    """
    reports = [examine(agent, Site(Path.cwd(), root), home_directory()) for agent in agents or AGENTS]
    reports = [report for report in reports if agents or report.scope or is_present(report.agent)]
    for report in reports:
        if as_json:
            click.echo(json.dumps({**report._asdict(), "judged": not report.problems}, default=str))
            continue
        state = "NOT JUDGED" if report.problems else "judged"
        say(
            f"{AGENTS[report.agent].title}: {state}" + (f" ({report.scope} hook, {report.path})" if report.path else "")
        )
        for line in [*report.problems, *(f"Note: {limit}" for limit in report.limits)]:
            say(f"  {line}.")
    if not reports:
        click.echo("No coding agent was found. `callwall hook install AGENT` adds a hook.", err=True)
    raise SystemExit(int(not reports or any(report.problems for report in reports)))
