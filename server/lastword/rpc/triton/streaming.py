"""ModelStreamInfer: many requests on one call, each with exactly one final response.

A request's failure is its final response, and the call goes on. The call ends when the caller has sent
all its requests and each has ended. If the caller leaves, every request stops.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, first_line
from lastword.rpc.status import Context, code_of
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.jobs import Responses

log = logging.getLogger(__name__)

_OPEN_REQUESTS = 256  # beyond these we stop reading, or a caller who never reads could fill our memory

_Run = Callable[[triton.ModelInferRequest], Responses]


async def answer_all(requests: AsyncIterator[triton.ModelInferRequest], run: _Run, context: Context) -> None:
    room = asyncio.Semaphore(_OPEN_REQUESTS)
    writing = asyncio.Lock()  # gRPC takes one write at a time

    async def answer(request: triton.ModelInferRequest) -> None:
        async with aclosing(_messages(request, run)) as messages:
            async for message in messages:
                async with writing:
                    await context.write(message)
        room.release()

    try:
        async with asyncio.TaskGroup() as answers:
            async for request in requests:
                await room.acquire()
                answers.create_task(answer(request))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None  # gRPC knows a write to a caller who has left by its type


async def _messages(
    request: triton.ModelInferRequest, run: _Run
) -> AsyncGenerator[triton.ModelStreamInferResponse]:
    try:
        async with aclosing(run(request)) as responses:
            async for response, is_final in responses:
                yield _message(response, is_final=is_final)
    except Refusal as refusal:
        yield _failure(request, refusal)
    except Exception as error:
        log.exception("a request on a Triton stream failed")
        yield _failure(request, Refusal(Reason.STEP_FAILED, first_line(error)))


def _failure(request: triton.ModelInferRequest, refusal: Refusal) -> triton.ModelStreamInferResponse:
    request_id = request.id[: limits.SHORT_TEXT_BYTES]
    message = _message(triton.ModelInferResponse(id=request_id), is_final=True)
    # tritonclient shows its caller nothing but this text, so it has the id and the code too.
    whose = f"[request id: {request_id}] " if request_id else ""
    message.error_message = f"{whose}{code_of(refusal).name}: {refusal}"
    return message


def _message(response: triton.ModelInferResponse, *, is_final: bool) -> triton.ModelStreamInferResponse:
    response.parameters["triton_final_response"].bool_param = is_final
    return triton.ModelStreamInferResponse(infer_response=response)
