"""lastword.v1's services."""

import functools
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from google.protobuf.message import Message

from lastword.core.errors import Refusal
from lastword.rpc.load_reports import LoadReports
from lastword.rpc.status import Context, abort_with, set_status_after
from lastword.serving.inference import Inference
from lastword.serving.models import Models
from lastword.serving.reception import Headers
from lastword.v1 import inference_pb2 as pb
from lastword.v1 import inference_pb2_grpc, models_pb2, models_pb2_grpc

_Streaming = Callable[[Any, Headers], AbstractAsyncContextManager[AsyncIterator[Any]]]


@asynccontextmanager
async def answering(context: Context, reports: LoadReports) -> AsyncIterator[Headers]:
    """Gives a call's headers, and sees to its trailers and to a refusal's status."""
    try:
        yield {name: value for name, value in context.invocation_metadata() or () if isinstance(value, str)}
    except Refusal as refusal:
        await abort_with(refusal, context, reports.trailer())
    context.set_trailing_metadata([reports.trailer()])


class InferenceService(inference_pb2_grpc.InferenceServiceServicer):
    def __init__(self, inference: Inference, reports: LoadReports) -> None:
        self._call = functools.partial(answering, reports=reports)
        self._inference = inference

    async def Generate(self, request: pb.GenerateRequest, context: Context) -> None:  # type: ignore[override]
        await self._stream(self._inference.generate, request, context)

    async def Embed(self, request: pb.EmbedRequest, context: Context) -> None:  # type: ignore[override]
        await self._stream(self._inference.embed, request, context)

    async def Rerank(self, request: pb.RerankRequest, context: Context) -> pb.RerankResponse:
        async with self._call(context) as headers:
            return await self._inference.rerank(request, headers)

    async def Tokenize(self, request: pb.TokenizeRequest, context: Context) -> pb.TokenizeResponse:
        async with self._call(context) as headers:
            return await self._inference.tokenize(request, headers)

    async def Detokenize(self, request: pb.DetokenizeRequest, context: Context) -> pb.DetokenizeResponse:
        async with self._call(context) as headers:
            return await self._inference.detokenize(request, headers)

    async def _stream(self, method: _Streaming, request: Message, context: Context) -> None:
        """Writes and does not yield: a write raises here when the caller leaves, so the block is left."""
        async with self._call(context) as headers, method(request, headers) as responses:
            async for response in responses:
                await context.write(response)
            set_status_after(response.done, context)


class ModelService(models_pb2_grpc.ModelServiceServicer):
    def __init__(self, models: Models, reports: LoadReports) -> None:
        self._call = functools.partial(answering, reports=reports)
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
