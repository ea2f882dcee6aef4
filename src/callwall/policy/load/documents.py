"""A policy file, text or data to a Document. Nothing but PolicyError is raised, and it holds every fault.

Only a policy loaded from a file may `include` others: a server must not read files for its clients.
"""

import os
from contextlib import suppress
from typing import Any

from msgspec import structs

from callwall.policy.boundary_format import is_boundary
from callwall.policy.faults import Fault, PolicyError, quoted
from callwall.policy.load.boundary import BOUNDARY_KEYS, idle_exemptions, read_boundary_rule
from callwall.policy.load.inheritance import Settings, inherit
from callwall.policy.load.rules import EXPORTED_KEYS, RULE_KEYS, read_own_rule
from callwall.policy.load.settings import SETTING_KEYS
from callwall.policy.load.shapes import (
    IGNORED,
    TEXT,
    Field,
    Key,
    Refused,
    Shape,
    Source,
    choice,
    list_of,
    read_record,
    refined,
)
from callwall.policy.model import Document, GuardSettings, Rule, ToolDescription, merged
from callwall.policy.source_text import MAX_BYTES, TOO_LARGE, Parsed, parse_source
from callwall.policy.templates import extendable_names, template_path

MAX_RULES = 20_000
MAX_INCLUDE_DEPTH = 32

DOCUMENT_KEYS = {
    **SETTING_KEYS,
    "description": Key(TEXT, "What the policy is for."),
    "include": Key(
        list_of(refined(TEXT, lambda path, given: given.holding(path)), may_be_empty=True, or_one=True),
        "Files whose rules come first and whose restrictions are kept, relative to this one.",
    ),
    "extends": Key(
        list_of(choice("template", extendable_names), or_one=True),
        "Shipped templates whose settings fill in this file's, and whose rules come after its own.",
    ),
    "rules": Key(
        Shape(Field.items, lambda: {"type": "array", "items": {"$ref": "#/$defs/rule"}}),
        "Tried by priority, then in the order written.",
    ),
    "$schema": IGNORED,
    "id": IGNORED,
    **EXPORTED_KEYS,
}
_RULE_ONLY_KEYS = (RULE_KEYS.keys() | BOUNDARY_KEYS.keys()) - DOCUMENT_KEYS.keys()
_DOCUMENT_ONLY_KEYS = DOCUMENT_KEYS.keys() - RULE_KEYS.keys() - BOUNDARY_KEYS.keys()
_BOUNDARY_ONLY_KEYS = {"tool_target", "condition", "rule_type"}
_HEADING_KEYS = {"$schema", "id", "name", "description", "timezone"}
_HINTS = {
    **dict.fromkeys(_RULE_ONLY_KEYS, "it belongs to a rule: put it in an item of `rules`"),
    "shadow": "use `shadow_mode`",
    "default": "use `default_verdict`",
}


def load_document(path: str | os.PathLike[str]) -> Document:
    loader = _Loader(may_include=True)
    try:
        root = loader.open_file(os.fspath(path))
    except (OSError, ValueError) as error:
        hint = "`callwall init` writes a policy to start from" if isinstance(error, FileNotFoundError) else None
        raise PolicyError([Fault(f"cannot be read: {_cause(error)}", os.fspath(path), hint=hint)]) from None
    return loader.read(root)


def parse_document(text: str | bytes, name: str = "policy", *, whole: bool = True) -> Document:
    """`name` stands for the file in faults. Rules that will join others are not `whole`, and are checked there."""
    loader = _Loader(may_include=False)
    loader.whole = whole
    return loader.read(loader.open_text(text, name))


def read_document(data: Any, name: str | None = None) -> Document:
    loader = _Loader(may_include=False)
    return loader.read(Field(data, Source(name, loader.faults)))


def read_rule(data: Any) -> Rule:
    """One rule in any format, without the checks that need the whole policy."""
    source = Source(None, [])
    with suppress(Refused):
        return _read_rule(Field(data, source), position=0)
    raise PolicyError(source.faults)


def _cause(error: Exception) -> str:
    return (error.strerror or "").lower() if isinstance(error, OSError) else str(error)


def _read_rule(given: Field, position: int) -> Rule:
    data = given.value
    given = Field(data, given.source, given.line, rule=f"#{position}" if position else None)
    if not isinstance(data, dict):
        given.expected("a mapping", "a rule looks like {tool: shell.exec, verdict: deny}")
    for key in ("id", "name", "label"):
        if data.get(key) and (isinstance(data[key], str) or (type(data[key]) is int and abs(data[key]) < 10**30)):
            given.rule = str(data[key])
    # Beside `tool` or `when` alone, an `action` is most likely a slip for `verdict`, and is best refused as that.
    boundary_keys = _BOUNDARY_ONLY_KEYS & data.keys() - {"action"}
    slip = data.keys() & {"tool", "when"} and not boundary_keys
    if ("action" in data and not slip) or ("verdict" not in data and boundary_keys):
        return read_boundary_rule(given, position)
    return read_own_rule(given, position)


def _is_bare_rule(data: dict[Any, Any]) -> bool:
    return bool(data.keys() & _RULE_ONLY_KEYS) and not data.keys() & _DOCUMENT_ONLY_KEYS


def _refuse_if_cut(parsed: Parsed, file: str) -> None:
    if parsed.blank_at_end:
        hint = "finish the file, or remove the key; a policy with no rules says `rules: []`"
        raise PolicyError([Fault("the file ends at a key with no value", file, parsed.blank_at_end, hint=hint)])
    if isinstance(parsed.value, dict) and parsed.value.keys() <= _HEADING_KEYS:
        hint = "finish the file; a policy with no rules says `rules: []`"
        raise PolicyError([Fault("the file ends before any rule or setting", file, parsed.line, hint=hint)])


class _Loader:
    def __init__(self, may_include: bool) -> None:
        self.may_include = may_include
        self.whole = True
        self.faults: list[Fault] = []
        self.rules: list[Rule] = []
        self.written = 0  # rules met so far, refused ones included
        self.tools: dict[str, ToolDescription] = {}
        self.extended: dict[str, Settings] = {}
        self.extends: dict[str, None] = {}  # without those that only a template names
        self.room = MAX_BYTES
        self.files: list[str] = []
        self.included: dict[str, Settings] = {}  # by real path
        self.including: list[str] = []  # the chain of files that led here

    def open_text(self, text: str | bytes, file: str, *, from_disk: bool = False) -> Field:
        parsed = parse_source(text, file)
        if from_disk and parsed.open_ended:
            _refuse_if_cut(parsed, file)
        return Field(parsed.value, Source(file, self.faults, parsed.lines, parsed.repeated), parsed.line)

    def open_file(self, path: str) -> Field:
        with open(path, "rb") as file:
            raw = file.read(self.room + 1)
        if len(raw) > self.room:
            raise PolicyError([Fault(TOO_LARGE, path)])
        self.room -= len(raw)
        named, real = os.path.abspath(path), os.path.realpath(path)
        self.files.append(named if os.path.realpath(named) == real else real)  # they differ where `..` follows a link
        return self.open_text(raw, path, from_disk=True)

    def read(self, root: Field) -> Document:
        settings = self._read_file(root)
        bare = not isinstance(root.value, dict) or _is_bare_rule(root.value)
        if bare and self.rules and all(map(is_boundary, self.rules)):
            settings["default_verdict"] = "allow"
        # A refused rule may be the very one that restricts an exemption's tool.
        if self.whole and len(self.rules) == self.written:
            self.faults += idle_exemptions(self.rules, settings.get("default_verdict", "audit"))
        if self.faults:
            order = {file: index for index, file in enumerate(dict.fromkeys(fault.file for fault in self.faults))}
            raise PolicyError(sorted(self.faults, key=lambda fault: (order[fault.file], fault.line or 0)))
        rules = sorted(self.rules, key=lambda rule: rule.priority)
        settings |= {"files": tuple(self.files), "extends": tuple(self.extends)}
        return Document(**settings, tools=self.tools or None, rules=tuple(rules))

    def _read_file(self, root: Field) -> dict[str, Any]:
        """Takes in the file's rules, and returns its settings."""
        settings: dict[str, Any] = {}
        with suppress(Refused):
            if isinstance(root.value, list | tuple):
                settings["rules"] = root.items()
            elif not isinstance(root.value, dict):
                root.expected("a policy, a list of rules or one rule", "`callwall init` writes a policy to start from")
            elif _is_bare_rule(root.value):
                settings["rules"] = [root]
            else:
                settings = read_record(root, DOCUMENT_KEYS, _HINTS).values
                if "extends" in root.value and root.value["extends"] is None:
                    root.refuse("`extends` names no template", "name one, or remove the key")
        bases = []
        for glob, description in settings.pop("tools", {}).items():
            self.tools[glob] = merged([self.tools.get(glob, description), description])
        for included in settings.pop("include", ()):
            with suppress(Refused):
                bases.append(self._include(included))
        if bases:
            inherit(settings, bases, root)
        rules, first = list(settings.pop("rules", ())), len(self.rules)
        if self.written + len(rules) > MAX_RULES:
            raise PolicyError([Fault(f"the policy is over the limit of {MAX_RULES:,} rules", root.source.file)])
        for given in rules:
            self.written += 1
            with suppress(Refused):
                self.rules.append(_read_rule(given, self.written))
        for name in settings.pop("extends", ()):
            settings = self._extend(name, settings, root, first)
        return settings

    def _extend(self, name: str, settings: dict[str, Any], root: Field, first: int) -> dict[str, Any]:
        """A rule of the file's own takes the place of the template's that has its label."""
        path, end, named = template_path(name), len(self.rules), self.extends | {name: None}
        if name not in self.extended:
            with open(path, "rb") as file:
                self.extended[name] = self._read_file(self.open_text(file.read(), path))
            self.files += [path] * self.may_include
        self.extends = named
        base, own, shipped = self.extended[name], self.rules[first:end], self.rules[end:]
        in_place = {rule.label: rule for rule in own if rule.label in {each.label for each in shipped} - {None}}
        own = [rule for rule in own if in_place.get(rule.label) is not rule]
        ordered = [*self.rules[:first], *own, *(in_place.get(rule.label, rule) for rule in shipped)]
        self.written -= len(in_place)
        self.rules = [structs.replace(rule, position=at) for at, rule in enumerate(ordered, 1)]
        written = root.value.get("guards", {})
        if isinstance(written, dict) and "guards" in base and "guards" in settings:
            guards = structs.asdict(settings["guards"]).items()
            changed = {key: own for key, own in guards if key in written or own != getattr(GuardSettings(), key)}
            settings["guards"] = structs.replace(base["guards"], **changed)
        return {key: value for key, value in base.items() if key != "tests"} | settings

    def _include(self, given: Field) -> Settings:
        if not self.may_include or given.source.file is None:
            given.refuse("only a policy that is loaded from a file can include others", "put the rules in `rules`")
        path = os.path.join(os.path.dirname(given.source.file), given.value)
        if "\0" in path or not os.path.isfile(path):
            given.refuse(f"{quoted(path)} is not a file", "the path is relative to the file that includes it")
        chain = [*self.including, given.source.file]
        if os.path.realpath(path) in map(os.path.realpath, chain):
            given.refuse(f"the files include each other: {' -> '.join([*chain, path])}")
        if len(chain) > MAX_INCLUDE_DEPTH:
            given.refuse(f"includes are nested deeper than the limit of {MAX_INCLUDE_DEPTH} files")
        if (real := os.path.realpath(path)) in self.included:
            return self.included[real]
        self.included[real] = {}
        try:
            root = self.open_file(path)
        except OSError as error:
            given.refuse(f"{quoted(path)} cannot be read: {_cause(error)}")
        except PolicyError as error:
            self.faults += error.faults
            return {}
        first = len(self.rules)
        self.including.append(given.source.file)
        settings = self.included[real] = self._read_file(root)
        self.including.pop()
        self.rules[first:] = [in_zone(rule, settings.get("timezone")) for rule in self.rules[first:]]
        return settings


def in_zone(rule: Rule, zone: str | None) -> Rule:
    """An included file's opening hours were written for its own zone."""
    if rule.hours is None or rule.hours.timezone:
        return rule
    return structs.replace(rule, hours=structs.replace(rule.hours, timezone=zone))
