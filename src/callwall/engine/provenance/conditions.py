"""`run.untrusted`, `run.private` and `from`: the conditions that the run's record settles."""

from collections.abc import Iterator
from typing import Any

from callwall.effects.addresses import split_recipients
from callwall.effects.tools import Tools
from callwall.engine.call import Call
from callwall.engine.history import History
from callwall.engine.matchers.check import Fact
from callwall.engine.matchers.effects import effects_of
from callwall.engine.matchers.stateful import Question, StatefulMatcher
from callwall.engine.matchers.values import elements, select
from callwall.engine.provenance.inquiry import CONTEXT, Asked, Inquiry, Origin
from callwall.engine.provenance.record import MAX_KEYS, USER
from callwall.engine.provenance.values import key_of, scalars, url_key
from callwall.policy.globs import Globs
from callwall.policy.model import Condition
from callwall.policy.value_paths import parse_path
from callwall.readers.arguments import Arguments


def compile_provenance(condition: Condition, tools: Tools, *, fires_on_doubt: bool) -> StatefulMatcher:
    ask = _origin(condition, tools, fires_on_doubt) if condition.op == "from" else _run_state(condition)
    return StatefulMatcher(ask, lambda tool, stage: None)


def _run_state(condition: Condition) -> Any:
    name, wanted = condition.path.removeprefix("run."), condition.value != condition.negated

    def ask(call: Call, arguments: Arguments) -> Question:
        inquiry = arguments.read(Inquiry)

        def question(history: History) -> tuple[Fact, str]:
            state = getattr(inquiry.answers, name)
            return state == wanted, f"the run has been given {'a' if state else 'no'} result that is {name}"

        return question

    return ask


def _origin(condition: Condition, tools: Tools, fires_on_doubt: bool) -> Any:
    path, negated, places = parse_path(condition.path), condition.negated, condition.value
    globs = Globs([place for place in places if place not in (USER, CONTEXT, "trusted")])
    listed = " or ".join(f"`{place}`" for place in places)

    def is_from(origin: Origin) -> bool:
        if "trusted" in places:
            return origin.trusted
        return any(
            globs.match_tool(source[5:])
            if source.startswith("tool:")
            else source in (USER, CONTEXT) and source in places
            for source in origin.sources
        )

    def ask(call: Call, arguments: Arguments) -> Question:
        inquiry = arguments.read(Inquiry)
        if path.root == "effects":
            effects, kind = effects_of(tools, call, arguments), str(path.steps[0])
            texts = [getattr(each, "destination", each) for each in effects.of(kind)]
            values = [Asked(text, key_of(text) if kind == "recipients" else url_key(text)) for text in texts]
            unsure = kind in effects.doubts
        else:
            selected = elements(select(path, call, arguments))
            parts = [list(_values(value)) for value in selected]
            values = [asked for part in parts for asked in part]
            # An absent value is from nowhere, as with any other `not_`.
            unsure = any(
                not part and (negated or value is not None) for part, value in zip(parts, selected, strict=True)
            )
        unsure |= len(values) > MAX_KEYS
        inquiry.ask(condition.path, values[:MAX_KEYS], call.context)

        def question(history: History) -> tuple[Fact, str]:
            origins = inquiry.origins(condition.path)
            meeting = [origin for origin in origins if is_from(origin) != negated]
            if meeting and (fires_on_doubt or (len(meeting) == len(origins) and not unsure)):
                why = f"`{condition.path}` is {'not ' * negated}from {listed}"
                return True, f"{why}: {inquiry.name(meeting)}" if negated and fires_on_doubt else why
            if unsure:
                return None if fires_on_doubt else False, f"`{condition.path}` is absent or cannot be read"
            return False, f"`{condition.path}` fails `{'not_' * negated}from: {', '.join(places)}`"

        return question

    return ask


def _values(value: Any) -> Iterator[Asked]:
    """An object counts value by value, and so does a text that is nothing but a list of addresses."""
    for scalar in scalars(value):
        text = str(scalar)
        several = [Asked(each, key_of(each)) for each in split_recipients(text)] if "@" in text[:4096] else []
        is_list = len(several) > 1 and len(several) == text.count(",") + text.count(";") + 1
        if is_list and all(key and key.startswith("email:") for _, key in several):
            yield from several
        else:
            yield Asked(text, key_of(scalar))
