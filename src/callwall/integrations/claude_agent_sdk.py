"""Claude Agent SDK: a `PreToolUse` hook that answers as `callwall hook claude-code` does, from inside the program."""

import asyncio
import dataclasses
import os
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher
from mcp import Client

from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.errors import UserError
from callwall.hooks.agents import AGENTS, Answer, Json
from callwall.hooks.judging import answer_call, read_hook_call
from callwall.integrations.holds import OnHold, asks
from callwall.library.firewall import Firewall

_CLAUDE = "claude-code"
_JUDGING_SECONDS = 60


def guard_options(firewall: Firewall, options: ClaudeAgentOptions, *, on_hold: OnHold = "ask") -> ClaudeAgentOptions:
    """A copy of the options with the firewall's hook added. A hold goes to `can_use_tool` if there is one."""
    has_prompt = bool(options.can_use_tool or options.permission_prompt_tool_name)
    # An agent key cannot decide a server's holds.
    asking = asks(on_hold) and has_prompt and isinstance(firewall.client, EmbeddedClient)
    hook = _Hook(firewall, options, "ask" if asking else "wait")
    matcher = HookMatcher(hooks=[hook.answer], timeout=firewall.wait + _JUDGING_SECONDS, on_failure="block")
    hooks = dict(options.hooks or {})
    hooks["PreToolUse"] = [*hooks.get("PreToolUse", ()), matcher]
    return dataclasses.replace(options, hooks=hooks)


class _Hook:
    def __init__(self, firewall: Firewall, options: ClaudeAgentOptions, on_hold: OnHold) -> None:
        self._firewall, self._on_hold = firewall, on_hold
        self._root = os.path.abspath(options.cwd or ".")
        servers = options.mcp_servers if isinstance(options.mcp_servers, dict) else {}
        self._own_servers: dict[str, Any] = {name: config.get("instance") for name, config in servers.items()}
        self._schemas: dict[str, Json] = {}

    async def answer(self, payload: Any, tool_use_id: str | None, context: object) -> Any:
        schema = await self._schema(payload["tool_name"])
        try:
            answer = await asyncio.to_thread(self._judge, payload, schema)
        except (Unavailable, UserError) as error:
            answer = Answer("deny", f"callwall could not judge this call: {error}")
        return AGENTS[_CLAUDE].write(answer)

    def _judge(self, payload: Json, schema: Json | None) -> Answer:
        firewall, request = self._firewall, AGENTS[_CLAUDE].read(payload)
        request.roots = (self._root,)
        call, (run_id, context) = read_hook_call(request, _CLAUDE, self._on_hold), firewall.current_run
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
