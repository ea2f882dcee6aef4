"""Edits another program's settings: shows the change, keeps a backup, writes atomically, and can be undone."""

import codecs
import difflib
import os
import re
import stat
import tempfile
from pathlib import Path
from typing import Any

from callwall.errors import UserError
from callwall.settings_formats import JSON, TOML, Format

BACKUP_SUFFIX = ".callwall-backup"
_NO_CONTENT = codecs.BOM_UTF8 + b"{} \t\r\n"


class SettingsEdit:
    """Change `settings` in place, then `save`."""

    def __init__(self, path: Path, original: bytes | None, form: Format | None = None) -> None:
        self.path = path
        self._original = original
        self._format = form or (TOML if ".toml" in map(str.lower, path.suffixes) else JSON)
        self.settings = self._parse(original or b"")

    @classmethod
    def open(cls, path: Path, form: Format | None = None) -> "SettingsEdit":
        """A missing or blank file holds no settings. Raises UserError where rewriting the file would lose something."""
        return cls(path, _read(path), form)

    @property
    def text(self) -> str:
        """As it was when opened."""
        return (self._original or b"").decode("utf-8-sig").replace("\r\n", "\n")

    @property
    def changed(self) -> bool:
        return self.settings != self._parse(self._original or b"")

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
        if earlier is not None and self._restores(earlier):
            _replace(target, earlier, mode)
            backup.unlink()
        elif not self._rendered().translate(None, _NO_CONTENT) and not self.path.is_symlink():
            target.unlink()
            backup.unlink(missing_ok=True)
        else:
            _replace(backup, self._original, 0o600)  # settings may hold keys
            _replace(target, self._rendered(), mode)
            return backup
        return None

    def _rendered(self) -> bytes:
        """In the file's own indent, line ends and byte order mark."""
        original, text = self._original or b"", self._format.write(self.text, self.settings)
        data = text.replace("\n", "\r\n" if b"\r\n" in original else "\n").encode(errors="backslashreplace")
        if self._parse(data) != self.settings:
            raise UserError(f"{self.path} cannot be rewritten without loss: make the change by hand")
        return codecs.BOM_UTF8 + data if original.startswith(codecs.BOM_UTF8) else data

    def _restores(self, backup: bytes) -> bool:
        """Whether the backup is what would be written, but for its layout: a comment may have been added since."""
        try:
            same = self._parse(backup) == self.settings
        except UserError:
            return False
        return same and _words(self._rendered()) <= _words(backup)

    def _parse(self, data: bytes) -> dict[str, Any]:
        try:
            text = data.decode("utf-8-sig")
            if "\0" in text:
                raise UnicodeError
            settings = self._format.read(text)
        except UnicodeError:
            raise UserError(f"{self.path} is not UTF-8 text: save it as UTF-8, then try again") from None
        except ValueError as error:
            raise UserError(f"{self.path} {error}: fix it, then try again") from None
        except RecursionError:
            raise UserError(f"{self.path} is nested too deeply") from None
        if not isinstance(settings, dict):
            raise UserError(f"{self.path} must hold a JSON object")
        return settings


def _words(data: bytes) -> set[bytes]:
    return set(re.findall(rb"[\w\x80-\xff]+", data))


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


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
