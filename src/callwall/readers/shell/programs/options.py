"""Splits a command's words into options and operands, as getopt does."""

from collections.abc import Sequence
from functools import cache

from msgspec import Struct

from callwall.readers.marks import INHERITED, SPLIT

# Each of these also starts a longer one.
_WHOLE_OPTIONS = frozenset(("--head", "--file", "--dir", "--out", "--env", "--data", "--prod", "--base", "--repo"))


class Options(Struct, gc=False):
    given: list[tuple[str, str]]  # each option, and its value or ""
    operands: list[str]
    unsure: set[int]  # the operands that follow an option with no known value, and so may be its value
    open_ended: bool  # an unquoted expansion among the words may hold more options, unless it is named as a value

    def has(self, names: str) -> bool:
        return names == "*" or bool(self.given and self.values(names))

    def values(self, names: str) -> list[str]:
        """The values of the options in `names`, which are separated by spaces. A long one may be cut short."""
        if not (names and self.given):
            return []
        spellings = _spellings(names)
        return [value for option, value in self.given if option in spellings]


@cache
def _spellings(names: str) -> frozenset[str]:
    """`--user` is not `--user-agent` cut short, so an option cut at a hyphen is taken for one of its own."""
    listed = names.split()
    cuts = {name[:end] for name in listed if name[:2] == "--" for end in range(5, len(name))}
    own = {name[:end] for name in listed if "-" in name[2:] for end in range(5, len(name)) if name[end] == "-"}
    return frozenset(cuts - own - _WHOLE_OPTIONS).union(listed)


def read_options(
    words: Sequence[str], valued: str = "", *, leading: bool = False, attached: str = "", bundles: bool = True
) -> Options:
    """`valued` names the options that take a value; `attached`, those that take one only within their own word.

    With `leading`, options end at the first operand, as they do for a program that starts another.
    """
    options = Options([], [], set(), False)
    given, operands = options.given, options.operands
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            break
        if SPLIT in word and SPLIT in word.replace(SPLIT + INHERITED, ""):
            options.open_ended = True
        if len(word) < 2 or word[0] != "-":
            operands.append(word)
            if leading:
                break
            continue
        takes_value = _spellings(valued)
        option, equals, value = word.partition("=")
        if word[1] == "-" or not bundles or (len(option) > 2 and option in takes_value):
            given.append((option, value if equals or option not in takes_value else next(remaining, "")))
            if not equals and option not in takes_value:
                options.unsure.add(len(operands))
            continue
        for index, letter in enumerate(word[1:64], 2):
            option = "-" + letter
            if option in takes_value or (attached and option in _spellings(attached)):
                value = word[index:] or (next(remaining, "") if option in takes_value else "")
                given.append((option, value.removeprefix("=")))
                break
            if not letter.isalnum() and index > 2:  # the rest is a value
                break
            given.append((option, ""))
        else:
            options.unsure.add(len(operands))
    operands += remaining
    return options
