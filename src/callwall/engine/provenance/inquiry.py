"""What a call asks of its run. The questions are put outside the lock, and the answers go into the call's event.

An answer is found by its question's name and the value's position, so the log repeats no value.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from callwall.engine.call import Call
from callwall.engine.provenance.record import USER, Lesson, Record, RunState, Scope, bounded, teach, vouches
from callwall.engine.provenance.values import keys_in, phrase_keys
from callwall.guards.finding import Finding
from callwall.readers.activity import shown
from callwall.readers.json_text import canonical_json

MOST_NAMED = 10
CONTEXT = "context"
_LONGEST_SHOWN = 254
_DIRECTORIES = ("cwd", "agent_cwd", "maybe_cwd", "root")  # the agent can choose them, so they vouch for nothing


class Answers(Struct, omit_defaults=True, gc=False):
    prompted: bool = False
    untrusted: bool = False
    private: bool = False
    masked: bool = False
    sources: dict[str, list[list[str]]] = {}


class Asked(NamedTuple):
    text: str
    key: str | None


class Origin(NamedTuple):
    asked: Asked
    sources: Sequence[str]

    @property
    def trusted(self) -> bool:
        return any(source == CONTEXT or vouches(source) for source in self.sources)

    def __str__(self) -> str:
        text, places = self.asked.text, dict(each.partition(":")[::2] for each in reversed(self.sources))
        plain = len(text) <= _LONGEST_SHOWN and text.isprintable()
        value = f"`{text}`" if plain else shown(text)
        if not text.isascii():
            value += " (which has characters outside ASCII)"
        if USER in places or CONTEXT in places:
            return f"{value} comes from {'the user' if USER in places else 'the context'}"
        if (place := places.get("seen", places.get("tool"))) is None:
            return f"{value} is in no prompt or trusted result; the user never gave it"
        where = f"the result of `{place}`" if place else "a message that the user did not write"
        return f"{value} first appeared in {where}; the user never gave it"


class Inquiry:
    """Until `recall` or `assume`, the answers are those of a run that has had no prompt or result."""

    def __init__(self) -> None:
        self.answers = Answers()
        self.guards: list[Callable[[], Finding | None]] = []
        self.written: Callable[[], Sequence[str]] = tuple  # the keys of what the agent put in the call
        self.put_off: Callable[[], object] | None = None  # asks what is not worth asking in a run with no record
        self.named: dict[str, list[Asked]] = {}  # by the reason that names them
        self.has_record = False  # without one, an approval has nowhere to vouch
        self.unanswered = False  # the recorded answers lack one that was needed
        self._questions: dict[str, Sequence[Asked]] = {}
        self._in_context: set[str] = set()
        self._open: dict[str, list[str]] = {}  # for a key, the people's answers that are awaited

    def ask(self, name: str, values: Sequence[Asked], context: Any = None) -> None:
        self._questions[name] = values
        if context and values:
            words = any(asked.key and asked.key.startswith("text:") for asked in values)
            given = [value for key, value in context.items() if key not in _DIRECTORIES]
            self._in_context.update(bounded(keys_in(given, words=words)))

    def origins(self, name: str) -> list[Origin]:
        values, answers = self._questions[name], self.answers.sources.get(name)
        if answers is None or len(answers) != len(values):
            self.unanswered |= bool(values)
            answers = [[]] * len(values)
        return [
            Origin(asked, [*sources, CONTEXT] if self._is_in_context(asked.key) else sources)
            for asked, sources in zip(values, answers, strict=True)
        ]

    def _is_in_context(self, key: str | None) -> bool:
        if not key or not self._in_context:
            return False
        return key in self._in_context or self._in_context.issuperset(phrase_keys(key) or [key])

    def name(self, origins: Sequence[Origin]) -> str:
        """Words for a reason. If a person approves a hold that has them, that vouches for these values."""
        text = ", and ".join(map(str, origins[:MOST_NAMED]))
        text += f", and so with {len(origins) - MOST_NAMED:,} more" * (len(origins) > MOST_NAMED)
        self.named[text] = [origin.asked for origin in origins[:MOST_NAMED]]
        return text

    def named_in(self, reason: str) -> list[str]:
        return [asked.key for text, values in self.named.items() if text in reason for asked in values if asked.key]

    def findings(self) -> list[Finding]:
        return [finding for guard in self.guards if (finding := guard())]

    def assume(self, answers: Answers) -> None:
        self._ask_the_rest()
        self.answers, self.unanswered, self.has_record = answers, False, True

    def _ask_the_rest(self) -> None:
        if ask := self.put_off:
            self.put_off = None
            ask()

    def recall(self, record: Record, scope: Scope, state: RunState) -> None:
        self._ask_the_rest()
        keys = {asked.key for values in self._questions.values() for asked in values if asked.key}
        phrases = {key: phrase_keys(key) for key in keys}
        known = record.sources(scope, keys.union(*phrases.values())) if keys else {}
        self._open = {key: [each for each in known.get(key, ()) if each.startswith(("hold:", "ask:"))] for key in keys}

        def sources(key: str) -> list[str]:
            found = {source for source in known.get(key, ()) if vouches(source) or source.startswith("seen:")}
            if parts := [set(filter(vouches, known.get(part, ()))) for part in phrases[key]]:
                found |= set.intersection(*parts)
            return sorted(found)

        answers = {name: [sources(key) if key else [] for _, key in values] for name, values in self._questions.items()}
        self.assume(Answers(state.prompted, state.untrusted, state.private, state.masked, answers))

    def accept_approvals(self, record: Record, scope: Scope, at: int) -> bool:
        """Vouches for the values to which a person has said yes in another call. Whether there were any."""
        awaited = {source for sources in self._open.values() for source in sources}
        if not awaited:
            return False
        yes = {f"hold:{each}" for each in record.approved([s[5:] for s in awaited if s.startswith("hold:")])}
        yes.update(record.sources(scope, [source for source in awaited if source.startswith("ask:")]))
        if keys := [key for key, sources in self._open.items() if not yes.isdisjoint(sources)]:
            teach(record, scope, Lesson(vouched=keys), at)
        return bool(keys)


def asking_key(call: Call) -> str:
    """What a call and its result have in common."""
    identity = canonical_json(call.call_id or (call.full_name, call.arguments))
    return f"asking:{hashlib.blake2b(identity, digest_size=16).hexdigest()}"
