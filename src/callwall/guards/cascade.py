"""The guards, in order. A clean call costs one joined text and one pass over it; only a hit is looked into."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from callwall.effects.guesses import SCRIPT_NAMES
from callwall.effects.tools import SHIPPED, Tools
from callwall.guards import destinations, injection
from callwall.guards.finding import Finding
from callwall.guards.ssrf import SsrfGuard
from callwall.policy.globs import Globs, ToolNames, tool_names
from callwall.policy.model import CALL_STAGES, Document, Guard
from callwall.readers.arguments import Arguments
from callwall.readers.secrets import DLP_PRESETS
from callwall.readers.secrets.masking import dlp_masker

if TYPE_CHECKING:
    from callwall.effects.reading import Effects

    _ReadEffects = Callable[[Any, Arguments], Effects]

_REMEMBERED_TOOLS = 4096
# Without one of these, all that a script fetches is found from its commands.
_INLINE_CODE = re.compile(r"(?i)py|node|deno|bun|tsx|ruby|perl|pwsh|powershell|invoke-|\bi(?:wr|rm)\b|net\.").search
_FETCHED = ("http", "https", "ws", "wss", "ftp", "ftps", "file", "gopher", "view-source", "jar")
_CARD_OR_ID = (
    "the arguments hold a number that may be a card or an id, so it is neither sent nor masked. "
    "To send such numbers as they are, add this tool to `guards.dlp.except_tools`"
)
_DESTINATION_HINT, _FETCH_HINT, _FIRST_DLP_HINT = range(len(injection.HINTS), len(injection.HINTS) + 3)


def covers(guard: Guard, tool: ToolNames) -> bool:
    return guard.enabled and not (guard.except_tools and Globs(guard.except_tools).match_tool(tool))


def _names_a_resource(tool: ToolNames, arguments: Arguments) -> bool:
    """An MCP server names its resources as it likes (`postgres://localhost/users`). It fetches only a few schemes."""
    if not tool_names(tool)[0].endswith(".resources/read") or list(arguments.value or ()) != ["uri"]:
        return False
    scheme, colon, _ = str((arguments.value or {})["uri"]).partition(":")
    return bool(colon) and scheme.isascii() and scheme.replace("-", "").isalnum() and scheme.lower() not in _FETCHED


class Guards:
    def __init__(self, document: Document, tools: Tools = SHIPPED, effects: "_ReadEffects | None" = None) -> None:
        """`effects` reads those of the `call` that `inspect` is given. Without it, only names tell of destinations."""
        self._tools, self._effects = tools, effects
        self._settings = settings = document.guards
        self._tool_lists = None
        if document.allowed_tools is not None and settings.allowed_tools.enabled:
            self._tool_lists = [(Globs([agent]), Globs(tools)) for agent, tools in document.allowed_tools.items()]
        self._ssrf = SsrfGuard(settings.ssrf)
        self._masker = dlp_masker(settings.dlp.presets or DLP_PRESETS)
        self._scanner = injection.Scanner((*destinations.HINTS, *self._masker.hints))
        self._dlp_hints = range(_FIRST_DLP_HINT, _FIRST_DLP_HINT + len(self._masker.hints))
        self._seeks_all_secrets = not settings.dlp.presets
        self._scope = lru_cache(_REMEMBERED_TOOLS)(self._find_scope)
        self._reads_arguments = settings.ssrf.enabled or settings.injection.enabled or settings.dlp.enabled
        self.active = self._reads_arguments or self._tool_lists is not None

    def lists_tool(self, tool: ToolNames, agent: str | None) -> bool:
        """False if `allowed_tools` denies every call of this tool by this agent."""
        return self._settings.allowed_tools.verdict != "deny" or self._is_listed(tool, agent)

    def inspect(
        self,
        tool: ToolNames,
        agent: str | None,
        stage: str,
        arguments: Arguments,
        destination: str | None = None,
        addresses: Sequence[str] = (),
        call: Any = None,
    ) -> list[Finding]:
        findings = []
        if self._tool_lists is not None and (tool or stage in CALL_STAGES) and not self._is_listed(tool, agent):
            findings.append(self._unlisted(tool_names(tool)[0], agent))
        check_ssrf, check_injection, check_dlp, shell_tool, runs, connects = self._scope(tool)
        if stage == "egress" and check_ssrf and (finding := self._ssrf.inspect_egress(destination, addresses)):
            findings.append(finding)
        texts = arguments.texts
        if not texts or not self._reads_arguments:
            return findings
        text = arguments.joined
        data = text.encode() if text.isascii() else text.encode("utf-8", "surrogatepass")
        if (hits := self._scanner.hits(data)) is None and not connects:
            arguments.secret_free = self._seeks_all_secrets
            return findings
        hits = hits or []
        if check_ssrf and (connects or _DESTINATION_HINT in hits or _FETCH_HINT in hits):
            fetches = _FETCH_HINT in hits
            named = _DESTINATION_HINT in hits or (fetches and (shell_tool or destinations.may_hold_command(arguments)))
            unnamed = connects or (fetches and (runs or (shell_tool and bool(_INLINE_CODE(text)))))
            if (named or unnamed) and not _names_a_resource(tool, arguments):
                finding = self._ssrf.inspect_arguments(arguments, shell_tool) if named else None
                if not finding and unnamed and self._effects:
                    finding = self._ssrf.inspect_connects(self._effects(call, arguments).activity.connects)
                findings += [finding] if finding else []
        if check_injection and (kind := self._scanner.takeover(texts, data, hits)):
            findings.append(self._takeover(kind))
        if not (dlp_hits := [hit - _FIRST_DLP_HINT for hit in hits if hit in self._dlp_hints]):
            arguments.secret_free = self._seeks_all_secrets
        elif check_dlp and (finding := self._leak(arguments, dlp_hits)):
            findings.append(finding)
        return findings

    def _find_scope(self, tool: ToolNames) -> tuple[bool, ...]:
        """Whether ssrf, injection and dlp look at this tool's arguments; whether it is a shell; and whether it
        has a program, or a destination, that the argument's name would not give away."""
        guards = self._settings.ssrf, self._settings.injection, self._settings.dlp
        known = self._tools[tool]
        connects = any(key == "connects" and steps != ("url",) for key, steps in known.fields)
        odd_scripts = any(key == "shell" and steps[0] not in SCRIPT_NAMES for key, steps in known.fields if steps)
        runs = known.runs_code or odd_scripts or known.has("powershell")
        return *(covers(guard, tool) for guard in guards), known.is_shell, runs, connects

    def _is_listed(self, tool: ToolNames, agent: str | None) -> bool:
        if self._tool_lists is None:
            return True
        for agents, tools in self._tool_lists:
            if (agents.match(agent) if agent else agents.everything) and tools.match_tool(tool):
                return True
        return not covers(self._settings.allowed_tools, tool)

    def _unlisted(self, tool: str, agent: str | None) -> Finding:
        whose = f" for agent `{agent}`" if agent else ""
        reason = f"`{tool}` is not an allowed tool{whose}; to permit it, add it to `allowed_tools`"
        return Finding(self._settings.allowed_tools.verdict, reason, guard="allowed_tools", severity="medium")

    def _takeover(self, kind: str) -> Finding:
        reason = f"the arguments hold {kind}; to exempt this tool, add it to `guards.injection.except_tools`"
        return Finding(self._settings.injection.verdict, reason, guard="injection", severity="high")

    def _leak(self, arguments: Arguments, hits: list[int]) -> Finding | None:
        malformed = arguments.value is None
        found = self._masker.found(arguments.texts if malformed else arguments.value, hits)
        if not found:
            return None
        verdict = self._settings.dlp.verdict
        if "credit_card" in found and verdict == "sanitize" and not malformed:
            sure = dlp_masker(self._settings.dlp.presets or DLP_PRESETS, sure=True)
            if sure.mask(arguments.value) != self._masker.mask(arguments.value):
                return Finding("pending_approval", _CARD_OR_ID, guard="dlp", severity="medium", masker=sure)
        masks = verdict in ("sanitize", "pending_approval")
        holder = (
            "the arguments are malformed, so they cannot be masked, and" if malformed and masks else "the arguments"
        )
        reason = (
            f"{holder} hold sensitive data ({', '.join(sorted(found))}); to send it as it is, "
            "add this tool to `guards.dlp.except_tools` or change `guards.dlp.presets`"
        )
        if malformed and masks:
            return Finding("deny", reason, guard="dlp", severity="high")
        return Finding(verdict, reason, guard="dlp", severity="high", masker=self._masker if masks else None)
