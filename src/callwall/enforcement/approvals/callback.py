"""A reviewer's decision from another system, signed as Standard Webhooks."""

import base64
import os
from typing import Literal

import msgspec
from msgspec import Struct
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from callwall.enforcement.approvals.holds import Hold
from callwall.enforcement.approvals.review import MayNotApprove, decide_hold
from callwall.errors import UserError
from callwall.readers.json_text import read_json
from callwall.store import Store
from callwall.store.db.database import storable
from callwall.store.tables import HOLDS, WORKSPACES


class CallbackRefused(UserError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Verdict(Struct):
    approval_id: str
    decision: Literal["approve", "reject"]
    reviewer: str | None = None
    note: str | None = None


def new_signing_secret() -> str:
    return f"whsec_{base64.b64encode(os.urandom(32)).decode()}"


def receive_callback(store: Store, hold_id: str, headers: dict[str, str], body: bytes) -> Hold:
    with store.read() as tx:
        workspace = HOLDS.where(tx, id=storable(hold_id)).scalar("workspace")
        secret = WORKSPACES.where(tx, id=workspace).scalar("callback_secret_encrypted")
    # One answer for an unknown hold, a missing secret and a bad signature: the sender has proved nothing yet.
    refusal = CallbackRefused(401, "the signature is wrong or over five minutes old, or no callback secret is set")
    if not secret:
        raise refusal
    try:
        Webhook(store.decrypt(secret, "callback").decode()).verify(body, headers, json_parse=False)
    except (WebhookVerificationError, ValueError):
        raise refusal from None
    try:
        verdict = msgspec.convert(read_json(body), _Verdict)
    except (ValueError, msgspec.ValidationError) as error:
        raise CallbackRefused(
            400, f"the body must have `approval_id` and `decision` (approve or reject): {error}"
        ) from None
    # The signature does not cover the URL, so only the body can say which hold is meant.
    if verdict.approval_id != hold_id:
        raise CallbackRefused(400, "the body names another hold than the URL")
    reviewer = f"{verdict.reviewer} (by callback)" if verdict.reviewer else "callback"
    approve, note = verdict.decision == "approve", verdict.note or ""
    try:
        return decide_hold(store, workspace, hold_id, approve, reviewer, note, person=verdict.reviewer or "")
    except MayNotApprove as error:
        raise CallbackRefused(403, str(error)) from None
