"""Counts of calls by some key, with a few examples of each, in bounded memory."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec import Struct, field

MAX_EXAMPLES = 5
_Key = TypeVar("_Key", bound=Hashable)


class Group(Struct):
    calls: int = 0
    tools: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)  # event ids, or line numbers


class Groups(dict[_Key, Group], Generic[_Key]):
    def count(self, key: _Key, tool: str, example: str | int) -> None:
        group = self.get(key) or self.setdefault(key, Group())
        group.calls += 1
        if len(group.examples) < MAX_EXAMPLES:
            group.examples.append(str(example))
        if len(group.tools) < MAX_EXAMPLES and tool not in group.tools:
            group.tools.append(tool)
