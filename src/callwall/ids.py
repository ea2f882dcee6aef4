"""Ids, bearer tokens and timestamps."""

import hashlib
import os
import time

DEFAULT_WORKSPACE = "default"
AGENT_KEY = "cwk"
DEVICE_KEY = "cwd"
INVITATION = "cwi"
USER_TOKEN = "cwu"
TOKEN_PATTERN = "cw[a-z]_[0-9a-f]{48}"

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR


def now() -> int:
    """UTC microseconds."""
    return time.time_ns() // 1000


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(10).hex()}"


def new_token(prefix: str = AGENT_KEY) -> str:
    return f"{prefix}_{os.urandom(24).hex()}"


def token_digest(token: str) -> str:
    """What the store keeps of a token. With 192 random bits, a plain hash cannot be searched."""
    return hashlib.sha256(token.encode(errors="surrogatepass")).hexdigest()
