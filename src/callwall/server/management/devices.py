"""Routes for enrolled machines."""

from callwall.admin import devices
from callwall.admin.actor import Actor
from callwall.server.management.routing import Body, api, expose


class InvitationBody(Body):
    person: str
    firewall_policy_id: str | None = None


list_devices = expose("GET", "/devices", "auditor", devices.list_devices)


@api("POST", "/devices/invitations", "developer", status=201)
def invite_device(actor: Actor, data: InvitationBody) -> devices.Invitation:
    """Invite one machine of a person. Only this answer holds the token."""
    return devices.invite(actor, data.person, data.firewall_policy_id)


@api("DELETE", "/devices/{device_id:str}", "developer", status=204)
def revoke_device(actor: Actor, device_id: str) -> None:
    """Revoke a machine. It denies every call from when it next reaches the server."""
    devices.revoke_device(actor, device_id)
