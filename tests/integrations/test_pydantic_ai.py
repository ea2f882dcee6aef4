import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ToolApproved
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from callwall.engine.decision import MASKED_NOTICE
from callwall.integrations.pydantic_ai import FirewallCapability
from tests.support.credentials import card
from tests.support.frameworks import logged, review, verdicts


class Refund(BaseModel):
    amount: float
    note: str = ""


def build(firewall, ran, *calls, style="parameters", **options):
    def model(messages, info):
        if len(messages) > 1:
            return ModelResponse([TextPart("Done.")])
        return ModelResponse([ToolCallPart("refund", arguments, f"c{n}") for n, arguments in enumerate(calls)])

    def by_parameters(amount: float, note: str = ""):
        ran.append((amount, note))

    def by_model(request: Refund):
        ran.append((request.amount, request.note))

    def by_model_named_like_its_field(amount: Refund):
        by_model(amount)

    capability = FirewallCapability(firewall, **options)
    agent = Agent(FunctionModel(model), output_type=[str, DeferredToolRequests], capabilities=[capability])
    agent.instrument = False
    styles = {"parameters": by_parameters, "model": by_model, "same name": by_model_named_like_its_field}
    agent.tool_plain(name="refund")(styles[style])
    return agent


def returns(result):
    assert result.output == "Done."
    return [part for message in result.all_messages() for part in message.parts if isinstance(part, ToolReturnPart)]


@pytest.mark.parametrize("style", ["parameters", "model", "same name"])
async def test_one_call_is_denied_and_one_masked_and_the_agent_goes_on(firewall, ran, style):
    agent = build(firewall, ran, {"amount": "9000"}, {"amount": 5, "note": f"card {card()}"}, style=style)
    result = await agent.run("Go on.")
    denied, masked = returns(result)
    assert result.all_messages_json().decode().count(MASKED_NOTICE) == 1
    assert (denied.outcome, masked.outcome) == ("failed", "success")
    assert denied.content.startswith("firewall deny: rule `too much`")
    assert ran == [(5, "card [REDACTED]")]


@pytest.mark.parametrize("approved", [True, False])
async def test_a_hold_is_a_deferred_call(firewall, ran, approved):
    agent = build(firewall, ran, {"amount": 600})
    paused = await agent.run("Go on.")
    assert (paused.output.metadata["c0"]["approval_id"], ran) == (logged()[0].approval_id, [])
    answers = DeferredToolResults(approvals={"c0": approved})
    returns(await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers))
    assert ran == [(600, "")] * approved
    assert verdicts().count("allow") == approved
    assert len({event.approval_id for event in logged()}) == 1
    assert firewall.client.hold(logged()[0].approval_id).state == ("used" if approved else "rejected")


async def test_an_output_function_is_judged(firewall, ran):
    def refund(amount: float, note: str = ""):
        ran.append((amount, note))
        return "Done."

    def model(messages, info):
        arguments = {"amount": 9000} if len(messages) == 1 else {"amount": 5, "note": f"card {card()}"}
        return ModelResponse([ToolCallPart(info.output_tools[0].name, arguments)])

    await Agent(FunctionModel(model), output_type=refund, capabilities=[FirewallCapability(firewall)]).run("Go on.")
    assert (verdicts(), ran) == (["deny", "sanitize"], [(5, "card [REDACTED]")])


async def test_an_approval_does_not_lift_a_denial(firewall, ran):
    agent = build(firewall, ran, {"amount": 600})
    paused = await agent.run("Go on.")
    answers = DeferredToolResults(approvals={"c0": ToolApproved(override_args={"amount": 9000})})
    [result] = returns(await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers))
    assert (result.outcome, ran) == ("failed", [])


async def test_a_hold_can_wait_for_a_reviewer_instead(firewall, ran):
    review(approve=False)
    [result] = returns(await build(firewall, ran, {"amount": 600}, on_hold="wait").run("Go on."))
    assert (result.content, ran) == ("firewall deny: rejected by reviewer: no", [])


def test_an_unknown_way_to_hold_is_refused(firewall):
    with pytest.raises(ValueError, match="`ask` or `wait`"):
        FirewallCapability(firewall, on_hold="allow")
