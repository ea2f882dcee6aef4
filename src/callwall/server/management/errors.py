"""Every error as `{"error": {"code", "message", "details"}}`."""

import logging
from http import HTTPStatus
from typing import Any

from litestar import MediaType, Response
from litestar.exceptions import HTTPException, ValidationException
from msgspec import structs

from callwall.admin.errors import AdminError
from callwall.admin.identity.passwords import WINDOW_SECONDS
from callwall.errors import UserError
from callwall.policy.faults import PolicyError
from callwall.server.management.routing import JsonResponse
from callwall.store.db import database
from callwall.web.asgi import HttpError

MAX_BODY_BYTES = 16 * 1024 * 1024  # the largest policy, as JSON text within JSON
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": str(WINDOW_SECONDS)}, 503: {"retry-after": "1"}}
_log = logging.getLogger("callwall.management")


def error_response(_: Any, error: Exception) -> Response[Any]:
    status, code, message, details = _described(error)
    headers = _HEADERS.get(status, {}) | (getattr(error, "headers", None) or {} if status == 405 else {})
    content = {"error": {"code": code, "message": message, "details": details}}
    return JsonResponse(content, status_code=status, headers=headers, media_type=MediaType.JSON)


def _described(error: Exception) -> tuple[int, str, str, list[dict[str, Any]]]:
    match error:
        case AdminError():
            return error.status, error.code, str(error), error.details
        case PolicyError():
            return 400, "invalid_policy", str(error), [structs.asdict(fault) for fault in error.faults]
        case database.StoreError():
            _log.error("the store failed: %s", error)
            return 503, "unavailable", "the store does not answer; the server's log has the cause", []
        case database.AlreadyExists():
            return 409, "conflict", "something with that name is already there", []
        case UserError():
            return 400, "invalid_request", str(error), []
        case UnicodeEncodeError():
            return 400, "invalid_request", "the request holds half of a surrogate pair, which is not text", []
        case HttpError():
            return error.status, error.code, error.message, []
        case ValidationException():
            return 400, "invalid_request", *_invalid_fields(error)
        case HTTPException(status_code=413):
            return 413, "body_too_large", f"the request body is over the limit of {MAX_BODY_BYTES >> 20} MB", []
        case HTTPException(status_code=status) if status < 500:
            return status, HTTPStatus(status).name.lower(), error.detail, []
    _log.error("a management request failed", exc_info=error)
    return 500, "internal_error", "the server failed; its log has the cause", []


def _invalid_fields(error: ValidationException) -> tuple[str, list[dict[str, Any]]]:
    if not isinstance(error.extra, list) or not error.extra:
        return error.detail, []
    field, message = error.extra[0].get("key"), error.extra[0]["message"]
    if field == "data":  # Litestar's name for the whole body
        field, message = None, "a JSON object is missing" if message == "'data'" else message
    place = f"`{field}`" if field else "the request body"
    return f"{place}: {message}", [{"field": field, "message": message}]
