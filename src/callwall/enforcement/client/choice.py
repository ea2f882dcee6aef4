"""Which client judges on this machine: the server's policy once it has joined one, else a policy file alone."""

import os

from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.store.home import enrolment_file, home_directory


def has_joined() -> bool:
    return os.path.lexists(enrolment_file(home_directory()))


def local_client(policy: Policy | None, agent: str | None) -> EmbeddedClient:
    """On a machine that has joined, `policy` can only tighten the server's."""
    if has_joined():
        from callwall.enforcement.client.device.client import DeviceClient

        return DeviceClient(policy, agent)
    if policy is None:
        raise UserError("give either --policy FILE or --server URL, or enrol this machine with `callwall join`")
    return EmbeddedClient(policy, agent)
