"""Claude Agent SDK: hooks that answer as `callwall hook claude-code` does, from inside the program."""

import asyncio
import dataclasses
import os
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher
from claude_agent_sdk.types import HookEvent
from mcp import Client

from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.errors import UserError
from callwall.hooks.agents import AGENTS, Answer, Json
from callwall.hooks.content import Content, read_content, write_answer
from callwall.hooks.judging import answer_call, read_content_call, read_hook_call
from callwall.integrations.holds import OnHold, asks
from callwall.library.firewall import Firewall

_CLAUDE = "claude-code"
_JUDGING_SECONDS = 60
_EVENTS: tuple[HookEvent, ...] = ("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure")


def guard_options(firewall: Firewall, options: ClaudeAgentOptions, *, on_hold: OnHold = "ask") -> ClaudeAgentOptions:
    """A copy of the options with the firewall's hooks added. A hold goes to `can_use_tool` if there is one."""
    has_prompt = bool(options.can_use_tool or options.permission_prompt_tool_name)
    # An agent key cannot decide a server's holds.
    asking = asks(on_hold) and has_prompt and isinstance(firewall.client, EmbeddedClient)
    hook = _Hook(firewall, options, "ask" if asking else "wait")
    matcher = HookMatcher(hooks=[hook.answer], timeout=firewall.wait + _JUDGING_SECONDS, on_failure="block")
    hooks = dict(options.hooks or {})
    for event in _EVENTS:
        hooks[event] = [*hooks.get(event, ()), matcher]
    return dataclasses.replace(options, hooks=hooks)


class _Hook:
    def __init__(self, firewall: Firewall, options: ClaudeAgentOptions, on_hold: OnHold) -> None:
        self._firewall, self._on_hold = firewall, on_hold
        self._root = os.path.abspath(options.cwd or ".")
        servers = options.mcp_servers if isinstance(options.mcp_servers, dict) else {}
        self._own_servers: dict[str, Any] = {name: config.get("instance") for name, config in servers.items()}
        self._schemas: dict[str, Json] = {}

    async def answer(self, payload: Any, tool_use_id: str | None, context: object) -> Any:
        content = read_content(_CLAUDE, payload)
        try:
            schema = None if content else await self._schema(payload["tool_name"])
            answer = await asyncio.to_thread(self._judge, payload, content, schema)
        except (Unavailable, UserError) as error:
            answer = Answer("deny", f"callwall could not judge this {content.stage if content else 'call'}: {error}")
        return write_answer(_CLAUDE, content, answer)

    def _judge(self, payload: Json, content: Content | None, schema: Json | None) -> Answer:
        if content:
            call = read_content_call(content, payload, _CLAUDE)
        else:
            request = AGENTS[_CLAUDE].read(payload)
            request.roots = (self._root,)
            call = read_hook_call(request, _CLAUDE, self._on_hold)
        firewall, (run_id, context) = self._firewall, self._firewall.current_run
        call.agent, call.schema, call.run_id = firewall.agent, schema, run_id or call.run_id
        call.context = {**context, **(call.context or {})}
        return answer_call(firewall.client, call, firewall.wait)

    async def _schema(self, tool: str) -> Json | None:
        """Of a tool on one of the program's own MCP servers. Claude Code checks the types of its built-in tools."""
        for name, server in self._own_servers.items():
            if server and tool not in self._schemas and tool.startswith(f"mcp__{name}__"):
                async with Client(server) as client:
                    listed = (await client.list_tools()).tools
                self._schemas |= {f"mcp__{name}__{each.name}": each.input_schema for each in listed}
        return self._schemas.get(tool)
