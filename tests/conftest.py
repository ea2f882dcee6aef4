import os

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


@pytest.fixture(autouse=True)
def no_resident_process(request):
    """A hook's resident process ends when its lock file is gone."""
    directory = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    yield
    for pattern in ("*/", "*/*/", "home/.local/share/callwall/") if directory else ():
        for lock in directory.glob(f"{pattern}hook-*.lock"):
            lock.unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def no_look_ups(monkeypatch):
    """A destination in a test is a string to judge. Every name gets an address that leads nowhere."""
    monkeypatch.setattr("callwall.enforcement.destinations.system_resolver", lambda name: ["203.0.113.9"])
