"""`callwall exception`."""

import click

from callwall.cli.reporting import say
from callwall.cli.sync import joined_store, reaching_server
from callwall.enforcement.client.device.sync import request_exception


@click.command("exception")
@click.argument("denial", metavar="ID")
@click.option("--reason", prompt="Why should it run", help="What the reviewer is told.")
def command(denial: str, reason: str) -> None:
    """Ask the server's reviewers to let a denied call run once.

    ID is in the denial. Run the command again to see how the request stands; a rejection exits with 1.
    """
    with reaching_server():
        review = request_exception(joined_store(), denial.strip(), reason.strip()[:1000])
    if review.state == "rejected":
        say(f"Rejected by {review.reviewer}{review.note and ': '}{review.note}")
        raise SystemExit(1)
    state = (
        f"Approved by {review.reviewer}. Now"
        if review.state == "approved"
        else f"{review.id} waits for a reviewer. Then"
    )
    say(f"{state} have the agent repeat the very same call.")
