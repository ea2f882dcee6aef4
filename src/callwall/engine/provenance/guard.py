"""The two checks that every policy makes against a run's record.

The `provenance` guard holds a call that sends to a place for which nobody vouches. And `dlp` denies one that would
save a result's mask over the real value.
"""

import re
from collections.abc import Callable
from functools import cached_property

from callwall.effects.addresses import EmailGlobs
from callwall.effects.reading import Effects
from callwall.engine.call import Call
from callwall.engine.provenance.destinations import other_spellings, recipients_of, urls_of
from callwall.engine.provenance.inquiry import CONTEXT, Asked, Inquiry, Origin
from callwall.engine.provenance.record import MAX_KEYS, USER
from callwall.engine.provenance.values import BUCKETS, host_key, url_key
from callwall.guards.finding import APPROVAL_LASTS, Finding
from callwall.policy.model import GuardSettings
from callwall.readers.activity import Doubt
from callwall.readers.arguments import Arguments, named_strings
from callwall.readers.hosts import HostList, read_destination

_LOOPBACK = ("localhost", "*.localhost", "127.0.0.0/8", "::1", "0.0.0.0")
_VIEWERS = ("grep", "egrep", "fgrep", "rg", "cat", "echo", "head", "tail", "wc", "cd", "ls")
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
        targets, carrying = urls_of(effects)
        targets, fetches = recipients_of(effects) + targets, []
        for fetch in carrying:
            fetches += [Asked(fetch.url, key := url_key(fetch.url)), Asked(fetch.url, host_key(key))]
        doubt = effects.doubt_on("recipients")
        if len(targets) + len(fetches) > MAX_KEYS:
            doubt = Doubt(f"the call is over the limit of {MAX_KEYS:,} destinations", "split it into several")
            targets, fetches, carrying = [], [], []
        if not (targets or fetches or doubt):
            return []
        inquiry = arguments.read(Inquiry)
        inquiry.ask("sends", targets, call.context)
        inquiry.ask("fetches", fetches, call.context)
        if spellings := other_spellings(targets, effects):
            inquiry.ask("spellings", [other for _, other in spellings], call.context)

        def inspect() -> Finding | None:
            if not (inquiry.answers.prompted and inquiry.answers.untrusted):
                return None
            others = zip(spellings, inquiry.origins("spellings") if spellings else (), strict=True)
            known = {target for (target, _), other in others if _stands_in(other)}
            strangers = [each for each in inquiry.origins("sends") if not (each.trusted or each.asked in known)]
            fetched = inquiry.origins("fetches")
            for fetch, url, host in zip(carrying, fetched[::2], fetched[1::2], strict=True):
                if not ((url.sources and fetch.in_url) or host.trusted):
                    strangers.append(
                        Origin(host.asked if host.asked.key else url.asked, () if fetch.in_url else url.sources)
                    )
            strangers = list({each.asked.key: each for each in strangers if not self._allows(each.asked)}.values())
            if strangers:
                why = inquiry.name(strangers)
                if self._settings.provenance.verdict == "pending_approval":
                    why += APPROVAL_LASTS
                return self._finding(why, "a recipient or URL is from no trusted source")
            return self._finding(str(doubt), "a recipient cannot be read") if doubt else None

        inquiry.guards.append(inspect)
        return targets + fetches

    def _allows(self, asked: Asked) -> bool:
        if asked.key and asked.key.startswith(("url:", "host:")):
            place = read_destination(asked.text)
            is_bare = place and place.address is None and "." not in place.host  # an alias, or a container's name
            return bool((is_bare and not asked.text.startswith(BUCKETS)) or self._hosts.fact(asked.text))
        return asked.text in self._settings.provenance.allow or bool(self._emails.fact(asked.text))

    def _finding(self, why: str, unquoted: str) -> Finding:
        ending = ". The run has read untrusted content; to exempt a destination, add it to `guards.provenance.allow`"
        verdict = self._settings.provenance.verdict
        return Finding(verdict, why + ending, guard="provenance", severity="high", public_reason=unquoted + ending)


def _stands_in(other: Origin) -> bool:
    """A login reads as an e-mail address, and a result vouches for that of anyone who has written in."""
    is_login = "@" in other.asked.text
    return USER in other.sources or CONTEXT in other.sources if is_login else other.trusted


def mask_keys(value: object) -> set[str]:
    """Each mask by the word before it on its line, or else by the name that it stands under."""
    leads = set()
    for name, text in named_strings(value):
        if _MASK.fullmatch(text.strip()):
            leads.add(name[-64:])
        else:
            leads.update(piece[-64:].rpartition("\n")[2] for piece in _MASK.split(text)[:-1])
    return {f"mask:{''.join(_WORD.findall(lead)[-1:]).lower()}" for lead in leads}


def _only_looks(effects: Effects) -> bool:
    commands = effects.activity.commands
    looks = bool(commands) and all(command.program in _VIEWERS for command in commands)
    return looks and not effects.of("writes") and not effects.doubts


def watch_masks(arguments: Arguments, effects: Callable[[], Effects]) -> bool:
    """Source code may well hold the word, so a mask counts where a result had one, or under a secret's name."""
    keys = sorted(mask_keys(arguments.value))
    if not keys or not (effects().saves_or_runs or effects().tool.traits.stores) or _only_looks(effects()):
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
