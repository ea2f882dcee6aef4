"""What a stdio server writes to its standard error, line by line and with secrets masked."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import IO

from callwall.readers.secrets import mask_for_log
from callwall.readers.secrets.masking import REDACTED

_LONGEST_LINE = 64 * 1024
_SHORTEST_SECRET = 4


def pass_on(file: io.RawIOBase, environment: Mapping[str, str], tell: Callable[[str], object]) -> None:
    """Until the file ends. It goes on reading if nobody listens, or the server would stall."""
    masked = mask_for_log(dict(environment))
    secrets = [value for name, value in environment.items() if masked.get(name) != value]
    with io.TextIOWrapper(io.BufferedReader(file), "utf-8", "backslashreplace") as text:
        for line in masked_lines(_lines(text), secrets):
            with suppress(OSError):
                tell(line)


def masked_lines(lines: Iterable[str], secrets: list[str]) -> Iterator[str]:
    """`secrets` are masked wherever they stand: a server's complaint may quote one with no name."""
    parts = {part for secret in secrets for part in secret.splitlines() if len(part) >= _SHORTEST_SECRET}
    longest_first, in_key = sorted(parts, key=len, reverse=True), False
    for line in lines:
        # A line of a private key does not look like one by itself.
        if in_key and " " not in line.strip():
            yield REDACTED
            continue
        in_key = (
            line.rstrip().endswith(("PRIVATE KEY-----", "PRIVATE KEY BLOCK-----")) and "-----END" not in line
        ) or (in_key and ": " in line)
        for part in longest_first:
            line = line.replace(part, REDACTED)
        yield mask_for_log(line)


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if len(line) < _LONGEST_LINE or line.endswith("\n"):
            yield line.removesuffix("\n")
            continue
        yield f"{line.rpartition(' ')[0]} …[cut]"  # at a space, since half a secret would not be known for one
        while line and not line.endswith("\n"):
            line = text.readline(_LONGEST_LINE)
