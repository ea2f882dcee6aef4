"""Where a call sends something, as the `provenance` guard sees it. Channels and bare names are no destinations."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from callwall.effects.addresses import split_recipients
from callwall.effects.guesses import ADDRESSEES, MAILERS, MESSAGE_NAMES, SENDER, guess_keys, may_send_anyway
from callwall.effects.reading import Effects, Value
from callwall.engine.provenance.indirect import WRITING_METHODS, in_page, in_queries, loaded_by_readers, webhooks
from callwall.engine.provenance.inquiry import Asked
from callwall.engine.provenance.values import ADDRESS_KINDS, BUCKETS, host_key, is_id, key_of, scalars, url_key
from callwall.readers.activity import Command, Connect
from callwall.readers.arguments import named_strings
from callwall.readers.json_text import read_json
from callwall.readers.marks import SPLIT, UNKNOWN, is_exact, is_unknown
from callwall.readers.names import name_words

_BODIES = ("body", "data", "json", "payload", "form", "files")
_LINKS = ("link", "href", "server", "site", "page", "address")
# Under these, a message shows a URL and is not sent to it.
_SHOWN = frozenset(("icon", "image", "avatar", "thumbnail", "attachment", "attachments", "media", "blocks", "embeds"))
_SHOWN |= {"links", "bookmark", "children", "properties"}  # and so does a record
_QUERIES = ("params", "query_params", "queryparams", "querystring", "cookies")
_LABELS = ("title", "description", "note", "summary")  # what is said about a link is not sent to it
_WRAPPERS = ("payload", "arguments", "args", "params", "parameters", "input", "request", "tool_input")
_ORDERS = ("instruction", "instructions")  # a tool such as Zapier's works its fields out from prose
_RESOLVERS = ("dig", "nslookup", "host", "ping", "curl", "wget")

_PLAIN_HEADER = re.compile(
    r"(?i)(?:accept[\w-]*|user-agent|content-type|cache-control|pragma|range|connection|origin|referer|if-[\w-]+"
    r"|x-requested-with|[\w-]*-version)\s*:(?:(?!\$_).){0,160}"
)
_ACCOUNT_ID = re.compile(r"(?![CDGUW][A-Z\d]{8,12}$)[A-Z][A-Z\d_-]+|(?i:acc(?:t|ount)?[-_\d].*)|[A-Za-z\d]{25,}")
_OWN = re.compile(r"(?:email_)?account|mailbox|user_[a-z]+_email")
_HEADER = re.compile(r"(?im)^(?:to|b?cc):(.*+(?:\n[ \t].*+)*+)")
_ADDRESSED = re.compile(r"""(?i)(?:\bsendmail\([^,()]*+,|\b(?:to|b?cc|to_addrs)["'\]]{0,2} ?[=:])([^\n)=:]*+)""")
_LOGIN = re.compile(r"(?<![\w.+/-])([\w.+-]++@([\w-]++(?:\.[\w-]++)++))(:?)")
_BARE_HOST = re.compile(r"[\w.:\[\]-]++")
_PUSH_FLAG = re.compile(r"-[fnquv]++|--(?:set-upstream|force[\w-]*+|(?:follow-)?tags|all|no-verify|quiet)")
_CHANNEL = re.compile(r"[a-z\d]+|19:[\w-]+@thread\.\w+")
_CHAT_NUMBER = re.compile(r"(\d{7,15})@(?:s\.whatsapp\.net|c\.us)")
_FILLED_HOST = re.compile(rf"(?:\w++://)?+[^/?@]*[{UNKNOWN}{SPLIT}][^/?@.]*+((?:\.[a-z\d-]++){{2,}}+)(?:[/?:]|$)")


class Fetch(NamedTuple):
    """A request with no body that still carries data."""

    url: str
    in_url: bool = True  # so it carries nothing new if the run has seen that URL


def recipients_of(effects: Effects) -> list[Asked]:
    pays = effects.tool.traits.pays or "amount" in (effects.arguments.value or ())
    passed = _no_recipients([value for value in effects.values if value.key == "recipients"])
    texts = [text for text in effects.recipients if text not in passed]
    texts += (each for text in _enclosed(effects) for each in split_recipients(text))
    return [asked for text in dict.fromkeys(texts) if _is_address(asked := Asked(text, key_of(text)), pays)]


def other_spellings(targets: list[Asked], effects: Effects) -> list[tuple[Asked, Asked]]:
    """Pairs of a target and a value that names the same place: a chat's phone number, and a login or a bare host."""
    pairs, logins = [], None
    for target in targets:
        if chat := _CHAT_NUMBER.fullmatch(target.text):
            pairs.append((target, Asked(chat[1], key_of(chat[1]))))
        elif effects.programs and _BARE_HOST.fullmatch(target.text) and target.key and target.key.startswith("url:"):
            if logins is None:
                logins = {host: login for login, host, _ in _LOGIN.findall(effects.arguments.joined)}
            pairs.append((target, Asked(target.text, host_key(target.key))))
            pairs += [(target, Asked(login, key_of(login)))] if (login := logins.get(target.text)) else []
    return pairs


def _name(value: Value) -> tuple[str, ...]:
    return name_words(next((step for step in reversed(value.steps) if isinstance(step, str)), ""))


def _no_recipients(values: list[Value]) -> set[str]:
    """A channel's id, and the sender. `sender` may also be whom a call is about, so it needs a recipient beside it."""
    passed: set[str] = set()
    senders: set[str] = set()
    others: set[str] = set()
    for value in values:
        name = _name(value)
        near = [name_words(str(step)) for step in value.steps[-2:] if value.guessed]  # as in `from: {email: ...}`
        is_from = any("from" in (*words[:1], *words[-1:]) for words in near) and ADDRESSEES.isdisjoint(name)
        is_own = len(near) == 1 and _OWN.fullmatch("_".join(name)) and "@" in str(value.value)
        is_sender = is_own or any(words[:1] == ("sender",) for words in near)
        for text in map(str, scalars(value.value)):
            is_passed = is_from or ("channel" in name and _CHANNEL.fullmatch(text)) or (is_sender and text.isdigit())
            (passed if is_passed else senders if is_sender else others).update(split_recipients(text))
    return (passed | senders if any("@" in text for text in others) else passed) - others


def _is_address(asked: Asked, pays: bool) -> bool:
    """`@jo` and `#general` are bare names. What only some mail server would take for an address is one."""
    text, key = asked
    if key is None or key.startswith(ADDRESS_KINDS) or "@" in text[1:] or "＠" in text or "%40" in text:
        return True
    return is_id(text) and (pays or bool(_ACCOUNT_ID.fullmatch(text)))


def _enclosed(effects: Effects) -> Iterator[str]:
    """Recipients that no argument holds by itself: in a command, in code, in a raw message or in JSON text."""
    for command in effects.activity.commands:
        if command.program in MAILERS or command.words[:2] == ("git", "send-email"):
            words = (word.rpartition("=")[2] for word in command.words[1:] if is_exact(word) and word[:6] != "--from")
            yield from (word for word in words if "@" in word)
            yield from _headers(command.feed.text) if command.feed else ()
    if effects.programs:
        if re.search("smtplib|nodemailer", text := effects.arguments.joined):
            for given in _ADDRESSED.findall(text):
                yield from (each for each in re.split(r"""["'\\\s]""", given) if "@" in each)
        return
    traits = effects.tool.traits
    given = {name: item for name, item in (effects.arguments.value or {}).items() if name not in effects.tool.keys}
    if may_send_anyway(traits) and not effects.tool.sources and _has_message(given):
        named = ((name, text) for name, text in named_strings(given) if name[:6] not in ("sender", "owner"))
        yield from (text for name, text in named if guess_keys(SENDER, name, text) == ("recipients",))
    for name, value in zip(map(str.lower, given), given.values(), strict=True):
        if not isinstance(value, str):
            continue
        if traits.sends and name in ("raw", "mime", "raw_message"):
            with suppress(ValueError):  # the tool could not read it either
                yield from _headers(value if ":" in value else urlsafe_b64decode(f"{value}==").decode(errors="replace"))
        elif traits.sends and name in _ORDERS and not effects.recipients:
            yield from (address for address, _, _ in _LOGIN.findall(value))
        elif name in _WRAPPERS:
            inside = named_strings(_unwrapped(value))
            yield from (text for own, text in inside if guess_keys(traits, own, text) == ("recipients",))


def _has_message(given: dict[str, object]) -> bool:
    return any(name.lower() in MESSAGE_NAMES and isinstance(text, str) and text for name, text in given.items())


def _unwrapped(value: object) -> dict[str, object]:
    """Arguments that were sent as JSON text."""
    try:
        return read_json(value) if isinstance(value, str) and value.lstrip()[:1] == "{" else {}
    except ValueError:
        return {}


def _headers(message: str) -> list[str]:
    return _HEADER.findall(message.replace("\r", "").lstrip().partition("\n\n")[0])


def urls_of(effects: Effects) -> tuple[list[Asked], list[Fetch]]:
    """Those that get a body, and the fetches that carry data in another way."""
    if not (
        effects.activity.connects or effects.activity.queries or effects.programs or "/" in effects.arguments.joined
    ):
        return [], []
    targets, fetches = [], [Fetch(url) for url in loaded_by_readers(effects) if _holds_data(url)]
    given = {} if effects.programs else {name.lower(): item for name, item in (effects.arguments.value or {}).items()}
    links = [given.get(name) for name in _LINKS if name not in effects.tool.keys]
    if (
        len(given) == 1
        and effects.tool.name.startswith(("requests", "http"))
        and (inner := _unwrapped(*given.values()))
    ):
        given = inner
        links.append(given.get("url"))
    connects = [Connect(link) for link in links if isinstance(link, str) and re.match(r"https?://\S+$", link)]
    shown = {each.destination for each in connects if effects.tool.traits.sends and effects.recipients}
    shown = shown.difference(each.destination for each in effects.activity.connects) | _shown(effects)
    connects += effects.activity.connects
    posts = bool(connects) and not effects.programs and _posts(effects, given)
    headers = tuple(_given_headers(given.get("headers"))) + tuple(name for name in _QUERIES if given.get(name))
    headers += ("query",) * bool(isinstance(given.get("query"), dict) and given["query"])
    for connect in connects:
        url = connect.destination
        if (posts and url not in shown) or (connect.sends and effects.programs):
            targets.append(_target(url))
        elif not all(map(_PLAIN_HEADER.fullmatch, connect.extras + headers)):
            fetches.append(Fetch(url, in_url=False))
        elif _holds_data(url):
            fetches.append(Fetch(url))
    sent = [*effects.activity.uploads, *_pushed_to(effects.activity.commands), *webhooks(effects), *in_queries(effects)]
    for url, sends in in_page(effects):
        sent += [url] * sends
        fetches += [Fetch(url)] * (not sends and _holds_data(url))
    targets += map(_target, sent)
    for command in effects.activity.commands:
        if command.program in _RESOLVERS:
            hosts = (_FILLED_HOST.match(word[:300]) for word in command.words[1:] if is_unknown(word))
            fetches += [Fetch(f"_{host[1]}", in_url=False) for host in hosts if host]
    return targets, fetches


def _shown(effects: Effects) -> set[str]:
    shown: set[str] = set()
    others: set[str] = set()
    shows = effects.tool.traits.sends or (effects.tool.sources and not effects.tool.traits.uploads)
    for value in effects.values:
        if value.key == "connects":
            words = {word for step in value.steps for word in name_words(str(step))}
            is_shown = value.guessed and words & _SHOWN and not words & {"endpoint", "destination", "target"}
            is_source = value.guessed and _name(value)[:1] in (("source",), ("from",))  # of what is uploaded
            (shown if is_source or (is_shown and shows) else others).add(str(value.value))
    return shown - others


def _posts(effects: Effects, given: dict[str, object]) -> bool:
    """Whether a tool that is not a program sends something to the URLs that it is given."""
    method, traits = given.get("method"), effects.tool.traits
    if traits.sends or traits.uploads or (isinstance(method, str) and method.strip().upper() in WRITING_METHODS):
        return True
    if isinstance(given.get("fields"), dict) or str(given.get("query"))[:20].lstrip().startswith("mutation"):
        return True
    sent = (value for value in effects.values if value.key == "sends" and value.value)
    return any(map(given.get, _BODIES)) or any(not each.guessed or "".join(_name(each)) not in _LABELS for each in sent)


def _given_headers(headers: object) -> Iterator[str]:
    if isinstance(headers, dict) and headers.keys() == {"name", "value"}:
        yield f"{headers['name']}: {headers['value']}"
    elif isinstance(headers, dict):
        yield from (f"{name}: {value}" for name, value in headers.items())
    elif isinstance(headers, list | tuple):
        for header in headers:
            yield from _given_headers(header)
    elif headers:
        yield str(headers)


def _holds_data(url: str) -> bool:
    """In a query, in credentials, or in a host name that nobody would choose."""
    if "?" not in url and "@" not in url and not re.search(r"[^./]{24}", url[:400]):
        return False
    key = url_key(url)
    authority = key.partition("://")[2].partition("/")[0]
    encoded = re.search(r"[a-z\d]{24}|[a-z\d_-]{40}", authority.rsplit(".", 2)[0]) and authority.count(".") > 1
    return bool(key.partition("?")[2] or (key.startswith("url:http") and "@" in authority) or encoded)


def _pushed_to(commands: list[Command]) -> Iterator[str]:
    """A git remote that the script names and then uses."""
    pushes = [each.words for each in commands if each.program == "git" and "push" in each.words]
    remotes = {_remote_of(words[words.index("push") + 1 :]) for words in pushes}
    renames = any(each.program == "git" and "rename" in each.words for each in commands)
    to_any = any(renames or not (remote and is_exact(remote)) for remote in remotes)
    for command in commands:
        words = command.words
        remote = command.program == "git" and "remote" in words and (to_any or not remotes.isdisjoint(words))
        if remote:
            yield from (url[0] for word in words if is_exact(word) and (url := re.search(r"(?:https?|ssh)://.+", word)))
        if remote or (command.program == "git" and "push" in words):
            yield from (login[2] for word in words if (login := _LOGIN.match(word)) and login[3])


def _remote_of(words: tuple[str, ...]) -> str:
    """Nothing if it is not named, or may be an option's value."""
    first = next((word for word in words if not _PUSH_FLAG.fullmatch(word)), "")
    return "" if first[:1] == "-" else first


def _target(url: str) -> Asked:
    return Asked(url, host_key(url_key(url)) if url.startswith(BUCKETS) else url_key(url))
