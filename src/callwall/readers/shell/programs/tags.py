"""The patterns by which the table says that a command has a risk, is a rehearsal, or prints something known.

A pattern is words, each with alternatives as `a|b`, in which `*` and `?` are wildcards. Letter case counts only in the
name of an option.

| word | holds if |
| --- | --- |
| `push` | it is the next subcommand or operand |
| `**`, `$` | any operands come here; no operand is left |
| `-f`, `-o=json` | the option is given anywhere; and with that value |
| `<*drop*` | that is its standard input |
| `!-n`, `!ENV=test` | no such option, operand or variable is given |
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from callwall.readers.marks import NAME, SPLIT, is_exact
from callwall.readers.shell.programs.options import Options
from callwall.readers.wildcards import could_match, wildcard_match

_MAX_OPERANDS = 64  # a subcommand comes sooner


class Pattern:
    __slots__ = ("_conditions", "_operands", "_pieces", "first", "tag")

    def __init__(self, tag: str, text: str) -> None:
        self.tag = tag
        words = text.split()
        self._operands = [word.lower().split("|") for word in words if word[0] not in "-!<"]
        self._conditions = [(word[0] != "!", word.lstrip("!").split("|")) for word in words if word[0] in "-!<"]
        first = "|".join(self._operands[0]) if self._operands else "*"
        # The words of which a command must have one, where that is plain: most patterns end at this test.
        self.first = None if "*" in first or "?" in first or first == "$" else frozenset(self._operands[0])
        # Where it is not, the command has the longest piece of one of them.
        needed = [] if self.first else next((each for each in self._operands if each not in (["**"], ["$"])), [])
        self._pieces = {max(re.split(r"[*?]|\[.*\]", choice), key=len) for choice in needed}

    def match(self, action: Sequence[str], options: Options, feed: str, variables: Iterable[str]) -> bool | None:
        """`action` is the subcommands and operands, in lower case. None where an unknown word decides."""
        if self._pieces and (text := " ".join(action)).isascii() and not any(map(text.__contains__, self._pieces)):
            return False
        matched = self._match_operands(action, options)
        for wanted, choices in self._conditions if matched is not False else ():
            if any(_holds(choice, action, options, feed, variables) for choice in choices) != wanted:
                if not (wanted and options.open_ended and self.first and choices[0][0] == "-"):
                    return False
                matched = None
        return matched

    def _match_operands(self, action: Sequence[str], options: Options) -> bool | None:
        """A word that follows an option which the table does not list may be its value, and so may be passed over."""
        wanted, offset = self._operands, len(action) - len(options.operands)
        closed = wanted[-1:] == [["$"]]
        reached = {0: True}  # how many of the pattern's words are met, and whether for certain
        for index, word in enumerate(action):
            after: dict[int, bool] = {}
            for at, certain in reached.items():
                if at == len(wanted) or wanted[at] == ["**"] or (not closed and index - offset in options.unsure):
                    after[at] = after.get(at, False) or certain
                floats = at < len(wanted) and wanted[at] == ["**"]
                at += floats
                if at == len(wanted) or wanted[at] == ["$"]:
                    continue
                if any(_is(choice, word) for choice in wanted[at]):
                    after[at + 1] = after.get(at + 1, False) or certain
                elif not floats and _may_be(wanted[at], word):
                    after.setdefault(len(wanted) if SPLIT in word else at + 1, False)
            reached = after
            if not reached or reached.get(len(wanted)) or (index > _MAX_OPERANDS and ["**"] not in wanted):
                break
        ends = [certain for at, certain in reached.items() if all(rest in (["**"], ["$"]) for rest in wanted[at:])]
        return (any(ends) or None) if ends else False


def _is(glob: str, text: str) -> bool:
    if "?" in glob:
        return len(text) < 200 and fnmatchcase(text, glob)
    return wildcard_match(glob.split("*"), text) if "*" in glob else glob == text


def _may_be(choices: list[str], word: str) -> bool:
    return not is_exact(word) and NAME not in word and any(could_match(choice, word) for choice in choices)


def _holds(choice: str, action: Sequence[str], options: Options, feed: str, variables: Iterable[str]) -> bool:
    if choice[0] == "<":
        return _is(choice[1:].lower(), feed.lower())
    if choice[0] != "-":
        return any(_is(choice.lower(), word.lower()) for word in (*action, *variables))
    name, equals, glob = choice.partition("=")
    if name[-1] == "*":
        return any(option.startswith(name[:-1]) for option, _ in options.given)
    values = options.values(name)
    if equals and "" in values:  # the table does not say that it takes a value, so that stands among the operands
        values += [word for at, word in enumerate(options.operands) if at in options.unsure]
    return any(_is(glob.lower(), value.lower()) for value in values) if equals else bool({*values} - {"false"})
