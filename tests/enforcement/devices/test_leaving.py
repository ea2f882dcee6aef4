import pytest
from click.testing import CliRunner

from callwall.cli.leave import command
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.choice import has_joined
from callwall.errors import UserError


@pytest.fixture
def laptop(company, monkeypatch):
    company.policy()
    laptop = company.laptop()
    monkeypatch.setenv("CALLWALL_HOME", laptop.store.home)
    assert laptop.verdict("read") == "audit"
    return laptop


def leave(*options):
    return CliRunner().invoke(command, options, catch_exceptions=False).output


def test_leaving_sends_the_last_events_and_the_server_knows(company, laptop):
    assert "Sent 1 event" in leave()
    assert not has_joined() and company.device(laptop).revoked_at and company.device(laptop).state == "left"
    assert [event.action for event in company.events_of(laptop, alert=True)] == ["device.leave"]
    with pytest.raises(UserError, match="joined no server"):
        leave()


def test_without_the_server_leaving_needs_force_and_a_running_client_lets_nothing_through(company, laptop, offline):
    offline()
    with pytest.raises(UserError, match="--force"):
        leave()
    assert has_joined() and laptop.verdict("read") == "audit"
    assert "may still list this device" in leave("--force")
    assert not has_joined() and not company.device(laptop).revoked_at
    with pytest.raises((UserError, Unavailable), match="joined no server"):
        laptop.decide("read")
