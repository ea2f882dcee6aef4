import fnmatch
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.postgres"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_state(tmp_path_factory, monkeypatch):
    """No test sees this machine's store, provider keys or proxies."""
    for name in list(os.environ):
        if name.startswith(("CALLWALL_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")) or name.lower().endswith(
            "_proxy"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CALLWALL_HOME", str(tmp_path_factory.mktemp("state") / "callwall"))


# A hook's resident process, and a device's background one, end when their file in the home is gone.
LIFELINES = ("hook-*.lock", "device.beat")


@pytest.fixture(autouse=True, scope="session")
def no_process_outlives_the_suite(tmp_path_factory):
    yield
    for directory, _, names in os.walk(tmp_path_factory.getbasetemp()):
        for name in (name for pattern in LIFELINES for name in fnmatch.filter(names, pattern)):
            Path(directory, name).unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def no_process_outlives_its_test(request):
    """In the usual homes, since a walk after each test would be slow."""
    directory = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    yield
    for pattern in ("*/", "*/*/", "home/.local/share/callwall/") if directory else ():
        for file in (file for name in LIFELINES for file in directory.glob(pattern + name)):
            file.unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def no_look_ups(monkeypatch):
    """A destination in a test is a string to judge. Every name gets an address that leads nowhere."""
    monkeypatch.setattr("callwall.enforcement.destinations.system_resolver", lambda name: ["203.0.113.9"])
