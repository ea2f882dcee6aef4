"""From an agent's request to a call, and from the outcome to an answer."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from callwall.checkouts import project_around
from callwall.effects.tools import SHIPPED
from callwall.enforcement.client import Client, Outcome, Unavailable
from callwall.enforcement.client.choice import local_client
from callwall.enforcement.client.local import LocalClient
from callwall.engine.call import Call, read_call
from callwall.engine.decision import MASKED_NOTICE
from callwall.engine.misreadings import stray_directory
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.guards.finding import fault
from callwall.hooks.agents import AGENTS, Answer, HookRequest, Json, read_session, shell_of
from callwall.hooks.content import Content, read_content
from callwall.hooks.repeats import Receipt, receipt_for
from callwall.hooks.usage import HookOptions
from callwall.inside import in_sandbox
from callwall.machine import local_place
from callwall.policy.model import CONTENT_STAGES, Document
from callwall.readers.json_text import read_json
from callwall.readers.patches import is_patch

_MALFORMED = fault("the tool's arguments are not a valid JSON object. Correct them, and make the call again")


class Unreached(UserError):
    """The store or the server is at fault."""


class Kept:
    """A resident process keeps the store open from one call to the next."""

    stays_open = False
    client: Client | None = None


KEPT = Kept()


def answer_to(payload: Json, usage: HookOptions, caller: str) -> Answer:
    """Raises UserError, or anything else, where there is no decision."""
    if content := read_content(caller, payload, usage.mcp_apart):
        call = read_content_call(content, payload, caller)
    elif (request := AGENTS[caller].read(payload)).judged_again and usage.mcp_apart:
        return Answer()
    else:
        call = read_hook_call(request, caller, usage.on_hold)
    with receipt_for(call, usage) as receipt, _reaching(usage, caller) as client:
        if receipt and receipt.take():
            return Answer()
        return answer_call(client, call, usage.wait if usage.on_hold == "wait" else 0, receipt)


def check(usage: HookOptions) -> None:
    """Raises whatever would keep a call from being judged."""
    import asyncio

    with _reaching(usage, usage.agent) as client:
        asyncio.run(client.current_epoch())
        if isinstance(client, LocalClient) and (reason := client.denies_all()):
            raise UserError(f"every call is denied: {reason}")


@contextmanager
def _reaching(usage: HookOptions, caller: str) -> Iterator[Client]:
    client = _client(usage, caller)
    try:
        yield client
    except Unavailable as error:
        raise Unreached(str(error)) from error
    finally:
        if KEPT.stays_open and not usage.server:
            KEPT.client = client  # local clients share one store
        else:
            client.close()


def log_failure(payload: Json, usage: HookOptions, caller: str, reason: str, reached: bool) -> None:
    """Logs the denial of a call that could not be judged, with as much of the call as can be read.

    What the server does not take goes into this machine's own store.
    """
    call = Call("", agent=caller)
    with suppress(Exception):
        if content := read_content(caller, payload, usage.mcp_apart):
            call = Call("", stage=content.stage, agent=caller, can_rewrite=content.binding)
            call = read_content_call(content, payload, caller)
        else:
            call = read_hook_call(AGENTS[caller].read(payload), caller, "deny")
    call.findings = (fault(reason, "hook_failure", "error"),)
    if usage.server and reached:
        with suppress(Unavailable, UserError, OSError), closing(_client(usage, caller)) as client:
            client.decide(call)
            return
    if usage.server or reached:
        with closing(local_client(Policy(Document()), caller)) as client:
            client.decide(call)


def _client(usage: HookOptions, caller: str) -> Client:
    # A relative path is the project's: the hook itself runs wherever the agent has moved to.
    path = os.path.join(os.environ.get(AGENTS[caller].project_variable, ""), usage.policy or "")
    if in_sandbox():
        from callwall.enforcement.client.sandboxed import SandboxedClient, own_policy

        return SandboxedClient(own_policy(path) if usage.policy else None, caller)
    if not usage.server:
        from callwall.enforcement.client.policy_cache import compiled, load_cached

        return local_client(compiled(load_cached(path)) if usage.policy else None, caller)
    from callwall.enforcement.client.remote import RemoteClient

    key = usage.key or os.environ.get("CALLWALL_KEY", "")
    if usage.key_file:
        with open(usage.key_file, encoding="utf-8-sig") as file:
            key = file.read()
    return RemoteClient(usage.server or "", key, key_file=usage.key_file, for_hooks=True)


def read_hook_call(request: HookRequest, caller: str, on_hold: str) -> Call:
    given = request.arguments
    if isinstance(given, str):
        with suppress(ValueError):
            given = {"input": given} if is_patch(given) else read_json(given) if given.strip() else {}
    arguments = given if isinstance(given, dict) else {}
    named_root = os.environ.get(AGENTS[caller].project_variable)
    roots = request.roots or ((named_root,) if named_root else ())
    start = request.cwd or (roots[0] if roots else os.getcwd())
    tool = SHIPPED[request.tool]
    named = tool.directories_in(arguments)
    # Which arguments a tool takes is known only of the agent's own.
    is_own = bool(tool.sources) and not (request.is_mcp or request.tool.startswith("mcp__"))
    taken = AGENTS[caller].directories if is_own else ()
    directory = next((named[name] for name in taken if name in named), "")
    place = local_place(_from(start, directory), _root(roots, start, arguments))
    place = replace(place, shell=shell_of(caller, request.tool, sys.platform))
    fields = {"tool": request.tool, "agent": caller, "run_id": request.session, "call_id": request.call_id}
    context: Json = place.stated() | ({"agent_cwd": os.path.normpath(start)} if directory else {})
    if others := {_from(start, each) for each in named.values()} - {place.cwd}:
        context["maybe_cwd"] = sorted(others)
    call = read_call({**fields, "arguments": arguments, "context": context})
    call.place, call.can_ask = place, request.can_ask and on_hold == "ask"
    # Gemini CLI merges a rewrite into the original, where a renamed argument would stay under its old name too.
    call.can_rewrite, call.can_rename = request.can_rewrite, False
    if arguments is not given:
        call.arguments, call.findings = request.arguments, (_MALFORMED,)
    elif is_own and named:
        stray = stray_directory(tool, {name: at for name, at in named.items() if name not in taken and at != start})
        call.findings = (fault(stray.reason),) if stray else ()
    return call


def _from(start: str, directory: str) -> str:
    return os.path.normpath(os.path.join(start, os.path.expanduser(directory)))


def read_content_call(content: Content, payload: Json, caller: str) -> Call:
    if content.stage == "result":
        call = read_hook_call(AGENTS[caller].read(payload), caller, "deny")
        return replace(call, stage="result", result=content.value, can_rewrite=content.binding, findings=())
    if not isinstance(content.value, str):
        raise UserError("the hook's input has no `prompt` text")
    fields = {"stage": "prompt", "text": content.value, "prompt_kind": content.kind, "run_id": read_session(payload)}
    # The log must not suggest that a denied prompt was stopped where it cannot be.
    context = None if content.binding else {"agent_ignores_verdict": True}
    call = replace(read_call({**fields, "agent": caller, "context": context}), can_rewrite=False)
    # The project may have a policy of its own, which must see the prompts of its calls.
    named = (os.environ.get(AGENTS[caller].project_variable), *(payload.get("workspace_roots") or ()))
    call.place = local_place(None, _root(tuple(filter(None, named)), str(payload.get("cwd") or os.getcwd()), {}))
    return call


def _root(roots: tuple[str, ...], start: str, arguments: Json) -> str:
    """The project: the workspace directory that the call is about, else the repository around the agent's directory."""
    subject = os.path.normpath(os.path.join(start, str(arguments.get("file_path") or "")))
    if roots:
        return next((root for root in roots if f"{subject}{os.sep}".startswith(os.path.join(root, ""))), roots[0])
    return project_around(start)


def answer_call(client: Client, call: Call, wait: float, receipt: Receipt | None = None) -> Answer:
    """Raises Unavailable."""
    outcome = client.decide_and_wait(lambda: call, wait)
    decision = outcome.decision
    if call.stage in CONTENT_STAGES:
        if decision.goes_ahead:
            return Answer(reason=decision.reason, result=decision.result if decision.masked else None)
        return Answer("deny", str(decision.result))
    arguments = decision.arguments if decision.masked else None
    if decision.goes_ahead:
        if receipt and outcome.approval_id:
            receipt.leave()
        return Answer(arguments=arguments, notice=MASKED_NOTICE)
    if call.can_ask and decision.held and not outcome.approval_id:
        return Answer("ask", f"callwall asks for approval: {decision.reason}", arguments, MASKED_NOTICE)
    advice = f" Also, {call.findings[0].reason}." if call.findings and decision.cause != "protocol" else ""
    return Answer("deny", _refusal(outcome) + advice)


def _refusal(outcome: Outcome) -> str:
    reason = outcome.decision.reason.rstrip(".")
    if not outcome.decision.held:
        return f"callwall denied this call: {reason}."
    if outcome.decision.needs_reviewer:
        return (
            f"callwall is holding this call for a reviewer (firewall_approval_pending): {reason}. Its hold is "
            f"{outcome.approval_id}; once that is approved, repeat the very same call. Meanwhile, do other work."
        )
    return (
        f"callwall is holding this call for a person (firewall_approval_pending): {reason}. Ask the user to approve it "
        f"in the console, or with `callwall approvals approve {outcome.approval_id}` in a terminal of their own; "
        "then repeat the very same call. Meanwhile, go on with other work."
    )
