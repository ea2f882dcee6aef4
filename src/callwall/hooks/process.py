"""The hook as a process: one answer, whatever happens. Most agents run the tool if a hook crashes or is late.

Imports stand inside the functions, so that one that fails blocks the call too.
"""

import _thread
import gc
import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from callwall.errors import UserError

if TYPE_CHECKING:
    from callwall.hooks.agents import Answer, Json
    from callwall.hooks.content import Content
    from callwall.hooks.usage import HookOptions

MAX_INPUT_BYTES = 64 * 1024 * 1024
_BLOCKING_STATUS = 2


def run_hook(words: list[str]) -> NoReturn:
    gc.disable()  # the process is short, and nearly all that it allocates is the modules it loads
    try:
        _Process(words).run()
    except BaseException as error:
        # With no protocol to answer in, this status and some text block in every agent.
        os.write(2, f"callwall blocked this call: {_cause(error)}\n".encode(errors="backslashreplace"))
    os._exit(_BLOCKING_STATUS)


class _Process:
    def __init__(self, words: list[str]) -> None:
        from callwall.hooks.agents import AGENTS

        if words[0] not in AGENTS:
            raise UserError(f"there is no hook for {words[0]!r}; the agents are {', '.join(AGENTS)}")
        self._caller, self._words = words[0], words[1:]
        self._content: Content | None = None
        self._payload: Json = {}
        self._answering = _thread.allocate_lock()

    def run(self) -> None:
        from callwall.hooks.usage import DECIDING_SECONDS, read_options

        try:
            try:
                usage = read_options(self._caller, self._words)
            except UserError:
                if not sys.stdin.isatty():
                    with suppress(UserError):
                        self._read(self._caller, "--mcp-apart" in self._words)  # to refuse in the event's own form
                raise
            timeout = DECIDING_SECONDS + (usage.wait if usage.on_hold == "wait" else 0)
            _thread.start_new_thread(self._give_up_after, (timeout,))
            if usage.home:
                os.environ["CALLWALL_HOME"] = usage.home
            answer = self._judge(usage)
        except BaseException as error:
            self._refuse(_cause(error))
        self._answer(answer)

    def _read(self, agent: str, mcp_apart: bool) -> None:
        from callwall.hooks.agents import caller_of
        from callwall.hooks.content import read_content

        self._payload = _read_payload()
        self._caller = caller_of(agent, self._payload)
        self._content = read_content(self._caller, self._payload, mcp_apart)

    def _judge(self, usage: "HookOptions") -> "Answer":
        try:
            self._read(usage.agent, usage.mcp_apart)
            from callwall.hooks.judging import answer_to

            return answer_to(self._payload, usage, self._caller)
        except Exception as error:
            from callwall.hooks.judging import Unlogged, log_failure

            if isinstance(error, Unlogged):
                raise
            with suppress(Exception):  # the agent is told the first cause, logged or not
                reason = f"the hook could not judge this {self._subject}: {_cause(error)}"
                log_failure(self._payload, usage, self._caller, reason)
            raise

    @property
    def _subject(self) -> str:
        return self._content.stage if self._content else "call"

    def _give_up_after(self, seconds: float) -> None:
        time.sleep(seconds)
        self._refuse(f"no decision came within {seconds:g} seconds")

    def _refuse(self, cause: str) -> NoReturn:
        from callwall.hooks.agents import Answer

        advice = "Do not work around it: tell the user, who has to fix the firewall."
        fate = "it is withheld, though the tool has run" if self._subject == "result" else "it is blocked"
        self._answer(Answer("deny", f"callwall could not judge this {self._subject}, so {fate}: {cause}. {advice}"))

    def _answer(self, answer: "Answer") -> NoReturn:
        from callwall.hooks.content import write_answer
        from callwall.readers.json_text import write_json

        output = write_json(write_answer(self._caller, self._content, answer)) + b"\n"
        self._answering.acquire()  # never released: whichever of the decision and the deadline comes first stands
        sys.stdout.buffer.write(output)
        sys.stdout.flush()
        os._exit(0)


def _read_payload() -> "Json":
    from callwall.readers.json_text import read_json

    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise UserError("the hook's input is over the limit of 64 MB")
    try:
        payload = read_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise UserError(f"the hook's input is not usable JSON ({error})") from None
    if not isinstance(payload, dict):
        raise UserError("the hook's input is not a JSON object")
    return payload


def _cause(error: BaseException) -> str:
    expected = isinstance(error, UserError | OSError)
    return str(error).rstrip(".") if expected else f"internal error ({type(error).__name__}: {error})"
