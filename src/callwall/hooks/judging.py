"""From an agent's request to a call, and from the gate's outcome to an answer."""

import os
from typing import TYPE_CHECKING

from callwall.enforcement.client import Client, Outcome, Unavailable
from callwall.enforcement.floors import Floor
from callwall.engine.call import Call, read_call
from callwall.errors import UserError
from callwall.guards.self_protection import Protection
from callwall.hooks.agents import AGENTS, Answer, HookRequest, Json
from callwall.hooks.tools import changes_files, working_directory
from callwall.hooks.usage import HookOptions
from callwall.policy.model import Document
from callwall.readers.json_text import read_json
from callwall.readers.patches import is_patch

if TYPE_CHECKING:
    from callwall.enforcement.local import LocalClient
    from callwall.enforcement.remote import RemoteClient

# Masking a command or an edit would quietly run or save something that nobody wrote.
_NO_REWRITE = Floor(
    "pending_approval",
    "the call holds a secret or other data that the policy masks, and it cannot be rewritten safely. "
    "Use a placeholder, or read the value from the environment when the code runs",
    "dlp",
    if_masked=True,
)


class Unlogged(UserError):
    """The store or the server is at fault, so the failure cannot be logged either."""


def answer_to(payload: Json, usage: HookOptions, caller: str) -> Answer:
    """Raises UserError, or anything else, where there is no decision."""
    request = AGENTS[caller].read(payload)
    if request.judged_again and usage.mcp_apart:
        return Answer()
    call = read_hook_call(request, caller)
    client, policy_files = _gate(usage, caller)
    try:
        return answer_call(
            client, call, request, policy_files, on_hold=usage.on_hold, wait=usage.wait, key_file=usage.key_file
        )
    except Unavailable as error:
        raise Unlogged(str(error)) from error
    finally:
        client.close()


def log_failure(payload: Json, usage: HookOptions, caller: str, reason: str) -> None:
    """Logs the denial of a call that could not be judged, with as much of the call as can be read."""
    try:
        call = read_hook_call(AGENTS[caller].read(payload), caller)
    except Exception:
        call = Call("", agent=caller)
    if usage.policy:
        from callwall.enforcement.embedded import local_gate
        from callwall.engine.policy import Policy

        client: LocalClient | RemoteClient = local_gate(Policy(Document()), caller, migrate=False)
    else:
        client, _ = _gate(usage, caller)
    try:
        client.judge(call, floor=Floor("deny", reason, "hook_failure"))
    finally:
        client.close()


def _gate(usage: HookOptions, caller: str) -> "tuple[LocalClient | RemoteClient, tuple[str, ...]]":
    if usage.policy:
        from callwall.enforcement.embedded import local_gate
        from callwall.engine.policy import Policy
        from callwall.hooks.policy_cache import load_cached

        # A relative path is the project's: the hook itself runs wherever the agent has moved to.
        document = load_cached(os.path.join(os.environ.get(AGENTS[caller].project_variable, ""), usage.policy))
        return local_gate(Policy(document), caller, migrate=False), document.files
    from callwall.enforcement.remote import RemoteClient

    key = usage.key or os.environ.get("CALLWALL_KEY", "")
    if usage.key_file:
        with open(usage.key_file, encoding="utf-8-sig") as file:
            key = file.read()
    return RemoteClient(usage.server or "", key), ()


def read_hook_call(request: HookRequest, caller: str) -> Call:
    arguments = request.arguments
    if isinstance(arguments, str):
        arguments = {"input": arguments} if is_patch(arguments) else _parsed(arguments)
    named_root = os.environ.get(AGENTS[caller].project_variable)
    roots = request.roots or ((named_root,) if named_root else ())
    start = request.cwd or (roots[0] if roots else os.getcwd())
    cwd = os.path.join(start, os.path.expanduser(working_directory(request.tool, arguments)))
    context = {"cwd": os.path.normpath(cwd), "root": _root(roots, start, arguments), "home": os.path.expanduser("~")}
    if os.path.isabs(temporary := os.environ.get("TMPDIR", "")):
        context["tmpdir"] = temporary
    fields = {"tool": request.tool, "arguments": arguments, "agent": caller, "run_id": request.session}
    call = read_call({**fields, "context": context})
    call.resolve_links = os.path.realpath
    return call


def _parsed(text: str) -> Json:
    try:
        arguments = read_json(text) if text.strip() else {}
    except ValueError as error:
        raise UserError(f"the tool's arguments are not usable JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise UserError("the tool's arguments are not a JSON object")
    return arguments


def _root(roots: tuple[str, ...], start: str, arguments: Json) -> str:
    """The project: the workspace directory that the call is about, else the repository around the agent's directory."""
    subject = os.path.normpath(os.path.join(start, str(arguments.get("file_path") or "")))
    if roots:
        return next((root for root in roots if f"{subject}{os.sep}".startswith(os.path.join(root, ""))), roots[0])
    directory, home = os.path.normpath(start), os.path.expanduser("~")
    while directory != home and directory != os.path.dirname(directory):
        if os.path.exists(os.path.join(directory, ".git")):
            return directory
        directory = os.path.dirname(directory)
    return start


def answer_call(
    client: Client,
    call: Call,
    request: HookRequest,
    policy_files: tuple[str, ...],
    *,
    on_hold: str,
    wait: float,
    key_file: str | None = None,
) -> Answer:
    """Raises Unavailable."""
    asks = request.can_ask and on_hold == "ask"
    rewrites = request.can_rewrite and not changes_files(call.tool)
    floor = Protection(policy_files, key_file).floor(call) or (None if rewrites else _NO_REWRITE)
    outcome = client.judge(call, floor=floor, ask=asks)
    hold = outcome.approval_id if outcome.decision.verdict == "pending_approval" else None
    if hold and on_hold == "wait" and client.wait(hold, wait) in ("approved", "rejected"):
        outcome = client.judge(call, hold, floor=floor)
    decision = outcome.decision
    arguments = decision.arguments if decision.masked and rewrites else None
    if arguments is not None and arguments.keys() != call.arguments.keys():
        # Gemini CLI merges a rewrite into the original, where the unmasked key would stay.
        return Answer("deny", "callwall denied this call: the name of an argument holds data that the policy masks.")
    if decision.goes_ahead:
        return Answer(arguments=arguments)
    if asks and decision.verdict == "pending_approval":
        return Answer("ask", f"callwall asks for approval: {decision.reason}", arguments)
    return Answer("deny", _refusal(outcome))


def _refusal(outcome: Outcome) -> str:
    reason = outcome.decision.reason.rstrip(".")
    if outcome.decision.verdict != "pending_approval":
        return f"callwall denied this call: {reason}."
    return (
        f"callwall is holding this call for a person (firewall_approval_pending): {reason}. Ask the user to approve it "
        f"in the console, or with `callwall approvals approve {outcome.approval_id}` in a terminal of their own; "
        "then repeat the very same call. Meanwhile, go on with other work."
    )
