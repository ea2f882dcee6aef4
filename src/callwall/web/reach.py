"""Which addresses a person may give for the server to connect to. `outbound.public` holds their names to it."""

from urllib.parse import urlsplit

from callwall.readers.hosts import read_destination
from callwall.readers.hosts.reach import non_public_reason


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        readable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and read_destination(text)
    except ValueError:
        return False
    return bool(readable) and text.isprintable() and " " not in text


def why_not_public(url: str) -> str | None:
    """Judged from its spelling alone."""
    destination = read_destination(url)
    return "parsers disagree on its host" if destination is None else non_public_reason(destination)
