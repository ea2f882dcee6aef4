"""Enrolled machines."""

from callwall.admin import devices
from callwall.admin.identity import keys
from callwall.admin.in_force import laptop_delay
from callwall.console.pages.policies import policy_choices
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest


@page("/devices", "auditor")
def list_devices(visit: PageRequest, device_id: str = "", invitation: devices.Invitation | None = None) -> Answer:
    listed = sorted(devices.list_devices(visit.actor), key=lambda each: (bool(each.revoked_at), not each.silent))
    policies = {"": "The default policy", **policy_choices(visit)}
    return visit.show("devices.html", devices=listed, policies=policies, invitation=invitation)


@action("/devices", "developer", form_on=list_devices)
def invite_device(visit: PageRequest) -> Answer:
    invitation = devices.invite(visit.actor, visit.typed("person"), visit.typed("policy_id") or None)
    visit.form.clear()
    return list_devices(visit, invitation=invitation)


@action("/devices/{device_id:str}/revoke", "developer", form_on=list_devices)
def revoke_device(visit: PageRequest, device_id: str) -> Answer:
    device = devices.revoke_device(visit.actor, device_id)
    done = f"`{device.machine}` is revoked, and denies every call until it joins again."
    return visit.go("/devices", done, laptop_delay(visit.actor, [keys.get_key(visit.actor, device.id)]))
