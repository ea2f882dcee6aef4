"""What a prompt or a result teaches its run: which of its values it vouches for, and which it merely holds."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from callwall.effects.addresses import split_recipients
from callwall.effects.guesses import is_address_field
from callwall.effects.reading import Effects
from callwall.effects.tools import Tool
from callwall.engine.call import Call
from callwall.engine.matchers.values import UNREADABLE, descend, is_number
from callwall.engine.provenance.record import Lesson, RunState, bounded
from callwall.engine.provenance.stretches import likely_addresses
from callwall.engine.provenance.values import (
    MAX_LENGTH,
    address_keys,
    is_id,
    key_of,
    keys_in,
    scalars,
    spellings,
)
from callwall.policy.model import LANGUAGE_KEYS
from callwall.policy.value_paths import parse_path
from callwall.readers.regex import utf8
from callwall.readers.results import MAX_YAML, UNREAD, parts_of, read_data

_MOST_SEEN, _LONGEST_SEARCHED = 1000, 256 * 1024
_CONTAINERS = (dict, list, tuple)
_EMPTY = re.compile(r"\s*+(?:\[\]|\{\})?\s*+")
_WORD = re.compile(r"[^\W_]+")
# With any of these, what comes back is whatever a file, a page or a program holds, or what the agent has put together.
_RELAYING = (*LANGUAGE_KEYS, "sql", "reads", "searches", "filters", "connects", "handles")
# In `Name: value` lines that a tool joins by hand, an outsider's text can go on with lines that look like fields.
_PROSE_LINE = re.compile(r"(?m)^(?:Body|Content|Message|Text|Description|Comment):")
_FREE_FIELDS = ("description", "subject", "text", "metadata", "custom_fields", "customfields")  # in any shape
_NAME = r'(?:"[^"]*+"|[^"<>@,;]*+)'
_MAILBOX = rf"\s*+(?:{_NAME}\s*+<[^<>\s]++>|[^\s<>,;]++)\s*+"
_AROUND_MAILBOX = re.compile(r"""[\s<>(),;:"']""")
_MAILBOXES = re.compile(rf"{_MAILBOX}(?:[,;]{_MAILBOX})*+")


def prompt_lesson(call: Call, text: str, words: bool) -> Lesson:
    flags = RunState(prompted=True, untrusted=call.prompt_kind == "summary")
    if call.prompt_kind in ("user", "opening", "aside"):
        return Lesson(vouched=_addresses_first(text, words), flags=flags)
    return Lesson(seen=_seen(utf8(text)), flags=flags)


def result_flags(data: list[Any], texts: list[str], tool: Tool) -> RunState:
    given = _holds_anything([data, texts])
    return RunState(untrusted=given and tool.description.returns != "trusted", private=bool(tool.description.private))


def _holds_anything(value: Any) -> bool:
    if isinstance(value, _CONTAINERS):
        return any(map(_holds_anything, chain(value, value.values()) if isinstance(value, dict) else value))
    return not _EMPTY.fullmatch(value) if isinstance(value, str) else is_number(value)


def result_lesson(call: Call, result: Any, effects: Effects, words: bool, encoded: bytes = b"") -> Lesson:
    """`encoded` is the UTF-8 of a result that is one text, if the caller has that."""
    description, name = effects.tool.description, call.full_name
    data, texts = parts_of(result)
    flags = result_flags(data, texts, effects.tool)
    lesson = Lesson(sources=[f"tool:{each}" for each in {name, call.tool}], place=name, flags=flags)
    if description.returns == "trusted":
        lesson.vouched = _addresses_first(_readings(data, texts), words)
        return lesson
    if description.trusted:
        parts = [descend(parse_path(path).steps, _readings(data, texts)) for path in description.trusted]
        lesson.vouched = _addresses_first([[each for each in part if each is not UNREADABLE] for part in parts], words)
    elif description.returns is None and description.trusted is None and not _relays(effects):
        readings = _readings(data, list(map(_before_prose, texts)))
        keys = bounded(_field_keys(_address_fields(readings, _has_accounts(call.tool[-16:]))))
        lesson.vouched = _not_assembled(keys, effects.arguments.joined)
    # A fraction is no address, and is slow to print.
    texts += [str(each) for each in dict.fromkeys(scalars(data, keys=True)) if type(each) is not float]
    lesson.seen = _seen(encoded or utf8("\n".join(texts)))
    return lesson


def _addresses_first(value: Any, words: bool) -> list[str]:
    """So that the bound cuts off words before it cuts off an address."""
    return bounded(chain(keys_in(value, words=False), keys_in(value, words=True) if words else ()))


def _readings(data: list[Any], texts: list[str]) -> list[Any]:
    return data + [text if (read := read_data(text)) is None or read is UNREAD else read for text in texts]


def _before_prose(text: str) -> str:
    prose = text[:1].isupper() and _PROSE_LINE.search(text, 0, MAX_YAML)
    return text[: prose.start()] if prose and isinstance(read_data(text), dict) else text


def _seen(data: bytes) -> list[str]:
    text = likely_addresses(data, _MOST_SEEN)
    # In JSON text the first two stand between values, and in HTML the last stands in links.
    text = text.replace("\\n", "\n").replace('\\"', '"').replace("&amp;", "&")
    return bounded(address_keys(text[:_LONGEST_SEARCHED], bare_links=False), _MOST_SEEN)


def _not_assembled(keys: list[str], given: str) -> list[str]:
    """A tool that is given an address in pieces, or a number without its country, may hand it back whole."""
    if not keys or len(given) > MAX_LENGTH:
        return keys
    words, digits = set(_WORD.findall(given.lower())), re.sub(r"\D", "", given)
    return [
        key
        for key in keys
        if not (key.startswith("email:") and words.issuperset(_WORD.findall(key[6:])))
        and not (key.startswith("number:") and key[7:][-9:] in digits)
    ]


def _relays(effects: Effects) -> bool:
    tool = effects.tool
    named = bool(tool.traits.language or tool.traits.relays) or tool.has(*_RELAYING)
    return named or any(value.key in _RELAYING for value in effects.values)


@lru_cache(maxsize=1024)
def _has_accounts(name: str) -> bool:
    return bool(re.search(r"(?i)(?:account|payee|beneficiar(?:y|ie)|wallet)s?$", name))


def _address_fields(value: Any, accounts: bool) -> list[Any]:
    """With `accounts`, the value is an account or a list of them, so its `id` is an address too."""
    found: list[Any] = []
    role = cache(_role)  # rows repeat their names

    def visit(value: Any, is_field: bool, accounts: bool) -> None:
        if isinstance(value, dict):
            is_field |= value.get("name") in ("From", "To", "Cc")  # a mail header
            for name, item in value.items():
                own, is_free, holds_accounts = role(name, is_field, accounts)
                if own or (not is_free and isinstance(item, _CONTAINERS)):
                    visit(item, own, holds_accounts)
        elif isinstance(value, _CONTAINERS):
            for item in value:
                if is_field or type(item) is not str:
                    visit(item, is_field, accounts)
        elif is_field:
            found.append(value)

    visit(value, False, accounts)
    return found


def _role(name: str, in_field: bool, in_account: bool) -> tuple[bool, bool, bool]:
    """Whether what stands under the name is an address, is free text, and holds accounts."""
    lower = name.lower()
    own = is_address_field(name[-64:]) or (in_field and lower in ("address", "number", "value"))
    listed = in_account and name in ("data", "items", "results")
    return own or (in_account and lower in ("id", "number")), lower in _FREE_FIELDS, listed or _has_accounts(name[-16:])


def _field_keys(values: list[Any]) -> Iterator[str]:
    """Only a whole value counts, without its display name: anyone can put an address in their own name."""
    for value in values:
        dressed = isinstance(value, str) and "@" in value and len(value) <= MAX_LENGTH and _AROUND_MAILBOX.search(value)
        for each in split_recipients(value) if dressed and _MAILBOXES.fullmatch(value) else [value]:
            if (key := key_of(each)) and (key.startswith(("email:", "account:", "number:")) or is_id(str(each))):
                yield from spellings(str(each), key)
