"""One call of a library's function, as the tables' entries are given it."""

from msgspec import Struct

from callwall.readers.code.run import Run
from callwall.readers.code.values import Many, Value, element, single, text
from callwall.readers.marks import UNKNOWN


class Invocation(Struct):
    run: Run
    name: str
    given: list[Value]  # a method's receiver comes first
    keywords: dict[str, Value]

    @property
    def in_python(self) -> bool:
        return self.run.title == "Python"

    def get(self, position: int | None, *names: str, default: Value = None) -> Value:
        """By keyword or by position. In JavaScript, the members of an object among the arguments are keywords."""
        tables = [self.keywords] if self.in_python else [each for each in self.given if isinstance(each, dict)]
        for table in tables:
            if name := next((name for name in names if name in table), None):
                return table[name]
        if position is not None:
            for at, item in enumerate(self.given[: position + 1]):
                if isinstance(item, Many):
                    return single(item) if at == len(self.given) - 1 else element(self.given[at:])
                if at == position:
                    return item
        return UNKNOWN if names and any(UNKNOWN in table for table in tables) else default

    def text(self, position: int | None, *names: str, default: str = "") -> str:
        value = self.get(position, *names)
        return default if value is None else text(value)


def spread(table: dict[str, Value]) -> dict[str, Value]:
    """A table whose keys list several names, such as `os.{remove,unlink} fs.rm`, with one name to a key."""
    spread_out: dict[str, Value] = {}
    for names, entry in table.items():
        for name in names.split():
            start, _, endings = name.rstrip("}").partition("{")
            spread_out |= {start + ending: entry for ending in endings.split(",")}
    return spread_out
