"""lastword.v1's services."""

import functools
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from google.protobuf.message import Message

from lastword.core.endings import ending_for
from lastword.core.errors import Reason, Refusal
from lastword.rpc.load_reports import LoadReports
from lastword.rpc.status import Context, abort_with, has_left, set_status_after
from lastword.service.calls import Headers, PendingReplies
from lastword.service.inference import Inference
from lastword.service.models import Models
from lastword.v1 import inference_pb2 as pb
from lastword.v1 import inference_pb2_grpc, models_pb2, models_pb2_grpc

log = logging.getLogger(__name__)

_Streaming = Callable[[Any, Headers], AbstractAsyncContextManager[AsyncGenerator[Any]]]


@asynccontextmanager
async def answering(context: Context, reports: LoadReports) -> AsyncIterator[Headers]:
    """Gives a call's headers, and sees to its trailers and to a refusal's status."""
    try:
        yield {name: value for name, value in context.invocation_metadata() or () if isinstance(value, str)}
    except Refusal as refusal:
        await abort_with(refusal, context, reports.trailer())
    except Exception as error:
        if has_left(error):
            raise
        log.exception("a fault in a gRPC call")
        fault = Refusal(Reason.STEP_FAILED, ending_for(error).error)
        await abort_with(fault, context, reports.trailer())
    context.set_trailing_metadata([reports.trailer()])


@asynccontextmanager
async def _answering(
    context: Context, reports: LoadReports, replies: PendingReplies
) -> AsyncIterator[Headers]:
    """For calls that have written all but a status or a small reply when they leave the block."""
    async with answering(context, reports) as headers:
        try:
            yield headers
        finally:
            replies.sent()


class InferenceService(inference_pb2_grpc.InferenceServiceServicer):
    def __init__(self, inference: Inference, reports: LoadReports, replies: PendingReplies) -> None:
        self._call = functools.partial(_answering, reports=reports, replies=replies)
        self._inference = inference

    async def Generate(self, request: pb.GenerateRequest, context: Context) -> None:  # type: ignore[override]
        await self._stream(self._inference.generate, request, context)

    async def Embed(self, request: pb.EmbedRequest, context: Context) -> None:  # type: ignore[override]
        await self._stream(self._inference.embed, request, context)

    async def Rerank(self, request: pb.RerankRequest, context: Context) -> pb.RerankResponse:
        async with self._call(context) as headers:
            return await self._inference.rerank(request, headers)

    async def Classify(self, request: pb.ClassifyRequest, context: Context) -> pb.ClassifyResponse:
        async with self._call(context) as headers:
            return await self._inference.classify(request, headers)

    async def Tokenize(self, request: pb.TokenizeRequest, context: Context) -> pb.TokenizeResponse:
        async with self._call(context) as headers:
            return await self._inference.tokenize(request, headers)

    async def Detokenize(self, request: pb.DetokenizeRequest, context: Context) -> pb.DetokenizeResponse:
        async with self._call(context) as headers:
            return await self._inference.detokenize(request, headers)

    async def _stream(self, method: _Streaming, request: Message, context: Context) -> None:
        """Writes and does not yield: a write raises here when the caller leaves, so the block is left."""
        async with self._call(context) as headers:
            with suppress(ConnectionError):
                async with method(request, headers) as responses:
                    set_status_after((await _write_all(responses, context)).done, context)


async def _write_all(responses: AsyncGenerator[Any], context: Context) -> Any:
    """Gives the last response. A stream whose message cannot be written is told so, and ends with ERROR."""
    async for response in responses:
        try:
            await context.write(response)
        except Exception as error:
            if has_left(error):
                raise ConnectionResetError from error
            response = await responses.athrow(error)
            await context.write(response)
    return response


class ModelService(models_pb2_grpc.ModelServiceServicer):
    def __init__(self, models: Models, reports: LoadReports, replies: PendingReplies) -> None:
        self._call = functools.partial(_answering, reports=reports, replies=replies)
        self._models = models

    async def ListModels(
        self, request: models_pb2.ListModelsRequest, context: Context
    ) -> models_pb2.ListModelsResponse:
        async with self._call(context) as headers:
            return await self._models.list(headers)

    async def GetModel(
        self, request: models_pb2.GetModelRequest, context: Context
    ) -> models_pb2.GetModelResponse:
        async with self._call(context) as headers:
            return await self._models.get(request, headers)

    async def LoadModel(
        self, request: models_pb2.LoadModelRequest, context: Context
    ) -> models_pb2.LoadModelResponse:
        async with self._call(context) as headers:
            return await self._models.load(request, headers)

    async def UnloadModel(
        self, request: models_pb2.UnloadModelRequest, context: Context
    ) -> models_pb2.UnloadModelResponse:
        async with self._call(context) as headers:
            return await self._models.unload(request, headers)

    async def GetLoad(
        self, request: models_pb2.GetLoadRequest, context: Context
    ) -> models_pb2.GetLoadResponse:
        async with self._call(context) as headers:
            return self._models.get_load(headers, own_only=True)
