"""Which client judges on this machine: the server's policy once it has joined one, else a policy file alone."""

import os
from typing import TYPE_CHECKING

from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.inside import in_sandbox
from callwall.store.home import enrolment_file, home_directory

if TYPE_CHECKING:
    from callwall.enforcement.client.remote import RemoteClient


def has_joined() -> bool:
    return os.path.lexists(enrolment_file(home_directory()))


def local_client(policy: Policy | None, agent: str | None) -> "EmbeddedClient | RemoteClient":
    """On a machine that has joined, `policy` can only tighten the server's; in a sandbox, the sandbox's."""
    if in_sandbox():
        from callwall.enforcement.client.sandboxed import SandboxedClient

        return SandboxedClient(policy, agent)
    if has_joined():
        from callwall.enforcement.client.device.client import DeviceClient

        return DeviceClient(policy, agent)
    if policy is None:
        raise UserError("give either --policy FILE or --server URL, or enrol this machine with `callwall join`")
    return EmbeddedClient(policy, agent)
