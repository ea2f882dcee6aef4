"""The coding agents: what each sends, and the answers that it honours."""

import os
import re
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from callwall.errors import UserError

Json = dict[str, Any]

CHECK_EVENT = "callwallCheck"  # what `callwall doctor` and the installer send
_SLASHED_DRIVE = re.compile(r"\A/(?=[a-zA-Z]:(?:[/\\]|\Z))")


class HookRequest(Struct):
    tool: str
    arguments: Any  # an object, or JSON text
    session: str | None
    cwd: str | None
    call_id: str | None = None
    roots: tuple[str, ...] = ()
    can_ask: bool = False  # whether the agent would really put the question to its user
    can_rewrite: bool = True
    judged_again: bool = False  # the agent also sends this call as an event that names its MCP server
    is_mcp: bool = False  # where its name does not say so


class Answer(Struct):
    """No decision is no objection. It is never `allow`, which could skip the agent's own prompts."""

    decision: Literal["deny", "ask"] | None = None
    reason: str = ""
    arguments: Json | None = None  # to run the tool with instead
    notice: str = ""  # says that it is run with those
    result: Any = None  # masked, to give the model instead


class Agent(Struct, frozen=True):
    title: str
    read: Callable[[Json], HookRequest]
    write: Callable[[Answer], Json]
    timeout: int  # seconds after which, by default, it gives up on a hook and runs the tool
    project_variable: str
    directories: tuple[str, ...] = ()  # the arguments by which its own tools run a command in another directory


def _text(payload: Json, *keys: str) -> str | None:
    for key in keys:
        value = payload.get(key)
        if value is not None and not isinstance(value, str):
            raise UserError(f"`{key}` in the hook's input is not text")
        if value:
            return value
    return None


def _required(payload: Json, *keys: str) -> str:
    value = _text(payload, *keys)
    if value is None:
        raise UserError(f"the hook's input has no `{keys[0]}`")
    return value


def read_session(payload: Json) -> str | None:
    return _text(payload, "conversation_id", "session_id", "sessionId")


def _tool_call(payload: Json, can_ask: bool = False) -> HookRequest:
    arguments = payload.get("tool_input", payload.get("toolArgs"))
    if not isinstance(arguments, dict | str):
        raise UserError("the hook's input has no `tool_input` object")
    session, tool = read_session(payload), _required(payload, "tool_name", "toolName")
    return HookRequest(tool, arguments, session, _text(payload, "cwd"), _text(payload, "tool_use_id"), can_ask=can_ask)


def _read_asking(payload: Json) -> HookRequest:
    return _tool_call(payload, can_ask=True)


def _read_gemini(payload: Json) -> HookRequest:
    request = _tool_call(payload)
    if isinstance(server := payload.get("mcp_context"), dict):
        request.tool = f"mcp__{_required(server, 'server_name')}__{_required(server, 'tool_name')}"
    return request


def _read_cursor(payload: Json) -> HookRequest:
    event, session = _text(payload, "hook_event_name"), _text(payload, "conversation_id")
    if event == "beforeShellExecution":
        request = HookRequest("Shell", {"command": _required(payload, "command")}, session, _text(payload, "cwd"))
        request.can_ask = True  # on the other events Cursor accepts `ask`, yet may run the tool
    elif event in ("beforeReadFile", "beforeTabFileRead"):
        request = HookRequest("Read", {"file_path": _required(payload, "file_path")}, session, _text(payload, "cwd"))
    else:
        request = _tool_call(payload)
    request.is_mcp = event == "beforeMCPExecution" or request.tool.startswith("MCP:")
    if event == "beforeMCPExecution" and (server := _text(payload, "mcp_server_name")):
        request.tool = f"mcp__{server}__{request.tool}"
    elif request.tool.startswith("MCP:"):
        request.tool, request.judged_again = request.tool[4:], event == "preToolUse"
        request.judged_again &= not (payload.get("is_background_agent") or os.environ.get("CURSOR_CODE_REMOTE"))
    roots = payload.get("workspace_roots")
    request.roots = tuple(_native(root) for root in roots if isinstance(root, str)) if isinstance(roots, list) else ()
    request.cwd = request.cwd and _native(request.cwd)
    request.can_rewrite = event == "preToolUse"
    return request


def _native(path: str) -> str:
    """On Windows, Cursor gives a URL's path: `/c:/Users/ada`."""
    return os.path.normpath(_SLASHED_DRIVE.sub("", path)) if os.path.sep == "\\" else path


def _permission(answer: Answer, arguments_key: str) -> Json:
    fields: Json = {}
    if answer.decision:
        fields = {"permissionDecision": answer.decision, "permissionDecisionReason": answer.reason}
    return (
        fields
        if answer.arguments is None
        else {**fields, arguments_key: answer.arguments, "additionalContext": answer.notice}
    )


def _write_claude(answer: Answer) -> Json:
    fields = _permission(answer, "updatedInput")
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}} if fields else {}


def _write_codex(answer: Answer) -> Json:
    output = _write_claude(answer)
    if answer.arguments is not None:  # Codex takes a rewrite only with this word
        output["hookSpecificOutput"]["permissionDecision"] = "allow"
    return output


def _write_cursor(answer: Answer) -> Json:
    if answer.decision:
        return {"permission": answer.decision, "user_message": answer.reason, "agent_message": answer.reason}
    return {} if answer.arguments is None else {"permission": "allow", "updated_input": answer.arguments}


def _write_gemini(answer: Answer) -> Json:
    if answer.decision:
        return {"decision": "deny", "reason": answer.reason}
    if answer.arguments is None:
        return {}
    rewrite = {"hookEventName": "BeforeTool", "tool_input": answer.arguments}
    return {"hookSpecificOutput": rewrite, "systemMessage": answer.notice}  # for the user: nothing reaches the model


def _write_copilot(answer: Answer) -> Json:
    return _permission(answer, "modifiedArgs")


def _write_opencode(answer: Answer) -> Json:
    """For callwall's own plugin, opencode.js."""
    if answer.decision:
        return {"deny": answer.reason}
    return {} if answer.arguments is None else {"arguments": answer.arguments}


AGENTS = {
    "claude-code": Agent("Claude Code", _read_asking, _write_claude, 600, "CLAUDE_PROJECT_DIR"),
    "codex": Agent("Codex", _tool_call, _write_codex, 600, "", ("workdir", "working_directory")),
    "cursor": Agent("Cursor", _read_cursor, _write_cursor, 60, "CURSOR_PROJECT_DIR", ("working_directory", "cwd")),
    "gemini": Agent("Gemini CLI", _read_gemini, _write_gemini, 60, "GEMINI_PROJECT_DIR", ("dir_path",)),
    "copilot": Agent("Copilot", _read_asking, _write_copilot, 30, "", ("workspaceFolder",)),
    "opencode": Agent("opencode", _tool_call, _write_opencode, 600, "", ("workdir",)),
}


def shell_of(caller: str, tool: str, platform: str) -> str | None:
    """On Windows the agents run PowerShell under their shell tool's usual name. Claude Code's `Bash` is Git's bash."""
    if platform != "win32":
        return None
    return "bash" if caller == "claude-code" or (tool == "bash" and caller != "opencode") else "powershell"


def caller_of(name: str, payload: Json) -> str:
    """Cursor and Copilot also run the hooks in Claude Code's settings, and each needs its own kind of answer."""
    if name == "claude-code" and ("cursor_version" in payload or payload.get("hook_event_name") == "preToolUse"):
        return "copilot" if "toolName" in payload else "cursor"
    # In Claude Code's own spelling, Copilot differs only by the time that it adds.
    return "copilot" if name == "claude-code" and ("toolName" in payload or "timestamp" in payload) else name


def write_call_answer(caller: str, payload: Json, answer: Answer) -> Json:
    """Copilot in VS Code sends Claude Code's spelling and reads only its answer; Copilot CLI may send that too."""
    nested = _write_claude(answer) if caller == "copilot" and "toolName" not in payload else {}
    return AGENTS[caller].write(answer) | nested
