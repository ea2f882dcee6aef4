"""Drives a reply through the relay's I/O-free half, with a function for a policy."""

import json

from callwall.relay.apis.anthropic import Anthropic
from callwall.relay.apis.bedrock import Converse, InvokedChat, InvokedClaude, InvokedNova
from callwall.relay.apis.chat import Chat
from callwall.relay.apis.gemini import Gemini
from callwall.relay.apis.ollama import Ollama
from callwall.relay.apis.responses import Responses
from callwall.relay.streams.forms import open_reply
from tests.support.model_wire import Use

DIALECTS = {"chat": Chat(), "responses": Responses(), "anthropic": Anthropic(), "gemini": Gemini()}
CLOUDS = {"converse": Converse(), "nova": InvokedNova(), "claude": InvokedClaude(), "oss": InvokedChat()}
CLOUDS["ollama"] = Ollama()
NOTICE = "That call was blocked."


def arguments_of(call):
    if not isinstance(call.arguments, str):
        return call.arguments
    try:
        return json.loads(call.arguments or "{}")
    except ValueError:
        return call.arguments


def allow(call):
    pass


def deny(*names):
    """Those tools, or with no name all."""

    def rule(call):
        if not names or call.name in names:
            call.notice = NOTICE

    return rule


def mask(change):
    def rule(call):
        call.masked = change(arguments_of(call))

    return rule


class Relayed:
    def __init__(self, api, start, rule):
        self.reply = open_reply((DIALECTS | CLOUDS)[api], start, lines=api == "ollama" and b"\n" in start)
        self.rule = rule
        self.judged = []
        self.sent = b""

    def feed(self, chunk):
        self.reply.feed(chunk)
        return self._drain()

    def close(self):
        self.reply.close()
        return self._drain()

    def _drain(self):
        before = len(self.sent)
        while (passed := self.reply.advance()) or self.reply.due:
            self.sent += passed
            if self.reply.due:
                for call in self.reply.calls():
                    self.judged.append(Use(call.name, arguments_of(call)))
                    self.rule(call)
                self.sent += self.reply.release()
        return self.sent[before:]


def relayed(api, body, rule=allow, cuts=()):
    run = Relayed(api, body, rule)
    for start, end in zip((0, *cuts), (*cuts, len(body)), strict=True):
        run.feed(body[start:end])
    run.close()
    return run
