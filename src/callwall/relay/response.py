"""The response stage: a reply goes to the client as fast as its calls can be ruled on."""

import asyncio
import gzip
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

from aiohttp import ClientError

from callwall.enforcement.client import Outcome, Wait
from callwall.enforcement.client.keys import KeyClient
from callwall.ids import new_id
from callwall.relay.continuation import Continuation, Round
from callwall.relay.conversation import Conversation
from callwall.relay.dialect import Dialect
from callwall.relay.errors import held
from callwall.relay.fields import Json, Uninspectable
from callwall.relay.judging import Judge
from callwall.relay.reply import Reply, StreamedReply
from callwall.relay.spend.bill import Bill
from callwall.relay.streams.forms import open_reply
from callwall.relay.writer import ResponseWriter
from callwall.shared_state import held_responses as kept

Source = Callable[[], Awaitable[bytes]]  # gives b"" at the end

GoOn = Callable[[Round[Any]], Awaitable[bool]]  # asks the model again, and says whether it is answering

_MAX_LEADING_SPACE = 1024 * 1024
_SECONDS_FOR_TRAILING_BYTES = 5
_REPLAY_CHUNK = 64 * 1024


@dataclass
class RelayedResponse:
    _firewall: KeyClient
    _judge: Judge
    _writer: ResponseWriter
    _dialect: Dialect
    _conversation: Conversation
    _request_digest: Callable[[], str]
    _bill: Bill  # settled once the provider has said all, before the client can know that
    _hide_usage: bool
    _go_on: GoOn | None
    _earlier: Continuation[Any] | None  # the rounds before this one
    _transcript: kept.Transcript = field(default_factory=kept.Transcript)
    _kept_id: str | None = None
    _has_ended: bool = False
    _queued: list[Awaitable[Any]] = field(default_factory=list)
    _cut_off: bool = False  # the next round goes on in this one's place
    reply: Reply | None = None

    async def replay(self, earlier: kept.HeldReply) -> None:
        body = BytesIO(whole := await asyncio.to_thread(gzip.decompress, earlier.packed))

        async def source() -> bytes:
            await asyncio.sleep(0)  # other requests go on while a long reply is read
            return body.read(_REPLAY_CHUNK)

        self._kept_id, self._hide_usage = earlier.id, earlier.hide_usage
        self._writer.headers = [(b"content-type", earlier.content_type.encode())]
        await self.run(source, lambda: body.tell() == len(whole))

    async def run(self, source: Source, exhausted: Callable[[], bool]) -> None:
        """`exhausted` says that `source` has no more, which spares a last, empty write."""
        chunk = await _start_of(source)
        reply = self.reply = open_reply(self._dialect, chunk, hide_usage=self._hide_usage, lines=self._writer.in_lines)
        reply.reader.is_kept = self._conversation.is_kept
        # An approval is used once, so the calls of a held reply go together or not at all.
        # Nor is it known before its end whether the model is to be asked again, or has used a provider-run tool.
        hosts = any(tool.provider_run for tool in self._judge.offered)
        reply.patient = self._kept_id is not None or self._go_on is not None or hosts
        if self._earlier:
            reply.follow(self._earlier, self._writer.has_content)
        if isinstance(reply, StreamedReply):
            self._writer.stream = reply
        while True:
            reply.feed(chunk)
            self._transcript.add(chunk)
            self._writer.hold(reply.held + self._transcript.held)
            last = not chunk or exhausted()
            if last:
                reply.close()
                if reply.reader.past:
                    reply.reader.irregular |= await self._judge.mask_past(reply.reader.past)
            ready = await self._drain(reply, source)
            if self._cut_off:
                return None
            if reply.ended:
                await self._conversation.learn(reply.reader)
                self._note_end(reply)
                while self._queued:
                    await self._queued.pop()
            if last:
                return await self._writer.write(ready, last=True)
            await (self._writer.write(ready) if ready else self._writer.keep_alive())
            if reply.streamed:
                self._transcript.compact()
            chunk = await _next_chunk(reply, source)

    async def _drain(self, reply: Reply, source: Source) -> bytes:
        """Sends what it must before each ruling, and returns the rest."""
        ready: list[bytes] = []
        try:
            while (passed := reply.advance()) or reply.due:
                ready.append(passed)
                if not reply.due:
                    if not self._writer.begun and not reply.ended:
                        await self._flush(ready)
                    continue
                if reply.calls():
                    await self._flush(ready)
                    if not await self._rule(reply, source):
                        continue
                    if self._cut_off:
                        break
                ready.append(reply.release())
        except Exception:
            await self._flush(ready)
            raise
        return b"".join(ready)

    async def _flush(self, ready: list[bytes]) -> None:
        if data := b"".join(ready):
            ready.clear()
            await self._writer.write(data)

    async def _rule(self, reply: Reply, source: Source) -> bool:
        """False if the ruling is put off until the reply has ended. Raises Problem if it is still held then."""
        firewall = self._firewall
        await self._conversation.learn(reply.reader)
        if reply.ended:
            self._note_end(reply)
        if self._writer.abandoned:
            return True  # nothing is delivered, so no approval or limit is used
        may_postpone = isinstance(reply, StreamedReply) and not reply.ended

        async def attempt() -> list[Outcome]:
            waiting = await self._judge.judge_calls(reply.calls())
            if waiting and not may_postpone:
                await self._keep(reply, source, waiting[0])
            return waiting

        wait = Wait(0 if may_postpone else None, 0, self._writer.while_held)
        if waiting := await firewall.until_reviewed(attempt, wait):
            if may_postpone and isinstance(reply, StreamedReply):
                reply.postpone()
                return False
            raise held(waiting[0])
        if not reply.streamed and (
            masked := sum(call.masked is not None and not call.notice for call in reply.calls())
        ):
            self._writer.headers.append((b"x-callwall-masked", b"%d" % masked))
        if self._kept_id:
            await asyncio.to_thread(kept.erase_reply, firewall.store, self._kept_id)
        passing = [call for call in reply.calls() if not call.notice]
        if not passing and self._go_on and (packed := self._transcript.packed()):
            self._cut_off = await self._go_on(reply.as_round(gzip.decompress(packed)))
        elif passing and self._earlier and self._judge.remarks:
            # The model's work goes on, and its history should say what was denied. A final answer is left alone.
            passing[0].remark = "\n\n".join(filter(None, [*self._earlier.notices, passing[0].remark]))
        if not self._cut_off and (self._kept_id or len(passing) < len(reply.calls())):
            await self._owe(*reply.reader.unanswered())
        return True

    async def _owe(self, turn: str, results: list[Json]) -> None:
        if turn:
            await asyncio.to_thread(kept.keep_results, self._firewall.store, self._firewall.key_id, turn, results)

    def _note_end(self, reply: Reply) -> None:
        """Queued together, the bill and the turn share a commit: that of the reply's calls, if it has any."""
        if not self._has_ended:
            first_turn = self._earlier.first_turn if self._earlier else ""
            queued = self._bill.settle(reply), self._conversation.keep(reply.reader, first_turn)
            self._has_ended, self._queued = True, [each for each in queued if each]

    async def _keep(self, reply: Reply, source: Source, outcome: Outcome) -> None:
        await self._read_to_end(reply, source)
        self._kept_id = reply_id = self._kept_id or new_id("reply")
        content_type = dict(self._writer.headers).get(b"content-type", b"application/json").decode(errors="replace")
        firewall, approval_id = self._firewall, outcome.approval_id or ""

        def keep() -> None:
            # A reply that is too large to keep is asked for again; the approval holds if the model repeats the call.
            if packed := self._transcript.packed():
                whole = kept.HeldReply(reply_id, content_type, packed, self._hide_usage)
                kept.keep_reply(firewall.store, whole, firewall.key_id, self._request_digest(), approval_id)

        await asyncio.to_thread(keep)
        # The client may go on with the conversation instead of repeating its request.
        await self._owe(*reply.reader.unanswered(reply.calls()))

    async def _read_to_end(self, reply: Reply, source: Source) -> None:
        """What follows a stream's last event belongs to the reply too."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_TRAILING_BYTES):
                while chunk := await _next_chunk(reply, source):
                    reply.feed(chunk)
                    self._transcript.add(chunk)


async def _next_chunk(reply: Reply, source: Source) -> bytes:
    try:
        return await source()
    except ClientError:
        if reply.ended:
            return b""
        raise


async def _start_of(source: Source) -> bytes:
    """Up to the first byte that is not white space, which some gateways send while the model thinks."""
    start = bytearray()
    while chunk := await source():
        if not chunk.isspace():
            return bytes(start) + chunk
        start += chunk
        if len(start) > _MAX_LEADING_SPACE:
            raise Uninspectable("it is nothing but white space")
    return bytes(start)
