"""`callwall test`"""

import click

from callwall.analysis.replay.policy_tests import run_tests
from callwall.cli.reporting import json_option, json_text, policy_argument, print_json, say
from callwall.errors import UserError
from callwall.plurals import counted
from callwall.policy.load.documents import load_document


@click.command()
@policy_argument
@json_option
@click.option("--verbose", "-v", is_flag=True, help="Name the tests that pass too.")
def command(policy_file: str, as_json: bool, verbose: bool) -> None:
    """Run the tests that a policy carries.

    Exits with 1 if one fails.
    """
    results = run_tests(load_document(policy_file), policy_file)
    if not results:
        raise UserError(f"{policy_file} has no tests: add `tests: [{{tool: NAME, arguments: {{}}, expect: deny}}]`")
    failed = sum(bool(result.mismatches) for result in results)
    if as_json:
        print_json({"passed": len(results) - failed, "failed": failed, "tests": results})
    else:
        for result in results:
            if verbose and not result.mismatches:
                say(f"ok    {result.name}")
            for mismatch in result.mismatches:
                say(f"FAIL  {policy_file}:{mismatch.line}: {result.name}", fg="red")
                say(f"      call      {json_text(mismatch.call, 500)}")
                say(f"      expected  {json_text(mismatch.expected)}")
                say(f"      got       {json_text(mismatch.got)}")
                say(f"      because   {mismatch.reason}")
        say(f"{counted(len(results), 'test')}: {len(results) - failed} passed, {failed} failed", bold=True)
    if failed:
        raise SystemExit(1)
