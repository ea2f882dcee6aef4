"""Edits another program's JSON settings: shows the change, keeps a backup, writes atomically, and can be undone."""

import codecs
import difflib
import json
import os
import re
import stat
import tempfile
from pathlib import Path
from typing import Any

from callwall.errors import UserError

BACKUP_SUFFIX = ".callwall-backup"


class SettingsEdit:
    """Change `settings` in place, then `save`."""

    def __init__(self, path: Path, original: bytes | None) -> None:
        self.path = path
        self._original = original
        self.settings = _parse(path, original or b"")

    @classmethod
    def open(cls, path: Path) -> "SettingsEdit":
        """A missing or blank file holds no settings. Raises UserError where rewriting the file would lose something."""
        return cls(path, _read(path))

    @property
    def changed(self) -> bool:
        return self.settings != _parse(self.path, self._original or b"")

    def diff(self) -> str:
        before, after = (data.decode("utf-8-sig").splitlines() for data in (self._original or b"", self._rendered()))
        return "\n".join(difflib.unified_diff(before, after, str(self.path), str(self.path), lineterm=""))

    def save(self) -> Path | None:
        """Gives the backup that it made, if any. Settings that are those of the backup again get its bytes back."""
        if not self.changed:
            return None
        if _read(self.path) != self._original:
            raise UserError(f"{self.path} was changed by another program meanwhile: run the command again")
        target = self.path.resolve()
        backup = self.path.with_name(self.path.name + BACKUP_SUFFIX)
        if self._original is None:
            target.parent.mkdir(parents=True, exist_ok=True)
            _replace(target, self._rendered(), _new_file_mode())
            return None
        mode = stat.S_IMODE(target.stat().st_mode)
        earlier = _read(backup)
        if earlier is not None and _holds(earlier, self.settings):
            _replace(target, earlier, mode)
            backup.unlink()
        elif not self.settings and not self.path.is_symlink():
            target.unlink()
            backup.unlink(missing_ok=True)
        else:
            _replace(backup, self._original, 0o600)  # settings may hold keys
            _replace(target, self._rendered(), mode)
            return backup
        return None

    def _rendered(self) -> bytes:
        """In the file's own indent, line ends and byte order mark."""
        original = self._original or b""
        indent = re.search(rb'^([ \t]+)"', original, re.MULTILINE)
        text = json.dumps(self.settings, indent=indent[1].decode() if indent else 2, ensure_ascii=False) + "\n"
        data = text.replace("\n", "\r\n" if b"\r\n" in original else "\n").encode(errors="backslashreplace")
        return codecs.BOM_UTF8 + data if original.startswith(codecs.BOM_UTF8) else data


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _parse(path: Path, data: bytes) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise UserError(f"{path} repeats the key `{key}`: remove one of the two, then try again")
            members[key] = value
        return members

    try:
        text = data.decode("utf-8-sig")
        settings = json.loads(text, object_pairs_hook=unique) if text.strip() else {}
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8, then try again") from None
    except json.JSONDecodeError as error:
        if "\0" in text:
            raise UserError(f"{path} is not UTF-8 text: save it as UTF-8, then try again") from None
        comment = text.startswith(("//", "/*"), error.pos)
        cause = "has a comment, which rewriting it would lose" if comment else f"is not valid JSON ({error.msg})"
        raise UserError(f"{path}, line {error.lineno}, {cause}: fix it, or make the change by hand") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} is nested too deeply, or holds a number that is too long") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold a JSON object")
    return settings


def _holds(data: bytes, settings: dict[str, Any]) -> bool:
    try:
        return _parse(Path(), data) == settings
    except UserError:
        return False


def _new_file_mode() -> int:
    umask = os.umask(0o077)
    os.umask(umask)
    return 0o666 & ~umask


def _replace(path: Path, data: bytes, mode: int) -> None:
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.chmod(scratch, mode)
        os.replace(scratch, path)
    except BaseException:
        os.unlink(scratch)
        raise
