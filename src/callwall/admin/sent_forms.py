"""Remembers the forms that a person has sent, on every worker and node, so that none is acted on twice."""

import time
from collections.abc import Callable

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict
from callwall.ids import DAY, SECOND, now
from callwall.store.db.database import AlreadyExists
from callwall.store.tables import SENT_FORMS, above

# An answer may hold a secret, so it is kept only long enough for a reload.
ANSWER_SECONDS = 600
_REMEMBERED = 30 * DAY
_WAIT_SECONDS = 40  # for the first sending, which may be trying a server
_PURPOSE = "form"


def act_once(actor: Actor, form: bytes, act: Callable[[], bytes]) -> bytes | None:
    """Acts and returns None, or else returns what `act` answered to the same form before.

    If `act` raises, it has changed nothing, and the form may be sent again.
    """
    store, deadline = actor.store, time.monotonic() + _WAIT_SECONDS
    form_id = store.digest(_PURPOSE, f"{actor.workspace}/{actor.user_id}/".encode() + form)
    while not _claim(actor, form_id):
        with store.read() as tx:
            kept = SENT_FORMS.where(tx, id=f"{form_id}/answer", erase_at=above(now())).scalar("answer_encrypted")
            recent = SENT_FORMS.where(tx, id=form_id).scalar("erase_at")
        if kept:
            return store.decrypt(kept, _PURPOSE)
        if time.monotonic() > deadline or (recent and recent - _REMEMBERED < now() - _WAIT_SECONDS * SECOND):
            raise Conflict("this form was sent before, so nothing was done again", code="already_sent")
        time.sleep(0.05)
    answer = None
    try:
        answer = act()
    finally:
        with store.write() as tx:
            if answer is None:
                SENT_FORMS.where(tx, id=form_id).delete()
            else:
                sealed, until = store.encrypt(answer, _PURPOSE), now() + ANSWER_SECONDS * SECOND
                SENT_FORMS.insert(tx, id=f"{form_id}/answer", answer_encrypted=sealed, erase_at=until)
    return None


def _claim(actor: Actor, form_id: str) -> bool:
    try:
        with actor.store.write() as tx:
            SENT_FORMS.insert(tx, id=form_id, erase_at=now() + _REMEMBERED)
    except AlreadyExists:
        return False
    return True
