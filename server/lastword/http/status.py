"""The one table from our refusals and endings to HTTP statuses."""

from http import HTTPStatus

from lastword.core.errors import Reason, Refusal, TooLong
from lastword.v1 import inference_pb2 as pb

_STATUSES = {
    Reason.INVALID_FIELD: HTTPStatus.BAD_REQUEST,
    Reason.PROMPT_TOO_LONG: HTTPStatus.BAD_REQUEST,
    Reason.UNSUPPORTED_BY_MODEL: HTTPStatus.BAD_REQUEST,
    Reason.FINGERPRINT_MISMATCH: HTTPStatus.BAD_REQUEST,
    Reason.MODEL_NOT_LOADED: HTTPStatus.BAD_REQUEST,
    Reason.KEY_INVALID: HTTPStatus.UNAUTHORIZED,
    Reason.ADMIN_KEY_NEEDED: HTTPStatus.FORBIDDEN,
    Reason.CONTROL_DISABLED: HTTPStatus.FORBIDDEN,
    Reason.MODEL_NOT_FOUND: HTTPStatus.NOT_FOUND,
    Reason.QUEUE_FULL: HTTPStatus.TOO_MANY_REQUESTS,
    Reason.QUEUE_TIMEOUT: HTTPStatus.TOO_MANY_REQUESTS,
    Reason.STEP_FAILED: HTTPStatus.INTERNAL_SERVER_ERROR,
    Reason.MODEL_FAILED: HTTPStatus.SERVICE_UNAVAILABLE,
    Reason.MODEL_LOADING: HTTPStatus.SERVICE_UNAVAILABLE,
    Reason.DRAINING: HTTPStatus.SERVICE_UNAVAILABLE,
}

_RETRY = {"Retry-After": "1"}
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: _RETRY,
    HTTPStatus.SERVICE_UNAVAILABLE: _RETRY,
}


class HttpRefusal(Refusal):
    """For what only HTTP can get wrong, such as a path or the size of a body."""

    def __init__(
        self,
        status: HTTPStatus,
        message: str,
        headers: dict[str, str] | None = None,
        reason: Reason = Reason.INVALID_FIELD,
    ) -> None:
        super().__init__(reason, message)
        self.status = status
        self.headers = headers or {}


class Interruption(Refusal):
    """A call started and was cut. It is told as an error, so that nobody takes its answer for a whole one."""

    def __init__(self, done: pb.Done | pb.EmbedDone) -> None:
        if done.stop_reason == pb.STOP_REASON_SHUTDOWN:
            super().__init__(Reason.DRAINING, "the server shut down before the answer was finished")
        else:
            super().__init__(Reason.STEP_FAILED, done.error)
        self.done = done


def check_whole(done: pb.Done | pb.EmbedDone) -> None:
    if done.stop_reason in (pb.STOP_REASON_SHUTDOWN, pb.STOP_REASON_ERROR):
        raise Interruption(done)


def status_of(refusal: Refusal) -> HTTPStatus:
    return refusal.status if isinstance(refusal, HttpRefusal) else _STATUSES[refusal.reason]


def headers_of(refusal: Refusal) -> dict[str, str]:
    own = refusal.headers if isinstance(refusal, HttpRefusal) else {}
    return _HEADERS.get(status_of(refusal), {}) | own


def stop_reason_name(done: pb.Done | pb.EmbedDone) -> str:
    return pb.StopReason.Name(done.stop_reason).removeprefix("STOP_REASON_")


def sizes_of(refusal: Refusal) -> dict[str, int]:
    """What llama.cpp adds to an error. Its clients look for it on OpenAI's routes too."""
    if not isinstance(refusal, TooLong):
        return {}
    counted = {} if refusal.token_count is None else {"n_prompt_tokens": refusal.token_count}
    return counted | {"n_ctx": refusal.context_length}


def cause_of(refusal: Refusal) -> dict[str, str]:
    """The `lastword` field of an error, which is the same in every dialect."""
    if isinstance(refusal, Interruption):
        return {"stop_reason": stop_reason_name(refusal.done)}
    return {"reason": refusal.reason.name}
