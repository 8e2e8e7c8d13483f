"""A request to classify: texts for a tensor of scores, for Triton's best classes, or for spans as JSON."""

import asyncio
import dataclasses
import json

import numpy as np

from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton import settings, tensors
from lastword.rpc.triton.jobs import Responses, timed_out
from lastword.service import Embedder
from lastword.service.calls import Headers
from lastword.service.inference import Inference
from lastword.v1 import inference_pb2 as pb

_CLASSES = dataclasses.replace(tensors.SCORES, datatype="BYTES")


class Classification:
    def __init__(self, request: triton.ModelInferRequest, model: Embedder) -> None:
        self._label_count, self._gives_spans = len(model.labels), model.gives_spans
        self._places: dict[str, list[int]] = {}
        for index, name in enumerate(model.labels):
            self._places.setdefault(name, []).append(index)
        inputs = tensors.Inputs(request, tensors.CLASSIFY_INPUTS)
        if model.gives_spans:
            tensors.wanted_outputs(request, [tensors.SPANS])
        else:
            tensors.wanted_outputs(request, [tensors.SCORES], [settings.CLASSIFICATION])
        self._proto = pb.ClassifyRequest(
            model=model.name,
            model_version=model.version,  # whose labels these are
            request_id=request.id,
            priority=settings.priority(request),
            texts=inputs.texts(tensors.TEXTS),
            text_pairs=inputs.texts(tensors.TEXT_PAIRS),
            top_n=min(settings.class_count(request), len(model.labels)) or None,
        )
        self._timeout = settings.timeout(request)
        settings.set_classifying(self._proto, request)

    async def run(self, inference: Inference, headers: Headers) -> Responses:
        try:
            async with asyncio.timeout(self._timeout.total_seconds() or None):
                reply = await inference.classify(self._proto, headers)
        except TimeoutError:
            raise timed_out() from None
        yield await asyncio.to_thread(self._response, reply), True

    def _response(self, reply: pb.ClassifyResponse) -> triton.ModelInferResponse:
        response = triton.ModelInferResponse(
            model_name=reply.model, model_version=str(reply.model_version), id=self._proto.request_id
        )
        count = len(reply.results)
        if self._gives_spans:
            tensors.add_output(response, tensors.SPANS, [count], b"".join(map(_spans, reply.results)))
        elif self._proto.top_n:
            classes = (
                tensors.packed(f"{label.score:f}:{index}:{label.label}")
                for result in reply.results
                for index, label in self._numbered(result).items()
            )
            tensors.add_output(response, _CLASSES, [count, self._proto.top_n], b"".join(classes))
        else:
            rows = [
                [label.score for _, label in sorted(self._numbered(each).items())] for each in reply.results
            ]
            tensors.add_output(
                response, tensors.SCORES, [count, self._label_count], np.array(rows, "<f4").tobytes()
            )
        return response

    def _numbered(self, result: pb.Classification) -> dict[int, pb.Label]:
        """Its labels, best first, by their places among the model's. Several may have one name."""
        numbered: dict[int, pb.Label] = {}
        for label in result.labels:
            numbered[next(index for index in self._places[label.label] if index not in numbered)] = label
        return numbered


def _spans(result: pb.Classification) -> bytes:
    names = ("label", "score", "start", "end")
    return tensors.packed(
        json.dumps([{name: getattr(span, name) for name in names} for span in result.spans])
    )
