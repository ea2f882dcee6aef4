"""A limit on each agent key's requests a second."""

import math
import re
import time
from urllib.parse import unquote_to_bytes

from callwall.enforcement.client.keys import AgentKeys
from callwall.web.asgi import HttpError, Scope

# Each provider's SDK puts the key somewhere else.
_AGENT_KEY = re.compile(rb"cwk_[\w-]+")


class KeyRates:
    """A token bucket for each valid key, holding one second's requests. Each worker keeps its own."""

    def __init__(self, agent_keys: AgentKeys, per_second: float) -> None:
        self._agent_keys, self._rate, self._burst = agent_keys, per_second, max(per_second, 1)
        self._buckets: dict[str, tuple[float, float]] = {}

    async def admit(self, scope: Scope) -> None:
        """Raises HttpError 429. A request without a valid key is left for its route to refuse."""
        places = b" ".join([unquote_to_bytes(scope["query_string"]), *(value for _, value in scope["headers"])])
        keys = set(_AGENT_KEY.findall(places))
        if len(keys) > 1:
            raise HttpError(400, "several_keys", "the request carries more than one agent key")
        firewall = await self._agent_keys.authenticate_async(keys.pop().decode()) if keys else None
        if firewall is None:
            return
        now = time.monotonic()
        tokens, then = self._buckets.get(firewall.key_id, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._rate)
        if tokens < 1:
            retry = [(b"retry-after", b"%d" % math.ceil((1 - tokens) / self._rate))]
            raise HttpError(429, "rate_limited", f"this key is over its {self._rate:g} requests a second", retry)
        self._buckets[firewall.key_id] = tokens - 1, now
