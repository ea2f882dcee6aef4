"""`callwall replay`"""

import sys
from collections import Counter

import click

from callwall.analysis.replay.differences import Simulation, rule_behind
from callwall.analysis.replay.groups import Groups
from callwall.cli.reporting import (
    COLOURS,
    file_lines,
    file_name,
    json_option,
    log_events,
    log_options,
    opened_log,
    policy_argument,
    print_json,
    say,
)
from callwall.enforcement.dry_run import DryRun
from callwall.engine.decision import Decision
from callwall.engine.policy import Policy
from callwall.machine import ask_disk
from callwall.plurals import counted
from callwall.policy.load.documents import load_document
from callwall.policy.model import Document, without_shadow
from callwall.readers.json_text import write_json
from callwall.readers.place import Place

_MOST_BAD_LINES = 20
_MOST_GROUPS = 40


@click.command()
@policy_argument
@click.argument("calls", metavar="[CALLS.jsonl]", required=False)
@json_option
@click.option("--enforce", is_flag=True, help="Judge as if neither the policy nor any rule were in shadow.")
@click.option("--check", is_flag=True, help="Exit with 1 if a call of the file, or newly one of the log, is stopped.")
@log_options
def command(
    policy_file: str,
    calls: str | None,
    as_json: bool,
    enforce: bool,
    check: bool,
    agent: str | None,
    last: int | None,
    workspace: str | None,
) -> None:
    """Judge a file of calls, or the log, without making any.

    CALLS.jsonl holds one JSON call a line; - is standard input. Calls are judged in order and share their history.
    With no file, it shows which calls of the log the policy would decide differently.
    """
    document = load_document(policy_file)
    document = without_shadow(document) if enforce else document
    if calls is None:
        stopped = _replay_log(document, as_json, agent, last, workspace)
    elif agent or last or workspace:
        raise click.UsageError("--agent, --last and --workspace choose events of the log, so they take no file")
    else:
        stopped = _replay_file(document, calls, as_json)
    if check and stopped:
        raise SystemExit(1)


def _replay_file(document: Document, path: str, as_json: bool) -> bool:
    policy = Policy(document)
    judge, write = DryRun(policy).decide, sys.stdout.buffer.write
    verdicts: Counter[str] = Counter()
    groups: Groups[tuple[str, str | None, str]] = Groups()
    bad_lines, remarks = 0, {""}
    lines = file_lines(path, "Replaying", quiet=as_json and sys.stdout.isatty())
    for number, call, problem, ambiguous, remark in lines:
        if remark not in remarks:
            remarks.add(remark)
            say(f"warning: {file_name(path)}:{number}: {remark}", err=True)
        if call and policy.reads_paths:
            call.place = Place(resolve_links=ask_disk)
        decision = judge(call) if call else Decision("deny", f"line {number}: {problem}", "refused")
        if not call and not ambiguous:
            bad_lines += 1
            if bad_lines <= _MOST_BAD_LINES:
                say(f"error: {file_name(path)}:{number}: {problem}", err=True)
        verdicts[decision.verdict] += 1
        if as_json:
            write(write_json(decision.as_json()) + b"\n")
        elif decision.verdict not in ("allow", "audit") or decision.would_verdict:
            cause = (
                _cause(rule_behind(decision), decision.guard) if decision.cause != "refused" else "refused as it came"
            )
            groups.count((decision.verdict, decision.would_verdict, cause), call.tool if call else "", number)
    sys.stdout.buffer.flush()
    if not as_json:
        shares = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in COLOURS if verdicts[verdict])
        say(f"{counted(verdicts.total(), 'call')}{shares and ': '}{shares}", bold=True)
        for (verdict, would, cause), group in sorted(groups.items(), key=lambda item: -item[1].calls)[:_MOST_GROUPS]:
            _print_group(group.calls, f"{_outcome(verdict, would)}: {cause}", group.tools, "lines", group.examples)
        _print_rest(len(groups))
    if bad_lines:
        say(f"error: {counted(bad_lines, 'line')} could not be read as a call; each counts as a denial", err=True)
        if not as_json:  # a program finds them among the decisions
            raise SystemExit(2)
    return bool(verdicts["deny"] or verdicts["pending_approval"])


def _replay_log(document: Document, as_json: bool, agent: str | None, last: int | None, workspace: str | None) -> bool:
    from callwall.analysis.replay.simulation import Simulator

    with opened_log(workspace) as (store, workspace_id):
        simulator = Simulator(document)
        simulation = simulator.replay(log_events(store, workspace_id, agent, last, "Replaying"))
    if as_json:
        print_json(simulation)
    else:
        _print_simulation(simulation)
    return bool(simulation.newly_stopped)


def _print_simulation(simulation: Simulation) -> None:
    say(
        f"{counted(simulation.calls, 'call')} in the log: {simulation.changed:,} would be decided differently "
        f"({simulation.newly_stopped:,} newly stopped, {simulation.newly_passed:,} newly let through)",
        bold=True,
    )
    for change in simulation.changes[:_MOST_GROUPS]:
        move = f"{_outcome(change.before, change.would_before)} -> {_outcome(change.after, change.would_after)}"
        heading = f"{move}{' when offered to a model' * change.offers}: {_cause(change.rule, change.guard)}"
        _print_group(change.calls, heading, change.tools, "events", change.event_ids[:2])
    _print_rest(len(simulation.changes))
    if simulation.gaps:
        say(f"{counted(simulation.unjudged, 'call')} cannot be judged from the log", bold=True)
    for gap in simulation.gaps[:_MOST_GROUPS]:
        reader = _cause(gap.rule, gap.guard)
        _print_group(gap.calls, f"what {reader} reads was {gap.why}", gap.tools, "events", gap.event_ids[:2])
    _print_rest(len(simulation.gaps))


def _outcome(verdict: str, would_verdict: str | None) -> str:
    return f"{verdict} (would {would_verdict})" if would_verdict else verdict


def _cause(rule: str | None, guard: str | None) -> str:
    return f"guard `{guard}`" if guard else f"rule `{rule}`" if rule else "the default verdict"


def _print_group(calls: int, heading: str, tools: list[str], kind: str, examples: list[str]) -> None:
    say(f"{calls:>9,}  {heading}")
    named = ", ".join(tool or "(no tool)" for tool in tools)
    say(f"{'':11}{named}; {kind} {', '.join(examples)}{', ...' * (calls > len(examples))}", dim=True)


def _print_rest(groups: int) -> None:
    if groups > _MOST_GROUPS:
        say(f"{'':11}and {groups - _MOST_GROUPS:,} more, which --json gives")
