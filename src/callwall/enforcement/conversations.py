"""A conversation's prompts and results, which come again with every request: each is judged and logged once."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from callwall.enforcement.caller import CallerContext
from callwall.enforcement.commit.batch import Batch, Job, Stale
from callwall.enforcement.operations import DecideCall
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.provenance.record import Lesson, scope_of, teach
from callwall.ids import SECOND
from callwall.readers.json_text import write_json
from callwall.readers.regex import utf8
from callwall.store import Store

_KEPT = 3600 * SECOND  # far shorter than a run's record is, so nothing is remembered that the store has dropped
_MAX_BYTES, _ENTRY_BYTES = 64 * 1024 * 1024, 640
_NONCE, _TAG_BYTES = bytes(12), 16


def _substance(call: Call) -> tuple[tuple[Any, ...], bytes]:
    """With its arguments, what tells a prompt or a result from the others of its run."""
    content = call.text if call.stage == "prompt" else call.result
    head = call.stage, call.prompt_kind, call.server, call.tool, call.call_id, isinstance(content, str)
    return head, utf8(content) if isinstance(content, str) else write_json(content)


def identity_of(call: Call) -> str:
    """The same in every process."""
    head, content = _substance(call)
    digester = hashlib.sha256(ascii(head).encode())
    digester.update(content)
    digester.update(write_json(call.arguments))
    return f"judged:{digester.hexdigest()}"


class Judged:
    """What this process has already seen committed. It keeps a text only if it was changed."""

    def __init__(self) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._decisions: OrderedDict[bytes, tuple[Decision, int, int]] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()
        self._encrypt = AESGCM(AESGCM.generate_key(256)).encrypt

    def keys(self, whose: object, parts: Sequence[Call]) -> list[bytes]:
        """They tell parts apart as `identity_of` does, at many times its speed.

        They are AES-GCM's tags under a random key. Nobody can make two collide, so long as none leaves the process.
        """
        run, keys = self._encrypt(_NONCE, b"", write_json(whose)), []
        for part in parts:
            head, content = _substance(part)
            keys.append(run + self._encrypt(_NONCE, write_json((head, part.arguments)), content)[-_TAG_BYTES:])
        return keys

    def find(self, key: bytes, at: int) -> Decision | None:
        decision, _, until = self._decisions.get(key) or (None, 0, 0)
        return decision if until >= at else None

    def add(self, key: bytes, decision: Decision, at: int) -> None:
        changed = decision.masked or decision.verdict == "deny"
        size = _ENTRY_BYTES + (len(write_json(decision.result)) if changed else 0)
        kept = replace(decision, arguments=None, result=decision.result if changed else None)
        with self._lock:
            self._bytes += size - self._decisions.pop(key, (None, 0, 0))[1]
            self._decisions[key] = kept, size, at + _KEPT
            while self._bytes > _MAX_BYTES:
                self._bytes -= self._decisions.popitem(last=False)[1][1]


class Recalled:
    """A conversation's parts with the decisions that this process has for them. `new` are yet to be committed."""

    def __init__(self, judged: Judged, caller: CallerContext, parts: Sequence[Call], at: int) -> None:
        self._judged, self._parts, self._at = judged, parts, at
        first = parts[0] if parts else Call()
        if parts and not (first.run_id or first.conversation):
            raise ValueError("the parts of a conversation need a `run_id` or a `conversation`")
        context = first.context if first.context and caller.live.policy.reads_context else None
        whose = caller.key_id, caller.configuration.epoch, scope_of(first), first.agent, context
        self._keys = judged.keys(whose, parts)
        self._found = [judged.find(key, at) for key in self._keys]
        self._missing = [number for number, decision in enumerate(self._found) if decision is None]
        self.new = [(parts[number], identity_of(parts[number])) for number in self._missing]
        self.uncommitted: list[Decision] = []  # those on `new`

    def remember(self) -> None:
        """`uncommitted` have been committed."""
        for number, decision in zip(self._missing, self.uncommitted, strict=True):
            self._judged.add(self._keys[number], decision, self._at)
            self._found[number] = decision
        self._missing, self.new, self.uncommitted = [], [], []

    def changes(self) -> dict[int, Decision]:
        """The decisions that mask or deny, by position."""
        assert not self.new
        return {n: each for n, each in enumerate(self._found) if each and (each.masked or each.verdict == "deny")}

    def decisions(self) -> list[Decision]:
        changes = self.changes()
        return [
            changes.get(number) or replace(decision, result=part.text if part.stage == "prompt" else part.result)
            for number, (part, decision) in enumerate(zip(self._parts, self._found, strict=True))
            if decision
        ]


class AfterConversation:
    """A job that shares its commit with a conversation's new parts, and comes after them."""

    def __init__(
        self,
        recalled: Recalled,
        prepare: Callable[..., Job],
        store: Store,
        caller: CallerContext,
        subject: Any,
        at: int,
    ) -> None:
        self.caller, self._recalled = caller, recalled
        self._first, self._then = (
            DecideConversation(store, caller, recalled.new, at),
            prepare(store, caller, subject, at),
        )

    def apply(self, batch: Batch) -> Any:
        if isinstance(decisions := self._first.apply(batch), Stale):
            return decisions
        self._recalled.uncommitted = decisions
        return self._then.apply(batch)


class DecideConversation:
    """Parts of one conversation, in order. Those that the store has seen get their decision again, and no event."""

    def __init__(self, store: Store, caller: CallerContext, parts: Sequence[tuple[Call, str]], at: int) -> None:
        self.caller = caller
        self._parts = [(DecideCall(store, caller, call, at), identity) for call, identity in parts]

    def apply(self, batch: Batch) -> list[Decision] | Stale:
        if batch.chain.epoch != self.caller.configuration.epoch:
            return Stale()
        record, scope = batch.history.provenance, scope_of(self._parts[0][0].evaluation.call)
        state = record.state(scope)
        known = record.sources(scope, [identity for _, identity in self._parts])
        judged = set()
        for part, identity in self._parts:
            learning, decision = part.evaluation.learning, part.evaluation.decision
            assert learning
            # Under a new policy it may get another verdict, and the model be given what was withheld.
            outcome = f"{decision.verdict} {self.caller.live.policy.watcher.is_used}"
            if outcome not in known.get(identity, ()) and (identity, outcome) not in judged:
                judged.add((identity, outcome))
                # An agent also sends an error as the result of a call that its user refused.
                learning.approves, is_aside = None, part.evaluation.call.prompt_kind == "aside"
                learning.was_untrusted = bool(state and (state.untrusted or (is_aside and state.prompted)))
                part.apply(batch)
        teach(record, scope, Lesson(notes=judged), batch.at)
        return [part.evaluation.decision for part, _ in self._parts]
