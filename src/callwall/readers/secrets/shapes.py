"""One way in which a secret is written, and the search for it."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from callwall.readers.scanning import byte_pattern

# In nested JSON and in URLs, a secret follows an escape with no gap.
_ESCAPE = r"\\[nrt]|%[0-9A-F]{2}"
WORD_START = rf"(?:^|[^A-Za-z0-9]|{_ESCAPE})"
WORD_END = r"(?:[^A-Za-z0-9]|$)"
# Digits on either side of a decimal point are part of a longer number.
NUMBER_START = rf"(?:^|[^A-Za-z0-9.]|(?:^|[^0-9])\.|{_ESCAPE})"
NUMBER_END = r"(?:[^A-Za-z0-9.]|\.?$|\.[^0-9])"
LOOK_BACK = 64


class Candidate(Struct, gc=False):
    """Text that has a secret's shape, with what stands around it."""

    text: bytes
    before: bytes
    after: bytes
    name: str  # of the argument


class SecretShape(Struct, frozen=True):
    """`pattern` is RE2 over bytes. Its one group, or else the whole match, is the secret."""

    preset: str
    pattern: str
    hint: str = ""  # a smaller pattern that occurs wherever this one does
    valid: Callable[[bytes], object] | None = None  # a checksum, or another test that a pattern cannot make
    parts: Callable[[bytes], Iterable[tuple[int, int]]] | None = None  # the secrets in a match that may hold several
    cue: str = ""  # words that must be in the argument's name or just before, for a shape that says too little
    harmless: Callable[[Candidate], object] | None = None  # a placeholder or an id, which only a rule masks
    doubtful: Callable[[Candidate], object] | None = None  # as likely something else, which a mask would corrupt
    on_request: bool = False  # too loose for a guard that is on by default

    def spans(self, data: bytes, name: str, *, quiet: bool, sure: bool) -> Iterator[tuple[int, int]]:
        for start, end in self._valid_matches(data):
            before = data[max(0, start - LOOK_BACK) : start]
            if self.cue and not byte_pattern(self.cue).search(b"%b %b" % (name.encode(errors="replace"), before)):
                continue
            candidate = Candidate(data[start:end], before, data[end : end + 2], name)
            if (quiet and self.harmless and self.harmless(candidate)) or (
                sure and self.doubtful and self.doubtful(candidate)
            ):
                continue
            yield start, end

    def _valid_matches(self, data: bytes) -> Iterator[tuple[int, int]]:
        pattern = byte_pattern(self.pattern)
        group, end = pattern.groups, 0
        # Each search starts where the secret ended, so one character can both end a secret and start the next.
        while match := pattern.search(data, end):
            start, end = match.span(group)
            if self.parts:
                yield from ((start + first, start + last) for first, last in self.parts(data[start:end]))
            elif not self.valid or self.valid(data[start:end]):
                yield start, end
