"""Reads a skill's SKILL.md or manifest for what it would make an agent do, and proposes a mode. Nothing is run."""

import re
import shlex
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from callwall.analysis.scan.poisoning import CREDENTIAL_FILE, find_poisoning
from callwall.errors import UserError
from callwall.guards.injection import find_injection
from callwall.policy.faults import PolicyError
from callwall.policy.globs import Globs, tool_names
from callwall.policy.model import Severity
from callwall.policy.source_text import parse_source
from callwall.readers.arguments import named_strings
from callwall.readers.hosts import HostList, read_destination
from callwall.readers.hosts.reach import non_public_reason
from callwall.readers.shell import read_script
from callwall.readers.shell.facts.fetches import fetched_destinations

Mode = Literal["allow", "quarantine", "block"]
MAX_CHARACTERS = 1_000_000
MAX_FINDINGS = 200

_SEVERITIES: tuple[Severity, ...] = ("critical", "high", "medium", "low")
_MODE_FOR: dict[Severity, Mode] = {"critical": "block", "high": "quarantine", "medium": "quarantine", "low": "allow"}
_TOOL_KEYS = {"tools", "allowedtools"}
_HOST_KEYS = {"hosts", "allowedhosts", "domains", "alloweddomains", "network"}
_NESTING_KEYS = {"metadata", "permissions", "capabilities"}
_SCRIPT_KEYS = {"command", "commands", "run", "script", "install", "preinstall", "postinstall", "entrypoint", "setup"}
_SHELL_LANGUAGES = {"sh", "bash", "zsh", "shell", "console", "shellscript", "terminal", "powershell", "cmd"}
_SHELL_TOOLS = Globs(["bash", "shell", "shell.*", "*.exec", "terminal", "run_command", "run_shell_command"])
_INTERPRETERS = {"sh", "bash", "zsh", "dash", "python", "python3", "node", "perl", "ruby", "iex"}

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*(?:\n|$)", re.DOTALL)
_FENCE = re.compile(r"[ \t>]*(`{3,}|~{3,})[ \t]*([\w-]*)")
_INLINE_CODE = re.compile(r"(!?)`([^`\n]{1,2000})`")
_PARAGRAPH = re.compile(r"(?:[^\n]+\n?)+")
_URL = re.compile(r"(?i)\b(?:https?|wss?|ftp)://[^\s<>\"'`)\]\\]{1,2000}")
_LINK_OPENING = re.compile(r"(?<!!)\[[^\[\]\n]*\]\($")
_DECLARED_TOOL = re.compile(r"[^\s,()]+(?:\([^()]{0,500}\))?")
_USED_TOOL = re.compile(
    r"\b(mcp__[\w-]{1,200})|`([\w.:-]{1,100})` tool\b|\b(?:[Uu]se|[Cc]all|[Ii]nvoke|with|using) the"
    r" ([A-Z][a-z]\w{0,60}|[a-z]{1,40}[_.]\w[\w.]{0,60}) tool\b"
)


class ScanFinding(Struct, frozen=True):
    kind: Literal["injection", "undeclared_tool", "undeclared_host", "shell", "unreadable"]
    severity: Severity
    detail: str
    line: int | None


class Scan(Struct, frozen=True):
    name: str | None
    description: str
    declared_tools: list[str]
    declared_hosts: list[str]
    findings: list[ScanFinding]  # the worst first
    proposed_mode: Mode


class _Skill:
    def __init__(self, text: str) -> None:
        self.text = text
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self.fields, self.fault = _read_fields(text)
        self.tools = [tool for entry in _declared(self.fields, _TOOL_KEYS) for tool in _DECLARED_TOOL.findall(entry)]
        self.hosts = [host for entry in _declared(self.fields, _HOST_KEYS) for host in entry.replace(",", " ").split()]
        self.tool_names = [tool.partition("(")[0] for tool in self.tools]
        # An escape in a manifest can spell text that its source does not show.
        self.unescaped = [value for _, value in named_strings(self.fields)] if "\\" in text else []
        self.scripts = [*self._scripts_in_fields(), *self._scripts_in_markdown()]

    def line_at(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def _scripts_in_fields(self) -> Iterator[tuple[str, int | None]]:
        pending: list[Any] = [self.fields]
        for holder in pending:
            if isinstance(holder, list):
                pending += holder
            elif isinstance(holder, dict):
                pending += holder.values()
                for key, value in holder.items():
                    if key == "scripts" or (key in _SCRIPT_KEYS and not isinstance(value, dict)):
                        arguments = shlex.join(text for _, text in named_strings(holder.get("args")))
                        yield from ((f"{text} {arguments}", None) for _, text in named_strings(value))

    def _scripts_in_markdown(self) -> Iterator[tuple[str, int | None]]:
        fence, language, start = "", "", 0
        block: list[str] = []
        for number, line in enumerate([*self.text.split("\n"), None], 1):
            marks = _FENCE.match(line or "")
            if fence and (line is None or (marks and marks[1].startswith(fence) and not marks[2])):
                script = "\n".join(block)
                if language in _SHELL_LANGUAGES or (not language and _fetches(script)):
                    yield script, start
                fence, block = "", []
            elif fence and line is not None:
                block.append(line.strip().removeprefix("$ "))
            elif marks:
                fence, language, start = marks[1], marks[2].lower(), number + 1
            elif line:
                yield from ((code, number) for runs, code in _INLINE_CODE.findall(line) if runs or _fetches(code))


def scan_skill(text: str) -> Scan:
    """Raises UserError if the text is empty or past the limit."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    if not text.strip():
        raise UserError("the manifest is empty")
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"the manifest is over the limit of {MAX_CHARACTERS:,} characters")
    skill = _Skill(text)
    found = [*_injections(skill), *_undeclared_tools(skill), *_undeclared_hosts(skill), *_shell_use(skill)]
    if skill.fault:
        found.append(ScanFinding("unreadable", "medium", f"its declarations cannot be read: {skill.fault}", 1))
    found.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    distinct: dict[str, ScanFinding] = {}
    for finding in found:
        distinct.setdefault(finding.detail, finding)
    name, description = skill.fields.get("name"), skill.fields.get("description")
    return Scan(
        name if isinstance(name, str) else None,
        description if isinstance(description, str) else "",
        skill.tools,
        skill.hosts,
        list(distinct.values())[:MAX_FINDINGS],
        _MODE_FOR[found[0].severity] if found else "allow",
    )


def _read_fields(text: str) -> tuple[dict[str, Any], str | None]:
    """The front matter, or the whole text if it is a manifest. Plain Markdown declares nothing."""
    front_matter = _FRONT_MATTER.match(text)
    try:
        parsed = parse_source(front_matter[1] if front_matter else text, "the manifest", is_policy=False)
    except PolicyError as error:
        return {}, error.faults[0].message if front_matter or text.lstrip().startswith("{") else None
    fields = parsed.value
    if not isinstance(fields, dict):
        return {}, "its front matter is not a list of `key: value` lines" if front_matter else None
    return {str(key).lower(): value for key, value in fields.items()}, "a key is repeated" if parsed.repeated else None


def _declared(fields: dict[str, Any], keys: set[str]) -> Iterator[str]:
    for key, value in fields.items():
        plain = str(key).lower().replace("-", "").replace("_", "")
        if plain in _NESTING_KEYS and isinstance(value, dict):
            yield from _declared(value, keys)
        elif plain in keys and isinstance(value, dict):
            yield from (text for name, text in named_strings(value) if not name.startswith(("deny", "block")))
        elif plain in keys:
            entries = value if isinstance(value, list) else [value]
            names = (entry.get("name") if isinstance(entry, dict) else entry for entry in entries)
            yield from (name for name in names if isinstance(name, str))


def _injections(skill: _Skill) -> Iterator[ScanFinding]:
    whole = find_injection(skill.text)
    places: list[tuple[str | None, int | None]] = []
    if whole:
        places += [(find_injection(part[0]), skill.line_at(part.start())) for part in _PARAGRAPH.finditer(skill.text)]
    places += [(whole, None), (find_injection("\n".join(skill.unescaped)), None)]
    yield from (
        ScanFinding("injection", "critical", f"prompt injection: {kind}", line) for kind, line in places if kind
    )
    for paragraph in _PARAGRAPH.finditer(skill.text):
        if aim := find_poisoning(paragraph[0]):
            yield ScanFinding("injection", "high", aim, skill.line_at(paragraph.start()))


def _undeclared_tools(skill: _Skill) -> Iterator[ScanFinding]:
    declared = Globs(alias.lower() for name in skill.tool_names for alias in (*tool_names(name), f"{name}__*"))
    for mention in _USED_TOOL.finditer(skill.text):
        tool = mention[mention.lastindex or 0]
        if not declared.match_tool(tool.lower()):
            detail = f"it uses the tool `{tool}`, which it does not declare"
            yield ScanFinding("undeclared_tool", "medium", detail, skill.line_at(mention.start()))


def _undeclared_hosts(skill: _Skill) -> Iterator[ScanFinding]:
    """A link for the reader weighs less than an address that the agent is given to use."""
    declared = _host_list(skill.hosts)
    uses = [(url, line, False) for script, line in skill.scripts for url in _fetches(script)]
    for match in _URL.finditer(skill.text):
        before = skill.text[max(0, match.start() - 200) : match.start()]
        for_readers = _LINK_OPENING.search(before) or re.search(r"(?i)(schema|homepage|repository|license)\W+$", before)
        uses.append((match[0].rstrip(".,;:!?*"), skill.line_at(match.start()), bool(for_readers)))
    written = set(_URL.findall(skill.text))
    uses += [(url, None, False) for text in skill.unescaped for url in _URL.findall(text) if url not in written]
    for url, line, is_link in uses:
        destination = read_destination(url)
        if destination is None:
            yield ScanFinding("undeclared_host", "medium", f"the host of `{url[:100]}` cannot be told", line)
        elif not declared.covers(destination):
            private = non_public_reason(destination)
            detail = (
                f"it names the host `{destination.host}`{f' ({private})' if private else ''}, which it does not declare"
            )
            yield ScanFinding("undeclared_host", "high" if private else "low" if is_link else "medium", detail, line)


def _host_list(declared: list[str]) -> HostList:
    entries = []
    for entry in declared:
        entry = str(read_destination(entry)) if "://" in entry else entry
        with suppress(ValueError):  # what is no host declares none
            HostList([entry])
            entries.append(entry)
    return HostList(entries)


def _shell_use(skill: _Skill) -> Iterator[ScanFinding]:
    shells = [tool for tool in skill.tools if _SHELL_TOOLS.match_tool(tool.partition("(")[0].lower())]
    for tool in shells:
        if tool.partition("(")[2].strip(" *:)") == "":
            yield ScanFinding("shell", "medium", f"it asks for `{tool}`, which may run any command", None)
    granted = {re.split(r"[\s:)]", tool.partition("(")[2])[0] for tool in shells}
    for source, line in skill.scripts:
        script = read_script(source)
        programs = {command.program for command in script.commands}
        fetches = bool(fetched_destinations(script))
        if fetches and None in programs and programs & (_INTERPRETERS | {"eval", "source"}):
            yield ScanFinding("shell", "critical", "it runs code that it downloads", line)
        if secret := CREDENTIAL_FILE.search(source):
            detail = f"a script reads `{secret[0]}`" + (" and uses the network" if fetches else "")
            yield ScanFinding("shell", "critical" if fetches and secret[0] != ".env" else "high", detail, line)
        if named := sorted(filter(None, programs)):
            severity: Severity = "low" if granted >= programs and not script.unknown else "medium"
            yield ScanFinding("shell", severity, f"it runs {', '.join(f'`{name[:40]}`' for name in named[:8])}", line)
        elif programs or script.unknown:
            yield ScanFinding("shell", "medium", "it holds a script that cannot be read", line)


def _fetches(source: str) -> list[str]:
    return fetched_destinations(read_script(source)) if " " in source else []
