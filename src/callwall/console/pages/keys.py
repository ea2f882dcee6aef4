"""Agent keys, and suspending an agent."""

from datetime import datetime

from msgspec import UNSET

from callwall.admin import agents
from callwall.admin.errors import Invalid
from callwall.admin.identity import keys
from callwall.admin.in_force import keys_without_policy, laptop_delay, named_keys, policy_of_key
from callwall.console.pages.policies import confirm, policy_choices
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.engine.call import moment_of
from callwall.ids import DAY, now
from callwall.readers.secrets import mask_for_log

_AS_IT_IS = "same"
_LIFETIMES = {"": "Never", **{str(days): f"In {days} days" for days in (7, 30, 90, 365)}}


@page("/keys", "developer")
def list_keys(visit: PageRequest, key_id: str = "", secret: str = "") -> Answer:
    listed = keys.with_last_use(visit.actor, keys.list_keys(visit.actor))
    return visit.show(
        "keys.html",
        keys=sorted(listed, key=lambda key: (not key.live, key.is_device)),
        policies={"": "The default policy", **policy_choices(visit)},
        suspended=agents.list_suspended(visit.actor),
        LIFETIMES=_LIFETIMES,
        owner=keys.usual_owner(visit.actor),
        secret=secret,
    )


@action("/keys", "developer", form_on=list_keys)
def add_key(visit: PageRequest) -> Answer:
    agent, policy_id = visit.typed("agent").strip() or None, visit.typed("policy_id") or None
    owner, end = visit.typed("owner").strip() if "owner" in visit.form else UNSET, _expiry(visit.typed("days"))
    _, secret = keys.add_key(visit.actor, visit.typed("name"), agent, policy_id, owner=owner, expires_at=end)
    visit.form.clear()
    return list_keys(visit, secret=secret)


def _expiry(days: str) -> datetime | None:
    if days not in _LIFETIMES:
        raise Invalid("choose when the key expires", "days")
    return moment_of(now() + int(days) * DAY) if days else None


@page("/keys/{key_id:str}", "developer")
def show_key(visit: PageRequest, key_id: str) -> Answer:
    (key,) = keys.with_last_use(visit.actor, [keys.get_key(visit.actor, key_id)])
    lifetimes = {_AS_IT_IS: "As it is", **_LIFETIMES}
    return visit.show("key.html", key=key, editable=_editable(key), LIFETIMES=lifetimes)


def _editable(key: keys.AgentKey) -> dict[str, str]:
    return {"owner": key.owner or "", "days": key.expires_at.isoformat(" ", "minutes") if key.expires_at else ""}


@action("/keys/{key_id:str}", "developer", form_on=show_key)
def update_key(visit: PageRequest, key_id: str) -> Answer:
    key, typed = keys.get_key(visit.actor, key_id), {"owner": visit.typed("owner").strip()}
    if (days := visit.typed("days", _AS_IT_IS)) != _AS_IT_IS:
        typed["days"] = days
    changed = visit.changes(typed, _editable(key))
    end = _expiry(days) if "days" in changed else UNSET
    key = keys.update_key(visit.actor, key.id, changed.get("owner", UNSET), end)
    owned = f"is owned by {key.owner}, who cannot approve its calls" if key.owner else "has no owner"
    ends = key.expires_at and f"{key.expires_at.astimezone(visit.zone):%d %b %Y, %H:%M}"
    lasts = "never expires" if not ends else f"expires on {ends}" if key.live else f"expired on {ends}"
    caveats = [] if key.owner else ["Whoever uses it can approve its calls, if they are a reviewer."]
    return visit.go("/keys", f"The key `{key.name}` {owned}. It {lasts}.", caveats + laptop_delay(visit.actor, [key]))


@action("/keys/{key_id:str}/policy", "developer", form_on=list_keys)
def set_policy(visit: PageRequest, key_id: str) -> Answer:
    key = keys.get_key(visit.actor, key_id)
    if visit.changes({"policy": visit.typed("policy")}, {"policy": key.firewall_policy_id or ""}):
        keys.set_key_policy(visit.actor, key.id, visit.typed("policy") or None)
    if policy := policy_of_key(visit.actor, key.id):
        return confirm(visit, "/keys", f"The key `{key.name}` follows `{policy.name}`.", policy.id)
    return visit.go("/keys", f"The key `{key.name}` follows the default.", keys_without_policy(visit.actor))


@action("/keys/{key_id:str}/revoke", "developer", form_on=list_keys)
def revoke_key(visit: PageRequest, key_id: str) -> Answer:
    key = keys.revoke_key(visit.actor, key_id)
    others = agents.find_agent(visit.actor, key.agent or key.name).keys
    caveats = [f"`{key.agent or key.name}` can still call with {named_keys(others)}."] if others else []
    return visit.go(
        "/keys", f"The key `{key.name}` (…{key.hint}) is revoked.", caveats + laptop_delay(visit.actor, [key])
    )


@action("/agents/suspend", "developer", form_on=list_keys)
def suspend(visit: PageRequest) -> Answer:
    typed = visit.typed("suspend").strip()
    visit.form["suspend"] = mask_for_log(typed)  # in case it is shown again
    name = agents.suspend(visit.actor, typed, visit.typed("reason"), must_exist=True).agent
    if stopped := agents.find_agent(visit.actor, name).keys:
        done = f"`{name}` is suspended: every call with {named_keys(stopped)} is denied."
        return visit.go("/keys", done, laptop_delay(visit.actor, stopped))
    caveat = "No key fixes that name, so its caller can give another. To stop it for certain, suspend its key."
    delay = laptop_delay(visit.actor, [key for key in keys.list_keys(visit.actor) if key.live])
    return visit.go("/keys", f"Calls that give the name `{name}` are denied.", [caveat, *delay])


@action("/agents/resume", "developer", form_on=list_keys)
def resume(visit: PageRequest) -> Answer:
    agents.resume(visit.actor, name := visit.typed("resume"))
    suspended = {each.agent for each in agents.list_suspended(visit.actor)}
    still = [key for key in agents.find_agent(visit.actor, name).keys if suspended & {key.name, key.agent}]
    caveats = [f"Another suspension still denies every call with {named_keys(still)}."] if still else []
    return visit.go("/keys", f"`{name}` is no longer suspended.", caveats)
