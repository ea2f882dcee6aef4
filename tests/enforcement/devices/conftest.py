import socket

import pytest

from callwall.enforcement.client.device.enrolment import Enrolment
from callwall.enforcement.client.remote import RemoteClient
from tests.support.laptops import company_in


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    with company_in(tmp_path_factory.mktemp("company")) as company:
        yield company


@pytest.fixture(autouse=True)
def synced_by_hand(monkeypatch):
    monkeypatch.setattr("callwall.enforcement.client.device.client.keep_current", lambda store: None)


@pytest.fixture
def offline(monkeypatch):
    """Call it to send every laptop's requests to a loopback port that refuses them."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield lambda: monkeypatch.setattr(Enrolment, "connect", lambda self, timeout: RemoteClient(url, self.key))
