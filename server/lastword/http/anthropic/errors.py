"""A refusal in Anthropic's shape."""

from http import HTTPStatus

from lastword.core.errors import Refusal, TooLong
from lastword.http.body import Json
from lastword.http.status import cause_of, status_of

OVERLOADED = 529

_TYPES = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.FORBIDDEN: "permission_error",
    HTTPStatus.NOT_FOUND: "not_found_error",
    HTTPStatus.REQUEST_TIMEOUT: "timeout_error",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "request_too_large",
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "api_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "overloaded_error",
}


def error_body(refusal: Refusal) -> Json:
    kind = _TYPES.get(status_of(refusal), "invalid_request_error")
    error: Json = {"type": kind, "message": _message(refusal)}
    if refusal.field == "thread":  # the SDK's tool runner asks for one, and on this code goes on without
        error["details"] = {"error_code": "thread_unsupported_request"}
    return {"type": "error", "error": error, "lastword": cause_of(refusal)}


def _message(refusal: Refusal) -> str:
    if not isinstance(refusal, TooLong):
        return str(refusal)
    # Claude Code compacts its history on these words, by the difference of these numbers.
    if refusal.token_count is None:
        return f"prompt is too long: {refusal}"
    return f"prompt is too long: {refusal.token_count} tokens > {refusal.context_length - 1} maximum"
