"""A model as lastword.v1 describes it, in Triton's terms."""

import dataclasses
from collections.abc import Sequence

from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton import tensors
from lastword.rpc.triton.tensors import Tensor
from lastword.v1 import models_pb2 as pb

_PLATFORM = "onnxruntime_onnx"
_DATA_TYPES = {
    "BOOL": triton.TYPE_BOOL,
    "BYTES": triton.TYPE_STRING,
    "FP32": triton.TYPE_FP32,
    "UINT32": triton.TYPE_UINT32,
}

_Index = triton.RepositoryIndexResponse.ModelIndex


def metadata(model: pb.Model, gives_spans: bool) -> triton.ModelMetadataResponse:
    described = triton.ModelMetadataResponse(
        name=model.name, versions=map(str, model.versions), platform=_PLATFORM
    )
    for listed, signature in (
        (described.inputs, _inputs(model)),
        (described.outputs, _outputs(model, gives_spans)),
    ):
        for tensor in signature:
            listed.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
    return described


def config(model: pb.Model, gives_spans: bool) -> triton.ModelConfig:
    described = triton.ModelConfig(name=model.name, platform=_PLATFORM, backend="onnxruntime")
    for tensor in _inputs(model):
        described.input.add(
            name=tensor.name,
            data_type=_DATA_TYPES[tensor.datatype],
            dims=tensor.shape,
            optional=tensor.is_optional,
        )
    for tensor in _outputs(model, gives_spans):
        described.output.add(name=tensor.name, data_type=_DATA_TYPES[tensor.datatype], dims=tensor.shape)
    described.model_transaction_policy.decoupled = pb.TASK_GENERATE in model.tasks
    described.parameters["context_length"].string_value = str(model.context_length)
    described.parameters["fingerprint"].string_value = model.fingerprint
    return described


def index(model: pb.Model) -> list[_Index]:
    if model.state == pb.MODEL_STATE_READY:
        return [_Index(name=model.name, version=str(number), state="READY") for number in model.versions]
    if model.state == pb.MODEL_STATE_LOADING:
        return [_Index(name=model.name, state="LOADING")]
    return [_Index(name=model.name, state="UNAVAILABLE", reason=model.state_reason or "unloaded")]


def _inputs(model: pb.Model) -> Sequence[Tensor]:
    embeds = pb.TASK_EMBED in model.tasks
    if pb.TASK_GENERATE in model.tasks:
        return [*tensors.GENERATE_INPUTS, *([tensors.EMBEDDING_REQUEST] if embeds else [])]
    if not embeds:
        return tensors.CLASSIFY_INPUTS
    return tensors.SPARSE_INPUTS if model.sparse else tensors.EMBED_INPUTS


def _outputs(model: pb.Model, gives_spans: bool) -> Sequence[Tensor]:
    if pb.TASK_CLASSIFY in model.tasks:
        return [
            tensors.SPANS
            if gives_spans
            else dataclasses.replace(tensors.SCORES, shape=(-1, len(model.labels)))
        ]
    if model.sparse:
        return tensors.SPARSE_OUTPUTS
    outputs = list(tensors.GENERATE_OUTPUTS) if pb.TASK_GENERATE in model.tasks else []
    if pb.TASK_EMBED in model.tasks:
        outputs += (tensor for tensor in tensors.EMBED_OUTPUTS if tensor not in outputs)
    vectors = dataclasses.replace(tensors.EMBEDDING, shape=(-1, model.embedding_dimensions))
    return [vectors if tensor is tensors.EMBEDDING else tensor for tensor in outputs]
