"""A workspace's people, for its admins."""

from typing import Any

from callwall.admin.actor import RIGHTS, Actor
from callwall.admin.identity import sign_in, users
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest

ROLES = {
    "member": "Reads policies, tools and settings.",
    "auditor": "A member who reads, exports and verifies the log, and changes nothing.",
    "reviewer": "A member who approves and rejects held calls.",
    "developer": "Does all of that, and edits policies and keys.",
    "admin": "Also manages people, credentials and notifications.",
}


def new_link(visit: PageRequest, actor: Actor, user_id: str) -> str:
    return sign_in.link_url(visit.site.url, users.new_link(actor, user_id))


@page("/members", "admin")
def list_members(visit: PageRequest, user_id: str = "", sign_in_link: str = "") -> Answer:
    members = users.list_users(visit.actor)
    holder = next((member for member in members if member.id == user_id), None)
    return visit.show("members.html", ROLES=ROLES, members=members, sign_in_link=sign_in_link, holder=holder)


@action("/members", "admin", form_on=list_members)
def add_member(visit: PageRequest) -> Answer:
    role: Any = visit.typed("role")
    user = users.add_user(visit.actor, visit.typed("name"), role)
    visit.form.clear()
    return make_link(visit, user.id)


@action("/members/{user_id:str}/link", "admin", form_on=list_members)
def make_link(visit: PageRequest, user_id: str) -> Answer:
    return list_members(visit, user_id, new_link(visit, visit.actor, user_id))


@action("/members/{user_id:str}/role", "admin", form_on=list_members)
def set_role(visit: PageRequest, user_id: str) -> Answer:
    user = users.get_user(visit.actor, user_id)
    if visit.changes({"role": visit.typed("new_role")}, {"role": user.role}):
        user = users.set_role(visit.actor, user_id, visit.typed("new_role"))
    return visit.go("/" if user_id == visit.actor.user_id else "/members", f"`{user.name}` has the role {user.role}.")


@action("/members/slack", "admin", form_on=list_members)
def set_slack_id(visit: PageRequest) -> Answer:
    user = users.set_slack_id(visit.actor, visit.typed("member"), visit.typed("slack_id"))
    reviews = not user.slack_id or "reviewer" in RIGHTS[user.role]
    caveats = [] if reviews else [f"The role {user.role} decides no held call, so their clicks are refused."]
    return visit.go("/members", f"`{user.name}` is {user.slack_id or 'nobody'} in Slack.", caveats)


@action("/members/{user_id:str}/remove", "admin", form_on=list_members)
def remove_member(visit: PageRequest, user_id: str) -> Answer:
    users.remove_user(visit.actor, user_id)
    return visit.go("/members", "Removed, with their sessions and tokens. Any key that they owned is revoked.")
