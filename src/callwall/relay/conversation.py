"""One request's conversation: whose provenance it is, its prompts and results, and what the provider keeps of it.

Provenance belongs to the run. Where the agent names none, it belongs to the conversation, which is known by all that it
held up to its first result. Until there is one, it is known by its opening, which others may share.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Sequence
from typing import Any

from callwall.enforcement.client.keys import KeyClient, Recalled, identity_of
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.ids import new_id
from callwall.policy.model import PromptKind
from callwall.relay.apis.histories import HISTORIES, Part
from callwall.relay.dialect import Dialect, Offered, Reader
from callwall.relay.errors import blocked
from callwall.relay.fields import Json, parse_request
from callwall.relay.ownership import Ownership
from callwall.relay.transcript import Transcript
from callwall.shared_state import held_responses as kept

_UNIQUE_ID = 16  # characters; local servers number their calls from 0
_COMMIT_SECONDS = 0.05  # by then, what another worker has queued is committed


class Conversation:
    """It sets `caller.conversation`, which the reply's calls need."""

    def __init__(self, firewall: KeyClient, caller: Call, dialect: Dialect) -> None:
        self._firewall, self._caller, self._dialect = firewall, caller, dialect
        self._history, self.body = HISTORIES[type(dialect)], b""
        self.is_kept = False  # by the provider
        self.maker: Ownership | None = None  # of the reply, if that is new and made with a shared key
        self._turn: kept.Turn | None = None
        self._opening: PromptKind = "opening"
        self._is_unseen = False  # the provider keeps a history that this run or conversation has not seen
        self._hosts_unseen = False  # provider-run tools may have been used, and the history would not say
        self._is_shared = False  # it is known by its opening alone
        self._asks = False  # even before a result, a call's verdict may depend on where its values came from
        self._needs_own = False  # and it has prompts that others with the same opening have not
        self._hosted: list[Part] = []
        self._changes: dict[int, Decision] = {}
        self._unapplied: tuple[Transcript, Recalled] | None = None

    async def follow(self, turn_id: str, *, may_be_new: bool = False, adopt_run: bool = False) -> str:
        """Takes up a history that the provider keeps. Returns the id under which the provider has the whole of it."""
        firewall, caller = self._firewall, self._caller
        turn = await firewall.read_async(kept.find_turn, firewall.store, firewall.key_id, turn_id)
        if turn is None:
            await asyncio.sleep(_COMMIT_SECONDS)
            await firewall.write_unhurried(lambda _: None)  # ends after those before it, however slow the store is
            turn = await firewall.read_async(kept.find_turn, firewall.store, firewall.key_id, turn_id)
        if turn is None and may_be_new:
            return turn_id
        if turn and adopt_run:
            caller.run_id = caller.run_id or turn.run_id
        self._turn, self._opening = turn, "user"
        self._is_unseen = turn is None or turn.run_id != caller.run_id
        caller.conversation = None if caller.run_id else (turn and turn.conversation) or _digest([turn_id])
        return (turn and turn.continued_as) or turn_id

    def read(self, request: Json, offered: Sequence[Offered]) -> Recalled:
        """Its prompts and results. Once the new ones are decided, `apply` the decisions."""
        caller, self.is_kept = self._caller, self._dialect.keeps_history(request)
        if caller.run_id and not offered and self._opening == "opening":
            self._opening = "aside"
        if not (caller.run_id or self._history.keeps_hosted):
            self._hosts_unseen = any(tool.provider_run for tool in offered)
        transcript = self._transcript(request)
        if not (caller.run_id or caller.conversation):
            # The provider's history is not sent again, so its record must be its own from the start.
            is_first = transcript.opened is None and self.is_kept
            self._name(transcript, new_id("conversation") if is_first else None)
            if self._is_shared and not self._asks and not self.is_kept:
                caller.conversation = None  # nothing is untrusted yet, so the reply's calls need no record
        self._unapplied = transcript, self._firewall.recall_conversation(transcript.calls)
        return self._unapplied[1]

    def _transcript(self, request: Json) -> Transcript:
        transcript = Transcript(self._caller, self._history, self._opening)
        transcript.expect(self._turn.calls if self._turn else {})
        transcript.read([Part("unread")] * self._is_unseen)
        transcript.read(self._history.parts(request))
        if self._hosts_unseen and transcript.opened is not None:
            transcript.read([Part("unread", transcript.last_message)])
        return transcript

    def _name(self, transcript: Transcript, name: str | None = None, *, by_all: bool = False) -> None:
        calls, parts = transcript.calls, transcript.parts
        result = next((number for number, call in enumerate(calls) if call.stage == "result"), None)
        summary = next((number for number, call in enumerate(calls) if call.prompt_kind == "summary"), -1)
        if result is not None:
            # A system message may change from turn to turn, so it counts only where nothing else is sure to differ.
            is_unique = len(parts[result].call_id) >= _UNIQUE_ID
            telling = [calls[n] for n in range(result + 1) if not (is_unique and parts[n].role == "system")]
        else:
            telling = calls if by_all else calls[: max(transcript.opened or len(calls), summary + 1)]
        self._is_shared = result is None and name is None
        self._asks = summary >= 0 or self._firewall.policy.watcher.words
        self._needs_own = self._is_shared and self._asks and len(telling) < len(calls)
        who = ascii((self._caller.agent, self._caller.context))
        self._caller.conversation = name = name or _digest([who, *map(identity_of, telling)])
        for call in calls:
            call.conversation = name

    def apply(self) -> bool:
        """Masks and withholds in the request that was read, and says if it changed. Raises Problem."""
        if self._unapplied is None:
            return False
        (transcript, recalled), self._unapplied = self._unapplied, None
        for number, decision in recalled.changes().items():
            part = transcript.parts[number]
            # A denied prompt stays in the agent's history, where it must not block every later request.
            is_current = part.role == "system" or part.message == transcript.last_message
            if decision.verdict == "deny" and transcript.calls[number].stage == "prompt" and is_current:
                raise blocked(decision.reason)
            if part.home is not None:
                self._changes[number] = decision
        transcript.rewrite(self._changes)
        return bool(self._changes)

    def apply_again(self, request: Json) -> None:
        if self._changes:
            self._transcript(request).rewrite(self._changes)

    async def learn(self, reader: Reader[Any]) -> None:
        """What must be on record before the reply's calls are judged: that provider-run tools have given results."""
        known = {(part.call_id, part.name) for part in self._hosted}
        new = [Part("hosted", call_id=one[0], name=one[1]) for one in reader.hosted if one not in known]
        if not (new or (self._needs_own and reader.calls)):
            return
        self._hosted += new
        if self._is_shared:
            transcript = self._transcript(await parse_request(self.body))
            transcript.read(new)
            self._name(transcript, by_all=True)
        else:
            transcript = Transcript(self._caller, self._history, self._opening)
            transcript.read(new)
        await self._firewall.decide_conversation(transcript.calls)

    def keep(self, reader: Reader[Any], first_turn: str) -> Awaitable[Any] | None:
        """Queues what the next request needs, if the provider keeps this reply. Wait for what is returned."""
        if not reader.turn:
            return None
        caller, firewall = self._caller, self._firewall
        calls = {str(call.id): (call.name, call.arguments) for call in reader.calls}
        # A response that is still at work is fetched by its own id, and a stream is known by its first.
        names = {reader.turn, first_turn or reader.turn, reader.turn if reader.usage_final else reader.id}
        turn = kept.Turn(caller.run_id, caller.conversation, calls, reader.turn if first_turn else "")
        if self.maker:
            self.maker.claim_response(reader)
        written = firewall.write_unhurried(kept.turn_writer(firewall.store, firewall.key_id, names, turn))
        return asyncio.shield(written) if calls or first_turn else None


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()
