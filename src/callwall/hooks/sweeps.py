"""A command that sweeps the whole project, such as `git checkout .`, endangers only the files that it would change."""

import os
from collections.abc import Iterator

from callwall.readers.marks import DEEP, START
from callwall.readers.paths import Place
from callwall.readers.shell.programs.uses import Reach, Use

_GIT_SECONDS = 5


def files_at_stake(writes: list[Use], files: list[str], place: Place) -> Iterator[tuple[list[Use], list[str]]]:
    """The writes in groups, each with those of the files that it is to be compared with."""
    root = place.root or ""
    groups: dict[Reach, list[Use]] = {}
    for use in writes:
        directory = os.path.normpath(use.path.removesuffix(DEEP).replace(START, place.cwd or ""))
        whole_project = use.path.endswith(DEEP) and directory == root
        groups.setdefault(use.reach if whole_project else "new", []).append(use)
    for reach, uses in groups.items():
        yield uses, files if reach == "new" else [] if reach == "access" else _reached(reach, files, root)


def _reached(reach: Reach, files: list[str], root: str) -> list[str]:
    from glob import glob

    inside = [file for file in files if file.startswith(os.path.join(root, ""))]
    present = [found for file in inside for found in ([file] if os.path.lexists(file) else glob(file))]
    tracked = _indexed(root, present) if present and reach != "present" else None
    if tracked is None:
        return present
    if reach == "untracked":
        return [file for file in present if file not in tracked]
    return [file for file, blob in tracked.items() if not _holds(file, blob)]


def _indexed(root: str, files: list[str]) -> dict[str, str] | None:
    """The blob id of each that git tracks; None if git does not say."""
    import subprocess

    # Not `git status`, which would run the filters that the repository's own settings name.
    command = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-sz", "--", *files]
    try:
        listing = subprocess.run(command, cwd=root, capture_output=True, check=True, timeout=_GIT_SECONDS).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    entries = (entry.partition("\t") for entry in os.fsdecode(listing).split("\0") if entry)
    return {os.path.normpath(os.path.join(root, name)): fields.split()[1] for fields, _, name in entries}


def _holds(file: str, blob: str) -> bool:
    import hashlib

    if not os.path.isfile(file):
        return False
    with open(file, "rb") as opened:
        data = opened.read()
    digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % len(data) + data)
    return digest.hexdigest() == blob
