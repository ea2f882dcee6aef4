import random

import pytest

from callwall import Policy
from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import Call

SECOND = 1_000_000


def verdicts(rules, *calls):
    run = DryRun(Policy.from_dict({"guards": False, "rules": rules}))
    return [run.decide(call).verdict for call in calls]


def refund(amount, second=0, **fields):
    return Call("refund", {"amount": amount}, at=second * SECOND, **{"run_id": "r", **fields})


def total(**settings):
    return {"tool": "refund", "verdict": "deny", "total": {"path": "arguments.amount", "over": 0.3, **settings}}


def test_a_total_is_exact_ignores_negatives_and_doubts_what_it_cannot_read():
    amounts = [0.1, -9, "0.2", "a little", "0.0000001", 0, "1e9999"]
    assert verdicts([total()], *map(refund, amounts)) == ["audit", "audit", "audit", "deny", "deny", "audit", "deny"]


def test_a_window_includes_its_edge():
    calls = [refund(0.3, 0), refund(0.1, 60), refund(0.1, 61)]
    assert verdicts([total(window_seconds=60)], *calls) == ["audit", "deny", "audit"]


def test_a_total_counts_calls_that_an_earlier_rule_decided():
    rules = [{"verdict": "allow", "when": {"arguments.amount": {"eq": 0.25}}}, total()]
    assert verdicts(rules, refund(0.25), refund(0.1)) == ["allow", "deny"]


def test_a_total_counts_only_the_calls_that_its_rule_covers():
    rules = [total() | {"when": {"context.currency": {"eq": "EUR"}}}]
    calls = [refund(0.2, context={"currency": currency}) for currency in ("USD", "EUR", "EUR")]
    assert verdicts(rules, *calls) == ["audit", "audit", "deny"]


def test_history_per_value_crosses_runs_and_spellings():
    calls = [refund(0.2, run_id=f"r{n}", context={"customer": c}) for n, c in enumerate([5, 6, "5"])]
    assert verdicts([total(per="context.customer")], *calls) == ["audit", "audit", "deny"]


def test_runs_belong_to_their_key_and_calls_without_one_share_a_day():
    assert verdicts([total()], refund(0.2, key="a"), refund(0.2, key="b")) == ["audit", "audit"]
    calls = [refund(0.2, second, run_id=None) for second in (0, 86_399, 86_400)]
    assert verdicts([total()], *calls) == ["audit", "deny", "audit"]


@pytest.mark.parametrize(
    "edit",
    [
        {"label": "renamed", "priority": 9, "total": {"path": "$.amount", "over": 7, "window_seconds": 5}},
        {"tool": "refund*", "when": {"arguments.amount": {"gt": 0}}},
    ],
)
def test_an_edited_rule_still_reads_what_it_counted(edit):
    def series(rule):
        return {mark.series for mark in Policy.from_dict([rule]).assess(refund(1)).marks}

    rule = total() | {"label": "split refunds"}
    assert series(rule) & series(rule | edit)


def test_a_rate_limit_counts_a_paired_call_once():
    limit = {"verdict": "deny", "sequence": {"steps": [{"match": "refund", "min_count": 3}]}}
    calls = [refund(1, stage="response"), refund(2, stage="response"), refund(1), refund(2), refund(1)]
    assert verdicts([limit], *calls) == ["audit"] * 4 + ["deny"]


def test_an_earlier_call_without_the_values_unlocks_nothing():
    rule = {"tool": "cancel", "verdict": "deny", "unless_after": {"tool": "get", "same": ["arguments.id"]}}
    calls = [Call("get"), Call("cancel"), Call("get", {"id": 1}, "inbound"), Call("cancel", {"id": 1})]
    assert verdicts([rule], *calls) == ["audit", "deny", "audit", "deny"]


def completes(steps, tools):
    """Whether the last tool ends the steps, as a subsequence of all the tools."""
    wanted = [step["match"] for step in steps for _ in range(step["min_count"])]
    earlier = iter(tools[:-1])
    return wanted[-1] in ("*", tools[-1]) and all(any(glob in ("*", t) for t in earlier) for glob in wanted[:-1])


@pytest.mark.parametrize("seed", range(30))
def test_a_sequence_equals_a_search_through_all_earlier_calls(seed):
    rng = random.Random(seed)
    steps = [{"match": rng.choice("ab*"), "min_count": rng.choice([1, 1, 2])} for _ in range(rng.choice([1, 2, 3]))]
    window, calls, expected, ran = rng.choice([0, 4, 9]), [], [], []
    for second in range(40):
        tool = rng.choice("abc")
        calls.append(Call(tool, run_id="r", at=second * SECOND))
        recent = [name for at, name in ran if not window or at >= second - window]
        expected.append("deny" if completes(steps, [*recent, tool]) else "audit")
        ran += [(second, tool)] * (expected[-1] == "audit")
    rule = {"label": "chain", "verdict": "deny", "sequence": {"window_seconds": window, "steps": steps}}
    assert verdicts([rule], *calls) == expected


@pytest.mark.parametrize(
    ("over", "amounts"),
    [(1, [0.33333333, 0.66666667, 1e-18]), (10**17, [10**17 - 1, 1, 1e-18]), (10**17, [1, 2, 10**91])],
)
def test_a_total_is_right_for_the_smallest_and_largest_units(over, amounts):
    assert verdicts([total(over=over)], *map(refund, amounts)) == ["audit", "audit", "deny"]
