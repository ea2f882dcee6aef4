"""Why a service said no. Each kind carries the HTTP status and the error code that stand for it."""

from typing import Any

from callwall.errors import UserError


class AdminError(UserError):
    status = 400
    code = "invalid_request"

    def __init__(self, message: str, *, code: str | None = None, details: list[dict[str, Any]] | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.details = details or []


class Invalid(AdminError):
    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message, details=[{"field": field, "message": message}] if field else None)
        self.field = field


class NotSignedIn(AdminError):
    status = 401
    code = "unauthorized"


class Forbidden(AdminError):
    status = 403
    code = "forbidden"


class NotFound(AdminError):
    """Also the answer for what belongs to another workspace."""

    status = 404
    code = "not_found"


class Conflict(AdminError):
    status = 409
    code = "conflict"


class TooManyAttempts(AdminError):
    status = 429
    code = "too_many_attempts"
