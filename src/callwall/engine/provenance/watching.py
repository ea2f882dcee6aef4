"""Which calls have anything to do with their run's record. Most have not, and that is quick to tell."""

import re
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import TYPE_CHECKING

from callwall.effects.guesses import MAILERS, PLACE_NAMES, name_leads
from callwall.effects.tools import Tool, Tools
from callwall.engine.call import Call
from callwall.guards.cascade import covers
from callwall.guards.destinations import HINTS
from callwall.policy.globs import ToolNames
from callwall.policy.model import LANGUAGE_KEYS, Document
from callwall.readers.arguments import Arguments
from callwall.readers.regex import regex_finder, utf8

if TYPE_CHECKING:
    from callwall.effects.reading import Effects
    from callwall.engine.provenance.guard import ProvenanceGuard
    from callwall.engine.provenance.inquiry import Inquiry

_BARE_URL = re.compile(r"https?://(?:[\w-]{1,23}+[.:])*+[\w-]{1,23}+(?:/[^?@]*+)?+")
_SQL_LINK = r"(?i)dblink|open(?:rowset|datasource)|\battach\b|\b(?:function|server|subscription)[\s\"`/]"
_SHORT = 4096  # so little text can be searched under the lock, and so only in a run that has a record


@cache
def _may_fetch() -> Callable[[str], bool]:
    from callwall.readers.shell.programs.table import uploaders

    programs = "scp|rsync|sftp|ssh|autossh|mosh|dig|nslookup|ping|send-email|smtplib|nodemailer"
    libraries = r"(?i:socket|sockopen|connect|ftp|telnet|paramiko|dgram)|@[\w.-]+:"
    uploading = rf"(?i)\b(?:{'|'.join(uploaders())})\b[\s\S]*(?:\w\.\w|:s3)"
    return regex_finder([HINTS[-1], rf"(?i)\b(?:{'|'.join(MAILERS)}|{programs})\b", libraries, uploading, _SQL_LINK])


@cache
def _may_link() -> Callable[[str], bool]:
    return regex_finder([_SQL_LINK])


@cache
def _holds_address() -> Callable[[str], bool]:
    return regex_finder([r"\w(?:@|%40)[\w-]+\.[\w.-]*[A-Za-z]", r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3}|\+\d[\d ().-]{8}"])


def _is_bare_fetch(tool: Tool, arguments: Arguments) -> bool:
    """Its one argument is a URL with no query, credentials or long host name."""
    texts = arguments.texts
    if len(texts) != 2 or texts[0] != "url" or not _BARE_URL.fullmatch(texts[1]):
        return False
    return not (tool.traits.sends or tool.traits.uploads or tool.acts or tool.has("recipients", "sends"))


class Watcher:
    def __init__(self, document: Document, tools: Tools, effects: "Callable[[Call, Arguments], Effects]") -> None:
        self._settings, self._tools, self._effects = document.guards, tools, effects
        conditions = [each for rule in document.rules if rule.enabled for each in rule.conditions]
        described = (document.tools or {}).values()
        self.words = any(each.op == "from" for each in conditions)  # whether more than addresses are asked about
        self._trusts_more = self.words or any(each.returns == "trusted" or each.trusted for each in described)
        self._rules_ask = any(each.on_provenance for each in conditions)
        self.is_used = self._settings.provenance.enabled or self._rules_ask
        self._about = lru_cache(4096)(self._find_about)

    def reads_values(self, call: Call) -> bool:
        """False in the run of an MCP session that nobody named: no prompt reaches it, so the guard never acts there."""
        return self._rules_ask or not call.run_made_up or bool(call.conversation)

    @cached_property
    def _guard(self) -> "ProvenanceGuard":
        from callwall.engine.provenance.guard import ProvenanceGuard

        return ProvenanceGuard(self._settings)

    def _find_about(self, names: ToolNames) -> tuple[Tool, bool, bool, bool]:
        """The tool, and whether the guard covers it, it runs programs, and it is described with a destination."""
        tool = self._tools[names]
        runs = bool(tool.traits.language) or tool.has(*LANGUAGE_KEYS[:-1])
        return tool, covers(self._settings.provenance, names), runs, tool.has("recipients", "connects")

    def watch_masks(self, call: Call, arguments: Arguments) -> "Inquiry | None":
        text = arguments.joined
        if "[REDACTED]" not in text and "[redacted:" not in text:
            return None
        from callwall.engine.provenance.guard import watch_masks
        from callwall.engine.provenance.inquiry import Inquiry

        return arguments.read(Inquiry) if watch_masks(arguments, lambda: self._effects(call, arguments)) else None

    def watch(self, call: Call, arguments: Arguments) -> "Inquiry | None":
        """For a call in a run or a conversation. What a call that is not watched holds is learned with its result."""
        tool, guarded, runs, described = self._about(call.names)
        text, traits, asked = arguments.joined, tool.traits, []
        spelled = not tool.acts and ("@" in text or "://" in text)
        spelled |= (traits.evaluates and "//" in text) or (not runs and "://" in text and tool.has("sql"))
        spelled |= not runs and "://" in text and any(name.endswith(PLACE_NAMES) for name in arguments.value or ())
        # A short message is read only once its run turns out to have a record.
        later = guarded and traits.sends and not tool.acts and len(text) <= _SHORT
        if guarded and not later and not _is_bare_fetch(tool, arguments):
            lead = name_leads(traits)
            leads = {lead(name[-64:]) for fields in arguments.objects for name in fields}
            spelled |= ("query" in leads or tool.has("sql")) and _may_link()(text)
            if described or spelled or "out" in leads or ((runs or "program" in leads) and _may_fetch()(text)):
                asked = self._guard.watch(call, arguments, self._effects(call, arguments))
        # An address that is handed to a tool may come back from it, in a field that is trusted.
        may_hold = "@" in text or (not tool.acts and len(text) <= _SHORT)
        if not (asked or later or self._trusts_more or (may_hold and _holds_address()(text))):
            return None
        from callwall.engine.provenance.inquiry import Inquiry
        from callwall.engine.provenance.record import MAX_KEYS, bounded
        from callwall.engine.provenance.stretches import likely_addresses
        from callwall.engine.provenance.values import keys_in

        inquiry = arguments.read(Inquiry)
        if later:
            inquiry.put_off = lambda: self._guard.watch(call, arguments, self._effects(call, arguments))
        if len(text) <= _SHORT:
            inquiry.written = lambda: bounded(keys_in(arguments.value or text, words=self.words, loose=True))
        else:
            searched = arguments.value or text
            if not self._trusts_more:
                searched = likely_addresses(utf8(text.replace("\0", "\n")), MAX_KEYS)
            found = keys_in(searched, words=self.words, loose=True)
            keys = bounded(chain((key for _, key in asked if key), found))
            inquiry.written = lambda: keys
        return inquiry
