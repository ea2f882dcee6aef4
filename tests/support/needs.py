"""Programs and data that a fresh machine may lack."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_DATA = os.environ.get("TEST_DATA")
_REQUIRED = os.environ.get("TEST_PROGRAMS") == "required"


def program(name, *directories):
    """The program's path. Without it the test is skipped, except in CI, which installs them all."""
    path = os.pathsep.join([*map(str, directories), str(ROOT / ".tools" / "node" / "bin"), os.environ["PATH"]])
    found = shutil.which(name, path=path)
    if not found:
        (pytest.fail if _REQUIRED else pytest.skip)(f"{name} is not installed")
    return found


def public_data(name):
    """A file of the directory of recorded traffic that TEST_DATA names; the project ships none."""
    if not _DATA or not Path(_DATA, name).exists():
        pytest.skip(f"TEST_DATA has no {name}")
    return Path(_DATA, name)
