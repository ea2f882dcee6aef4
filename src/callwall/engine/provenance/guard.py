"""The two checks that every policy makes against a run's record.

The `provenance` guard holds a call that sends to a place for which nobody vouches. And `dlp` denies one that would
save a result's mask over the real value.
"""

import re
from collections.abc import Callable
from functools import cached_property

from callwall.effects.addresses import EmailGlobs
from callwall.effects.guesses import MAILERS
from callwall.effects.reading import Effects
from callwall.engine.call import Call
from callwall.engine.provenance.inquiry import Asked, Inquiry, Origin
from callwall.engine.provenance.record import MAX_KEYS
from callwall.engine.provenance.values import ADDRESS_KINDS, host_key, key_of, url_key
from callwall.guards.finding import Finding
from callwall.policy.model import GuardSettings
from callwall.readers.activity import Command, Doubt
from callwall.readers.arguments import Arguments, named_strings
from callwall.readers.hosts import HostList, read_destination
from callwall.readers.marks import is_exact

_LOOPBACK = ("localhost", "*.localhost", "127.0.0.0/8", "::1", "0.0.0.0")
_WRITING_METHODS = ("POST", "PUT", "PATCH")
_BODIES = ("body", "data", "json", "payload", "form", "files")
_MASK = re.compile(r"\[(?:REDACTED|redacted:\w{1,40})\]")
_WORD = re.compile(r"[^\W\d_][^\W_]*")
_SECRET_WORD = re.compile(r"(?i)pass|pwd|secret|token|key|credential")
_OVERWRITES = Finding(
    "deny",
    "the call would save a mask in place of a real value: callwall masked that value in an earlier result. "
    "Change only the parts around it, and leave the masked value as it is stored",
    guard="dlp",
    severity="high",
)


class ProvenanceGuard:
    def __init__(self, settings: GuardSettings) -> None:
        self._settings = settings

    @cached_property
    def _emails(self) -> EmailGlobs:
        return EmailGlobs(entry for entry in self._settings.provenance.allow if "@" in entry)

    @cached_property
    def _hosts(self) -> HostList:
        own = [entry for entry in self._settings.provenance.allow if "@" not in entry]
        return HostList([*own, *self._settings.ssrf.allow, *_LOOPBACK])

    def watch(self, call: Call, arguments: Arguments, effects: Effects) -> list[Asked]:
        """Puts the guard's questions, and gives the values that they are about."""
        recipients = [Asked(text, key_of(text)) for text in effects.recipients]
        targets = [asked for asked in recipients if _is_address(asked)]
        targets += [asked for command in effects.activity.commands for asked in _mailed_by(command)]
        fetches, posts = [], _posts(effects, arguments)
        for connect in effects.activity.connects:
            url = connect.destination
            if connect.sends or posts:
                targets.append(Asked(url, url_key(url)))
            elif ("?" in url or "@" in url) and _carries_data(key := url_key(url)):
                fetches += [Asked(url, key), Asked(url, host_key(key))]
        doubt = effects.doubt_on("recipients")
        if len(targets) + len(fetches) > MAX_KEYS:
            doubt = Doubt(f"the call is over the limit of {MAX_KEYS:,} destinations", "split it into several")
            targets, fetches = [], []
        if not (targets or fetches or doubt):
            return []
        inquiry = arguments.read(Inquiry)
        inquiry.ask("sends", targets, call.context)
        inquiry.ask("fetches", fetches, call.context)

        def inspect() -> Finding | None:
            if not (inquiry.answers.prompted and inquiry.answers.untrusted):
                return None
            strangers = [origin for origin in inquiry.origins("sends") if not origin.trusted]
            fetched = inquiry.origins("fetches")
            for url, host in zip(fetched[::2], fetched[1::2], strict=True):
                if not (url.sources or host.trusted):
                    strangers.append(Origin(host.asked if host.asked.key else url.asked, ()))
            strangers = list({each.asked.key: each for each in strangers if not self._allows(each.asked)}.values())
            if strangers:
                return self._finding(inquiry.name(strangers), "a recipient or URL is from no trusted source")
            return self._finding(str(doubt), "a recipient cannot be read") if doubt else None

        inquiry.guards.append(inspect)
        return targets + fetches

    def _allows(self, asked: Asked) -> bool:
        if asked.key and asked.key.startswith(("url:", "host:")):
            place = read_destination(asked.text)
            is_bare = place and place.address is None and "." not in place.host  # an alias, or a container's name
            return bool(is_bare or self._hosts.fact(asked.text))
        return bool(self._emails.fact(asked.text))

    def _finding(self, why: str, unquoted: str) -> Finding:
        ending = ". The run has read untrusted content; to exempt a destination, add it to `guards.provenance.allow`"
        verdict = self._settings.provenance.verdict
        return Finding(verdict, why + ending, guard="provenance", severity="high", public_reason=unquoted + ending)


def _is_address(asked: Asked) -> bool:
    """`@jo` and `#general` are bare names. What only some mail server would take for an address is one."""
    return asked.key is None or asked.key.startswith(ADDRESS_KINDS) or "@" in asked.text[1:] or "＠" in asked.text


def _mailed_by(command: Command) -> list[Asked]:
    words = filter(is_exact, command.words[1:]) if command.program in MAILERS else ()
    return [Asked(word, key) for word in words if (key := key_of(word)) and key.startswith("email:")]


def _posts(effects: Effects, arguments: Arguments) -> bool:
    """Whether a tool that is not a program sends something to the URLs that it is given."""
    if effects.programs:
        return False
    given = {name.lower(): value for name, value in (arguments.value or {}).items()}
    method = given.get("method")
    writes = isinstance(method, str) and method.strip().upper() in _WRITING_METHODS
    return writes or effects.tool.traits.sends or any(map(given.get, _BODIES))


def _carries_data(key: str) -> bool:
    """A query, or credentials."""
    return bool(key.partition("?")[2]) or (
        key.startswith("url:http") and "@" in key.partition("://")[2].partition("/")[0]
    )


def mask_keys(value: object) -> set[str]:
    """Each mask by the word before it on its line, or else by the name that it stands under."""
    leads = set()
    for name, text in named_strings(value):
        if _MASK.fullmatch(text.strip()):
            leads.add(name[-64:])
        else:
            leads.update(piece[-64:].rpartition("\n")[2] for piece in _MASK.split(text)[:-1])
    return {f"mask:{''.join(_WORD.findall(lead)[-1:]).lower()}" for lead in leads}


def watch_masks(arguments: Arguments, effects: Callable[[], Effects]) -> bool:
    """Source code may well hold the word, so a mask counts where a result had one, or under a secret's name."""
    keys = sorted(mask_keys(arguments.value))
    if not keys or not (effects().saves_or_runs or effects().tool.traits.stores):
        return False
    if any(_MASK.fullmatch(text.strip()) for text in arguments.texts):
        keys.append("mask:")
    inquiry = arguments.read(Inquiry)
    inquiry.ask("masks", [Asked("", key) for key in keys[:MAX_KEYS]])
    secret = any(map(_SECRET_WORD.search, keys))

    def inspect() -> Finding | None:
        known = inquiry.answers.masked and (secret or any(origin.sources for origin in inquiry.origins("masks")))
        return _OVERWRITES if known else None

    inquiry.guards.append(inspect)
    return True
