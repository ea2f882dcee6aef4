"""Splits a command's words into options and operands, as getopt does."""

from collections.abc import Sequence

from msgspec import Struct

_WHOLE_OPTIONS = frozenset(("--head", "--file", "--dir", "--out"))  # each also starts a longer one


class Options(Struct, gc=False):
    given: list[tuple[str, str]]  # each option, and its value or ""
    operands: list[str]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        """The values of the options in `names`, which are separated by spaces. A long one may be cut short."""
        return [value for option, value in self.given if _among(option, names)]


def _among(option: str, names: str) -> bool:
    """`--user` is not `--user-agent` cut short, so an option cut at a hyphen is taken for one of its own."""
    names = f" {names} "
    if f" {option} " in names:
        return True
    may_be_cut = option.startswith("--") and len(option) > 4 and option not in _WHOLE_OPTIONS
    return may_be_cut and f" {option}" in names and f" {option}-" not in names


def read_options(words: Sequence[str], valued: str = "", *, leading: bool = False, attached: str = "") -> Options:
    """`valued` names the options that take a value; `attached`, those that take one only within their own word.

    With `leading`, options end at the first operand, as they do for a program that starts another.
    """
    given: list[tuple[str, str]] = []
    operands: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            break
        if len(word) < 2 or word[0] != "-":
            operands.append(word)
            if leading:
                break
        elif word[1] == "-" or (len(word) > 2 and _among(word.partition("=")[0], valued)):
            option, equals, value = word.partition("=")
            given.append((option, value if equals or not _among(option, valued) else next(remaining, "")))
        else:
            for index, letter in enumerate(word[1:64], 2):
                option = "-" + letter
                if _among(option, valued):
                    given.append((option, word[index:] or next(remaining, "")))
                    break
                if _among(option, attached):
                    given.append((option, word[index:]))
                    break
                given.append((option, ""))
    return Options(given, [*operands, *remaining])
