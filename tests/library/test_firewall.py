import asyncio
import dataclasses
import enum
import functools
import inspect
import math
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple, NewType

import msgspec
import pydantic
import pytest

from callwall import ApprovalPending, Blocked, BoundryBlockException, Firewall, Policy
from callwall.enforcement.approvals.review import decide_hold, list_holds
from callwall.store import DEFAULT_WORKSPACE, open_store
from callwall.store.audit.verify import verify_log
from callwall.store.query.search import iter_events
from tests.support.egress import origin
from tests.support.server import free_port, wait_until

KEY = "AKIA" + "J7QW2ZP4XN6RT3LM"
RULES = [
    {"label": "large", "tool": "refund", "when": {"arguments.amount": {"gt": 500}}, "verdict": "pending_approval"},
    {
        "label": "bulk",
        "tool": "wipe",
        "args_match": {"clauses": [{"path": "$.count", "op": "gt", "value": 9}]},
        "verdict": "deny",
    },
    {"label": "prod", "when": {"context.environment": {"eq": "prod"}}, "verdict": "deny"},
    {"label": "lines", "when": {"arguments.order.lines[*].price": {"gt": 50}}, "verdict": "deny"},
    {"label": "budget", "tool": "search", "verdict": "cap_cost", "cap_cost_cents": 100},
]


@pytest.fixture
def firewall():
    return Firewall(Policy.from_dict(RULES), agent="bot", wait=0)


@pytest.fixture
def state():
    with closing(open_store()) as opened:
        yield opened


def decide(state, approve, note=""):
    [hold] = wait_until(lambda: list_holds(state, DEFAULT_WORKSPACE))
    decide_hold(state, DEFAULT_WORKSPACE, hold.id, approve, "reviewer", note)


def decisions(state):
    return [event for event in iter_events(state, DEFAULT_WORKSPACE) if event.stage in ("mcp", "egress")]


@pytest.mark.parametrize("call", [lambda f: f(), lambda f: f(10), lambda f: f(count="10"), lambda f: f(math.inf)])
def test_a_denied_call_does_not_run_however_it_is_passed(firewall, call):
    ran = []

    @firewall.guard
    def wipe(count: "int" = 99, other: "Undefined" = None):  # noqa: F821
        ran.append(count)

    with pytest.raises(BoundryBlockException, match="firewall deny: rule `bulk`") as raised:
        call(wipe)
    wipe(9)
    assert ran == [9]
    assert pickle.loads(pickle.dumps(raised.value)).decision.rule == "bulk"


async def test_every_kind_of_function_keeps_its_kind_and_signature(firewall):
    class Tools:
        @firewall.guard(name="wipe")
        async def method(self, /, *names: str, **options: int) -> int:
            """Documented."""
            return options["count"]

        @firewall.guard(name="wipe")
        @staticmethod
        async def stream(count):
            yield count

    assert inspect.iscoroutinefunction(Tools.method)
    assert (Tools.method.__doc__, list(inspect.signature(Tools().method).parameters)) == (
        "Documented.",
        ["names", "options"],
    )
    assert await Tools().method("a", count=1) == 1
    assert [item async for item in Tools().stream(2)] == [2]
    with pytest.raises(Blocked):
        await Tools().method(count="10")
    with pytest.raises(Blocked):
        await anext(Tools.stream(10))


class Line(pydantic.BaseModel, frozen=True):
    price: Decimal
    note: str = ""


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    lines: tuple[Line, ...]


class Pair(NamedTuple):
    path: Path
    data: bytes


class Colour(enum.Enum):
    RED = "red"


def test_models_are_read_as_objects_and_masked_in_their_own_types(firewall):
    @firewall.guard
    def place(order: Order, *rest, **more):
        return order, rest, more

    with pytest.raises(Blocked, match="lines"):
        place(Order((Line(price=1), Line(price=51))))
    order, connection = Order((Line(price=Decimal("1.10"), note=KEY),)), object()
    got = place(
        order, Pair(Path("/a", KEY), b"\xff " + KEY.encode()), connection, tags={KEY}, by={1: KEY}, c=Colour.RED
    )
    assert got == (
        Order((Line(price=Decimal("1.10"), note="[REDACTED]"),)),
        (Pair(Path("/a/[REDACTED]"), b"\xff [REDACTED]"), connection),
        {"tags": {"[REDACTED]"}, "by": {1: "[REDACTED]"}, "c": Colour.RED},
    )
    assert order.lines[0].note == KEY


def test_a_value_that_contains_itself_is_a_logged_denial(firewall, state):
    loop = []
    loop += [loop, loop]
    with pytest.raises(Blocked, match="128 levels"):
        firewall.guard(lambda value: value, name="t")(loop)
    assert [event.verdict for event in decisions(state)] == ["deny"]


def test_paths_are_judged_from_the_current_directory_and_through_links(tmp_path, monkeypatch):
    (tmp_path / "keys").mkdir()
    (tmp_path / "innocent").symlink_to(tmp_path / "keys")
    monkeypatch.chdir(tmp_path)
    rule = {"verdict": "deny", "when": {"arguments.path": {"path_in": [str(tmp_path / "keys")]}}}
    read = Firewall(Policy.from_dict(rule)).guard(lambda path: "read", name="read")
    assert read("notes.txt") == "read"
    with pytest.raises(Blocked):
        read(Path("innocent/a"))


async def test_each_task_has_its_own_run_and_context(firewall, state):
    async def work(run_id, environment):
        with firewall.run(run_id, user="u"), firewall.run(environment=environment):
            await asyncio.sleep(0)
            return await firewall.enforce_async("t")

    passed, denied = await asyncio.gather(work("a", "dev"), work("b", "prod"), return_exceptions=True)
    assert (passed.verdict, denied.decision.rule) == ("audit", "prod")
    assert {(e.run_id, e.agent, e.as_json()["context"]["user"]) for e in decisions(state)} == {
        ("a", "bot", "u"),
        ("b", "bot", "u"),
    }


def test_an_approved_call_runs_exactly_once(firewall, state):
    refund = firewall.guard(lambda order, amount: "refunded", name="refund")
    with pytest.raises(ApprovalPending) as first:
        refund("A1", 600)
    decide(state, True)
    assert refund(amount=600.0, order="A1") == "refunded"
    with pytest.raises(ApprovalPending) as second:
        refund("A1", 600)
    assert first.value.approval_id != second.value.approval_id


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_held_call_pauses_until_a_person_decides(firewall, state, asynchronous):
    def refund():
        call = {"tool": "refund", "arguments": {"amount": 600}, "wait": 60}
        return asyncio.run(firewall.enforce_async(**call)) if asynchronous else firewall.enforce(**call)

    with ThreadPoolExecutor() as pool:
        approved = pool.submit(refund)
        decide(state, True)
        assert approved.result().goes_ahead
        rejected = pool.submit(refund)
        decide(state, False, "not this customer")
        with pytest.raises(Blocked, match="not this customer"):
            rejected.result()


def test_an_approval_does_not_cover_arguments_changed_during_the_wait(firewall, state):
    arguments = {"amount": 600}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(firewall.enforce, "refund", arguments, wait=60)
        wait_until(lambda: list_holds(state, DEFAULT_WORKSPACE))
        arguments["amount"] = 9000
        decide(state, True)
        decide(state, False)
        with pytest.raises(Blocked):
            waiting.result()


def test_threads_and_forked_processes_share_one_budget_and_one_chain(firewall, state):
    search = firewall.guard(lambda: None, name="search", cost_cents=10)

    def attempt(_=None):
        try:
            with firewall.run("shared"):
                search()
        except Blocked:
            pass

    attempt()
    children = [multiprocessing.get_context("fork").Process(target=attempt) for _ in range(6)]
    with ThreadPoolExecutor(4) as pool:
        threads = pool.map(attempt, range(13))
        for child in children:
            child.start()
        list(threads)
    for child in children:
        child.join(60)
    assert sorted(event.verdict for event in decisions(state)) == ["allow"] * 10 + ["deny"] * 10
    assert verify_log(state, DEFAULT_WORKSPACE).ok


def test_a_store_that_cannot_be_opened_blocks(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CALLWALL_HOME", str(tmp_path / "file" / "home"))
    with pytest.raises(Blocked) as raised:
        Firewall(Policy.from_dict({"verdict": "allow"})).enforce("t")
    assert raised.value.event_id is None


def test_an_unreachable_server_blocks():
    with pytest.raises(Blocked, match="cannot be reached: nothing listens there"):
        Firewall.remote(f"http://127.0.0.1:{free_port()}", "cwk_none").guard(lambda: None, name="t")()


async def test_a_server_without_tls_is_named():
    async with origin() as port:
        with pytest.raises(Blocked, match="does not speak TLS"):
            await Firewall.remote(f"https://127.0.0.1:{port}", "cwk_none").enforce_async("t", {})


def test_the_arguments_that_a_partial_fixes_are_judged_and_masked(firewall):
    def refund(note, amount, ticket):
        return note, amount, ticket

    small = firewall.guard(functools.partial(refund, KEY, 5), name="refund")
    assert list(inspect.signature(small).parameters) == ["ticket"]
    assert small("A1") == ("[REDACTED]", 5, "A1")
    with pytest.raises(ApprovalPending):
        firewall.guard(functools.partial(refund, "", 600), name="refund")("A1")


def test_a_decorator_underneath_gets_the_call_as_it_was_made(firewall):
    def with_session(function):
        @functools.wraps(function)
        def wrapper(*, retries=0, **kwargs):
            return function("session", **kwargs), sorted(kwargs)

        return wrapper

    @firewall.guard
    @with_session
    def wipe(session, count=99, note="", dry=False):
        return session, count, note

    assert wipe(count=1, note=KEY, retries=2) == (("session", 1, "[REDACTED]"), ["count", "note"])
    with pytest.raises(Blocked):
        wipe()
    with pytest.raises(TypeError):
        firewall.guard(with_session(lambda session, count: count), name="wipe")(10)


def test_masks_reach_every_kind_of_parameter(firewall):
    def tool(a, b=KEY, /, c=KEY, *rest, d=KEY, **more):
        return a, b, c, rest, d, more

    guarded, mask = firewall.guard(tool), "[REDACTED]"
    assert guarded(1, e=KEY) == (1, mask, mask, (), mask, {"e": mask})
    assert guarded(KEY, 2, 3, KEY, d=4, **{KEY: 5}) == (mask, 2, 3, (mask,), 4, {mask: 5})
    with pytest.raises(TypeError):
        guarded(1, b="judged, but not what the function gets")


def test_a_marker_or_a_pydantic_field_as_default_is_read_for_what_it_means(firewall):
    not_given = object()
    assert firewall.guard(lambda amount=not_given: amount, name="refund")() is not_given

    @firewall.guard
    @pydantic.validate_call
    def wipe(count: int = pydantic.Field(99), note: str = pydantic.Field("none")):
        return note

    assert wipe(count=1) == "none"
    with pytest.raises(Blocked):
        wipe()


def test_a_parameter_named_cls_is_an_argument_unless_it_is_a_class(state):
    firewall = Firewall(Policy.from_dict({"verdict": "deny", "when": {"arguments.cls": {"exists": True}}}))

    class Desk:
        @classmethod
        @firewall.guard
        def open(cls):
            return cls

    assert Desk.open() is Desk
    with pytest.raises(Blocked):
        firewall.guard(lambda cls: cls, name="book")("first")


class AliasedLine(pydantic.BaseModel):
    cost: int = pydantic.Field(alias="price")
    note: str = pydantic.Field("", validation_alias=pydantic.AliasChoices("Note", "remark"))


class RenamedLine(msgspec.Struct, rename={"cost": "price", "note": "Note"}):
    cost: int
    note: str = ""


@pytest.mark.parametrize("read", [AliasedLine.model_validate, lambda data: msgspec.convert(data, RenamedLine)])
def test_a_field_answers_to_its_alias(firewall, read):
    place = firewall.guard(lambda order: order["lines"][0], name="place")
    with pytest.raises(Blocked, match="lines"):
        place({"lines": [read({"price": 51})]})
    assert place({"lines": [read({"price": 5, "Note": KEY})]}) == read({"price": 5, "Note": "[REDACTED]"})


Count = NewType("Count", int)


def test_text_that_is_judged_as_another_type_cannot_mean_something_else_to_the_function(firewall):
    @firewall.guard
    def wipe(count: Count = 0, force: bool | None = None, options: dict | None = None):
        return count, force, options

    assert wipe("1", "false") == ("1", False, None)
    assert wipe(options=f'{{"key": "\\u0041{KEY[1:]}"}}') == (0, None, {"key": "[REDACTED]"})
    with pytest.raises(Blocked):
        wipe("10")


async def test_an_error_is_thrown_into_a_guarded_async_generator(firewall):
    steps = []

    @asynccontextmanager
    @firewall.guard
    async def transaction():
        try:
            yield
        except KeyError:
            steps.append("rolled back")

    async with transaction():
        raise KeyError
    assert steps == ["rolled back"]


def test_any_sequence_is_a_list_and_a_huge_one_is_refused_unread(firewall):
    refund = firewall.guard(lambda amount: amount, name="refund")
    assert refund(range(5)) == range(5)
    with pytest.raises(Blocked, match="8 MB"):
        refund(range(10**12))
    with pytest.raises(Blocked, match="8 MB"):
        refund([[[None] * 100_000] * 100_000] * 100_000)
    with pytest.raises(Blocked, match="bits"):
        refund(-(10**5000))


def test_enforce_refuses_a_mistyped_field_and_keeps_the_run_for_an_empty_one(firewall, state):
    with pytest.raises(TypeError, match="cost_cent"):
        firewall.enforce("search", cost_cent=500)
    with firewall.run("r"):
        firewall.enforce("t", run_id=None, agent=None)
    assert [(event.run_id, event.agent) for event in decisions(state)] == [("r", "bot")]


def test_a_call_that_does_not_fit_the_function_is_not_judged(firewall, state):
    pair = firewall.guard(lambda a, b: (a, b), name="pair")
    for args, kwargs in [((1,), {}), ((1,), {"c": 2}), ((1,), {"a": 2}), ((1, 2), {"b": 2})]:
        assert pair(1, b=2) == (1, 2)
        for _ in range(2):
            with pytest.raises(TypeError):
                pair(*args, **kwargs)
    assert len(decisions(state)) == 4
