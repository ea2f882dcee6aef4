"""One's own password, access tokens and colours."""

from callwall.admin.errors import Invalid
from callwall.admin.identity import users
from callwall.console.pages.sign_in import with_session
from callwall.console.routing import action, page
from callwall.console.visit import THEME_COOKIE, Answer, PageRequest

THEMES = {"system": "As the system", "light": "Light", "dark": "Dark"}
_YEAR_SECONDS = 365 * 86_400


@page("/account", "member")
def show_account(visit: PageRequest, token_id: str = "", secret: str = "") -> Answer:
    tokens = users.list_tokens(visit.actor, visit.user_id)
    return visit.show("account.html", THEMES=THEMES, tokens=tokens, secret=secret)


@action("/account/password", "member", form_on=show_account)
def set_password(visit: PageRequest) -> Answer:
    if visit.typed("password") != visit.typed("again"):
        raise Invalid("the two passwords differ", "again")
    session = users.set_password(visit.actor, visit.typed("password"), visit.typed("current") or None)
    return with_session(visit, visit.go("/account", "The password is set, and your other sessions are ended."), session)


@action("/account/tokens", "member", form_on=show_account)
def add_token(visit: PageRequest) -> Answer:
    _, secret = users.new_token(visit.actor, visit.user_id, visit.typed("name"))
    visit.form.clear()
    return show_account(visit, secret=secret)


@action("/account/tokens/{token_id:str}/revoke", "member", form_on=show_account)
def revoke_token(visit: PageRequest, token_id: str) -> Answer:
    users.revoke_token(visit.actor, visit.user_id, token_id)
    return visit.go("/account", "The token is revoked.")


@action("/account/theme", "member", form_on=show_account)
def set_theme(visit: PageRequest) -> Answer:
    if (theme := visit.typed("theme")) not in THEMES:
        raise Invalid(f"the colours are one of {', '.join(THEMES)}")
    answer = visit.go("/account")
    answer.set_cookie(THEME_COOKIE, theme, max_age=_YEAR_SECONDS, httponly=True)
    return answer
