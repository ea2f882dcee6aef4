"""Enrolled machines in this process, each with a home of its own, and a real server on loopback."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from callwall.admin import devices
from callwall.admin.actor import local_admin
from callwall.enforcement.client.device.client import DeviceClient
from callwall.enforcement.client.device.enrolment import KeptBundle
from callwall.enforcement.client.device.sync import join, sync
from callwall.enforcement.service import DecisionService
from callwall.engine.call import read_call
from callwall.machine import local_place
from callwall.store import open_store
from tests.support.enforcing import Clock, events, save_policy
from tests.support.server import serve


def store_in(home):
    with patch.dict(os.environ, CALLWALL_HOME=str(home)):
        return open_store()


class Laptop:
    def __init__(self, home, url, token):
        self.store, self.clock = store_in(home), Clock()
        self.enrolment = join(self.store, url, token, home.name)
        self.kept = KeptBundle(self.store, self.enrolment)
        self.client = self.new_client()
        self.sync()

    def new_client(self, project=None):
        client = DeviceClient(project, "claude-code")
        client.service = DecisionService(self.store, self.clock)
        return client

    def sync(self):
        return sync(self.store)

    def decide(self, tool, arguments=None, root=None, can_ask=False, **fields):
        call = read_call({"tool": tool, "arguments": arguments, **fields})
        call.place, call.can_ask = root and local_place(str(root), str(root)), can_ask
        self.clock.at = max(self.clock.at + 1, Clock().at)
        return self.client.decide(call)

    def verdict(self, *arguments, **fields):
        return self.decide(*arguments, **fields).decision.verdict


class Company:
    def __init__(self, server, directory):
        self.server, self.directory = server, directory
        self.store = store_in(server.home)
        self.admin = local_admin(self.store)

    def policy(self, *rules, **settings):
        save_policy(self.store, *rules, **settings)

    def laptop(self, person="dev"):
        home = self.directory / f"laptop-{os.urandom(4).hex()}"
        return Laptop(home, self.server.url, devices.invite(self.admin, person).token)

    def events_of(self, laptop, **wanted):
        return events(self.store, key_id=laptop.enrolment.device_id, **wanted)

    def device(self, laptop):
        return next(each for each in devices.list_devices(self.admin) if each.id == laptop.enrolment.device_id)


@contextmanager
def company_in(directory):
    with serve(directory / "server") as server:
        yield Company(server, directory)
