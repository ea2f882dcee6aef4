"""What is known of a tool before it is called. Rules, guards, self-protection and masking all ask here.

For each key of a description, the policy comes first (an exact name before a glob), and then the catalog.
"""

from collections.abc import Mapping
from typing import Any

from callwall.effects.catalog import Listing, look_up
from callwall.effects.guesses import Traits, is_directory, traits_of
from callwall.policy.globs import Globs, ToolNames, split_tool, tool_names
from callwall.policy.model import LANGUAGE_KEYS, PATH_KEYS, ToolDescription, merged
from callwall.policy.value_paths import PathStep, parse_path

_REMEMBERED_TOOLS = 4096

Steps = tuple[PathStep, ...]


class Tool:
    __slots__ = ("_listing", "acts", "cases", "description", "fields", "keys", "name", "sources", "traits")

    def __init__(
        self, name: str, layers: list[tuple[str, ToolDescription]], traits: Traits, listing: Listing | None = None
    ) -> None:
        self._listing = None if any(source == "policy" and layer.cwd for source, layer in layers) else listing
        self.name = name  # its own, without the server's
        self.sources = tuple(dict.fromkeys(source for source, _ in layers))  # `policy`, `catalog`; none: only guessed
        self.description = description = merged([layer for _, layer in layers])
        self.fields = [
            (key, parse_path(path).steps) for key in PATH_KEYS if layers for path in getattr(description, key) or ()
        ]
        self.keys = frozenset(step for _, steps in self.fields for step in steps if isinstance(step, str))
        self.cases: list[tuple[str, Globs, Tool]] = []
        if description.shell or description.powershell:
            traits = traits._replace(language="shell")
        self.traits = traits
        # Whether it is known to run programs or to reach files by the directory.
        self.acts = bool(traits.language or traits.edits or traits.sweeps) or self.has(
            *LANGUAGE_KEYS, "writes", "deletes", "searches", "filters"
        )

    def has(self, *keys: str) -> bool:
        return any(key in keys for key, _ in self.fields)

    @property
    def is_shell(self) -> bool:
        return self.traits.language == "shell"

    @property
    def runs_code(self) -> bool:
        """In a language from which other tools can be called."""
        return self.traits.language in ("python", "javascript") or self.has("python", "javascript")

    def takes_directory(self, at: Steps, arguments: Mapping[str, Any]) -> bool:
        """Whether its description makes it certain that a call runs in the directory at that place."""
        if listing := self._listing:
            return at == (listing.directory,) and listing.unmoved.isdisjoint(arguments)
        return any(key == "cwd" and _names(steps) == _names(at) for key, steps in self.fields)

    def directories_in(self, arguments: Mapping[str, Any]) -> dict[str, str]:
        """The arguments that may tell a call where to run."""
        texts = ((name, text) for name, text in arguments.items() if text and isinstance(text, str))
        named = {steps for key, steps in self.fields if key == "cwd"}
        return {name: text for name, text in texts if (name,) in named or is_directory(self.traits, name)}

    def for_call(self, arguments: Mapping[str, Any]) -> "Tool":
        for name, values, tool in self.cases:
            if isinstance(value := arguments.get(name), str) and values.match(value):
                return tool
        return self


def _names(steps: Steps) -> list[str]:
    return [step for step in steps if isinstance(step, str)]


class Tools:
    """One policy's view of every tool."""

    def __init__(self, descriptions: Mapping[str, ToolDescription]) -> None:
        by_exactness = sorted(descriptions.items(), key=lambda item: "*" in item[0])
        self._described = [(Globs([glob]), description) for glob, description in by_exactness]
        self._known: dict[ToolNames, Tool] = {}

    def __getitem__(self, names: ToolNames) -> Tool:
        tool = self._known.get(names)
        if tool is None:
            if len(self._known) >= _REMEMBERED_TOOLS:
                self._known.clear()
            tool = self._known[names] = self._describe(names)
        return tool

    def _describe(self, names: ToolNames) -> Tool:
        server, name = split_tool(tool_names(names)[-1])
        own = [("policy", description) for globs, description in self._described if globs.match_tool(names)]
        listing, traits = look_up(name, has_server=bool(server)), traits_of(server, name)
        if listing is None:
            return Tool(name, own, traits)
        tool = Tool(name, [*own, ("catalog", listing.description)], traits, listing)
        tool.cases = [
            (*case[:2], Tool(name, [*own, ("catalog", case.description)], traits, listing)) for case in listing.cases
        ]
        return tool


SHIPPED = Tools({})
