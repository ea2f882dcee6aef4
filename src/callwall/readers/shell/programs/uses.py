"""One path that a command names, and the ways of naming several."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from callwall.readers.activity import Reach, Use
from callwall.readers.languages import URL_START
from callwall.readers.marks import DEEP, SPLIT, is_unknown, joined_path, with_home
from callwall.readers.paths import marked_path
from callwall.readers.shell.programs.options import Options


def read(paths: Iterable[str], *, swept: bool = False, shown: bool = True) -> list[Use]:
    return [Use(tree(path) if swept else path, "read" if shown else "load") for path in paths if path]


def loaded(paths: Iterable[str]) -> list[Use]:
    return read(paths, shown=False)


def perhaps_read(paths: Iterable[str], *, swept: bool = False) -> list[Use]:
    """For words that need not be paths at all: one whose end cannot be known names no file to show."""
    return [Use(tree(path) if swept else path, "load" if is_unknown(path[-1]) else "read") for path in paths if path]


def written(paths: Iterable[str], *, swept: bool = False, reach: Reach = "present") -> list[Use]:
    return [Use(tree(path) if swept else path, "write", reach=reach) for path in paths if path]


def deleted(paths: Iterable[str], *, swept: bool = False, reach: Reach = "present") -> list[Use]:
    return [Use(tree(path) if swept else path, "delete", False, reach=reach) for path in paths if path]


def tree(path: str) -> str:
    return path if path.endswith(DEEP) else f"{path}/{DEEP}"


def within(directory: str, uses: Iterable[Use]) -> list[Use]:
    return [replace(use, path=joined_path(directory, use.path)) for use in uses]


def mentioned(words: Iterable[str]) -> Iterator[str]:
    """The paths in words whose meaning is not known: the word, and what follows `key=`, `@` or `rev:`."""
    for word in words:
        if word[:5].lower() == "file:" and word.isascii():
            yield marked_path(word)
        elif "\n" not in word and not ("://" in word and re.match(URL_START, word)):
            yield with_home(word)
            if len(word) < 1000 and ("=" in word or "@" in word or ":" in word) and " " not in word:
                # What follows a colon and starts at the root is on another machine, or in a container.
                yield from (with_home(part) for part in re.split(r"[=@<;,]|:/[^,]*|:", word) if part != word)


def may_have(options: Options, names: str) -> bool:
    """Whether one of these options is given, or could come out of an expansion."""
    return options.has(names) or (bool(names) and any(SPLIT in word for word in options.operands))
