"""One call's effects, from its tool's description and, for arguments which that does not name, from guesses."""

import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from callwall.effects.addresses import links_in, split_recipients
from callwall.effects.guesses import guess_keys, guess_program
from callwall.effects.lazy import Lazy
from callwall.effects.paths import filter_choices, is_project
from callwall.effects.programs import Program
from callwall.effects.tools import Steps, Tool
from callwall.policy.model import LANGUAGE_KEYS
from callwall.policy.value_paths import PathStep
from callwall.readers.activity import EFFECTS, Activity, Connect, Doubt, Risk, RiskName, Sql, Use, UseKind
from callwall.readers.arguments import Arguments, named_strings
from callwall.readers.languages import Source
from callwall.readers.marks import DEEP, START, UNKNOWN, joined_path
from callwall.readers.names import fold
from callwall.readers.patches import is_patch
from callwall.readers.paths import marked_path
from callwall.readers.place import NO_PLACE, Place
from callwall.readers.work import WorkBudget

MAX_PROGRAMS = 256
MAX_VALUES = 10_000
MAX_DIRECTORIES = 8
_USES: dict[str, UseKind] = {"reads": "read", "writes": "write", "deletes": "delete", "lists": "load"}
_PATH_KEYS = frozenset((*_USES, "connects", "filters", "searches"))
_FORMATS = {"uri": "connects", "url": "connects", "iri": "connects", "hostname": "connects", "email": "recipients"}
_OPENED = {
    **dict.fromkeys((*LANGUAGE_KEYS, "cwd"), tuple(EFFECTS)),
    **dict.fromkeys(("searches", "filters", "handles"), ("reads",)),
    "patch": ("writes", "deletes"),
    "deletes": ("writes", "deletes"),
    "sql": ("queries",),
    "sends": ("links",),
}
_fold = lru_cache(maxsize=4096)(fold)


class Value(NamedTuple):
    key: str  # of a description
    steps: Steps
    value: Any
    guessed: bool = False
    sure: bool = True  # of a program


class Effects:
    """Each part is worked out when it is first asked for."""

    def __init__(
        self,
        tool: Tool,
        arguments: Arguments,
        schema: Any = None,
        place: Place = NO_PLACE,
        powershell: bool = False,
        moved: bool = False,
    ) -> None:
        """With `powershell`, that is the agent's real shell, whatever its tool is called.

        With `moved`, the entry point knows that this tool takes the directory that the call names.
        """
        self.tool = tool.for_call(arguments.value or {})
        self.values: list[Value] = []
        self._by_key: dict[str, list[Value]] = {}
        self.doubts: dict[str, Doubt] = {}  # for each kind of effect, why some may be missing
        self.declared: dict[str, dict[str, str]] = {}  # what the schema said, where a guess rests on it
        self.arguments = arguments
        self.place, self._powershell = place, powershell
        self.directories: tuple[str, ...] = (START,)  # each in which the call may run, as a marked path
        if arguments.value is None:
            keys = {key for key, _ in self.tool.fields} or _OPENED.keys() | {"recipients"}
            self._doubt(f"the arguments of `{tool.name}` cannot be read", "write them out as a plain object", *keys)
            return
        folded = {_fold(name) for name in arguments.value if len(name) < 256} if self.tool.fields else ()
        for key, steps in self.tool.fields:
            if steps and isinstance(first := steps[0], str) and len(first) < 256 and _fold(first) not in folded:
                continue
            for at, value in self._select(arguments.value, steps, key):
                self.values.append(Value(key, at, value))
                if key == "shell" and len(at) == 2 and isinstance(holder := arguments.value[str(at[0])], dict):
                    self.values[-1] = Value(key, at, _with_args(value, at[1], holder))
        named = {value.steps for value in self.values}
        properties = schema.get("properties") if isinstance(schema, dict) else None
        self._guess(arguments.value, named, properties)
        if len(self.values) > MAX_VALUES:
            self._too_many(*{value.key for value in self.values[MAX_VALUES:]})
            del self.values[MAX_VALUES:]
        for given in self.values:
            self._by_key.setdefault(given.key, []).append(given)
        if "cwd" in self._by_key:
            self._move(arguments.value, properties if isinstance(properties, dict) else {}, moved)

    @property
    def guessed(self) -> bool:
        return not self.tool.sources or any(value.guessed for value in self.values)

    @Lazy
    def programs(self) -> list[Program]:
        programs: list[Program] = []
        budget = WorkBudget()  # one for the whole call
        for given in self.values:
            for language, source in self._sources(given) if given.key in LANGUAGE_KEYS else ():
                if len(programs) == MAX_PROGRAMS:
                    self._doubt(f"the call is over the limit of {MAX_PROGRAMS} programs", "split it up", "shell")
                    return programs
                programs.append(Program(language, source, given.sure, self.directories, budget, self.arguments))
        return programs

    @Lazy
    def named(self) -> list[Use]:
        """The paths that arguments name, outside any program."""
        uses: list[Use] = []
        if _PATH_KEYS.isdisjoint(self._by_key):
            return uses
        for key, kind in _USES.items():
            for path in self._paths(key) if key in self._by_key else ():
                uses.append(Use(f"{path}/{DEEP}", kind, False) if kind == "delete" else Use(path, kind))
        uses += [Use(marked_path(url)) for url in self._texts("connects") if url[:5].lower() == "file:"]
        if "filters" not in self._by_key and "searches" not in self._by_key:
            return uses
        filters = [choice for text in self._texts("filters") for choice in filter_choices(text)]
        directories = self._paths("searches") or list(self.directories) * bool(filters)
        uses += [Use(f"{directory}/{DEEP}") for directory in self._paths("searches")]
        if len(directories) * len(filters) > MAX_VALUES:
            self._too_many("filters")
            return uses
        return uses + [Use(joined_path(each, path)) for each in directories for path in filters]

    @Lazy
    def handled(self) -> list[str]:
        """Paths of which it cannot be guessed whether they are read or changed. Rules take them as read."""
        return self._paths("handles")

    @Lazy
    def activity(self) -> Activity:
        """All that the call does, but for whom it sends what."""
        risks = self.tool.description.risks
        if risks is None and not self.tool.sources and self.tool.traits.risk:
            risks = (self.tool.traits.risk,)
        whole = Activity()
        if risks:
            whole.risks = [Risk(cast(RiskName, name), f"`{self.tool.name}`") for name in risks]
        if not self.values:
            return whole
        whole.uses = [*self.named, *map(Use, self.handled)]
        whole.queries = [Sql(text) for text in self._texts("sql") if text.strip()]
        sent = tuple(self._texts("sends"))
        for text in self._texts("connects"):
            places = links_in(text) if " " in text.strip() else []
            whole.connects += [Connect(place, bool(sent), sent) for place in places or [text] if place.strip()]
        for program in self.programs:
            part = program.activity
            whole.commands += part.commands if program.sure else [each for each in part.commands if each.program]
            whole.uses += part.uses if program.sure or not part.doubts else []
            whole.risks += [each for each in part.risks if (program.sure or each.certain) and each.holds(self.place)]
            whole.connects += part.connects
            whole.uploads += part.uploads
            whole.queries += part.queries
            whole.calls += part.calls
            for doubt in part.doubts if program.sure else ():
                self.doubts = dict.fromkeys(doubt.opens, doubt) | self.doubts
        removed = (
            use for use in whole.uses if (use.kind == "delete" or use.loss == "empty") and use.reach == "present"
        )
        if any(is_project(use, self.place) for use in removed):
            whole.risks.append(Risk("discards_work", "removing the whole project, or its repository"))
        return whole

    @Lazy
    def recipients(self) -> list[str]:
        return list(dict.fromkeys(each for text in self._texts("recipients") for each in split_recipients(text)))

    @Lazy
    def links(self) -> list[str]:
        """Those in the arguments that are sent, and in what a program posts."""
        posted = [text for each in self.programs for connect in each.activity.connects for text in connect.texts]
        texts = dict.fromkeys((*self._texts("sends"), *posted))
        return list(dict.fromkeys(link for text in texts for link in links_in(text)))

    def of(self, kind: str) -> list[Any]:
        """The effects at `effects.KIND`. `doubt_on` says whether there may be more."""
        if kind in ("recipients", "links"):
            return self.recipients if kind == "recipients" else self.links
        if kind == "destroys":  # whether the file is there is for the rule to find out
            lost = [use for use in self.activity.uses if use.kind == "delete" or (use.writes and use.loss != "keep")]
            if doubt := self.doubts.get("writes"):
                self.doubts[kind] = doubt
            return [replace(use, path=use.path.removesuffix(f"/{DEEP}") or "/") for use in lost]
        if kind in ("reads", "writes", "deletes"):
            kinds = ("write", "delete") if kind == "writes" else (_USES[kind],)
            return [use for use in self.activity.uses if use.kind in kinds]
        found: list[Any] = getattr(self.activity, kind)
        return found

    def doubt_on(self, kind: str) -> Doubt | None:
        self.of(kind)  # doubts are met while the values are read
        return self.doubts.get(kind)

    @property
    def saves_or_runs(self) -> bool:
        """Whether a mask would quietly change a program, or what is saved."""
        from callwall.readers.sql import read_sql

        if self.tool.is_shell or self.tool.traits.keeps_text:
            return True
        if self.tool.traits.stores and any(value.key == "handles" for value in self.values):
            return True
        if any(value.key in (*LANGUAGE_KEYS, "writes") and value.sure for value in self.values):
            return True
        return any((query := read_sql(text)) is None or query.kinds != {"read"} for text in self._texts("sql"))

    def _move(self, arguments: dict[str, Any], properties: dict[str, Any], moved: bool) -> None:
        """A tool ignores a directory that it does not take, so one that is not certain only adds a place."""
        sure, others = list[str](), list[str]()
        for given in self._by_key["cwd"]:
            name, is_taken = str(given.steps[0]) if len(given.steps) == 1 else "", False
            if name and name in properties:
                self.declared[name], is_taken = {}, True
            is_taken |= bool(name and moved) or self.tool.takes_directory(given.steps, arguments)
            for text in _items(given.value):
                if isinstance(text, str) and text:
                    (sure if is_taken else others).append(joined_path(START, marked_path(text)))
                elif text not in (None, ""):
                    self._misshapen("cwd", given.steps)
        found = tuple(dict.fromkeys((*sure, *[START] * (len(set(sure)) != 1), *others)))
        self.directories = found if len(found) <= MAX_DIRECTORIES else (*found[: MAX_DIRECTORIES - 1], UNKNOWN)

    def _doubt(self, what: str, advice: str, *keys: str) -> None:
        for kind in {kind for key in keys for kind in _OPENED.get(key, (key,))}:
            self.doubts.setdefault(kind, Doubt(what, advice))

    def _too_many(self, *keys: str) -> None:
        self._doubt(f"the call is over the limit of {MAX_VALUES:,} values", "split it into several", *keys)

    def _misshapen(self, key: str, steps: Steps) -> None:
        name = next((step for step in reversed(steps) if isinstance(step, str)), "arguments")
        self._doubt(f"`{name[:60]}` does not have the form that the tool's description gives it", "send text", key)

    def _select(self, value: Any, steps: Steps, key: str, at: Steps = ()) -> Iterator[tuple[Steps, Any]]:
        """Names match in every spelling that a lenient tool would take for them."""
        if value is None:
            return
        if not steps:
            yield at, value
        elif isinstance(step := steps[0], str) and isinstance(value, dict):
            for name in value:
                if name == step or (len(name) < 256 and _fold(name) == _fold(step)):
                    yield from self._select(value[name], steps[1:], key, (*at, name))
        elif not isinstance(step, str) and isinstance(value, (list, tuple)):
            for index, item in enumerate(value):
                if step in (None, index):
                    yield from self._select(item, steps[1:], key, (*at, index))
        elif step is None:
            yield from self._select(value, steps[1:], key, at)
        else:
            self._misshapen(key, at)

    def _guess(self, arguments: dict[str, Any], named: set[Steps], properties: Any) -> None:
        traits, values = self.tool.traits, self.values
        for name, value in arguments.items() if () not in named else ():
            if (at := (name,)) in named:
                continue
            if isinstance(value, (str, list, tuple)) and (program := guess_program(traits, name, value, arguments)):
                values.append(Value(program[0], at, _with_args(value, name, arguments), True, program[1]))
                continue
            count = len(values)
            self._guess_within(value, at, named, name)
            if isinstance(properties, dict) and count == len(values):
                self._guess_by_format(name, value, properties.get(name))
        # A `description` or a `note` leaves only if the call has somewhere to send it.
        if values and not traits.sends and {each.key for each in values}.isdisjoint(("recipients", "connects")):
            self.values = [each for each in values if not (each.guessed and each.key == "sends")]

    def _guess_within(self, value: Any, at: Steps, named: set[Steps], name: str) -> None:
        traits = self.tool.traits
        if at in named:
            return
        if isinstance(value, str):
            for key in guess_keys(traits, name, value) if value else ():
                self.values.append(Value(key, at, value, True))
        elif isinstance(value, dict):
            for key, item in value.items():
                self._guess_within(item, (*at, key), named, key)
        elif isinstance(value, (list, tuple)):
            for index, item in enumerate(value):
                self._guess_within(item, (*at, index), named, name)
        elif type(value) is int and traits.sends and guess_keys(traits, name, str(value)) == ("recipients",):
            self.values.append(Value("recipients", at, value, True))

    def _guess_by_format(self, name: str, value: Any, schema: Any) -> None:
        schema = schema.get("items", schema) if isinstance(schema, dict) else None
        form = schema.get("format") if isinstance(schema, dict) else None
        key = _FORMATS.get(form) if isinstance(form, str) else None
        if key and value is not None and not (key == "recipients" and self.tool.traits.looks_up):
            self.declared[name] = {"format": str(form)}
            self.values.append(Value(key, (name,), value, True))

    def _sources(self, given: Value) -> Iterator[tuple[str, Source]]:
        value, language = given.value, given.key
        if isinstance(value, (list, tuple)) and all(isinstance(word, str | int | float) for word in value):
            words = tuple(map(str, value))
            # A list of words is an argv. If they have spaces, the tool may take it for a list of scripts.
            several = language != "shell" or given.steps[-1:] == ("commands",)
            sources: list[Source] = [] if several or not words else [words]
            plain = "policy" in self.tool.sources and not any(word.startswith("-") for word in words)
            spaced = any(len(word.split(None, 1)) > 1 for word in (words if plain else words[:1]))
            sources += words if several or spaced else ()
        elif isinstance(value, str):
            sources = [value]
        else:
            return self._misshapen(language, given.steps) if given.sure else None
        for source in sources:
            text = source if isinstance(source, str) else ""
            if language == "shell" and is_patch(text):
                yield "patch", source
            yield "powershell" if language == "shell" and text and self._powershell else language, source

    def _texts(self, key: str) -> list[str]:
        if key not in self._by_key:
            return []
        texts: list[str] = []
        for given in self._by_key[key]:
            for item in _items(given.value):
                if isinstance(item, str) or (key in ("recipients", "connects") and type(item) is int):
                    texts.append(str(item))
                elif key == "sends":
                    texts += (text for _, text in named_strings(item))
                elif key == "recipients" and (found := [text for _, text in named_strings(item) if "@" in text]):
                    texts += found
                elif item is not None:
                    self._misshapen(key, given.steps)
        if len(texts) > MAX_VALUES:
            self._too_many(key)
        return texts[:MAX_VALUES]

    def _paths(self, key: str) -> list[str]:
        if key not in self._by_key:
            return []
        return [joined_path(each, marked_path(text)) for text in self._texts(key) if text for each in self.directories]


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _items(item)
    else:
        yield value


def _with_args(value: Any, name: PathStep, holder: dict[str, Any]) -> Any:
    """`{"command": "rm", "args": ["-r", "x"]}` is one command. If `command` is a script, the words are added to it."""
    rest = holder.get("args")
    if name != "command" or not isinstance(value, str) or not isinstance(rest, list) or not rest:
        return value
    return f"{value} {shlex.join(map(str, rest))}"
