"""callwall as an OAuth client in a user's name, by MCP's authorization specification. It blocks, and stores nothing.

Authlib and httpx2 are the `oidc` extra, and slow to import, so each function that needs them imports them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from callwall.errors import UserError

if TYPE_CHECKING:
    from authlib.integrations.httpx_client import OAuth2Client

MISSING = "OAuth for each user needs an extra: pip install 'callwall[oidc]'"
_SECONDS = 10


class OAuthFailed(UserError):
    """The text names the cause, and never a token. `code` is OAuth's own, if there was one."""

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code


def error_code(value: Any) -> str:
    """Of another's error, only its code is repeated: the description may quote a token."""
    return value if isinstance(value, str) and value.isidentifier() and len(value) < 40 else "no known cause"


@contextmanager
def asking(whom: str, public_only: bool, **settings: Any) -> Iterator["OAuth2Client"]:
    """Authlib's client, which follows no redirect. Whatever goes wrong becomes OAuthFailed."""
    try:
        import httpx2
        from authlib.common.errors import AuthlibBaseError
        from authlib.integrations.httpx_client import OAuth2Client

        from callwall.outbound.transport import client_options
    except ImportError:
        raise OAuthFailed(MISSING) from None
    try:
        with OAuth2Client(**settings, **client_options(_SECONDS, public_only=public_only)) as client:
            yield client
    except AuthlibBaseError as error:
        raise OAuthFailed(f"{whom} refused: {error_code(error.error)}", error_code(error.error)) from None
    except httpx2.HTTPStatusError as error:
        raise OAuthFailed(f"{whom} answered HTTP {error.response.status_code}") from None
    except httpx2.HTTPError as error:
        raise OAuthFailed(f"cannot connect to {whom}: {error}") from None
    except (ValueError, TypeError, OverflowError, RecursionError, httpx2.InvalidURL):
        raise OAuthFailed(f"the answer of {whom} is not as OAuth describes it") from None
