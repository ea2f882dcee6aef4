"""A Slack app as a target: a hold's message has buttons, and is rewritten with the outcome.

`slack_sdk` is an extra, and slow to import, so the function that needs it imports it.
"""

import http.client
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import msgspec
from msgspec import Struct

from callwall.ids import DAY, now
from callwall.notifications.formats import Envelope, plain_text, shown_whole, slack_message
from callwall.notifications.http import TIMEOUT_SECONDS, Failure, retry_after
from callwall.notifications.outbox import Notification
from callwall.outbound.connection import Connection
from callwall.readers.json_text import read_json, write_json
from callwall.store import Store
from callwall.store.tables import SLACK_MESSAGES, TARGETS, at_most

KIND = "slack_app"
API_URL = "https://slack.com/api/"
MISSING = "a Slack app needs an extra: pip install 'callwall[slack]'"
APPROVE, REJECT = "callwall_approve", "callwall_reject"
_JSON = "application/json; charset=utf-8"
_MAX_ANSWER_BYTES = 1024 * 1024
_KEPT = 31 * DAY  # longer than any hold
# Errors about the message itself. Others, such as `not_in_channel`, end when someone mends the app.
_HOPELESS = (
    "invalid_blocks",
    "invalid_blocks_format",
    "msg_too_long",
    "msg_blocks_too_long",
    "message_not_found",
    "cant_update_message",
    "edit_window_closed",
)


class Credentials(Struct, frozen=True):
    """Stored as the target's secret."""

    token: str
    signing_secret: str
    channel: str


class _Refused(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class SlackApp:
    def __init__(self, store: Store, target: str, workspace: str, url: str, secret: str) -> None:
        self.workspace = workspace
        self._store, self._target, self._url = store, target, url
        self._credentials = msgspec.json.decode(secret, type=Credentials)

    @classmethod
    def find(cls, store: Store, target: str) -> "SlackApp | None":
        """None unless the target is a Slack app, and switched on."""
        with store.read() as tx:
            enabled = TARGETS.where(tx, id=target, kind=KIND, enabled=True)
            rows = enabled.tuples("workspace", "url_encrypted", "secret_encrypted")
        for workspace, *sealed in rows:
            return cls(store, target, workspace, *(store.decrypt(token, "notice").decode() for token in sealed))
        return None

    def has_signed(self, headers: Mapping[str, str], body: bytes) -> bool:
        """Within the last five minutes."""
        from slack_sdk.signature import SignatureVerifier

        try:
            return SignatureVerifier(self._credentials.signing_secret).is_valid_request(body, headers)
        except (TypeError, ValueError, OverflowError):  # headers that are no signature or time at all
            return False

    def deliver(self, message: Envelope) -> Failure | None:
        try:
            if not (message.notification.resolved and self._show_outcome(message)):
                self._post(message)
        except _Refused as refusal:
            return refusal.failure
        return None

    def whisper(self, channel: str, member: str, text: str) -> Failure | None:
        """A message that only this member sees."""
        blocks = [{"type": "section", "text": plain_text(text, 3000)}]
        try:
            self._call("chat.postEphemeral", channel=channel, user=member, text="Nothing was decided", blocks=blocks)
        except _Refused as refusal:
            return refusal.failure
        return None

    def _post(self, message: Envelope) -> None:
        notification, content = message.notification, slack_message(message)
        decidable = notification.topic == "hold" and not notification.resolved
        if decidable:
            content["blocks"] += _buttons(notification)
        posted = self._call("chat.postMessage", channel=self._credentials.channel, **content)
        if decidable:
            with self._store.write() as tx:
                SLACK_MESSAGES.where(tx, erase_at=at_most(now())).delete()
                SLACK_MESSAGES.upsert(
                    tx,
                    {"target_id": self._target, "hold_id": notification.subject},
                    channel=str(posted.get("channel")),
                    ts=str(posted.get("ts")),
                    notice=msgspec.json.encode(notification).decode(),
                    erase_at=now() + _KEPT,
                )

    def _show_outcome(self, message: Envelope) -> bool:
        """False if there is no message about that hold."""
        outcome = message.notification
        key = {"target_id": self._target, "hold_id": outcome.subject}
        with self._store.read() as tx:
            rows = SLACK_MESSAGES.where(tx, **key).tuples("channel", "ts", "notice")
        for channel, ts, notice in rows:
            asked = msgspec.json.decode(notice, type=Notification).facts
            facts = outcome.facts | {name: fact for name, fact in asked.items() if name not in ("Verdict", "Expires")}
            content = slack_message(message._replace(notification=msgspec.structs.replace(outcome, facts=facts)))
            self._call(
                "chat.update", channel=channel, ts=ts, text=content["text"], blocks=content["blocks"], parse="none"
            )
            with self._store.write() as tx:
                SLACK_MESSAGES.where(tx, **key).delete()
        return bool(rows)

    def _call(self, method: str, **arguments: Any) -> Any:
        """The SDK's client has rules of its own about proxies, so it is not used."""
        headers = {"Authorization": f"Bearer {self._credentials.token}", "Content-Type": _JSON}
        try:
            with closing(Connection(f"{self._url.rstrip('/')}/{method}", TIMEOUT_SECONDS)) as connection:
                connection.request("POST", connection.target, write_json(arguments), headers)
                with connection.getresponse() as response:
                    answer = read_json(response.read(_MAX_ANSWER_BYTES)) if response.status == 200 else {}
            if answer.get("ok"):
                return answer
        except OSError as error:
            raise _Refused(Failure(f"Slack was not reached: {error}")) from None
        except (http.client.HTTPException, ValueError, AttributeError) as error:
            raise _Refused(Failure(f"the exchange with Slack failed ({type(error).__name__})")) from None
        cause = "ratelimited" if response.status == 429 else str(answer.get("error", ""))
        cause = cause if cause.isidentifier() else f"with status {response.status}"
        wait = retry_after(response.getheader("retry-after", ""))
        raise _Refused(Failure(f"Slack answered {cause[:80]}", wait, cause in _HOPELESS))


def _buttons(notification: Notification) -> list[dict[str, Any]]:
    """Nobody is to approve what they have not seen."""

    def button(action: str, label: str, style: str) -> dict[str, Any]:
        text = plain_text(label, 75)
        return {"type": "button", "action_id": action, "text": text, "style": style, "value": notification.subject}

    reject = button(REJECT, "Reject", "danger")
    if shown_whole(notification):
        return [{"type": "actions", "elements": [button(APPROVE, "Approve", "primary"), reject]}]
    hint = plain_text("Part of this call is cut, masked or invisible here. To approve it, open the link.", 200)
    return [{"type": "context", "elements": [hint]}, {"type": "actions", "elements": [reject]}]
