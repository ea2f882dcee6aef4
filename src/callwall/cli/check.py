"""`callwall check`"""

import sys
from typing import Any

import click

from callwall.cli.reporting import COLOURS, json_option, json_text, policy_argument, print_json, say
from callwall.effects.drafts import effect_texts, sources_of
from callwall.engine.call import STAGES, Call, read_call
from callwall.engine.decision import Decision
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.machine import LocalInstallation, current_directory, local_place
from callwall.plurals import counted
from callwall.policy.boundary_format import is_boundary
from callwall.policy.model import CALL_STAGES, Rule
from callwall.policy.source_text import decode
from callwall.policy.write.sentences import describe_list_rule, describe_rule
from callwall.readers.json_text import MalformedJson, read_json

_OUTCOMES = {"fired": "fired", "doubt": "in doubt", "shadow": "in shadow", "passed": "passed over"}
_SOURCES = {"policy": "the policy's `tools`", "catalog": "the shipped catalog", "guess": "a guess from names"}
_MOST_EFFECTS = 10
_MOST_OTHER_TOOLS = 20  # past this many, the rules for other tools are only counted


def _read_option(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else read_json(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None


@click.command()
@policy_argument
@click.argument("tool", required=False)
@click.argument("arguments", metavar="[ARGS_JSON]", default="{}")
@click.option(
    "--stage", type=click.Choice(STAGES), help="When the call is judged; mcp is any tool about to run.  [default: mcp]"
)
@click.option("--result", metavar="TEXT", help="Judge this result of the tool, as text or JSON; - is standard input.")
@click.option("--prompt", "text", metavar="TEXT", help="Judge this prompt.")
@click.option("--after", metavar="CALLS.jsonl", help="The run so far: prompts, calls and results, as `replay` takes.")
@click.option("--agent", help="Who calls.")
@click.option("--server", help="The MCP server that has the tool.")
@click.option("--skill", help="The skill that owns the tool.")
@click.option("--context", metavar="JSON", callback=_read_option, help='Metadata, such as {"cwd": "/srv/app"}.')
@click.option("--schema", metavar="JSON", callback=_read_option, help="The tool's JSON Schema.")
@click.option("--destination", help="A URL, host or IP. It makes the stage default to egress.")
@click.option("--method", help="Judge an HTTP request with this method, for the URL in --destination.")
@click.option("--address", "--addresses", "addresses", multiple=True, help="An address of the destination; repeatable.")
@click.option("--run-id", help="The agent run.")
@click.option("--cost-cents", metavar="NUMBER", callback=_read_option, help="What the call adds to the run's spend.")
@click.option("--at", metavar="TIME", help="An RFC 3339 time.  [default: now]")
@click.option("--verbose", "-v", is_flag=True, help="List every effect, and every rule that was tried, however many.")
@json_option
def command(policy_file: str, as_json: bool, verbose: bool, after: str | None, **fields: Any) -> None:
    """Judge one call without making it, and explain the verdict.

    ARGS_JSON is a JSON object, or - to read one from standard input. Exits with 1 if the call is denied or held.
    """
    for name, stage in (("text", "prompt"), ("result", "result")):
        if fields[name] is None:
            del fields[name]
        elif not fields["stage"]:
            fields["stage"] = stage
    if fields["tool"] is None and not (fields["destination"] or fields["stage"]):
        raise click.UsageError("name a TOOL, or give a --destination")
    policy = Policy.load(policy_file)
    if piped := next((name for name in ("arguments", "result") if fields.get(name) == "-"), None):
        try:
            fields[piped] = decode(sys.stdin.buffer.read())
        except UnicodeDecodeError as error:
            raise UserError(f"standard input is not valid {error.encoding.upper()} text") from None
    if fields["destination"] and not fields["stage"]:
        fields["stage"] = "egress"
    call = read_call(fields)
    call.place, call.installation = local_place(current_directory()), LocalInstallation(policy.document.files)
    decision = _decide_after(policy, call, after) if after else policy.decide(call, trace=True)
    if isinstance(decision.arguments, str):
        say(f"note: the arguments are judged as malformed: {_why_malformed(decision.arguments)}", err=True)
    effects = policy.effects(call) if call.stage in CALL_STAGES and decision.cause not in ("refused", "error") else None
    texts, sources = (effect_texts(effects), sources_of(effects)) if effects else ({}, [])
    if as_json:
        print_json(decision.as_json() | {"effects": texts, "described_by": sources})
    else:
        _explain(decision)
        _list_effects(texts, sources, verbose)
        _list_rules(decision, {rule.position: rule for rule in policy.document.rules}, verbose, "calls" in texts)
    if not decision.goes_ahead:
        raise SystemExit(1)


def _decide_after(policy: Policy, call: Call, path: str) -> Decision:
    """A call that names no run goes on with the file's last."""
    from callwall.cli.reporting import file_lines, file_name
    from callwall.enforcement.dry_run import DryRun

    run, run_id = DryRun(policy, trace=True), None
    for line in file_lines(path, "Replaying", quiet=True):
        if line.call is None:
            raise UserError(f"{file_name(path)}:{line.number}: {line.problem}")
        run.decide(line.call)
        run_id = line.call.run_id
    call.run_id = call.run_id or run_id
    return run.decide(call)


def _why_malformed(text: str) -> str:
    try:
        read_json(text)
    except MalformedJson as error:
        return f"they are not JSON ({error})"
    return "they are JSON, but not an object"


def _explain(decision: Decision) -> None:
    say(f"{decision.verdict}: {decision.reason}", fg=COLOURS[decision.verdict], bold=True)
    rule = decision.deciding_rule
    facts = {
        "rule": rule and f"{rule.name} ({rule.file}:{rule.line})",
        "": rule and describe_rule(rule),
        "guard": decision.guard,
        "severity": decision.severity,
        "would be": decision.would_verdict,
    }
    if decision.result is not None:
        facts["model gets"] = json_text(decision.result, 2000)
    elif decision.verdict != "deny":
        facts["forwards" if decision.goes_ahead else "if approved"] = json_text(decision.arguments, 2000)
    for name, fact in facts.items():
        if fact:
            say(f"  {name:12}{fact}")


def _list_effects(texts: dict[str, list[str]], sources: list[str], verbose: bool) -> None:
    if not texts:
        return
    say()
    say(f"Effects, from {' and '.join(_SOURCES[source] for source in sources)}:")
    for kind, found in texts.items():
        shown = found if verbose else found[:_MOST_EFFECTS]
        for at, text in enumerate(shown):
            say(f"  {'' if at else kind:12}{' '.join(text[:300].split())}")
        if len(shown) < len(found):
            say(f"  {'':12}and {len(found) - len(shown):,} more, which --verbose lists", dim=True)


def _list_rules(decision: Decision, rules: dict[int, Rule], verbose: bool, makes_calls: bool) -> None:
    steps = decision.trace or []
    elsewhere = {step.position for step in steps if not step.covers_tool}
    left_out = elsewhere if len(elsewhere) > _MOST_OTHER_TOOLS and not verbose else set()
    if steps:
        say()
        scope = " on the code itself, before the calls that it makes" if makes_calls else ""
        say(f"Rules, in the order tried{scope}:")
    for step in steps:
        if step.position in left_out:
            continue
        say(f"  {_OUTCOMES[step.outcome]:12}{step.rule}: {step.why}", dim=step.outcome == "passed")
        rule = rules[step.position]
        if is_boundary(rule) and step.position not in elsewhere and (meaning := describe_list_rule(rule)):
            say(f"  {'':12}{meaning}")
    if left_out:
        say(f"  and {counted(len(left_out), 'rule')} for other tools, which --verbose lists", dim=True)
