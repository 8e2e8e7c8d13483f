"""A request to embed: texts for dense or sparse vectors, or vLLM's `embedding_request` for JSON."""

import asyncio
import json

import numpy as np

from lastword.rpc.status import interruption
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton import settings, tensors
from lastword.rpc.triton.jobs import Responses, timed_out, version_number
from lastword.service.calls import Headers
from lastword.service.inference import Inference
from lastword.v1 import inference_pb2 as pb


def is_embedding_request(request: triton.ModelInferRequest) -> bool:
    return any(given.name == tensors.EMBEDDING_REQUEST.name for given in request.inputs)


class Embedding:
    def __init__(self, request: triton.ModelInferRequest, *, is_sparse: bool = False) -> None:
        self._proto = pb.EmbedRequest(
            model=request.model_name,
            model_version=version_number(request.model_version),
            request_id=request.id,
            priority=settings.priority(request),
            sparse=is_sparse,
        )
        self._timeout = settings.timeout(request)
        settings.set_embedding(self._proto, request)
        if is_embedding_request(request):
            inputs, unused = tensors.Inputs(request, tensors.EMBEDDING_REQUEST_INPUTS), tensors.EMBEDDING
            settings.set_embedding_request(self._proto, inputs.text(tensors.EMBEDDING_REQUEST))
        else:
            inputs, unused = (
                tensors.Inputs(request, tensors.SPARSE_INPUTS if is_sparse else tensors.EMBED_INPUTS),
                tensors.TEXT_OUTPUT,
            )
            self._proto.texts.extend(inputs.texts(tensors.TEXTS))
        named = tensors.wanted_outputs(
            request, tensors.SPARSE_OUTPUTS if is_sparse else tensors.EMBED_OUTPUTS
        )
        self._outputs = [tensor for tensor in named if tensor is not unused and inputs.asks_for(tensor)]

    async def run(self, inference: Inference, headers: Headers) -> Responses:
        rows: list[bytes] = []
        try:
            async with (
                asyncio.timeout(self._timeout.total_seconds() or None),
                inference.embed(self._proto, headers, is_gathered=True) as events,
            ):
                async for event in events:
                    rows += map(self._row, event.batch.embeddings)
        except TimeoutError:
            raise timed_out() from None
        if cut := interruption(event.done):
            raise cut
        yield self._response(rows, event.done), True

    def _row(self, embedding: pb.Embedding) -> bytes:
        if self._proto.sparse:
            return tensors.packed(json.dumps(dict(zip(embedding.token_ids, embedding.values, strict=True))))
        return np.array(embedding.values, "<f4").tobytes()

    def _response(self, rows: list[bytes], done: pb.EmbedDone) -> triton.ModelInferResponse:
        response = triton.ModelInferResponse(
            model_name=done.model, model_version=str(done.model_version), id=self._proto.request_id
        )
        counts = {tensors.NUM_INPUT_TOKENS: done.usage.prompt_token_count, tensors.NUM_OUTPUT_TOKENS: 0}
        for tensor in self._outputs:
            if tensor is tensors.EMBEDDING:
                tensors.add_output(response, tensor, [len(rows), len(rows[0]) // 4], b"".join(rows))
            elif tensor is tensors.SPARSE_EMBEDDING:
                tensors.add_output(response, tensor, [len(rows)], b"".join(rows))
            elif tensor is tensors.TEXT_OUTPUT:
                tensors.add_value(response, tensor, json.dumps(np.frombuffer(rows[0], "<f4").tolist()))
            else:
                tensors.add_value(response, tensor, counts[tensor])
        return response
