import fnmatch
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

pytest_plugins = ["tests.support.postgres"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of every local module that is loaded, so examples would differ with the tests that
# ran before, and with each edit of the source. It has no setting for this.
pytest.MonkeyPatch().setattr(providers, "_get_local_constants", lambda: providers._local_constants)


@pytest.fixture(autouse=True, scope="session")
def programs_get_every_signal():
    """`nohup` and a shell's `&` leave these ignored, which a started program inherits. It inherits no handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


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
