"""`callwall learn`"""

import sys
from collections.abc import Iterator

import click

from callwall.analysis.learn.drafting import calls_that_ran, learn
from callwall.cli.reporting import file_lines, file_name, log_events, log_options, opened_log, say
from callwall.engine.call import Call
from callwall.errors import UserError
from callwall.plurals import counted


@click.command()
@click.argument("calls", metavar="[CALLS.jsonl]", required=False)
@click.option("--name", default="learned", show_default=True, help="The policy's name.")
@click.option("--shadow", is_flag=True, help="Start the policy in shadow mode.")
@log_options
def command(
    calls: str | None, name: str, shadow: bool, agent: str | None, last: int | None, workspace: str | None
) -> None:
    """Print a least-privilege policy for a file of calls, or the log.

    CALLS.jsonl holds one JSON call a line; - is standard input. Of the log, only calls that went ahead count.
    """
    if calls is None:
        with opened_log(workspace) as (store, workspace_id):
            events = log_events(store, workspace_id, agent, last, "Learning")
            learned = learn(calls_that_ran(events), name=name, shadow=shadow)
    elif last or workspace:
        raise click.UsageError("--last and --workspace choose events of the log, so they take no file")
    else:
        learned = learn(_file_calls(calls, agent), name=name, shadow=shadow)
    sys.stdout.buffer.write(learned.text.encode())
    sys.stdout.buffer.flush()
    say(f"Learned from {counted(learned.calls, 'call')} to {counted(learned.tools, 'tool')}.", err=True)
    for cause, count in learned.stopped.most_common():
        say(f"note: {cause} would stop {count:,} of the {learned.sampled:,} calls that were sampled", err=True)


def _file_calls(path: str, agent: str | None) -> Iterator[Call]:
    """A bad line stops the work: it could be the only use of a tool, which the policy would then deny."""
    for line in file_lines(path, "Learning"):
        if line.call is None or line.remark:
            raise UserError(f"{file_name(path)}:{line.number}: {line.problem or line.remark}")
        if agent in (None, line.call.agent):
            yield line.call
