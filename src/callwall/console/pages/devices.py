"""Enrolled machines."""

from callwall.admin import devices
from callwall.console.pages.policies import policy_choices
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest


@page("/devices", "developer")
def list_devices(visit: PageRequest, device_id: str = "", token: str = "") -> Answer:
    listed = sorted(devices.list_devices(visit.actor), key=lambda each: (bool(each.revoked_at), not each.silent))
    return visit.show(
        "devices.html", devices=listed, policies={"": "The default policy", **policy_choices(visit)}, token=token
    )


@action("/devices", "developer", form_on=list_devices)
def invite_device(visit: PageRequest) -> Answer:
    invitation = devices.invite(visit.actor, visit.typed("person"), visit.typed("policy_id") or None)
    visit.form.clear()
    return list_devices(visit, token=invitation.token)


@action("/devices/{device_id:str}/revoke", "developer", form_on=list_devices)
def revoke_device(visit: PageRequest, device_id: str) -> Answer:
    devices.revoke_device(visit.actor, device_id)
    return visit.go("/devices", "The device is revoked. It denies every call from when it next reaches this server.")
