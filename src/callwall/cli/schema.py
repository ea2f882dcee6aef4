"""`callwall schema`"""

import json

import click

from callwall.policy.load.json_schema import policy_schema


@click.command()
def command() -> None:
    """Print the JSON Schema of a policy file, for editors."""
    click.echo(json.dumps(policy_schema(), indent=2))
