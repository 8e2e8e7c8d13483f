"""The service's methods."""

import functools
import importlib.metadata
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from lastword.core.errors import Refusal, invalid
from lastword.core.requests import Task
from lastword.rpc.load_reports import LoadReports
from lastword.rpc.services import answering
from lastword.rpc.status import Context
from lastword.rpc.triton import descriptions, tensors
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton.classification import Classification
from lastword.rpc.triton.embedding import Embedding, is_embedding_request
from lastword.rpc.triton.generation import Generation
from lastword.rpc.triton.jobs import Responses, version_number
from lastword.rpc.triton.protocol_pb2_grpc import GRPCInferenceServiceServicer
from lastword.rpc.triton.statistics import Statistics
from lastword.rpc.triton.streaming import Answers, Request
from lastword.service import Catalog, Embedder, Version
from lastword.service.calls import CallTracker, Headers
from lastword.service.inference import Inference
from lastword.service.keys import Key
from lastword.service.models import Models
from lastword.v1 import inference_pb2, models_pb2

_EXTENSIONS = (
    "classification",
    "model_configuration",
    "model_repository",
    "parameters",
    "schedule_policy",
    "statistics",
)


class TritonService(GRPCInferenceServiceServicer):
    def __init__(
        self,
        catalog: Catalog,
        tracker: CallTracker,
        inference: Inference,
        models: Models,
        statistics: Statistics,
        reports: LoadReports,
    ) -> None:
        self._call = functools.partial(answering, reports=reports)
        self._catalog = catalog
        self._tracker = tracker
        self._inference = inference
        self._models = models
        self._statistics = statistics
        self._release = importlib.metadata.version("lastword")

    async def ServerLive(
        self, request: triton.ServerLiveRequest, context: Context
    ) -> triton.ServerLiveResponse:
        return triton.ServerLiveResponse(live=self._catalog.is_alive)

    async def ServerReady(
        self, request: triton.ServerReadyRequest, context: Context
    ) -> triton.ServerReadyResponse:
        return triton.ServerReadyResponse(ready=self._catalog.is_ready)

    async def ModelReady(
        self, request: triton.ModelReadyRequest, context: Context
    ) -> triton.ModelReadyResponse:
        with suppress(Refusal):
            entry, tag = self._catalog.find(request.name, version_number(request.version), None)
            has_version = tag is None or not entry.version(tag).failure
            return triton.ModelReadyResponse(ready=has_version and self._catalog.can_serve(entry))
        return triton.ModelReadyResponse(ready=False)

    async def ServerMetadata(
        self, request: triton.ServerMetadataRequest, context: Context
    ) -> triton.ServerMetadataResponse:
        async with self._call(context) as headers:
            self._check_key(headers)
            return triton.ServerMetadataResponse(
                name="lastword", version=self._release, extensions=_EXTENSIONS
            )

    async def ModelMetadata(
        self, request: triton.ModelMetadataRequest, context: Context
    ) -> triton.ModelMetadataResponse:
        async with self._call(context) as headers:
            model = await self._ready_model(request.name, request.version, headers)
            return descriptions.metadata(model, self._gives_spans(model))

    async def ModelConfig(
        self, request: triton.ModelConfigRequest, context: Context
    ) -> triton.ModelConfigResponse:
        async with self._call(context) as headers:
            model = await self._ready_model(request.name, request.version, headers)
            return triton.ModelConfigResponse(config=descriptions.config(model, self._gives_spans(model)))

    async def ModelStatistics(
        self, request: triton.ModelStatisticsRequest, context: Context
    ) -> triton.ModelStatisticsResponse:
        async with self._call(context) as headers:
            if request.name or request.version:
                models = [await self._ready_model(request.name, request.version, headers)]
            else:
                models = list((await self._models.list(headers)).models)
            return triton.ModelStatisticsResponse(
                model_stats=[
                    self._statistics.of(model.name, number)
                    for model in models
                    for number in ([model.version] if request.version else model.versions)
                ]
            )

    async def RepositoryIndex(
        self, request: triton.RepositoryIndexRequest, context: Context
    ) -> triton.RepositoryIndexResponse:
        async with self._call(context) as headers:
            models = (await self._models.list(headers)).models
            _check_repository(request.repository_name)
            listed = [model for model in models if model.versions or not request.ready]
            return triton.RepositoryIndexResponse(
                models=[row for model in listed for row in descriptions.index(model)]
            )

    async def RepositoryModelLoad(
        self, request: triton.RepositoryModelLoadRequest, context: Context
    ) -> triton.RepositoryModelLoadResponse:
        async with self._call(context) as headers:
            with self._reading("LoadModel", headers):
                _check_repository(request.repository_name)
                tensors.check_no_parameters("request", request.parameters)
            await self._models.load(models_pb2.LoadModelRequest(model=request.model_name), headers)
            return triton.RepositoryModelLoadResponse()

    async def RepositoryModelUnload(
        self, request: triton.RepositoryModelUnloadRequest, context: Context
    ) -> triton.RepositoryModelUnloadResponse:
        async with self._call(context) as headers:
            with self._reading("UnloadModel", headers):
                _check_repository(request.repository_name)
                tensors.check_no_parameters("request", set(request.parameters) - {"unload_dependents"})
            await self._models.unload(models_pb2.UnloadModelRequest(model=request.model_name), headers)
            return triton.RepositoryModelUnloadResponse()

    async def ModelInfer(
        self, request: triton.ModelInferRequest, context: Context
    ) -> triton.ModelInferResponse:
        async with self._call(context) as headers:
            [(response, _)] = [item async for item in self._run(request, headers, can_stream=False)]
            return response

    async def ModelStreamInfer(  # type: ignore[override]
        self, requests: AsyncIterator[Request], context: Context
    ) -> None:
        async with self._call(context) as headers:
            with self._reading("ModelStreamInfer", headers):
                self._check_key(headers)  # and again for each request, since keys can be withdrawn
                self._tracker.check_accepting()
                run = functools.partial(self._run_from_stream, headers)
                await Answers(run, context, self._tracker.replies).to_all(requests)

    def _run_from_stream(self, headers: Headers, received: Request) -> Responses:
        return self._run(received.request, headers, can_stream=True, unheld_bytes=received.size)

    async def _run(
        self, request: triton.ModelInferRequest, headers: Headers, *, can_stream: bool, unheld_bytes: int = 0
    ) -> Responses:
        reading = functools.partial(
            self._reading, "ModelStreamInfer" if can_stream else "ModelInfer", headers, request.id
        )
        with reading():
            key = self._check_key(headers)
            self._tracker.requests.hold(key.digest, unheld_bytes)
            tensors.check_counts(request)
        if self._catalog.loads_on_demand and _depends_on_model(request):
            await self._demand(request, headers)
        with reading():
            translate = functools.partial(self._kind_of_job(request, can_stream=can_stream), request)
            job = await self._tracker.preparation.read(key.digest, translate, self._tracker.requests.size)
        async with aclosing(job.run(self._inference, headers)) as responses:
            async for response in responses:
                yield response

    def _kind_of_job(
        self, request: triton.ModelInferRequest, *, can_stream: bool
    ) -> Callable[[triton.ModelInferRequest], Generation | Embedding | Classification]:
        """Triton has one call for every job, so the tensors decide, and failing that the model."""
        named = {output.name for output in request.outputs}
        if is_embedding_request(request) or tensors.EMBEDDING.name in named:
            return Embedding
        if tensors.SPARSE_EMBEDDING.name in named:
            return functools.partial(Embedding, is_sparse=True)
        if _depends_on_model(request):
            version = self._version(request)
            model = version.runner(Task.CLASSIFY).model if named else version.model
            if isinstance(model, Embedder) and model.labels:
                return functools.partial(Classification, model=model)
            if isinstance(model, Embedder):
                return functools.partial(Embedding, is_sparse=model.is_sparse)
        return functools.partial(Generation, can_stream=can_stream)

    async def _demand(self, request: triton.ModelInferRequest, headers: Headers) -> None:
        """What a model can do is known only once it is loaded, and Tokenize is the least call that loads."""
        with suppress(Refusal):
            self._version(request)
            return
        probe = inference_pb2.TokenizeRequest(model=request.model_name, request_id=request.id, text=".")
        await self._inference.tokenize(probe, headers)

    def _version(self, request: triton.ModelInferRequest) -> Version:
        entry, tag = self._catalog.find(request.model_name, version_number(request.model_version), None)
        return entry.version(tag)

    async def _ready_model(self, name: str, version: str, headers: Headers) -> models_pb2.Model:
        self._check_key(headers)
        proto = models_pb2.GetModelRequest(model=name, model_version=version_number(version))
        model = (await self._models.get(proto, headers)).model
        self._catalog.named(model.name).version()  # refuses, with the reason, unless it is ready
        return model

    def _gives_spans(self, described: models_pb2.Model) -> bool:
        model = self._catalog.named(described.name).version(described.version).model
        return isinstance(model, Embedder) and model.gives_spans

    def _check_key(self, headers: Headers) -> Key:
        return self._tracker.keys.check(headers.get("authorization", ""))

    @contextmanager
    def _reading(self, method: str, headers: Headers, request_id: str = "") -> Iterator[None]:
        """A request that we cannot translate is still received: its key is checked, and it is counted."""
        try:
            yield
        except Refusal:
            with self._tracker.receive(method, headers, request_id):
                raise


def _depends_on_model(request: triton.ModelInferRequest) -> bool:
    """Whether only the loaded model can say what the job is, or give the labels that it needs."""
    named = {output.name for output in request.outputs}
    return not is_embedding_request(request) and (
        not named or bool(named & {tensors.SCORES.name, tensors.SPANS.name})
    )


def _check_repository(name: str) -> None:
    if name:
        raise invalid("repository_name", "must be empty, since this server has one repository")
