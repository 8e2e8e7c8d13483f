"""A refusal in OpenAI's shape."""

from http import HTTPStatus

from lastword.core.errors import Reason, Refusal, TooLong
from lastword.http.body import Json
from lastword.http.status import cause_of, sizes_of, status_of

_TYPES = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.FORBIDDEN: "permission_error",
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "server_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "server_error",
}

# Where OpenAI has a code of its own, since clients act on those.
_CODES = {
    Reason.PROMPT_TOO_LONG: "context_length_exceeded",
    Reason.KEY_INVALID: "invalid_api_key",
    Reason.QUEUE_FULL: "rate_limit_exceeded",
    Reason.QUEUE_TIMEOUT: "rate_limit_exceeded",
}


def error_body(refusal: Refusal) -> Json:
    error = {
        "message": _message(refusal),
        "type": _TYPES.get(status_of(refusal), "invalid_request_error"),
        "param": refusal.field,
        "code": _CODES.get(refusal.reason, refusal.reason.name.lower()),
    }
    return {"error": error | sizes_of(refusal), "lastword": cause_of(refusal)}


def _message(refusal: Refusal) -> str:
    if isinstance(refusal, TooLong):  # LiteLLM and others know it by these words, and not by its code
        return f"This model's maximum context length is {refusal.context_length} tokens: {refusal}"
    return str(refusal)
