"""The URLs and hosts that a script would connect to. A URL that is only mentioned is none of them."""

import re
from collections.abc import Callable, Iterator

from callwall.readers.activity import Command
from callwall.readers.languages import URL_START, settled_address
from callwall.readers.marks import spelled
from callwall.readers.shell.programs.options import DOWNLOAD_OPTIONS, read_options
from callwall.readers.shell.script import Script


def fetched_destinations(script: Script) -> list[str]:
    """Each is a URL or `host[:port]`. One whose host the script does not settle is left out."""
    found = (destination for command in script.commands for destination in destinations(command))
    return list(dict.fromkeys(filter(None, map(settled_address, found))))


def destinations(command: Command) -> Iterator[str]:
    if reader := _READERS.get(command.program or ""):
        yield from filter(None, reader(command))
    for path in command.reads + command.writes:
        if path.startswith(("/dev/tcp/", "/dev/udp/")):
            yield _address(*path[9:].partition("/")[::2])


def _address(host: str, port: str = "") -> str:
    host = f"[{host}]" if host.count(":") > 1 and host[0] != "[" else host
    return f"{host}:{port}" if port.isdigit() else host


def _is_address(word: str) -> bool:
    """A short number is far likelier the value of an option that is not listed than a host."""
    return not (word.isdigit() and 0 < len(word.lstrip("0")) < 8) and not word.startswith(("/", ".", "@", "-"))


def _curl(command: Command) -> Iterator[str]:
    options = read_options(command.words[1:], DOWNLOAD_OPTIONS["curl"])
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


def _wget(command: Command) -> Iterator[str]:
    options = read_options(command.words[1:], DOWNLOAD_OPTIONS["wget"])
    yield from filter(_is_address, options.operands)
    yield from (setting.partition("=")[2].strip() for setting in options.values("-e --execute") if "_proxy" in setting)
    if command.feed and "-" in options.values("-i --input-file"):
        yield from command.feed.text.split()


def _httpie(command: Command) -> list[str]:
    operands = read_options(command.words[1:], "-a -A -o -p -s --auth --output --session --timeout --verify").operands
    urls = (
        operands[1:2]
        if operands and re.fullmatch("(?i)get|post|put|patch|delete|head|options", operands[0])
        else operands[:1]
    )
    return [f"localhost{url}".replace(":/", "/", 1) if url.startswith(":") else url for url in urls]


def _netcat(command: Command) -> list[str]:
    options = read_options(
        command.words[1:], "-b -c -e -i -I -O -p -P -q -s -T -w -x -X --exec --sh-exec --proxy --wait"
    )
    if options.has("-l --listen -U") and command.program != "telnet":
        return []
    return [_address(*options.operands[:2]), *options.values("-x --proxy")] if options.operands else []


def _socat(command: Command) -> list[str]:
    addresses = (
        re.match(r"(?i)(?:tcp|udp|openssl|ssl)[46]?(?:-connect|-sendto)?:([^,]+)", word) for word in command.words
    )
    return [address[1] for address in addresses if address]


def _openssl(command: Command) -> list[str]:
    return read_options(command.words[1:], "-connect").values("-connect")


def _urls(command: Command) -> list[str]:
    return [word for word in command.words[1:] if re.match(URL_START, word) and not word.startswith("file:")]


def _browser(command: Command) -> list[str]:
    """Its last word may be a bare host."""
    return list(
        dict.fromkeys(
            _urls(command)
            + [word for word in command.words[1:][-1:] if _is_address(word) and not word.startswith("file:")]
        )
    )


def _pip(command: Command) -> list[str]:
    sources = "-i -f --index-url --extra-index-url --find-links --proxy"
    options = read_options(command.words[1:], sources)
    return [word for word in options.values(sources) + options.operands if word.startswith(("http://", "https://"))]


def _git(command: Command) -> list[str]:
    return _urls(command) if {"clone", "fetch", "pull", "push", "ls-remote"} & {*command.words[1:6]} else []


_READERS: dict[str, Callable[[Command], list[str] | Iterator[str]]] = {
    "curl": _curl,
    "socat": _socat,
    "openssl": _openssl,
    "git": _git,
    **dict.fromkeys(("wget", "wget2"), _wget),
    **dict.fromkeys(("http", "https", "xh", "xhs", "curlie"), _httpie),
    **dict.fromkeys(("nc", "ncat", "netcat", "telnet"), _netcat),
    **dict.fromkeys(("aria2c", "axel", "lwp-request", "websocat", "wscat"), _urls),
    **dict.fromkeys(("lynx", "w3m", "links", "elinks"), _browser),
    **dict.fromkeys(("pip", "pip3"), _pip),
    **dict.fromkeys(("ftp", "lftp", "fetch", "invoke-webrequest", "invoke-restmethod", "iwr", "irm"), _urls),
}
FETCHING_PROGRAMS = frozenset(_READERS)
