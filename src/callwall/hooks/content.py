"""The agents' prompt and post-tool events: the text that each carries, and how far a hook may change it."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from callwall.hooks.agents import Answer, Json, write_call_answer
from callwall.inside import in_sandbox
from callwall.policy.model import PromptKind
from callwall.readers.json_text import read_json, write_json

_PROMPT_EVENTS = ("UserPromptSubmit", "beforeSubmitPrompt", "BeforeAgent")
_FAILURE_EVENTS = ("PostToolUseFailure", "postToolUseFailure")
# An agent submits a background task's report as a prompt, inside a tag of its own.
_AGENTS_TAG = re.compile(r"\s*<[a-z]+[-_][a-z_-]+[\s>]")
_TEXT_FIELDS = ("stdout", "stderr", "content", "text", "result", "output")
_KEYWORD = re.compile(r"[a-z][a-zA-Z_/]{0,23}")
_HAS_RUN = "The tool has run, and this is its result. callwall masked part of it."
_KERNELS_REFUSALS = (b"Read-only file system", b"resource busy", b"Permission denied", b"EROFS:", b"EACCES:", b"EBUSY:")
_SANDBOXED = (
    "This may be callwall's sandbox, which cannot be lifted from inside. Key files are unreadable. Only the project "
    "and /tmp are writable, and not git's config or hooks, nor an agent's settings: so use "
    "`git push origin BRANCH`, without `-u`. Leave such a change to the user."
)


class Content(Struct):
    stage: Literal["prompt", "result"]
    value: Any
    write: Callable[[Answer], Json]  # of a denial or a masked result
    binding: bool = True  # whether the agent honours that
    kind: PromptKind = "user"
    passing: Json = {}  # says that there is no objection


def read_content(caller: str, payload: Json, reads_apart: bool = False) -> Content | None:
    """None for an event before a call. With `reads_apart`, Cursor has told of a file's reading in another event."""
    event = payload.get("hook_event_name")
    is_call = "tool_name" in payload or "toolName" in payload
    if event in _PROMPT_EVENTS or (event is None and "prompt" in payload and not is_call):
        return _prompt(caller, payload)
    if event in _FAILURE_EVENTS or (event is None and "error" in payload and is_call):
        return Content("result", payload.get("error", payload.get("error_message")), _nothing, binding=False)
    if isinstance(result := payload.get("toolResult", payload.get("tool_result")), dict):
        return Content("result", result.get("textResultForLlm", result.get("text_result_for_llm")), _modify)
    if event == "postToolUse":
        output = payload.get("tool_output")
        with suppress(ValueError):
            output = read_json(output) if isinstance(output, str) else output
        is_mcp = str(payload.get("tool_name")).startswith("MCP:")
        return Content("result", output, _update_mcp_output if is_mcp else _nothing, binding=is_mcp)
    if event == "beforeReadFile" and reads_apart:
        return Content("result", payload.get("content"), _refuse_file, passing={"permission": "allow"})
    response = payload.get("tool_response")
    if event == "AfterTool":
        return Content("result", _gemini_result(response), partial(_stand_in, "deny"))
    if event != "PostToolUse":
        return None
    if caller == "opencode":
        return Content("result", response, partial(_replace_output, response))
    if caller == "claude-code":
        return Content("result", response, partial(_update_output, str(payload.get("tool_name")), response))
    return Content("result", response, partial(_stand_in, "block"), binding=caller == "codex")


def write_answer(caller: str, content: Content | None, answer: Answer, payload: Json | None = None) -> Json:
    if content is None:
        return write_call_answer(caller, payload or {}, answer)
    if answer.decision or answer.result is not None:
        return content.write(answer)
    if content.stage == "result" and caller in ("claude-code", "codex") and _met_the_sandbox(content.value):
        event = (payload or {}).get("hook_event_name")
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": _SANDBOXED}}
    return content.passing


def _met_the_sandbox(result: Any) -> bool:
    return in_sandbox() and any(map(write_json(result).__contains__, _KERNELS_REFUSALS))


def _prompt(caller: str, payload: Json) -> Content:
    text = payload.get("prompt")
    kind: PromptKind = "opening" if payload.get("agent_id") else "user"
    kind = "summary" if isinstance(text, str) and _AGENTS_TAG.match(text) else kind
    if caller == "cursor":
        return Content("prompt", text, _stop_cursor, kind=kind, passing={"continue": True})
    if caller == "opencode":
        return Content("prompt", text, lambda answer: {"deny": answer.reason}, kind=kind)
    if "hook_event_name" not in payload:
        return Content("prompt", text, _nothing, False, kind)  # Copilot CLI reads no answer
    if caller == "copilot":
        return Content("prompt", text, lambda answer: {"continue": False, "stopReason": answer.reason}, kind=kind)
    return Content("prompt", text, partial(_stand_in, "deny" if caller == "gemini" else "block"), kind=kind)


def _gemini_result(response: Any) -> Any:
    """Without what only the user is shown."""
    if not isinstance(response, dict) or "llmContent" not in response:
        return response
    said = response["llmContent"]
    if isinstance(said, list) and all(isinstance(part, dict) and part.keys() == {"text"} for part in said):
        said = [{"type": "text", **part} for part in said]
    return {"output": said, "error": response["error"]} if response.get("error") else said


def _as_text(answer: Answer) -> str:
    if answer.decision:
        return answer.reason
    return answer.result if isinstance(answer.result, str) else write_json(answer.result).decode()


def _nothing(answer: Answer) -> Json:
    return {}


def _stop_cursor(answer: Answer) -> Json:
    return {"continue": False, "user_message": answer.reason}


def _refuse_file(answer: Answer) -> Json:
    """Cursor lets the file be refused, but not changed."""
    return {"permission": "deny", "user_message": f"callwall kept this file from the model: {answer.reason}"}


def _stand_in(decision: str, answer: Answer) -> Json:
    """The reason takes the result's place, as an error: so it says that the tool need not be run again."""
    return {"decision": decision, "reason": answer.reason if answer.decision else f"{_HAS_RUN}\n\n{_as_text(answer)}"}


def _modify(answer: Answer) -> Json:
    return {"modifiedResult": {"resultType": "success", "textResultForLlm": _as_text(answer)}}


def _replace_output(response: Any, answer: Answer) -> Json:
    notice = [{"type": "text", "text": answer.reason}] if isinstance(response, list) else answer.reason
    return {"result": notice if answer.decision else answer.result}


def _update_mcp_output(answer: Answer) -> Json:
    keeps_shape = isinstance(answer.result, dict)
    output = answer.result if keeps_shape else {"content": [{"type": "text", "text": _as_text(answer)}]}
    return {"updated_mcp_tool_output": output}


def _update_output(tool: str, response: Any, answer: Answer) -> Json:
    """Claude Code keeps a built-in tool's original output unless the new one fits the tool's schema."""
    output, notice = answer.result, answer.reason
    if answer.decision and tool.startswith("mcp__"):
        output = [{"type": "text", "text": notice}]
    elif answer.decision and tool == "Read":  # also for an image, which a notice cannot stand in for
        lines = dict.fromkeys(("numLines", "startLine", "totalLines"), 1)
        output = {"type": "text", "file": {"filePath": "", "content": notice, **lines}}
    elif answer.decision:
        output = _emptied(response, notice)
    said = {"hookEventName": "PostToolUse", "updatedToolOutput": output}
    return {"hookSpecificOutput": said | ({"additionalContext": notice} if answer.decision else {})}


def _emptied(value: Any, notice: str, name: str = "text") -> Any:
    """The same shape with none of the text. A word such as `"type": "create"` belongs to the shape."""
    if isinstance(value, dict):
        return {key: _emptied(item, notice, key) for key, item in value.items()}
    if isinstance(value, list):
        return []
    if isinstance(value, str) and value and (name in _TEXT_FIELDS or not _KEYWORD.fullmatch(value)):
        return notice
    return value
