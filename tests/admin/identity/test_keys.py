"""A key's owner, expiry and last use."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

from callwall.admin import events
from callwall.admin.errors import Forbidden, Invalid
from callwall.admin.identity import keys, users
from callwall.enforcement.client import KeyRevoked
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call, microseconds
from callwall.ids import DAY, now
from tests.support.management import actor_with, judged

TOMORROW = datetime.now(UTC) + timedelta(days=1)


async def test_a_key_stops_at_its_expiry_on_open_connections_too_and_can_be_given_more_time(admin):
    key, secret = keys.add_key(admin, "bot", expires_at=TOMORROW)
    time = [microseconds(TOMORROW) - 1]
    server = AgentKeys(DecisionService(admin.store, lambda: time[0]))
    connection = await server.authenticate_async(secret)
    assert connection.decide(Call("read")).decision.goes_ahead
    time[0] += 1
    decision = connection.decide(Call("read")).decision
    assert (decision.verdict, decision.reason) == ("deny", "the key `bot` has expired")
    with pytest.raises(KeyRevoked, match="expired"):
        await connection.current_epoch()
    assert await server.authenticate_async(secret) is None
    keys.update_key(admin, key.id, expires_at=None)
    time[0] += 1000 * DAY
    assert (await server.authenticate_async(secret)).decide(Call("read")).decision.goes_ahead


def test_a_past_expiry_and_an_unknown_owner_are_refused(admin):
    with pytest.raises(Invalid, match="in the future"):
        keys.add_key(admin, "bot", expires_at=TOMORROW - timedelta(days=2))
    with pytest.raises(Invalid, match="no user `ada`"):
        keys.add_key(admin, "bot", owner="ada")
    assert keys.list_keys(admin) == []


def test_last_use_comes_from_the_log(admin):
    secret, _ = keys.add_key(admin, "used")[1], keys.add_key(admin, "idle")
    before = now()
    judged(admin.store, secret, "read")
    used, idle = keys.with_last_use(admin, keys.list_keys(admin))
    assert before <= microseconds(used.last_used_at) <= now() and idle.last_used_at is None


def test_events_name_the_owner_who_cannot_shed_the_key_and_takes_it_along(admin):
    ada, _ = actor_with(admin.store, "developer", name="Ada")
    key, secret = keys.add_key(ada, "laptop", owner="ada")
    event = events.read_event(admin, judged(admin.store, secret, "read", agent="coder").event_id)
    assert (event.person, event.key_name, event.agent, event.claimed) == ("Ada", "laptop", "coder", True)
    with pytest.raises(Forbidden):
        keys.update_key(ada, key.id, owner=None)
    users.remove_user(admin, "ada")
    assert AgentKeys(DecisionService(admin.store)).authenticate(secret) is None


def test_a_key_is_its_maker_s_unless_they_say_otherwise_or_nobody_else_could_approve(admin):
    user = users.add_user(admin, "ada", "admin")
    ada = structs.replace(admin, name="ada", user_id=user.id, proof="password")
    users.add_user(admin, "reads", "auditor")
    assert keys.add_key(ada, "alone")[0].owner is None
    users.add_user(admin, "decides", "reviewer")
    made = keys.add_key(ada, "own"), keys.add_key(ada, "service", owner=None), keys.add_key(admin, "command line")
    assert [key.owner for key, _ in made] == ["ada", None, None]
