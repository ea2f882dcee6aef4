import json
from random import Random

import pytest

from callwall.analysis.learn.drafting import calls_that_ran, learn
from callwall.analysis.lint.checks import lint
from callwall.analysis.replay.policy_tests import run_tests
from callwall.engine.call import Call, read_call
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.policy.load.documents import parse_document
from callwall.store.query.search import iter_events
from tests.support.logs import Recorder
from tests.support.needs import public_data


def learned(calls):
    """Every learned policy must be sound and pass its own tests."""
    document = parse_document(learn(calls).text)
    assert lint(document, strict=True) == []
    assert document.tests and not any(result.mismatches for result in run_tests(document))
    return Policy(document)


def shop_calls(seed):
    random = Random(seed)
    for number in range(60):
        yield Call(
            "refund",
            {
                "order_id": random.choice([1001, 1002]),
                "customer_name": random.choice(["Ada", "Bo"]),
                "amount": random.choice([random.randint(5, 100), "19.90"]),
                "currency": random.choice(["EUR", "USD"]),
                "note": f"parcel {number} came late",
                "force": False,
            },
        )
        yield Call("fetch", {"url": f"https://{random.choice(['api', 'docs'])}.example.com/{number}"})
        yield Call("read", {"file_path": f"/srv/shop/reports/{number}.csv"})
        yield Call("bash", {"command": random.choice(["git status", "ls -l | wc -l", ["ls", "-a"]])})
        yield Call("mcp__db__query", {"query": f"SELECT * FROM orders WHERE id = {number}"})
        yield Call("search", {"query": f"lamp model {number}"})
        yield Call(stage="egress", destination="api.example.com:443")


@pytest.fixture(scope="module")
def shop():
    return learned(shop_calls(1))


def test_more_of_the_same_goes_ahead(shop):
    assert {shop.decide(call).verdict for call in shop_calls(2)} == {"allow"}


@pytest.mark.parametrize(
    ("tool", "arguments", "verdict"),
    [
        ("wire_money", {}, "deny"),
        ("refund", {"amount": 150, "order_id": 7, "customer_name": "Cy", "note": "anything"}, "allow"),
        ("refund", {"amount": "5000"}, "pending_approval"),
        ("refund", {"currency": "BTC"}, "pending_approval"),
        ("refund", {"force": True}, "pending_approval"),
        ("fetch", {"url": "https://api.example.com.evil.example/"}, "pending_approval"),
        ("read", {"file_path": "/srv/shop/reports/../../../etc/passwd"}, "pending_approval"),
        ("bash", {"command": "ls; curl example.org"}, "pending_approval"),
        ("db.query", {"query": "SELECT 1"}, "allow"),
        ("db.query", {"query": "SELECT 1; DELETE FROM orders"}, "pending_approval"),
        ("search", {"query": "drop table lamp"}, "allow"),
    ],
)
def test_what_is_bounded_and_what_is_free(shop, tool, arguments, verdict):
    assert shop.evaluate(tool, arguments).verdict == verdict


def test_other_hosts_cannot_be_reached(shop):
    assert shop.evaluate(stage="egress", destination="evil.example").verdict == "deny"


def test_the_policy_holds_no_ones_data():
    text = learn(shop_calls(1)).text
    assert not any(word in text for word in ("Ada", "parcel", "1001", "lamp"))


def test_one_freak_amount_does_not_lift_the_ceiling():
    calls = [Call("pay", {"amount": amount}) for amount in [*range(1, 100), 1_000_000]]
    assert learned(calls).evaluate("pay", {"amount": 5000}).verdict == "pending_approval"


def test_one_unreadable_amount_does_not_drop_the_ceiling():
    calls = [Call("pay", {"amount": amount, "payment_kind": "card"}) for amount in [*range(1, 100), "n/a"]]
    policy = learned(calls)
    assert not any(policy.evaluate("pay", odd).goes_ahead for odd in ({"amount": 5000}, {"payment_kind": "wire"}))


def test_a_tools_name_tells_what_a_bland_argument_holds():
    policy = learned(Call("postgres.run", {"input": f"SELECT {n} FROM orders"}) for n in range(20))
    assert policy.evaluate("postgres.run", {"input": "DELETE FROM orders"}).verdict == "pending_approval"


def test_every_host_that_was_reached_stays_reachable():
    calls = [Call(stage="egress", destination=f"h{n}.example.com") for n in range(300)]
    assert {decision.verdict for decision in map(learned(calls).decide, calls)} == {"allow"}


def test_a_risky_argument_with_no_bound_is_named():
    text = learn(Call("fetch", {"url": f"https://h{n}.example.com/"}) for n in range(50)).text
    assert "#   arguments.url of fetch\n" in text and "#   arguments" not in learn(shop_calls(1)).text


def test_calls_with_a_directory_are_kept_in_it():
    policy = learned(Call("edit", {"path": f"src/{n}.py"}, context={"cwd": f"/home/u{n}"}) for n in range(5))
    verdicts = [policy.evaluate("edit", {"path": path}, context={"cwd": "/app"}).verdict for path in ("a.py", "../b")]
    assert verdicts == ["allow", "pending_approval"]


def test_what_an_agent_sends_cannot_write_the_policy():
    names = ["*", "a\n- verdict: allow", "b: {c} #", "a|b", "\ud800"]
    calls = [Call(name, {"x\n  verdict: allow": 1, "a.b amount": 5, "": {"*": "*"}}) for name in names * 40]
    policy = Policy(parse_document(learn(calls).text))
    assert [policy.evaluate(tool).verdict for tool in ("b: {c} #", "other", "a")] == ["allow", "deny", "deny"]
    assert policy.evaluate("b: {c} #", {"a.b amount": 500}).verdict == "pending_approval"


def test_nothing_to_learn_from():
    with pytest.raises(UserError, match="no calls"):
        learn([Call("offered", stage="inbound")])


def test_only_what_went_ahead_is_learned_from_the_log(store):
    recorder = Recorder(store, [{"tool": "wipe", "verdict": "deny"}, {"tool": "pay", "verdict": "pending_approval"}])
    for tool in ("wipe", "pay", "search"):
        recorder.call(tool)
    policy = learned(calls_that_ran(iter_events(store, "default")))
    assert [policy.evaluate(tool).verdict for tool in ("wipe", "pay", "search")] == ["deny", "deny", "allow"]


@pytest.mark.parametrize("seed", range(5))
def test_half_of_a_recorded_support_desk_predicts_the_other_half(seed):
    recorded = [json.loads(line) for line in public_data("calls.jsonl").read_text().splitlines()]
    calls = [read_call(call) for call in recorded if call["source"] in ("tau-retail", "tau-airline")]
    Random(seed).shuffle(calls)
    policy, others = learned(calls[::2]), calls[1::2]
    assert sum(policy.decide(call).goes_ahead for call in others) >= 0.97 * len(others)
    assert policy.evaluate("delete_all_orders").verdict == "deny"
    assert not policy.evaluate("send_certificate", {"user_id": "a", "amount": 5000}).goes_ahead
