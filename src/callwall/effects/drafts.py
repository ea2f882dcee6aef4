"""Effects and guesses in words: what `check` prints, and the descriptions that `learn` and `lint` propose."""

from collections.abc import Iterable
from typing import Any

from callwall.effects.reading import Effects
from callwall.effects.tools import Tool
from callwall.policy.model import EFFECT_OPERATORS, PATH_KEYS
from callwall.policy.value_paths import ValuePath
from callwall.readers.activity import Command, Connect, Risk, Sql, Use
from callwall.readers.arguments import Arguments
from callwall.readers.marks import START, spelled

_DEEPEST = 4
_MOST_PATHS = 20
_EFFECTS_OF_KEYS = {
    **dict.fromkeys(("shell", "powershell", "python", "javascript"), tuple(EFFECT_OPERATORS.keys() - {"recipients"})),
    **dict.fromkeys(("patch", "deletes", "moves"), ("writes", "deletes", "destroys")),
    **dict.fromkeys(("writes", "copies"), ("writes", "destroys")),
    **dict.fromkeys(("reads", "searches", "filters"), ("reads",)),
    "sql": ("queries",),
    "connects": ("connects",),
    "recipients": ("recipients",),
    "sends": ("links",),
}


def effect_texts(effects: Effects) -> dict[str, list[str]]:
    """By kind, and under `doubts` why there may be more."""
    texts = {kind: list(dict.fromkeys(filter(None, map(_text, effects.of(kind))))) for kind in EFFECT_OPERATORS}
    texts["calls"] = [call.tool for call in effects.activity.calls]
    texts["doubts"] = list(dict.fromkeys(map(str, effects.doubts.values())))
    return {kind: found for kind, found in texts.items() if found}


def _text(effect: Any) -> str:
    match effect:
        case Command(words):
            return spelled(" ".join(words))
        case Use(path):
            return spelled(path.removeprefix(f"{START}/"))
        case Connect(text) | Sql(text) | Risk(text):
            return text
    return str(effect)


def sources_of(effects: Effects) -> list[str]:
    """Where what is known of the call came from: `policy`, `catalog`, `guess`."""
    return [*effects.tool.sources, *["guess"] * effects.guessed]


def draft_description(readings: Iterable[Effects]) -> dict[str, Any]:
    """The guesses in some calls of one tool, as a description's data. What is too unsure to write down is left out."""
    paths: dict[str, dict[str, None]] = {}
    for effects in readings:
        for value in effects.values:
            if value.guessed and value.sure and value.key in PATH_KEYS:
                steps = [step if isinstance(step, str) else None for step in value.steps]
                while steps[-1] is None:  # a list counts item by item
                    steps.pop()
                if all(step is None or step.isprintable() for step in steps):
                    paths.setdefault(value.key, {})[str(ValuePath("arguments", tuple(steps)))] = None
    drafted = {key: sorted(paths[key])[:_MOST_PATHS] for key in PATH_KEYS if key in paths}
    return {key: found if found[1:] else found[0] for key, found in drafted.items()}


def draft_from_schema(tool: Tool, schema: dict[str, Any] | None) -> dict[str, Any]:
    example = _example(schema, 0)
    return draft_description([Effects(tool, Arguments(example if isinstance(example, dict) else {}), schema)])


def possible_effects(tool: Tool, description: dict[str, Any], has_schema: bool) -> set[str]:
    """The kinds of effect that calls can have, and a risk that all have by its name. `description` may be a guess."""
    keys = {*description, *(key for *_, case in tool.cases for key, _ in case.fields)}
    keys |= {tool.traits.language or "", "writes" * tool.traits.edits, tool.traits.verb * tool.traits.files}
    if not (tool.sources or has_schema):  # its arguments are not known, and its name says what will be looked for
        traits = tool.traits
        keys |= {"reads" * (traits.files and not traits.verb), "sql" * traits.database}
        keys |= {"recipients", "sends"} if traits.sends else set()
    risks = tool.description.risks or ([tool.traits.risk] if tool.traits.risk and not tool.sources else [])
    return {*risks, *(kind for key in keys for kind in _EFFECTS_OF_KEYS.get(key, ()))}


def _example(schema: Any, depth: int) -> Any:
    """A value of the schema's shape, whose every text could as well be a path or an address."""
    if not isinstance(schema, dict) or depth > _DEEPEST or schema.get("type") in ("boolean", "integer", "number"):
        return None
    if isinstance(properties := schema.get("properties"), dict):
        return {name: _example(inner, depth + 1) for name, inner in list(properties.items())[:100]}
    return [_example(schema["items"], depth + 1)] if "items" in schema else None if "enum" in schema else "a@b.example"
