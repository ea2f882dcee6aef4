"""A program that is being followed, as the tables of functions and operators see it. `Evaluator` follows it."""

from abc import ABC, abstractmethod

from callwall.readers.code.state import State
from callwall.readers.code.values import Members, Ref, Value


class Run(State, ABC):
    title: str
    tools_called: set[tuple[str, str]]

    @abstractmethod
    def run(self, source: str) -> Value: ...

    @abstractmethod
    def named(self, name: str) -> Value: ...

    @abstractmethod
    def member(self, owner: Value, key: Value, *, indexed: bool = False) -> Value: ...

    @abstractmethod
    def method(self, function: Value, owner: Members) -> Value: ...

    @abstractmethod
    def passing(self, item: Value, test: Value) -> Value: ...

    @abstractmethod
    def is_library(self, value: Ref) -> bool: ...

    @abstractmethod
    def can_call(self, value: Value) -> bool: ...

    @abstractmethod
    def call(self, callee: Value, given: list[Value], keywords: dict[str, Value] | None = None) -> Value: ...

    @abstractmethod
    def call_back(self, callback: Value, given: Value) -> Value: ...
