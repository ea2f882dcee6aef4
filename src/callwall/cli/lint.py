"""`callwall lint`"""

import os

import click

from callwall.analysis.lint.findings import LintFinding
from callwall.analysis.lint.known_tools import KnownTool, read_tool_list
from callwall.cli.reporting import json_text, policy_argument, print_json, printable, say
from callwall.plurals import counted
from callwall.policy.faults import Fault, PolicyError
from callwall.policy.load.documents import load_document


@click.command()
@policy_argument
@click.option(
    "--tools",
    "tool_files",
    metavar="[SERVER=]FILE",
    multiple=True,
    help="An MCP, OpenAI, Anthropic or Gemini tool list to check names and paths against; repeatable.",
)
@click.option("--strict", is_flag=True, help="Also find calls that get past a rule.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "github"]),
    default="text",
    help="`github` prints workflow annotations.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
def command(policy_file: str, tool_files: tuple[str, ...], strict: bool, form: str, as_json: bool) -> None:
    """Find rules that are refused, never fire or are easy to get past.

    Exits with 2 if the policy is refused, and with 1 on a finding. A sound policy prints nothing.
    """
    form = "json" if as_json else form
    try:
        document = load_document(policy_file)
    except PolicyError as error:
        if form == "text":
            raise
        if form == "json":
            print_json({"faults": error.faults, "findings": []})
        for fault in error.faults if form == "github" else ():
            _annotate("error", fault, policy_file, [])
        raise SystemExit(2) from None

    from callwall.analysis.lint.checks import lint

    findings = lint(document, [tool for given in tool_files for tool in _read_tools(given)], strict=strict)
    failing = sum(finding.fails for finding in findings)
    if form == "json":
        print_json({"faults": [], "findings": findings})
    elif form == "github":
        for finding in findings:
            _annotate("error" if finding.fails else "notice", finding.as_fault(), policy_file, _evidence(finding))
    else:
        for finding in findings:
            _print(finding, policy_file)
        if failing:
            say(counted(failing, "finding"), bold=True)
    if failing:
        raise SystemExit(1)


def _read_tools(given: str) -> list[KnownTool]:
    server, path = (None, given) if os.path.exists(given) or "=" not in given else given.split("=", 1)
    with open(path, "rb") as file:
        return read_tool_list(file.read(), path, server)


def _evidence(finding: LintFinding) -> list[str]:
    from callwall.policy.write.documents import yaml_text

    if not finding.fix:
        return []
    return [
        f"this call gets past it: {json_text(finding.proof)}",
        f"this rule stops that call; put it {'in its place' if finding.replaces else 'before it'}:",
        *(f"  {line}" for line in yaml_text([finding.fix]).splitlines()),
    ]


def _print(finding: LintFinding, policy_file: str) -> None:
    place = f"{finding.file or policy_file}{f':{finding.line}' if finding.line else ''}"
    rule = f"rule `{finding.rule}`: " if finding.rule else ""
    say(f"{place}: {'' if finding.fails else 'note: '}{rule}{finding.message} [{finding.kind}]", bold=finding.fails)
    for line in [f"hint: {finding.hint}"] * bool(finding.hint) + _evidence(finding):
        say(f"  {line}")


def _annotate(level: str, fault: Fault, policy_file: str, evidence: list[str]) -> None:
    def escaped(text: str) -> str:
        return printable(text).replace("%", "%25")

    def property_value(text: str) -> str:
        return escaped(text).replace(":", "%3A").replace(",", "%2C")

    title = " ".join(filter(None, ["callwall", fault.rule and f"rule {fault.rule}", fault.field]))
    properties = (
        f"file={property_value(fault.file or policy_file)},line={fault.line or 1},title={property_value(title)}"
    )
    lines = [fault.message, *([f"hint: {fault.hint}"] if fault.hint else []), *evidence]
    click.echo(f"::{level} {properties}::{'%0A'.join(map(escaped, lines))}")
