"""The one table from our refusals and endings to gRPC statuses."""

import random
from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from lastword.core.errors import Reason, Refusal
from lastword.v1 import inference_pb2 as pb

Context = grpc.aio.ServicerContext[Any, Any]

_PUSHBACK_MS = (250, 750)  # spread, so that callers who were refused together do not return together

_REFUSALS = {
    Reason.INVALID_FIELD: StatusCode.INVALID_ARGUMENT,
    Reason.PROMPT_TOO_LONG: StatusCode.INVALID_ARGUMENT,
    Reason.MODEL_NOT_FOUND: StatusCode.NOT_FOUND,
    Reason.MODEL_FAILED: StatusCode.FAILED_PRECONDITION,
    Reason.UNSUPPORTED_BY_MODEL: StatusCode.FAILED_PRECONDITION,
    Reason.MODEL_NOT_LOADED: StatusCode.FAILED_PRECONDITION,
    Reason.CONTROL_DISABLED: StatusCode.FAILED_PRECONDITION,
    Reason.FINGERPRINT_MISMATCH: StatusCode.FAILED_PRECONDITION,
    Reason.QUEUE_FULL: StatusCode.RESOURCE_EXHAUSTED,
    Reason.QUEUE_TIMEOUT: StatusCode.RESOURCE_EXHAUSTED,
    Reason.MODEL_LOADING: StatusCode.UNAVAILABLE,
    Reason.DRAINING: StatusCode.UNAVAILABLE,
    Reason.KEY_INVALID: StatusCode.UNAUTHENTICATED,
    Reason.ADMIN_KEY_NEEDED: StatusCode.PERMISSION_DENIED,
    Reason.STEP_FAILED: StatusCode.INTERNAL,
}


def code_of(refusal: Refusal) -> StatusCode:
    return _REFUSALS[refusal.reason]


async def abort_with(refusal: Refusal, context: Context, *trailers: tuple[str, str | bytes]) -> NoReturn:
    code = code_of(refusal)
    status = status_pb2.Status(code=code.value[0], message=str(refusal))
    metadata = {"field": refusal.field} if refusal.field else {}
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=refusal.reason.name, domain="lastword", metadata=metadata)
    )
    trailers += (("grpc-status-details-bin", status.SerializeToString()),)
    if code is StatusCode.RESOURCE_EXHAUSTED:
        trailers += (("grpc-retry-pushback-ms", str(random.randint(*_PUSHBACK_MS))),)
    await context.abort(code, str(refusal), trailers)


def has_left(error: BaseException | None) -> bool:
    """A write to a caller who has left can fail before gRPC hears of it.

    A write that we got wrong has the same type but another message.
    """
    return isinstance(error, grpc.aio.InternalError) and str(error).startswith('Failed "execute_batch"')


def set_status_after(done: pb.Done | pb.EmbedDone, context: Context) -> None:
    """A cut answer is not OK, so that neither a proxy nor a careless caller takes it for a whole one."""
    if cut := interruption(done):
        context.set_code(code_of(cut))
        context.set_details(str(cut))


def interruption(done: pb.Done | pb.EmbedDone) -> Refusal | None:
    """What cut an answer, if anything did."""
    if done.stop_reason == pb.STOP_REASON_SHUTDOWN:
        return Refusal(Reason.DRAINING, "the server shut down before the answer was finished")
    if done.stop_reason == pb.STOP_REASON_ERROR:
        return Refusal(Reason.STEP_FAILED, done.error)
    return None
