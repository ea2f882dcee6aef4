"""`functools.cached_property` without its lock: in Python 3.11 one slow call would make every other thread wait."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class Lazy(Generic[_Value]):
    def __init__(self, work_out: Callable[[Any], _Value]) -> None:
        self._work_out = work_out

    def __get__(self, owner: Any, kind: Any = None) -> _Value:
        value = owner.__dict__[self._work_out.__name__] = self._work_out(owner)
        return value
