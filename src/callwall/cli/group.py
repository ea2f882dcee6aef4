"""The list of subcommands, each imported only when it is used."""

from importlib import import_module
from typing import Any

import click

from callwall.cli.reporting import printable
from callwall.errors import UserError

# Each subcommand with its line in `callwall --help`, which therefore imports none of them.
SECTIONS = {
    "Write a policy": {
        "init": "Write a commented policy, with tests, to start from.",
        "check": "Judge one call without making it, and explain the verdict.",
        "test": "Run the tests that a policy carries.",
        "lint": "Find rules that are refused, never fire or are easy to get past.",
        "replay": "Judge a file of calls, or the log, without making any.",
        "learn": "Print a least-privilege policy for a file of calls, or the log.",
        "schema": "Print the JSON Schema of a policy file, for editors.",
    },
    "Enforce it": {
        "serve": "Run the decision API, model relay, MCP gateway and console.",
        "hook": "Judge a coding agent's tool calls, through its hooks.",
        "doctor": "Say whether each coding agent's calls are judged.",
        "mcp": "Put MCP servers behind the policy.",
        "run": "Run a program behind a private egress proxy, or in a sandbox.",
        "demo": "Take a tour: a hijacked agent, a held refund and the console.",
    },
    "Laptops": {
        "device": "Invite, list and revoke developers' machines.",
        "join": "Enrol this machine with a server, and follow its policy.",
        "leave": "Stop following that server.",
        "sync": "Fetch the server's policy and send this machine's events, now.",
        "exception": "Ask a reviewer to let a denied call run once.",
    },
    "Operate": {
        "approvals": "List held calls, and approve or reject them.",
        "audit": "Verify, export, checkpoint and prune the log.",
        "key": "Add, list, change and revoke agent keys.",
        "credential": "Keep credentials that agents use through the proxy.",
        "user": "Add users, and make their tokens and sign-in links.",
        "apply": "Put a directory's policies in force, all at once or none.",
        "export": "Write each saved policy to a file in a directory.",
        "store": "Migrate the store, back it up, or move it to PostgreSQL.",
    },
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"callwall.cli.{cmd_name}").command if cmd_name in self.list_commands(ctx) else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # click suggests only commands that are already imported.
        if args[0] not in (names := self.list_commands(ctx)) and not ctx.resilient_parsing:
            from callwall.policy.faults import did_you_mean

            if hint := did_you_mean(args[0], names):
                ctx.fail(f"there is no command `{printable(args[0])}`: {hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, summaries in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(summaries.items())

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (UserError, OSError) as error:
            message = (
                f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
            )
            click.echo(f"error: {printable(message, multiline=True)}", err=True)
            ctx.exit(2)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="callwall")
def callwall() -> None:
    """A firewall for AI agents' tool calls."""
