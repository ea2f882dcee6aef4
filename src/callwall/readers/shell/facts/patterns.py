"""Command patterns, such as `git push -f|--force*`, matched loosely to restrict and strictly to permit."""

import posixpath
from collections.abc import Iterable, Iterator

from callwall.readers.activity import Command, program_name
from callwall.readers.marks import NAME, SPLIT, STAR, UNKNOWN, has_wildcard, is_exact, is_unknown, spelled
from callwall.readers.shell.programs.table import find_program
from callwall.readers.shell.script import Script
from callwall.readers.wildcards import could_match, wildcard_match

# What follows one of these is its value, and so no subcommand.
_SELECTING_OPTIONS = frozenset(
    ("-C", "--context", "--namespace", "-n", "--profile", "--region", "--project", "--filter")
)


class CommandPatterns:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [_Pattern(text) for text in patterns]
        self._by_program: dict[str, list[_Pattern]] = {}
        self._with_wildcards = []
        for pattern in self._patterns:
            if any("*" in name for name in pattern.base_names.texts):
                self._with_wildcards.append(pattern)
            else:
                for name in pattern.base_names.texts:
                    self._by_program.setdefault(name, []).append(pattern)

    def facts(self, script: Script, *, strict: bool) -> list[bool | None]:
        """For each command, whether a pattern matches it."""
        return [self._fact(command, strict) for command in script.commands if _counts(command, strict)]

    def _fact(self, command: Command, strict: bool) -> bool | None:
        if command.program is None:
            return None
        if strict and (command.assigns or not _only_plain_streams(command)):
            return False
        fact: bool | None = False
        for pattern in (*self._by_program.get(command.program, ()), *self._with_wildcards):
            matched = pattern.match_strictly(command) if strict else pattern.match_loosely(command)
            if matched:
                return True
            if matched is None:
                fact = None
        return fact


def _counts(command: Command, strict: bool) -> bool:
    """What is no command matters only in that it can spoil a strict match."""
    return bool(command.words) or (strict and (command.assigns or not _only_plain_streams(command)))


def _only_plain_streams(command: Command) -> bool:
    network = any(path.startswith(("/dev/tcp", "/dev/udp")) or is_unknown(path) for path in command.reads)
    return not network and all(path == "/dev/null" for path in command.writes)


class _Choice:
    """One word of a pattern: alternatives, each of which may hold `*`."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self._globs = [text.split("*") for text in texts]

    def has(self, text: str) -> bool:
        return any(wildcard_match(parts, text) for parts in self._globs)

    def could_be(self, word: str) -> bool:
        """The shell's `*` finds no hidden name, and a generated name starts with no sign."""
        barred = {STAR: (".",), NAME: ("+", ":", "/")}.get(word[:1], ())
        return any(could_match(text, word) for text in self.texts if not text.startswith(barred))


class _Pattern:
    def __init__(self, text: str) -> None:
        words = [word.replace("$HOME", "~").split("|") for word in text.split()]
        if not words:
            raise ValueError("a command pattern is empty: name a program, as in `git push -f|--force`")
        if any("" in word for word in words):
            raise ValueError(f"`{text}` has an empty alternative: write `a|b` with no spaces; a pattern is one command")
        if words[0][0].startswith("-"):
            raise ValueError(f"`{text}` starts with a flag: name the program first, or `*` for any")
        if any(word[0] in ("&&", ";") for word in words):
            raise ValueError(f"`{text}` joins commands: a pattern is one command, so list each on its own")
        self.program = _Choice(words[0])
        self.base_names = _Choice(list(dict.fromkeys(program_name(name) or name for name in words[0])))
        self.flags = [_Choice(word) for word in words[1:] if _is_flag(word[0])]
        self.operands = [_Choice(word) for word in words[1:] if not _is_flag(word[0])]

    def match_loosely(self, command: Command) -> bool | None:
        if not self.base_names.has(command.program or ""):
            return False
        arguments = command.words[1:]
        operands = self._operands_anywhere(self._values_apart(arguments) if self.flags else arguments)
        if operands is False:
            return False
        before_operands = arguments[: arguments.index("--")] if "--" in arguments else arguments
        flags = [word for word in before_operands if _is_flag(word)]
        bundles = _bundles(command)
        if all(_flag_given(choice, flags, bundles, loosely=True) for choice in self.flags):
            return operands
        open_ended = any(SPLIT in word or (_is_flag(word) and _flag_name_unknown(word)) for word in before_operands)
        return None if open_ended else False

    def _values_apart(self, arguments: tuple[str, ...]) -> Iterator[str]:
        """To the pattern `curl -X|--request PUT`, `-XPUT` and `--request=PUT` are two words each."""
        for word in arguments:
            flag, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
            attached = value and _is_flag(flag) and any(choice.has(flag) for choice in self.flags)
            yield from (flag, value) if attached and any(choice.has(value) for choice in self.operands) else (word,)

    def _operands_anywhere(self, arguments: Iterable[str]) -> bool | None:
        """An unknown word stands in for an operand only in that operand's place, so `git add $f` is no push."""
        wanted = self.operands
        certain = possible = 0
        in_place, flag = True, ""
        for word in arguments:
            if certain == len(wanted):
                break
            if _is_flag(word):
                flag = "" if "=" in word else word
                continue
            text = spelled(word)
            tidy = posixpath.normpath(text).replace("//", "/") if "/" in text else text
            certain += wanted[certain].has(text) or wanted[certain].has(tidy)
            if possible < len(wanted) and (flag not in _SELECTING_OPTIONS or SPLIT in word or word.isascii()):
                choice = wanted[possible]
                if in_place and SPLIT in word and choice.could_be(word):
                    possible = len(wanted)
                elif choice.has(text) or choice.has(tidy):
                    possible, in_place = possible + 1, True
                elif (
                    not is_exact(word)
                    and (in_place or word[0] not in (UNKNOWN, SPLIT))
                    and _may_be(choice, word, in_place)
                ):
                    possible += 1
                elif not flag:
                    in_place = False
            flag = ""
        return True if certain == len(wanted) else None if possible == len(wanted) else False

    def match_strictly(self, command: Command) -> bool | None:
        if not is_exact(command.words[0]) or not _has_strictly(self.program, command.words[0]):
            return False
        bundles = _bundles(command)
        matched, flags, flags_ended = 0, [], False
        for word in command.words[1:]:
            if word == "--":
                flags_ended = True
            elif _is_flag(word) and not flags_ended:
                if matched < len(self.operands) and not self._lists(word, bundles):
                    return False
                flags.append(word)
            elif matched < len(self.operands):
                choice = self.operands[matched]
                if "*" not in choice.texts and is_unknown(word):
                    return None
                if not _has_strictly(choice, word):
                    return None if has_wildcard(word) and choice.could_be(word) else False
                matched += 1
        given = all(_flag_given(choice, flags, bundles, loosely=False) for choice in self.flags)
        return given and matched == len(self.operands)

    def _lists(self, flag: str, bundles: bool) -> bool:
        if any(choice.has(flag) or choice.has(flag.partition("=")[0]) for choice in self.flags):
            return is_exact(flag)
        letters = {letter for choice in self.flags for text in choice.texts if _is_bundle(text) for letter in text[1:]}
        return bundles and flag[1] != "-" and letters.issuperset(flag[1:])


def _bundles(command: Command) -> bool:
    program = find_program(command.program or "")
    return not (program and "one_dash" in program.traits)


def _may_be(choice: _Choice, word: str, in_place: bool) -> bool:
    """Out of place, a word counts only if it spells part of the operand: `pus?` may be `push`, `*` is just files."""
    return (in_place or word[0].isascii()) and choice.could_be(word)


def _has_strictly(choice: _Choice, word: str) -> bool:
    """`src/*` does not permit `src/../x`."""
    text = spelled(word)
    return text in choice.texts or "*" in choice.texts or (".." not in text.split("/") and choice.has(text))


def _is_flag(word: str) -> bool:
    return len(word) > 1 and word[0] == "-"


def _is_bundle(flag: str) -> bool:
    """`-rf` is two flags, but `-exec` and `-delete` are one each."""
    letters = flag[1:]
    return letters.isalnum() and len(letters) <= 4 and len(set(letters)) == len(letters)


def _flag_name_unknown(flag: str) -> bool:
    return not is_exact(flag.partition("=")[0] if flag[1] == "-" else flag[:2])


def _flag_given(choice: _Choice, flags: list[str], bundles: bool, *, loosely: bool) -> bool:
    letters: set[str] = set()
    for flag in flags:
        name = flag.partition("=")[0]
        if choice.has(flag) or choice.has(name):
            return True
        if flag[1] != "-":
            letters.update(name[1:] if name[1:].isalnum() else name[1:2])
        if loosely and _spelled_otherwise(choice, flag, bundles):
            return True
    return bundles and any(_is_bundle(text) and letters.issuperset(text[1:]) for text in choice.texts)


def _spelled_otherwise(choice: _Choice, flag: str, bundles: bool) -> bool:
    """A long flag cut short, or with the other number of dashes where a program takes both."""
    name, equals, value = flag.partition("=")
    if not bundles:
        return choice.has(f"-{name}") or choice.has(name[1:])
    if flag[1] != "-":
        # The letters before an attached value, as in `-rf/x`.
        leading = next((at for at, char in enumerate(flag[1:64], 1) if not char.isalnum()), 1)
        return any(f"-{letter}" in choice.texts for letter in flag[1:leading])
    for text in choice.texts:
        wanted, _, wanted_value = text.partition("=")
        if wanted.startswith(name) and (
            not wanted_value or not equals or wildcard_match(wanted_value.split("*"), value)
        ):
            return True
    return False
