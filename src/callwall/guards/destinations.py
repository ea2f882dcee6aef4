"""Which texts of a call are destinations: whole URLs, arguments named as one, and what a shell command fetches."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain, repeat
from typing import Any, Literal

from callwall.readers.arguments import Arguments
from callwall.readers.hosts.destinations import BLANKS, lazy_pattern
from callwall.readers.names import name_words
from callwall.readers.regex import utf8
from callwall.readers.scanning import byte_pattern
from callwall.readers.shell import read_script

# What an argument's name says of its value. A `link` is a destination only if it is a URL, spaces or not.
Role = Literal["host", "url", "link", "command", "text"]

_HOST_WORDS = ("host", "hostname")
_URL_WORDS = ("url", "uri", "endpoint")
_COMMAND_WORDS = ("command", "commandline", "cmd", "cmdline", "script", "argv", "bash", "shell", "curl")
_LINK_WORDS = ("link", "href", "src", "source", "target", "address", "webhook", "callback", "location")
_SHELL_INPUT_WORDS = ("input", "code", "args", "arguments", "text", "chars", "line")
_URL_START = r"(?:[A-Za-z][\w+.:\t\n\r-]*:[\t\n\r]*[/\\]|(?i:https?|wss?|ftp):)"
# Browsers drop tabs and newlines from a URL, and do not send what follows `#`.
_ONE_PIECE = r"[^ #]*+(?:(?<=\S)#|\Z)"
_BETWEEN_URLS = r"[\s,;](?=[a-z]{2,9}://)"
# git fetches only from a URL, and is too common to be a sign by itself.
# A test holds this to the program table, which a call that fetches nothing need not load.
FETCHING_PROGRAMS = (
    "aria2c axel curl curlie elinks fetch ftp http https invoke-restmethod invoke-webrequest irm iwr lftp links "
    "lwp-request lynx nc ncat netcat openssl pip socat telnet w3m websocat wget wget2 wscat xh xhs"
)
_PROGRAMS = FETCHING_PROGRAMS.replace(" ", "|") + r"|pip[\d.]+"
# A fetching program or a URL, or the quoting, expansion or piping that could put one together.
_MAY_FETCH = rf"""(?i)\b(?:{_PROGRAMS})\b|://|/dev/(?:tcp|udp)|[\w:/]['"\\]+[\w:/\n]|\w[{{$]|\}}\w|\$'|\|\s*\w*sh\b"""


def _name_hint(*words: str) -> str:
    return rf"(?i:{'|'.join(words)})[sS]?[^A-Za-z\x00]*(?:[\x00:]|$)"


# A call has no destination unless the first occurs, or the second does in a shell tool or with a command's name.
HINTS = (
    rf'(?:^|\x00)[\x01- ]*{_URL_START}|"[A-Za-z][\w+.:-]*:\\?/|'
    + _name_hint(*_HOST_WORDS, *_URL_WORDS, "host.name", "end.point"),
    _MAY_FETCH,
)
_COMMAND_NAME = _name_hint(*_COMMAND_WORDS, "command.line", "cmd.line")


def may_hold_command(arguments: Arguments) -> bool:
    names = arguments.texts if arguments.value is None else chain.from_iterable(arguments.objects)
    return byte_pattern(_COMMAND_NAME).search(utf8("\0".join(names))) is not None


def _role(shell_tool: bool, name: str) -> Role:
    words = name_words(name) or ("",)
    last, last_two = words[-1].removesuffix("s"), "".join(words[-2:]).removesuffix("s")
    if last in _COMMAND_WORDS or last_two in _COMMAND_WORDS or (shell_tool and words[-1] in _SHELL_INPUT_WORDS):
        return "command"
    if last in _HOST_WORDS or last_two.endswith("hostname") or last == "dbhost":
        return "host"
    if last in _URL_WORDS or last.endswith("url") or last_two.endswith("endpoint"):
        return "url"
    return "link" if last in _LINK_WORDS else "text"


_ROLES = [lru_cache(maxsize=4096)(partial(_role, shell_tool)) for shell_tool in (False, True)]


def destinations_in(arguments: Arguments, shell_tool: bool) -> list[tuple[str, Role]]:
    """Each with the role of the argument that it stands in."""
    found: list[tuple[str, Role]] = []
    value = arguments.value
    pending: list[tuple[str, Any]] = _members(value) if value is not None else [*_salvaged(arguments.texts)]
    role_of = _ROLES[shell_tool]
    for name, item in pending:
        if isinstance(item, str):
            role = role_of(name[-64:])
            if role == "command":
                found += _fetched(item, arguments)
            if ":" in item or role == "host" or role == "url":
                for text in _written_in(item.strip(BLANKS), role):
                    found.append((text, role))
        elif (kind := type(item)) is int:
            if (role := role_of(name[-64:])) in ("host", "url") and 0 < item < 1 << 32:
                found.append((str(item), role))
        elif kind is float or kind is bool:
            continue
        elif isinstance(item, dict):
            pending += _members(item)
        elif isinstance(item, (list, tuple)):
            pending += zip(repeat(name), item)
            if role_of(name[-64:]) == "command" and all(isinstance(word, str) for word in item):
                found += _fetched(tuple(item), arguments)
    return found


def _members(fields: dict[str, Any]) -> list[tuple[str, Any]]:
    members = [*fields.items()]
    if "args" in fields and isinstance(fields["args"], list) and isinstance(program := fields.get("command"), str):
        members.append(("command", [program, *fields["args"]]))
    return members


def _written_in(text: str, role: Role) -> list[str]:
    if lazy_pattern(_URL_START).match(text):
        if text.count("://") > 1 and (role in ("host", "url") or " " not in text.replace(", ", ",")):
            return [url.rstrip(",; \t\r\n") for url in lazy_pattern(_BETWEEN_URLS).split(text)]
        return [text] if role in ("host", "url", "link") or lazy_pattern(_ONE_PIECE).match(text) else []
    if role not in ("host", "url"):
        return []
    # Several hosts, or one with words around it, as in `GET http://10.0.0.1/`.
    words = text.replace(",", " ").replace(";", " ").split()
    return (
        [text, *(word for word in words if "." in word or ":" in word or word == "localhost")] if words[1:] else [text]
    )


def _fetched(source: str | tuple[str, ...], arguments: Arguments) -> list[tuple[str, Role]]:
    text = source if isinstance(source, str) else " ".join(source)
    if not byte_pattern(_MAY_FETCH).search(utf8(text)):
        return []
    from callwall.readers.shell.facts.fetches import fetched_destinations

    script = arguments.read(read_script, source)
    found: list[tuple[str, Role]] = [(destination, "host") for destination in fetched_destinations(script)]
    if script.unknown:  # any URL in it may be fetched
        found += [(url, "link") for url in re.findall(r"""\b[a-z]{2,9}://[^\s'"`;|&)<>\\]+""", text)]
    return found


def _salvaged(texts: list[str]) -> Iterator[tuple[str, str]]:
    """The strings of malformed JSON, each under the key before it; text that is no JSON at all is one string."""
    for text in texts:
        yield "", text
        name = ""
        for string, colon in re.findall(r'"((?:[^"\\]++|\\.?)*+)"?(\s*+:)?', text, re.DOTALL):
            if colon:
                name = string
            else:
                yield name, re.sub(r'\\(["/\\])', r"\1", string)
