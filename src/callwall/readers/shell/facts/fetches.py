"""The URLs and hosts that a script would connect to. A URL that is only mentioned is none of them."""

import re
from collections.abc import Callable, Iterable, Iterator

from callwall.readers.activity import Command
from callwall.readers.languages import URL_START, settled_address
from callwall.readers.marks import spelled
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.script import Script

METHODS = frozenset(("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"))


def fetched_destinations(script: Script) -> list[str]:
    """Each is a URL or `host[:port]`. One whose host the script does not settle is left out."""
    found = [destination for invocation in script.invocations for destination in destinations(invocation)]
    found += [destination for command in script.commands for destination in sockets(command)]
    return list(dict.fromkeys(filter(None, map(settled_address, found))))


def destinations(invocation: Invocation) -> list[str]:
    reader = FETCHERS.get(invocation.root.reader)
    return list(filter(None, reader(invocation))) if reader else []


def sockets(command: Command) -> list[str]:
    paths = (path for path in command.reads + command.writes if path.startswith(("/dev/tcp/", "/dev/udp/")))
    return [_address(*path[9:].partition("/")[::2]) for path in paths]


def _address(host: str, port: str = "") -> str:
    host = f"[{host}]" if host.count(":") > 1 and host[0] != "[" else host
    return f"{host}:{port}" if port.isdigit() else host


def _is_address(word: str) -> bool:
    """A short number is far likelier the value of an option that is not listed than a host."""
    return not (word.isdigit() and 0 < len(word.lstrip("0")) < 8) and not word.startswith(("/", ".", "@", "-"))


def _curl(curl: Invocation) -> Iterator[str]:
    command, options = curl.command, curl.options
    if not options.has("--unix-socket"):
        for url in filter(_is_address, options.operands + options.values("--url")):
            yield from _curl_globs(url) if not options.has("-g --globoff") else [url]
    yield from options.values("-x --proxy --preproxy --socks4 --socks4a --socks5 --socks5-hostname --doh-url")
    for setting in options.values("--resolve"):
        _, port, addresses = [*spelled(setting).split(":", 2), "", ""][:3]
        yield from (_address(address, port) for address in addresses.split(","))
    for setting in options.values("--connect-to"):
        yield spelled(setting).split(":", 2)[-1].rstrip(":") if not setting.endswith("::") else ""
    if command.feed and "-" in options.values("-K --config"):
        yield from re.findall(r"""(?m)^\W{0,9}url\W{1,9}([^\s"]+)""", command.feed.text)


def _curl_globs(url: str) -> list[str]:
    """curl itself expands `{a,b}` and `[1-9]`; a range is read as its first value."""
    urls = [re.sub(r"[\[\ud808](\w{1,20})-\w{1,20}(?::\d{1,9})?\]", r"\1", url)]
    while len(urls) < 64 and (choice := re.search(r"\{([^{}]*)\}", urls[0][:300])):
        first = urls.pop(0)
        urls += [first[: choice.start()] + text + first[choice.end() :] for text in choice[1].split(",")]
    return urls


def _wget(wget: Invocation) -> Iterator[str]:
    command, options = wget.command, wget.options
    yield from filter(_is_address, options.operands)
    yield from (setting.partition("=")[2].strip() for setting in options.values("-e --execute") if "_proxy" in setting)
    if command.feed and "-" in options.values("-i --input-file"):
        yield from command.feed.text.split()


def _httpie(httpie: Invocation) -> list[str]:
    operands = httpie.action
    urls = operands[1:2] if "".join(operands[:1]).upper() in METHODS else operands[:1]
    return [f"localhost{url}".replace(":/", "/", 1) if url.startswith(":") else url for url in urls]


def _netcat(netcat: Invocation) -> list[str]:
    options = netcat.options
    if options.has("-l --listen -U") and netcat.command.program != "telnet":
        return []
    return [_address(*options.operands[:2]), *options.values("-x --proxy")] if options.operands else []


def _socat(socat: Invocation) -> list[str]:
    addresses = (
        re.match(r"(?i)(?:tcp|udp|openssl|ssl)[46]?(?:-connect|-sendto)?:([^,]+)", word) for word in socat.arguments
    )
    return [address[1] for address in addresses if address]


def _urls(invocation: Invocation) -> list[str]:
    return [word for word in invocation.arguments if re.match(URL_START, word) and not word.startswith("file:")]


def _browser(browser: Invocation) -> list[str]:
    """Its last word may be a bare host."""
    bare = [word for word in browser.arguments[-1:] if _is_address(word) and not word.startswith("file:")]
    return list(dict.fromkeys(_urls(browser) + bare))


def _ftp(ftp: Invocation) -> list[str]:
    # The host may be empty, since a search that failed after many options would start again at each.
    opened = [host for host in re.findall(r"\bopen (?:-\w \S++ )*+([^\s;]*+)", session_of(ftp)) if host]
    return [login_host(word) for word in ftp.options.operands[:1] + opened if _is_address(word)] + _urls(ftp)


def session_of(client: Invocation) -> str:
    """The commands that a client for file transfer is given."""
    feed = client.command.feed
    given = client.options.values("-c -e") if client.root.reader == "ftp" else []
    return "\n".join([*given, feed.text if feed else ""])


def login_host(word: str) -> str:
    """Of `user@host:path`."""
    return word if "://" in word else re.sub(r"^[^/@]*+@|(?<=[^:]):(?![^\]]*+\]).*", "", word[:1000])


def _pip(pip: Invocation) -> list[str]:
    words = pip.options.values(pip.program.values) + pip.action
    return [word for word in words if word.startswith(("http://", "https://"))]


def _git(git: Invocation) -> list[str]:
    return _urls(git) if "".join(git.action[:1]) in ("clone", "fetch", "pull", "push", "ls-remote") else []


FETCHERS: dict[str, Callable[[Invocation], Iterable[str]]] = {
    "browser": _browser,
    "curl": _curl,
    "ftp": _ftp,
    "git": _git,
    "httpie": _httpie,
    "netcat": _netcat,
    "openssl": lambda openssl: openssl.options.values("-connect"),
    "pip": _pip,
    "socat": _socat,
    "urls": _urls,
    "wget": _wget,
}
