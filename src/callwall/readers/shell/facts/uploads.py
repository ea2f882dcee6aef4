"""Where a command that the table marks with `uploads` sends its data."""

import re
from collections.abc import Iterator

from callwall.readers.languages import settled_address
from callwall.readers.marks import unglobbed
from callwall.readers.shell.facts.fetches import login_host
from callwall.readers.shell.programs.invocation import Invocation

_COPYING = frozenset(("cp", "copy", "copyto", "mv", "move", "moveto", "sync", "rsync"))
_HOST = r"(?:[\w-]++\.)++[\w-]++"
# The ways to write a host inside a word: a connection string, a login, `host:port` and a share.
_HOSTS = (
    rf"""(?:^|,)(?:host|endpoint)=["']?({_HOST})""",
    rf"^(?:sftp:)?[\w.-]++@({_HOST}):",
    rf"^({_HOST}):\d++$",
    rf"^(?://|\\\\)({_HOST})[/\\]",
)
_URL = r"""(?:^|^\w++:|(?:^|,)(?:url|endpoint)=["']?)(([a-z][a-z\d+]*+)://[^\s"']++)"""
_WHOLE_URLS = ("http", "https", "s3", "gs")  # of the others, only the host says whose it is


def upload_addresses(invocation: Invocation) -> list[str]:
    """Each is a URL, a bucket or a host. One that the script does not settle is left out."""
    if not invocation.matching(invocation.root.uploads):
        return []
    return list(dict.fromkeys(filter(None, map(settled_address, _addresses(invocation)))))


def _addresses(invocation: Invocation) -> Iterator[str]:
    action, traits, levels = invocation.action, invocation.root.traits, invocation.levels
    source = next((at + 1 for at, word in enumerate(action) if word in _COPYING), None)
    servers = [value for entry, options in levels for value in options.values(entry.server)]
    servers += action[:1] if "host_first" in traits else ()
    for word in servers if "images" not in traits else ():
        for each in re.sub(r"^(?:s3|sftp):(?!//)", "", word).split(","):
            yield from re.findall(rf"^{_HOST}(?=[:/]|$)", each)
    for entry, options in levels:
        yield from (entry.store_address.replace("*", name) for name in options.values(entry.store))
    words = [word for at, word in enumerate(action) if at != source]
    for word in words + servers if "images" in traits else ():
        yield from re.findall(rf"^({_HOST})(?::\d++)?/", word)
    content = {*invocation.options.values(invocation.program.sends)}
    words += [value for _, options in levels for _, value in options.given if value not in content]
    for word in map(unglobbed, words):
        for url, scheme in re.findall(_URL, word):
            if scheme != "file":
                yield url if scheme in _WHOLE_URLS else login_host(url.partition("://")[2].partition("/")[0])
        yield from (f"s3://{bucket}" for bucket in re.findall(r"^:s3(?:,[^:]*+)?:([\w.-]++)", word))
        yield from (host for spelling in _HOSTS for host in re.findall(spelling, word))
