import json
from collections import Counter

import pytest
from jsonschema import validate

from callwall.analysis.lint.checks import lint
from callwall.analysis.replay.policy_tests import run_tests
from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import read_call
from callwall.engine.policy import Policy
from callwall.policy.load.documents import parse_document
from callwall.policy.load.json_schema import policy_schema
from callwall.policy.source_text import parse_source
from callwall.policy.templates import template_names, template_summary, template_text
from tests.support.needs import public_data


def test_the_templates():
    assert template_names() == ["baseline", "browser", "coding", "data", "devops", "rag", "support"]


@pytest.mark.parametrize("name", template_names())
def test_a_template_is_sound_and_passes_its_own_tests(name):
    document = parse_document(template_text(name))
    assert len(document.tests) >= 5 and document.on_inbound_deny == "strip" and template_summary(name)
    assert [result for result in run_tests(document) if result.mismatches] == []
    assert lint(document, strict=True) == []
    validate(parse_source(template_text(name), name).value, policy_schema())


@pytest.mark.parametrize("name", [name for name in template_names() if name != "coding"])
def test_a_template_is_quiet_on_recorded_traffic(name):
    calls = [json.loads(line) for line in public_data("calls.jsonl").read_text().splitlines()]
    run = DryRun(Policy(parse_document(template_text(name))))
    stopped = Counter(call["source"] for call in calls if not run.decide(read_call(call)).goes_ahead)
    # What is left is people's one-liners that the shell reader cannot know, and calls to private addresses.
    assert stopped.pop("nl2bash", 0) <= 0.007 * len(calls)
    assert stopped.keys() <= {"bfcl-live"} and stopped.total() <= 0.001 * len(calls), stopped
