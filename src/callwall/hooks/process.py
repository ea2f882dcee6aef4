"""One run of the hook: one answer, whatever happens. Most agents run the tool if a hook crashes or is late.

Imports stand inside the functions, so that one that fails blocks the call too.
"""

import _thread
import gc
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from callwall.errors import UserError
from callwall.hooks import client

if TYPE_CHECKING:
    from callwall.hooks.agents import Answer, Json
    from callwall.hooks.content import Content
    from callwall.hooks.usage import HookOptions

_LAST_LOG_SECONDS = 1.5  # for logging a failure once time has run out
_OPENING_BYTES = 1024 * 1024

Reply = Callable[[int, bytes], None]  # takes the exit status, and what to print


def judge_here(words: list[str]) -> None:
    gc.disable()  # the process is short, and nearly all that it allocates is the modules it loads
    judge(words, client.read_input, client.finish)


def judge(words: list[str], read_input: Callable[[], bytes], reply: Reply) -> None:
    """Replies once. If that is because time has run out, the process ends."""
    try:
        _Run(words, read_input, reply).run()
    except BaseException as error:  # there is no protocol to answer in
        reply(
            client.BLOCKING_STATUS, f"callwall blocked this call: {_cause(error)}\n".encode(errors="backslashreplace")
        )


class _Run:
    def __init__(self, words: list[str], read_input: Callable[[], bytes], reply: Reply) -> None:
        from callwall.hooks.agents import AGENTS
        from callwall.hooks.usage import HookOptions

        if words[0] not in AGENTS:
            raise UserError(f"{words[0]!r} is not `install`, `uninstall` or one of the agents: {', '.join(AGENTS)}")
        self._caller, self._words, self._read_input, self._reply = words[0], words[1:], read_input, reply
        self._usage = HookOptions(words[0], mcp_apart="--mcp-apart" in words)  # until the options have been read
        self._content: Content | None = None
        self._payload: Json = {}
        # Never released: whichever of the decision and the deadline comes first stands.
        self._answering, self._logging = _thread.allocate_lock(), _thread.allocate_lock()
        self._running = _thread.allocate_lock()

    def run(self) -> None:
        with self._running:
            try:
                output = self._judge()
            except BaseException as error:
                self._log(error)
                output = self._refusal(error)
            self._answering.acquire()
        self._send(output)

    def _judge(self) -> "Json":
        from callwall.hooks.usage import read_options

        if "--home" in self._words[:-1]:  # also where the other options are wrong, so that this is logged there
            os.environ["CALLWALL_HOME"] = self._words[self._words.index("--home") + 1]
        try:
            usage = self._usage = read_options(self._caller, self._words)
        except UserError:
            with suppress(UserError):
                self._read(self._usage)  # to refuse in the event's own form
            raise
        timeout = client.DECIDING_SECONDS + (usage.wait if usage.on_hold == "wait" else 0)
        _thread.start_new_thread(self._give_up_after, (timeout,))
        if usage.home:
            os.environ["CALLWALL_HOME"] = usage.home
        self._read(usage)
        from callwall.hooks.judging import answer_to, check

        if self._is_check:
            check(usage)
            return {"fault": None}
        return self._written(answer_to(self._payload, usage, self._caller))

    def _read(self, usage: "HookOptions") -> None:
        from callwall.hooks.agents import caller_of
        from callwall.hooks.content import read_content

        data = self._read_input()
        try:
            self._payload = _read_payload(data)
        except UserError:
            self._payload = _opening_members(data)  # an agent ignores a refusal in another event's form
            raise
        finally:
            self._caller = caller_of(usage.agent, self._payload)
            self._content = read_content(self._caller, self._payload, usage.mcp_apart)

    @property
    def _is_check(self) -> bool:
        from callwall.hooks.agents import CHECK_EVENT

        return self._payload.get("hook_event_name") == CHECK_EVENT

    @property
    def _subject(self) -> str:
        return self._content.stage if self._content else "call"

    def _log(self, error: BaseException) -> None:
        with suppress(Exception):  # the agent is told the cause, logged or not
            from callwall.hooks.judging import Unreached, log_failure

            if not self._is_check and self._logging.acquire(blocking=False):
                reason = f"the hook could not judge this {self._subject}: {_cause(error)}"
                log_failure(self._payload, self._usage, self._caller, reason, reached=not isinstance(error, Unreached))

    def _give_up_after(self, seconds: float) -> None:
        if self._running.acquire(timeout=seconds) or not self._answering.acquire(blocking=False):
            return
        try:
            import threading

            error = UserError(f"no decision came within {seconds:g} seconds")
            logging = threading.Thread(target=self._log, args=(error,), daemon=True)
            logging.start()
            logging.join(_LAST_LOG_SECONDS)
            self._send(self._refusal(error))
        finally:
            os._exit(client.BLOCKING_STATUS)  # the judging may never end

    def _refusal(self, error: BaseException) -> "Json":
        from callwall.hooks.agents import Answer

        if self._is_check:
            return {"fault": _cause(error)}
        advice = "Do not work around it: tell the user, who has to fix the firewall."
        fate = "it is withheld, though the tool has run" if self._subject == "result" else "it is blocked"
        said = f"callwall could not judge this {self._subject}, so {fate}: {_cause(error)}. {advice}"
        return self._written(Answer("deny", said))

    def _written(self, answer: "Answer") -> "Json":
        from callwall.hooks.content import write_answer

        return write_answer(self._caller, self._content, answer, self._payload)

    def _send(self, output: "Json") -> None:
        from callwall.readers.json_text import write_json

        self._reply(0, write_json(output) + b"\n")


def _read_payload(data: bytes) -> "Json":
    from callwall.readers.json_text import read_json

    if len(data) > client.MAX_INPUT_BYTES:
        raise UserError("the hook's input is over the limit of 64 MB")
    try:
        payload = read_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise UserError(f"the hook's input is not usable JSON ({error})") from None
    if not isinstance(payload, dict):
        raise UserError("the hook's input is not a JSON object")
    return payload


def _opening_members(data: bytes) -> "Json":
    """Those that can be read of an object that cannot. Agents name the event and the tool before the bulk."""
    import json
    import re

    text, members, at = data[:_OPENING_BYTES].decode("utf-8-sig", "replace"), {}, 0
    name, read = re.compile(r'\s*[{,]\s*"(\w+)"\s*:\s*').match, json.JSONDecoder().raw_decode
    with suppress(ValueError, RecursionError):
        while (found := name(text, at)) and found[1] not in members:
            members[found[1]], at = read(text, found.end())
    return members


def _cause(error: BaseException) -> str:
    expected = isinstance(error, UserError | OSError)
    return str(error).rstrip(".") if expected else f"internal error ({type(error).__name__}: {error})"
