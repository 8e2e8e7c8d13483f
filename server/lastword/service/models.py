"""The calls that describe and control models."""

import dataclasses
import math

from lastword.core.requests import Task
from lastword.hosting.call import Call
from lastword.hosting.load import Load
from lastword.repository.catalog import Catalog, Entry, State
from lastword.repository.repository import Repository
from lastword.requests.model import Embedder, Generator
from lastword.service.calls import CallTracker, Headers
from lastword.service.keys import Key
from lastword.v1 import inference_pb2
from lastword.v1 import models_pb2 as pb


class Models:
    """Calls that only read are not logged, and are answered during a drain too."""

    def __init__(self, catalog: Catalog, repository: Repository, tracker: CallTracker) -> None:
        self._catalog = catalog
        self._repository = repository
        self._tracker = tracker

    async def list(self, headers: Headers) -> pb.ListModelsResponse:
        self._check_key(headers)
        await self._repository.refresh()
        return pb.ListModelsResponse(models=map(_describe, self._catalog.entries.values()))

    async def get(
        self, proto: pb.GetModelRequest, headers: Headers, task: Task | None = None
    ) -> pb.GetModelResponse:
        """`task` decides what an empty name means."""
        self._check_key(headers)
        await self._repository.refresh(proto.model)
        number = proto.model_version if proto.HasField("model_version") else None
        return pb.GetModelResponse(model=_describe(*self._catalog.find(proto.model, number, task)))

    async def get_ready(self, model: str, task: Task, headers: Headers) -> pb.Model:
        """The version that a request would run on. As for a request, it is loaded on demand or refused."""
        self._check_key(headers)
        if self._catalog.loads_on_demand and not self._catalog.has_ready(model, task):
            await self._repository.refresh(model)
        entry, tag = self._catalog.find(model, None, task)
        if self._catalog.loads_on_demand and entry.state is not State.READY:
            self._tracker.check_accepting()
            await self._tracker.wait_for(self._repository.demand(entry), None)
        entry.version(tag)
        return _describe(entry, tag)

    async def stored_template(self, model: str, headers: Headers) -> str:
        self._check_key(headers)
        return await self._repository.stored_template(self._catalog.named(model))

    def keep(self, model: str, task: Task, idle_seconds: float, headers: Headers) -> bool:
        """Sets how long a model stays loaded unused. False for a loaded one that is not ours to unload."""
        self._check_key(headers)
        entry, _ = self._catalog.find(model, None, task)
        self._repository.keep(entry, idle_seconds)
        return entry.idle_limit is not None or entry.state is State.UNLOADED

    async def load(self, proto: pb.LoadModelRequest, headers: Headers) -> pb.LoadModelResponse:
        with self._tracker.receive("LoadModel", headers, needs_admin=True) as (call, _):
            await self._repository.refresh(proto.model)
            entry = self._catalog.named(proto.model)
            call.model = entry.name
            await self._repository.load(entry)
            return pb.LoadModelResponse(model=_describe(entry))

    async def unload(self, proto: pb.UnloadModelRequest, headers: Headers) -> pb.UnloadModelResponse:
        with self._tracker.receive("UnloadModel", headers, needs_admin=True) as (call, _):
            entry = self._catalog.named(proto.model)
            call.model = entry.name
            await self._repository.unload(entry)
            return pb.UnloadModelResponse()

    def get_load(self, headers: Headers, *, own_only: bool = False) -> pb.GetLoadResponse:
        """The totals are everyone's. Of another key's request, only an admin sees more than its model."""
        key = self._check_key(headers)
        load = Load.of(self._catalog.runners)
        told = pb.GetLoadResponse(
            running_request_count=len(load.running),
            queued_request_count=load.queued,
            cache_usage=load.cache_usage,
            request_bytes=self._tracker.requests.budget.used,
            unread_bytes=self._tracker.unread.budget.used,
            preparing_request_count=self._tracker.preparing.used,
        )
        for call in load.running:
            if key.is_admin or call.key_digest == key.digest:
                told.sequences.append(_running(call))
            elif not own_only:
                told.sequences.add(model=call.model)
        return told

    def _check_key(self, headers: Headers) -> Key:
        return self._tracker.keys.check(headers.get("authorization", ""))


def _running(call: Call) -> pb.RunningSequence:
    return pb.RunningSequence(
        request_id=call.request_id,
        model=call.model,
        model_version=call.model_version,
        usage=call.usage,
        age=call.timings.total,
    )


def _describe(entry: Entry, tag: int | str | None = None) -> pb.Model:
    described = pb.Model(
        name=entry.name,
        state=pb.ModelState.Value(f"MODEL_STATE_{entry.state.name}"),
        state_reason=entry.failure or "",
        versions=entry.ready_versions,
        aliases=entry.aliases,
        stored_bytes=entry.stored_bytes,
    )
    described.update_time.FromNanoseconds(entry.updated_at_ns)
    if entry.state is not State.READY:
        described.likely_tasks.extend(_task(task) for task in Task if task in entry.likely_tasks)
        described.sees_images = entry.has_tower
        return described
    if math.isfinite(seconds := entry.seconds_until_unload):
        described.time_until_unload.FromMilliseconds(round(max(seconds, 0) * 1000))

    version = entry.version(tag)
    model = version.model
    described.MergeFrom(
        pb.Model(
            version=model.version,
            tasks=map(_task, version.runners),
            context_length=model.context_length,
            reproducible=model.reproducible,
            fingerprint=model.fingerprint,
            provider=model.provider,
            kernels=model.kernels,
            weight_bytes=model.weight_bytes,
            max_batch_size=model.capacity.max_running,
        )
    )
    if isinstance(model, Generator):
        defaults = dataclasses.asdict(model.default_sampling) | {"seed": None}
        described.sampling_defaults.CopyFrom(inference_pb2.Sampling(**defaults))
        described.default_max_tokens = model.default_max_tokens
        described.cache_bytes_per_token = model.cache_bytes_per_token
        described.cache_token_capacity = model.cache_token_capacity
        described.chat_template = model.chat_template.source if model.chat_template else ""
        described.fills_in_middle = model.infill is not None
        described.sees_images = model.image_processor is not None
    if (runner := version.runners.get(Task.EMBED)) and isinstance(runner.model, Embedder):
        described.embedding_dimensions = runner.model.dimensions
        described.sparse, described.pooling = runner.model.is_sparse, runner.model.pooling
    if isinstance(model, Embedder):
        described.labels.extend(model.labels)
    return described


def _task(task: Task) -> "pb.Task.ValueType":
    return pb.Task.Value(f"TASK_{task.name}")
