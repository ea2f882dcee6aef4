"""`callwall init`"""

import shlex

import click

from callwall.cli.reporting import say
from callwall.errors import UserError
from callwall.policy.templates import extension_text, template_names, template_summary, template_text


@click.command()
@click.argument("file", default="policy.yaml")
@click.option("--template", "-t", default="baseline", show_default=True, help="The kind of agent to start from.")
@click.option("--list", "list_them", is_flag=True, help="List the templates and write nothing.")
@click.option(
    "--extend", is_flag=True, help="Write a short policy that extends the template, so that upgrades reach it."
)
def command(file: str, template: str, list_them: bool, extend: bool) -> None:
    """Write a commented policy, with tests, to start from.

    FILE is policy.yaml by default, and - prints the policy. An existing file is never overwritten.
    """
    if list_them:
        for name in template_names():
            say(f"{name:10}{template_summary(name)}")
        return
    text = (extension_text if extend else template_text)(template.lower())
    if file == "-":
        click.echo(text, nl=False)
        return
    if file.lower().endswith(".json"):
        raise UserError("the templates are YAML, for their comments: give a name that ends in .yaml")
    try:
        with open(file, "x", encoding="utf-8") as policy:
            policy.write(text)
    except FileExistsError:
        raise UserError(f"{file} already exists, and is left as it is: give another name") from None
    say(f"Wrote {file} from the `{template}` template. Put in your own tools' names, then run:")
    say(f"  callwall {'lint' if extend else 'test'} {shlex.quote(file)}")
