from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from argon2 import PasswordHasher

from callwall.admin import workspaces
from callwall.admin.errors import Conflict, Forbidden, Invalid, NotSignedIn, TooManyAttempts
from callwall.admin.identity import credentials, passwords, sign_in, users
from callwall.admin.policies import policies
from callwall.ids import DAY, now
from callwall.store import open_store
from tests.support.enforcing import events
from tests.support.management import actor_with

PASSWORD = "a caf\u00e9 on the corner"


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    monkeypatch.setattr(passwords, "_hasher", PasswordHasher(time_cost=1, memory_cost=64, parallelism=1))


def refusal_of(attempt):
    try:
        attempt()
    except (NotSignedIn, TooManyAttempts) as error:
        return type(error)
    return None


def test_a_password_opens_a_session_and_there_is_no_default(admin):
    store = admin.store
    assert not users.has_users(store)
    users.add_user(admin, "Ops", "developer", PASSWORD)
    users.add_user(admin, "linked", "admin")
    session = sign_in.with_password(store, " ops", PASSWORD.replace("\u00e9", "e\u0301"), "a")
    assert credentials.holder(store, "session", session).role == "developer"
    for name, password in (("Ops", "wrong"), ("linked", ""), ("nobody\0\ud800", PASSWORD)):
        with pytest.raises(NotSignedIn, match="the name or the password is wrong"):
            sign_in.with_password(store, name, password, "a")
    with store.read() as tx:
        assert tx.value("SELECT password_hash FROM users WHERE name = 'Ops'").startswith("$argon2id$")
    sign_in.sign_out(store, session)
    assert refusal_of(lambda: credentials.holder(store, "session", session)) is NotSignedIn


def test_guesses_are_limited_across_workers(admin, monkeypatch):
    users.add_user(admin, "ops", "member", PASSWORD)
    workers = [admin.store, open_store()]

    def attempt(number, password="wrong", address="a"):
        return refusal_of(lambda: sign_in.with_password(workers[number % 2], "ops", password, address))

    with ThreadPoolExecutor(6) as pool:
        refusals = list(pool.map(attempt, range(12)))
    assert (refusals.count(NotSignedIn), refusals.count(TooManyAttempts)) == (5, 7)
    assert attempt(0, PASSWORD) is TooManyAttempts
    assert attempt(0, PASSWORD, "elsewhere") is None
    spread = [attempt(number, address=str(number)) for number in range(26)]
    assert spread == [NotSignedIn] * 25 + [TooManyAttempts]
    monkeypatch.setattr(passwords, "now", lambda: now() + DAY)
    assert [attempt(0, PASSWORD) for _ in range(7)] == [None] * 7
    workers[1].close()


def test_a_link_works_once_and_looking_does_not_spend_it(admin, monkeypatch):
    store, user = admin.store, users.add_user(admin, "ops", "reviewer")
    replaced, link = users.new_link(admin, user.id), users.new_link(admin, user.id)
    assert refusal_of(lambda: sign_in.with_link(store, replaced)) is NotSignedIn
    assert sign_in.link_holder(store, link).name == "ops"
    assert refusal_of(lambda: credentials.holder(store, "token", link)) is NotSignedIn
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: refusal_of(lambda: sign_in.with_link(store, link)), range(6))).count(None) == 1

    session, late = sign_in.with_link(store, users.new_link(admin, user.id)), users.new_link(admin, user.id)
    monkeypatch.setattr(credentials, "now", lambda: now() + DAY)
    assert refusal_of(lambda: sign_in.with_link(store, late)) is NotSignedIn
    assert refusal_of(lambda: credentials.holder(store, "session", session)) is NotSignedIn


def test_a_new_password_needs_the_old_one_or_a_link_and_ends_sessions(admin):
    store, user = admin.store, users.add_user(admin, "ops", "member", PASSWORD)
    old = sign_in.with_password(store, "ops", PASSWORD, "a")
    actor = credentials.holder(store, "session", old)
    with pytest.raises(Invalid, match="12 to 1024"):
        users.set_password(actor, "short", PASSWORD)
    with pytest.raises(Invalid, match="current password is wrong"):
        users.set_password(actor, "the second password")
    new = users.set_password(actor, "the second password", PASSWORD)
    assert [refusal_of(lambda s=s: credentials.holder(store, "session", s)) for s in (old, new)] == [NotSignedIn, None]
    linked = credentials.holder(store, "session", sign_in.with_link(store, users.new_link(admin, user.id)))
    users.set_password(linked, "the third password")
    assert sign_in.with_password(store, "ops", "the third password", "a")


def test_roles_tokens_and_removal_hold_at_once(admin):
    store = admin.store
    member, token = actor_with(store, "member")
    record, second = users.new_token(member, member.user_id, "laptop")
    users.revoke_token(member, member.user_id, record.id)
    assert refusal_of(lambda: credentials.holder(store, "token", second)) is NotSignedIn
    users.set_role(admin, member.user_id, "developer")
    assert credentials.holder(store, "token", token).role == "developer"
    users.remove_user(admin, member.user_id)
    assert refusal_of(lambda: credentials.holder(store, "token", token)) is NotSignedIn


def test_the_last_admin_stays(admin):
    only, _ = actor_with(admin.store, "admin")
    for leave in (lambda: users.set_role(only, only.user_id, "member"), lambda: users.remove_user(only, only.user_id)):
        with pytest.raises(Conflict, match="only admin"):
            leave()
    users.add_user(only, "successor", "admin")
    assert users.set_role(only, only.user_id, "member").role == "member"


@pytest.mark.parametrize("name", ["", " ", "two\nlines", "cli:root", "x" * 255, "zero\u200bwidth"])
def test_a_name_that_could_mislead_is_refused(name):
    with pytest.raises(Invalid, match="`name`"):
        users.checked_user_name(name)


def test_workspaces_share_no_users_and_only_the_operator_makes_them(admin, policy):
    users.add_user(admin, "ops", "admin", PASSWORD)
    with pytest.raises(Conflict, match="already a user"):
        users.add_user(admin, "OPS", "member")
    tenant = workspaces.create_workspace(admin, "acme", "ops")
    assert refusal_of(lambda: sign_in.with_password(admin.store, "ops", PASSWORD, "a", "acme")) is NotSignedIn
    assert policies.list_policies(tenant) == []
    assert [each.name for each in workspaces.list_workspaces(tenant)] == ["acme"]
    assert [each.name for each in workspaces.list_workspaces(admin)] == ["default", "acme"]
    with pytest.raises(Forbidden, match="admin of the workspace `default`"):
        workspaces.create_workspace(tenant, "more", "ops")
    with pytest.raises(Conflict):
        workspaces.create_workspace(admin, "acme", "ops")


def test_sign_ins_and_wrong_passwords_are_logged(admin):
    store = admin.store
    users.add_user(admin, "ops", "developer", PASSWORD)
    link = users.new_link(admin, "ops")
    before, epoch = events(store)[-1].seq, store.epoch(admin.workspace)
    for name in ("ops", "typed in the wrong field"):
        assert refusal_of(partial(sign_in.with_password, store, name, "wrong", "192.0.2.1")) is NotSignedIn
    sign_in.with_password(store, "ops", PASSWORD, "192.0.2.2")
    sign_in.with_link(store, link, "192.0.2.3")
    assert refusal_of(lambda: sign_in.with_link(store, link)) is NotSignedIn
    assert [(event.author, event.action, event.details) for event in events(store, after=before)] == [
        ("ops", "user.wrong_password", {"address": "192.0.2.1"}),
        ("ops", "user.sign_in", {"proof": "password", "address": "192.0.2.2"}),
        ("ops", "user.sign_in", {"proof": "link", "address": "192.0.2.3"}),
    ]
    assert store.epoch(admin.workspace) == epoch
