"""ModelStreamInfer: many requests on one call, each with exactly one final response.

A request's failure is its final response, and the call goes on. The call ends when the caller has sent
all its requests and each has ended. If the caller leaves, every request stops. A request that cannot be
received has no id to answer under, so it is the call that is refused, after the others' final responses.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress

from lastword.core import limits
from lastword.core.errors import Reason, Refusal, first_line, forget_frames
from lastword.rpc.intake import Received
from lastword.rpc.status import Context, code_of
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.jobs import Responses
from lastword.service.calls import PendingReplies
from lastword.service.tasks import this_task

log = logging.getLogger(__name__)

_OPEN_REQUESTS = 256  # beyond these we stop reading, or a caller who never reads could fill our memory
_FINAL = "triton_final_response"
_PARTING_SECONDS = 1

Request = Received[triton.ModelInferRequest]
_Run = Callable[[Request], Responses]


class Answers:
    def __init__(self, run: _Run, context: Context, replies: PendingReplies) -> None:
        self._run, self._context, self._replies = run, context, replies
        self._room = asyncio.Semaphore(_OPEN_REQUESTS - 1)
        self._writing = asyncio.Lock()  # gRPC takes one write at a time
        self._open_ids: dict[asyncio.Task[None], str] = {}

    async def to_all(self, requests: AsyncIterator[Request]) -> None:
        try:
            async with asyncio.TaskGroup() as answers:
                refusal = await self._start_each(requests, answers)
                if refusal and refusal.reason is Reason.QUEUE_FULL:  # what has arrived is freed with the call
                    await self._cut_all(refusal)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None  # gRPC knows a write to a caller who has left by its type
        if refusal:
            raise refusal

    async def _start_each(
        self, requests: AsyncIterator[Request], answers: asyncio.TaskGroup
    ) -> Refusal | None:
        try:
            async for received in requests:
                self._open_ids[answers.create_task(self._answer(received))] = _id_of(received.request)
                del received  # or a silent stream would keep its last
                await self._room.acquire()
        except Refusal as refusal:
            return refusal
        return None

    async def _answer(self, received: Request) -> None:
        messages = _messages(received, self._run)
        del received  # or the error of a failed write would keep it
        try:
            async with aclosing(messages):
                async for message in messages:
                    await self._write(message)
        except asyncio.CancelledError as error:  # which its task keeps, and some of the frames keep the task
            forget_frames(error)
            raise
        finally:
            self._open_ids.pop(this_task(), None)
        self._room.release()

    async def _write(self, message: triton.ModelStreamInferResponse) -> None:
        async with self._writing:
            await self._context.write(message)
            if message.infer_response.parameters[_FINAL].bool_param:
                del self._open_ids[this_task()]

    async def _cut_all(self, refusal: Refusal) -> None:
        """A caller who does not read gets only the call's status."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS), self._writing:
                for request_id in self._stop_all(refusal):
                    await self._context.write(_failure(request_id, refusal))
        self._stop_all(refusal)

    def _stop_all(self, refusal: Refusal) -> list[str]:
        stopped, self._open_ids = self._open_ids, {}
        for task in stopped:
            self._replies.refuse(task, refusal)
        return list(stopped.values())


async def _messages(received: Request, run: _Run) -> AsyncGenerator[triton.ModelStreamInferResponse]:
    try:
        async with aclosing(run(received)) as responses:
            async for response, is_final in responses:
                yield _message(response, is_final=is_final)
    except Refusal as refusal:
        yield _failure(_id_of(received.request), refusal)
    except Exception as error:
        log.exception("a request on a Triton stream failed")
        yield _failure(_id_of(received.request), Refusal(Reason.STEP_FAILED, first_line(error)))


def _id_of(request: triton.ModelInferRequest) -> str:
    return request.id[: limits.SHORT_TEXT_BYTES]


def _failure(request_id: str, refusal: Refusal) -> triton.ModelStreamInferResponse:
    message = _message(triton.ModelInferResponse(id=request_id), is_final=True)
    # tritonclient shows its caller nothing but this text, so it has the id and the code too.
    whose = f"[request id: {request_id}] " if request_id else ""
    message.error_message = f"{whose}{code_of(refusal).name}: {refusal}"
    return message


def _message(response: triton.ModelInferResponse, *, is_final: bool) -> triton.ModelStreamInferResponse:
    response.parameters[_FINAL].bool_param = is_final
    return triton.ModelStreamInferResponse(infer_response=response)
