"""The stdio transport's framing: one message a line. Bytes in, lines out, in linear time however they are cut."""

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
TOO_LARGE = "the message is over the limit of 64 MB"


class LineSplitter:
    """A line over the limit is discarded as it arrives, and reported once, as None."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes | None]:
        """The lines that `chunk` completes, stripped, without the blank ones."""
        lines: list[bytes | None] = []
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:  # many times quicker on long lines than `split`
            self._keep(chunk[start:end], lines)
            if line := b"".join(self._pieces).strip():
                lines.append(line)
            self._pieces, self._size, start = [], 0, end + 1
        if start < len(chunk):
            self._keep(chunk[start:], lines)
        return lines

    def finish(self) -> list[bytes | None]:
        """The last line, where the stream ends without a line break."""
        return self.feed(b"\n")

    def _keep(self, piece: bytes, lines: list[bytes | None]) -> None:
        if self._size > self._limit:
            return
        self._size += len(piece)
        if self._size > self._limit:
            self._pieces = []
            lines.append(None)
        else:
            self._pieces.append(piece)
