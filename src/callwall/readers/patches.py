"""The files that a patch changes: an `apply_patch` envelope, or a unified, context or git diff."""

import re

from callwall.readers.escapes import unescaped
from callwall.readers.languages import Scope
from callwall.readers.marks import is_unknown, with_home

_START = (
    r"(?i)\*\*\* begin patch|diff --git |from [0-9a-f]{40} "
    r"|(?:(?:diff -|index: |====).*\n){0,3}(?:---|\*\*\*) .*\n(?:\+\+\+|---) "
)
_ENVELOPE_HEADER = r"(?im)^[^\S\n]*\*\*\* (?:(?:add|update|delete) file|move to):(.*)"
_ENVELOPE_REMOVAL = r"(?im)^[^\S\n]*\*\*\* (?:delete file|update file(?=.*\n[^\S\n]*\*\*\* move to:)):(.*)"
_ENVELOPE_UPDATE = r"(?im)^[^\S\n]*\*\*\* update file:(.*)"
_DIFF_REMOVAL = r"(?m)^--- .*\n\+\+\+ /dev/null|^rename from .*"
_FILE_PAIR = r"(?m)^(?:--- (.*)\n\+\+\+ |\*\*\* (?!\d+(?:,\d+)? \*\*\*\*)(.*)\n--- )(.*)"
_GIT_HEADER = r'(?m)^diff --git ("(?:[^"\\\n]|\\.)*+"|.+?(?= "?b/)|\S+) (.*)|^(?:rename|copy) (?:from|to) (.*)'


def is_patch(text: str) -> bool:
    head = text.lstrip("\ufeff \t\r\n")[:10_000]
    return head.startswith(("***", "---", "diff ", "From ", "Index: ")) and bool(re.match(_START, head))


def read_patch(text: str, scope: Scope) -> None:
    scope.budget.spend(characters=len(text))
    removed = {path.strip() for path in re.findall(_ENVELOPE_REMOVAL, text)}
    removed.update(diff_paths("\n".join(re.findall(_DIFF_REMOVAL, text))))
    edited = {path.strip() for path in re.findall(_ENVELOPE_UPDATE, text)}
    for path in dict.fromkeys(envelope_paths(text) + diff_paths(text)):
        scope.budget.spend(20)
        scope.use(
            with_home(path), "delete" if path in removed else "write", loss="edit" if path in edited else "replace"
        )
    if is_unknown(text):
        scope.doubt("part of the patch cannot be known beforehand", "write the patch out", "writes", "deletes")


def envelope_paths(text: str) -> list[str]:
    return [path.strip() for path in re.findall(_ENVELOPE_HEADER, text) if path.strip()]


def diff_paths(text: str, strip: int | None = None) -> list[str]:
    """`strip` is how many leading directories to drop, as in `patch -p1`; by default, git's `a/` and `b/`."""
    text = text.removeprefix("\ufeff")
    names = [name for pair in re.findall(_FILE_PAIR, text) for name in pair]
    paths = []
    for old, new, moved in re.findall(_GIT_HEADER, text):
        names += [old, new]
        paths += [_file_name(moved)] if moved else []
    for name in filter(None, map(_file_name, names)):
        if name != "/dev/null":
            directories = name.startswith(("a/", "b/")) if strip is None else strip
            paths.append(name.split("/", directories)[-1])
    return paths


def _file_name(header: str) -> str:
    if header.startswith('"'):
        return unescaped(header[1:].rpartition('"')[0])
    return re.split(r"\t| \d{4}-\d\d-\d\d \d", header, maxsplit=1)[0].strip()
