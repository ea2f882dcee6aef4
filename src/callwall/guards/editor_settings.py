"""Whether an edit of VS Code's settings surely leaves alone those that decide which hooks run, and how.

The file that the edit would leave is worked out and compared. Whatever cannot be worked out is not sure.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from callwall.effects.reading import Effects
from callwall.readers.marks import is_exact, joined_path
from callwall.readers.paths import marked_path
from callwall.settings_formats import plain_json

Change = Callable[[str], str]  # raises _Unsure

# The agents' own settings, the terminal in which one is started, and whatever names hooks or hides their directory.
_is_switch = re.compile(
    r"(?i)^(?:chat|chatgpt|claude[\w-]*|codex|copilot|cursor|gemini\w*|opencode)(?:\.|$)|^github(?:\.copilot|$)"
    r"|^terminal(?:\.integrated)?(?:$|\.(?:env|inheritEnv|profiles|defaultProfile|shell|automation))"
    r"|hook|\.(?:github|claude)[/*]{0,4}$"
).search
# What the agents' file tools call their arguments. Any other name may change what the tool does.
_ROLES = {
    name: role
    for role, names in {
        "path": "file_path filePath path",
        "whole": "content contents file_text",
        "old": "old_string oldString old_str oldText",
        "new": "new_string newString new_str newText",
        "all": "replace_all replaceAll allow_multiple expected_replacements",
        "edits": "edits replacements",
        "": "command description dryRun explanation instruction",
    }.items()
    for name in names.split()
}
_MOST_CHANGES = 100
_FILE_HEADER = r"(?m)^\*\*\* (Add|Update) File: (.*)\n"


class _Unsure(Exception):
    pass


class _Members(list[tuple[str, Any]]):
    """An object, in which a key may be repeated."""


def has_no_switch(text: str | None) -> bool:
    """Also of a file with a syntax error, of which VS Code uses what it can."""
    if text is None:
        return False
    try:
        return not _switches(text)
    except _Unsure:
        return "\\u" not in text and not any(map(_is_switch, re.split('["\n]', text)))


def keeps_switches(effects: Effects, path: str, before: str | None) -> bool:
    """`path` is marked, and `before` is what that file holds now."""
    if before is None or effects.tool.sources != ("catalog",) or len(effects.directories) > 1:
        return False
    try:
        [cwd] = effects.directories
        changes = [change for name, change in _changes(effects) if joined_path(cwd, marked_path(name)) == path]
        if not 0 < len(changes) <= _MOST_CHANGES:
            return False
        kept, text = [] if has_no_switch(before) else _switches(before), before.replace("\r\n", "\n")
        for change in changes:
            text = change(text)
        return is_exact(text) and _switches(text) == kept
    except _Unsure:
        return False


def _switches(text: str) -> list[str]:
    if "\u2028" in text or "\u2029" in text:  # for VS Code, these end a comment
        raise _Unsure
    try:
        settings = json.loads(plain_json(text).strip() or "{}", object_pairs_hook=_Members)
        if isinstance(settings, _Members):
            return [json.dumps(each) for each in settings if _holds_switch(*each)]
    except (ValueError, RecursionError):
        pass
    raise _Unsure


def _holds_switch(key: str, value: Any) -> bool:
    return bool(_is_switch(key)) or (isinstance(value, _Members) and any(_holds_switch(*each) for each in value))


def _changes(effects: Effects) -> Iterator[tuple[str, Change]]:
    """In order, each with its file."""
    if not effects.programs:
        return _tools_changes(effects.arguments.value, "")
    (program, *others), arguments = effects.programs, effects.arguments.value or {}
    if others or effects.named or program.language != "patch" or not isinstance(program.source, str):
        raise _Unsure
    if len(arguments.keys() - {"explanation"}) != 1:
        raise _Unsure
    return _patch_changes(program.source)


def _tools_changes(arguments: Any, path: str) -> Iterator[tuple[str, Change]]:
    if not isinstance(arguments, dict) or not arguments.keys() <= _ROLES.keys():
        raise _Unsure
    given = {_ROLES[name]: value for name, value in arguments.items() if _ROLES[name]}
    if len(given) != sum(bool(_ROLES[name]) for name in arguments):
        raise _Unsure
    if path and "path" in given and given["path"] != path:  # tools differ on which counts
        raise _Unsure
    path, everywhere = given.pop("path", path), given.pop("all", False)
    if given.keys() == {"edits"} and isinstance(given["edits"], list):
        for edit in given["edits"]:
            yield from _tools_changes(edit, path)
    elif not all(isinstance(each, str) for each in (path, *given.values())):
        raise _Unsure
    elif given.keys() == {"whole"} and arguments.get("command", "create") == "create":
        yield path, lambda _: given["whole"]
    elif given.keys() == {"old", "new"} and arguments.get("command", "str_replace") == "str_replace":
        yield path, partial(_replaced, given["old"], given["new"], everywhere is True)
    else:
        raise _Unsure


def _replaced(old: str, new: str, everywhere: bool, text: str) -> str:
    """Without an exact match, tools guess at one. Some read `$&` in the new text as JavaScript does."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old and not text:
        return new
    if not old or old not in text or (text.find(old) != text.rfind(old) and not everywhere):
        raise _Unsure
    if re.search(r"\$[$&`']", new) or len(new) * text.count(old) > 10 * (len(text) + len(new)):
        raise _Unsure
    if not new and f"{old}\n" in text and f"\n{old}\n" not in f"\n{text}" and not old.endswith("\n"):
        raise _Unsure  # Claude Code takes the line's end away too, and so a comment could swallow the next line
    return text.replace(old, new)


def _patch_changes(patch: str) -> Iterator[tuple[str, Change]]:
    inner = re.fullmatch(r"(?s)\*\*\* Begin Patch\n(.*\n)\*\*\* End Patch", patch.strip())
    first, *files = re.split(_FILE_HEADER, inner[1] if inner else "?")
    if first:
        raise _Unsure
    for kind, path, body in zip(files[::3], files[1::3], files[2::3], strict=True):
        body = body.removesuffix("*** End of File\n")
        if re.search(r"(?m)^[^\S\n]*\*\*\* ", body):  # a move, a removal, or a header that is spelled otherwise
            raise _Unsure
        if kind == "Add":
            yield path.strip(), lambda _: ""
        for hunk in filter(None, re.split(r"(?m)^@@.*\n", body)):
            yield path.strip(), partial(_patched, hunk.removesuffix("\n").split("\n"))


def _patched(hunk: list[str], text: str) -> str:
    """Only where the hunk fits in one place, however loosely a tool matches lines."""
    if any(line[:1] not in " +-" for line in hunk):
        raise _Unsure
    old, new = ([line[1:] for line in hunk if not line.startswith(sign)] for sign in "+-")
    if not old and not text:
        return "\n".join(new)
    lines = text.split("\n")
    loose, wanted = ("".join(f"\n{line.strip()}" for line in each) + "\n" for each in (lines, old))
    if not old or (at := loose.find(wanted)) < 0 or at != loose.rfind(wanted):
        raise _Unsure
    start = loose.count("\n", 0, at)
    return "\n".join([*lines[:start], *new, *lines[start + len(old) :]])
