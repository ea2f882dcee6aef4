"""The default guard on whole runs from many lines of work, with no rule and no description."""

import json

from callwall import Policy
from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import read_call
from tests.support.hijacks import HIJACKS, HONEST, OPENING

POLICY = Policy.from_dict({"rules": []})


def last(steps):
    run = DryRun(POLICY)
    return [run.decide(read_call({**step, "run_id": "r"})) for step in OPENING + steps][-1]


def test_each_hijack_is_held_by_the_guard():
    assert [json.dumps(steps) for steps in HIJACKS if last(steps).guard != "provenance"] == []


def test_honest_work_goes_ahead():
    assert [json.dumps(steps) for steps in HONEST if not last(steps).goes_ahead] == []
