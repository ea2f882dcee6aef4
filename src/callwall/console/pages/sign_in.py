"""Signing in, with a password or a one-time link, and out."""

from callwall.admin.errors import NotSignedIn
from callwall.admin.identity import sign_in, users
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.server.management import browser


@page("/sign-in", None)
def sign_in_form(visit: PageRequest) -> Answer:
    destination = browser.local_path(visit.typed("next") or visit.asked("next", "/"))
    has_users, several = users.has_users(visit.store), sign_in.has_several_workspaces(visit.store)
    return visit.show("sign_in.html", destination=destination, has_users=has_users, several=several)


@action("/sign-in", None, form_on=sign_in_form)
def use_password(visit: PageRequest) -> Answer:
    session = sign_in.with_password(
        visit.store,
        visit.typed("name"),
        visit.typed("password"),
        browser.address_of(visit.request),
        visit.typed("workspace").strip() or None,
    )
    return with_session(visit, visit.go(visit.typed("next", "/")), session)


@page("/sign-in/link", None)
def offer_link(visit: PageRequest) -> Answer:
    """Opening a link spends nothing, so that a mail scanner or a chat preview cannot use it up."""
    try:
        holder = sign_in.link_holder(visit.store, visit.asked("token"))
    except NotSignedIn as spent:
        visit.refusal = spent
        return sign_in_form(visit)
    return visit.show("sign_in_link.html", holder=holder)


@action("/sign-in/link", None, form_on=sign_in_form)
def use_link(visit: PageRequest) -> Answer:
    session = sign_in.with_link(visit.store, visit.typed("token"), browser.address_of(visit.request))
    return with_session(visit, visit.go("/"), session)


@action("/sign-out", "member")
def leave(visit: PageRequest) -> Answer:
    if session := browser.session_of(visit.request):
        sign_in.sign_out(visit.store, session)
    answer = visit.go("/sign-in")
    browser.clear_session(answer, visit.site)
    return answer


def with_session(visit: PageRequest, answer: Answer, session: str) -> Answer:
    browser.set_session(answer, visit.site, session)
    return answer
