"""Reads a `sed` command: its scripts, the files that it changes, and what a file must hold to be changed."""

import re

from callwall.readers.activity import Use
from callwall.readers.marks import HOME, SPLIT
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.uses import loaded, read

_MAX_SCRIPT = 10_000
_SUBSTITUTION = r"[\s;]*s([^\w\s\\])((?:(?!\1)[^\\\n]|\\.)*+)\1(?:(?!\1)[^\\\n]|\\.)*+\1[gI\d]*[\s;]*"


def sed_uses(sed: Invocation) -> list[Use]:
    scripts, files = _scripts_and_files(sed)
    uses = loaded(sed.options.values("-f --file"))
    for script in scripts:
        if " " in script:  # `w FILE` and `r FILE`, as a command or after `s///`
            found = re.findall(r"(?m)(?:^|(?<!^s)[;{/$\d])[gpiI ]{0,4}([wWrR]) ([^\s;]+)$", script[:_MAX_SCRIPT])
            named = [(verb, path) for verb, path in found if path.count("/") < 2 or path[0] in ("/", ".", HOME)]
            uses += [Use(path, "write" if verb in "wW" else "read") for verb, path in named]
    if not sed.options.has("-i -I --in-place"):
        return uses + read(files)
    needles = () if sed.options.has("-n -f --quiet --silent --file") else _needles("\n".join(scripts))
    needles = needles or ("",)  # it changes only files that are there
    return uses + [Use(path, "write", if_holds=needles) for path in files]


def runs_commands(sed: Invocation) -> bool:
    """GNU sed's `e`, as a command or after `s///`, hands text to a shell."""
    for script in sed.options.values("-e --expression") or sed.options.operands[:1]:
        flags = script.rpartition(script[1])[2] if script.startswith("s") and script[1:] else ""
        if "e" in script and (
            re.fullmatch(r"[gpiImM\d]*e[gpiImM\d]*", flags) or re.match(r"[\d$,]*+e(?:\s|$)", script)
        ):
            return True
    return False


def _scripts_and_files(sed: Invocation) -> tuple[list[str], list[str]]:
    files = [word for word in sed.options.operands if word]
    if not sed.options.has("-e -f --expression --file") and files and SPLIT not in files[0]:
        return files[:1], files[1:]
    return sed.options.values("-e --expression"), files


def _needles(script: str) -> tuple[str, ...]:
    """For a script of plain substitutions, a word that each must find, in lower case. For any other, nothing."""
    needles, at = [], 0
    while script.isascii() and at < len(script) <= _MAX_SCRIPT:
        found = re.compile(_SUBSTITUTION).match(script, at)
        # Alternatives, sets and repeated groups could make any word of the pattern optional.
        if not found or re.search(r"[|\[{]|\)\\?[*?]|\\[xdoc]", found[2]):
            return ()
        words = re.findall(r"\w+", re.sub(r"\\.|.(?=\\?[*?])", " ", found[2]))
        if not words:
            return ()
        needles.append(max(words, key=len).lower())
        at = found.end()
    return tuple(needles)
