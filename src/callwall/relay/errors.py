"""The relay's own answers, and how whatever goes wrong becomes one."""

import logging

import aiohttp

from callwall.enforcement.client import Outcome, Unavailable
from callwall.relay.dialect import Problem
from callwall.relay.fields import Uninspectable
from callwall.relay.reply import CutOff
from callwall.shared_state import StoreError
from callwall.web.agents import as_http_error
from callwall.web.asgi import HttpError
from callwall.web.client import why_unreached
from callwall.web.in_flight import NoRoom

UNINSPECTABLE = "firewall_uninspectable"

_log = logging.getLogger("callwall.relay")


def blocked(reason: str) -> Problem:
    return Problem(400, "firewall_blocked", f"The firewall blocked this request: {reason}")


def held(outcome: Outcome) -> Problem:
    reason = outcome.decision.public_reason or outcome.decision.reason
    message = (
        f"The firewall is holding this for a reviewer, as {outcome.approval_id}: {reason.removesuffix('.')}."
        " Repeat the request once it is approved."
    )
    return Problem(400, "firewall_approval_pending", message, outcome.approval_id)


def problem_of(error: Exception, *, in_reply: bool) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, Unavailable | NoRoom | StoreError):
        error = as_http_error(Unavailable(str(error)) if isinstance(error, StoreError) else error)
    if isinstance(error, HttpError):
        return Problem(error.status, error.code, error.message)
    if isinstance(error, RecursionError):
        error = Uninspectable("it is nested too deeply")
    if isinstance(error, Uninspectable):
        if in_reply:
            _log.warning("a provider's reply was refused: %r", str(error))
            fault = error.unquoted or error
            return Problem(502, UNINSPECTABLE, f"The firewall cannot inspect the provider's reply: {fault}")
        return Problem(400, UNINSPECTABLE, f"The firewall cannot inspect this request: {error}")
    if isinstance(error, CutOff):
        return Problem(502, "upstream_failed", "The provider's stream ended inside a tool call, which was withheld.")
    if isinstance(error, TimeoutError):
        return Problem(504, "upstream_timeout", "The provider did not answer in time.")
    if isinstance(error, aiohttp.ClientError):
        # Only a failure to connect is quoted: other errors' texts may hold the URL, and so a key.
        cause = why_unreached(error) if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        return Problem(502, "upstream_failed", f"The connection to the provider failed: {cause}")
    _log.error("a request failed", exc_info=error)
    return Problem(500, "internal_error", "The firewall failed, so nothing more was passed on; its log has the cause.")
