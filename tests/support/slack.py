"""A loopback stand-in for Slack: the Web API's `chat` methods with their published limits, and signed clicks."""

import hashlib
import hmac
import json
import time
from contextlib import contextmanager
from urllib.parse import urlencode

from slack_sdk.models.blocks import Block

from tests.support.loopback import QuietHandler, serving

TOKEN, SIGNING_SECRET, CHANNEL = "xoxb-stand-in", "the-signing-secret", "C0HOLDS"


def texts_of(value):
    """Every text object within some blocks."""
    if isinstance(value, dict) and value.get("type") in ("plain_text", "mrkdwn"):
        return [value]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for each in inner for text in texts_of(each)]


def buttons_of(message):
    return {
        b["text"]["text"]: b for block in message["blocks"] if block["type"] == "actions" for b in block["elements"]
    }


def _valid(blocks):
    try:
        for block in blocks:
            Block.parse(block).to_dict()  # the SDK's own check of each block's limits
    except Exception:
        return False
    return len(blocks) <= 50 and all(0 < len(text["text"]) <= 3000 for text in texts_of(blocks))


class _Api(QuietHandler):
    def do_POST(self):
        sent, slack = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        answer = {"ok": False, "error": slack.errors.pop(0)} if slack.errors else self._answer(sent, slack)
        body, limited = json.dumps(answer).encode(), answer.get("error") == "ratelimited"
        self.send_response(429 if limited else 200)
        if limited:
            self.send_header("Retry-After", "1")
        self.send_header("content-type", "application/json; charset=utf-8")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _answer(self, sent, slack):
        method = self.path.removeprefix("/api/")
        for error, wrong in (
            ("invalid_auth", self.headers["authorization"] != f"Bearer {TOKEN}"),
            ("channel_not_found", sent["channel"] not in (CHANNEL, "#holds" * (method == "chat.postMessage"))),
            ("invalid_blocks", not _valid(sent["blocks"])),
            ("message_not_found", method == "chat.update" and sent["ts"] not in slack.messages),
            ("unknown_method", method not in ("chat.postMessage", "chat.update", "chat.postEphemeral")),
        ):
            if wrong:
                return {"ok": False, "error": error}
        if method == "chat.postEphemeral":
            slack.whispers.append((sent["user"], texts_of(sent["blocks"])[0]["text"]))
            return {"ok": True, "message_ts": "1.0"}
        ts = sent.get("ts", f"1800000000.{len(slack.messages):06}")
        slack.messages[ts] = sent | {"ts": ts}
        return {"ok": True, "channel": CHANNEL, "ts": ts}


@contextmanager
def slack_api():
    """Has `.messages` by their `ts`, `.whispers`, and `.errors` to answer with first."""
    with serving(_Api) as server:
        server.messages, server.whispers, server.errors = {}, [], []
        yield server


def click(message, label, member, secret=SIGNING_SECRET, age=0):
    """The request that Slack sends for a button, as `data` and `headers`."""
    payload = {
        "type": "block_actions",
        "team": {"id": "T0TEAM", "domain": "example"},
        "user": {"id": member, "username": "admin", "team_id": "T0TEAM"},
        "channel": {"id": CHANNEL, "name": "holds"},
        "container": {"type": "message", "message_ts": message["ts"], "channel_id": CHANNEL},
        "message": message,
        "actions": [buttons_of(message)[label] | {"action_ts": str(time.time_ns())}],
    }
    body, at = urlencode({"payload": json.dumps(payload)}), str(int(time.time()) - age)
    signature = hmac.new(secret.encode(), f"v0:{at}:{body}".encode(), hashlib.sha256).hexdigest()
    headers = {"X-Slack-Request-Timestamp": at, "X-Slack-Signature": f"v0={signature}"}
    return {"data": body, "headers": headers | {"Content-Type": "application/x-www-form-urlencoded"}}
