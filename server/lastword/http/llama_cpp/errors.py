"""A refusal in llama.cpp's shape."""

from http import HTTPStatus

from lastword.core.errors import Refusal, TooLong
from lastword.http.body import Json
from lastword.http.status import cause_of, sizes_of, status_of

_TYPES = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.FORBIDDEN: "permission_error",
    HTTPStatus.NOT_FOUND: "not_found_error",
    HTTPStatus.TOO_MANY_REQUESTS: "unavailable_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "server_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "unavailable_error",
}


def error_body(refusal: Refusal) -> Json:
    status = status_of(refusal)
    kind, message = _TYPES.get(status, "invalid_request_error"), str(refusal)
    if isinstance(refusal, TooLong):  # some clients know it by these words
        kind, message = (
            "exceed_context_size_error",
            f"the request exceeds the available context size: {message}",
        )
    error = {"code": status, "message": message, "type": kind}
    return {"error": error | sizes_of(refusal), "lastword": cause_of(refusal)}
