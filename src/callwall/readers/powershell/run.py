"""A script that is being followed, as cmdlets and .NET's methods see it. `Reader` follows it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from callwall.readers.code.state import State
from callwall.readers.code.values import Value
from callwall.readers.languages import Scope


class Run(State, ABC):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self.files: set[str] = set()  # paths that go down a pipeline as files, not as text
        self.downloads: set[str] = set()  # the names of files that were fetched
        self.pushed: list[tuple[str, ...]] = []

    @abstractmethod
    def evaluate(self, code: Value) -> Value: ...

    @abstractmethod
    def is_block(self, value: Value) -> bool: ...

    @abstractmethod
    def enter(self, block: Value, given: list[Value], piped: list[Value] | None) -> Value: ...

    @abstractmethod
    def for_each(self, piped: list[Value], blocks: list[Value]) -> Value: ...

    @abstractmethod
    def native(self, argv: Sequence[str], piped: list[Value] | None) -> Value: ...
