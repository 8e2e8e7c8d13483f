"""One request's translation into Generate or Embed, and that of the replies back.

Making a job checks the request. Running it yields each response with whether it is the final one, or
raises a Refusal in place of the final one, so a cut answer never ends as a whole one does.
"""

from collections.abc import AsyncGenerator

import numpy as np

from lastword.core.errors import invalid, quoted
from lastword.modelfiles.layout import parse_version
from lastword.rpc.status import interruption
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton import settings, tensors
from lastword.service.calls import Headers
from lastword.service.inference import Inference
from lastword.v1 import inference_pb2 as pb

Responses = AsyncGenerator[tuple[triton.ModelInferResponse, bool]]

_RAN_OUT = (pb.STOP_REASON_MAX_TOKENS, pb.STOP_REASON_CONTEXT_FULL, pb.STOP_REASON_TIME_LIMIT)


def version_number(text: str) -> int | None:
    number = parse_version(text)
    if text and number is None:
        raise invalid("model_version", f"must be a version's number or empty, not {quoted(text)}")
    return number


class Generation:
    def __init__(self, request: triton.ModelInferRequest, *, can_stream: bool) -> None:
        inputs = tensors.Inputs(request, tensors.GENERATE_INPUTS)
        self._proto = pb.GenerateRequest(
            model=request.model_name,
            model_version=version_number(request.model_version),
            request_id=request.id,
            prompt=inputs.text(tensors.PROMPT),
            skip_special_tokens=True,
        )
        if not self._proto.prompt:
            raise invalid(tensors.PROMPT.name, "is empty: send the text to continue")
        settings.set_sampling(self._proto, request, inputs.text(tensors.SAMPLING))

        self._outputs = tensors.wanted_outputs(request, tensors.GENERATE_OUTPUTS)
        self._streams = inputs.flag(tensors.STREAM, default=False)
        self._echoes = not inputs.flag(tensors.EXCLUDE_INPUT, default=self._streams)
        self._always_gives_reason = inputs.flag(tensors.RETURN_FINISH_REASON, default=False)
        if self._streams and not can_stream:
            raise invalid(
                tensors.STREAM.name, "is true, but ModelInfer has one response: use ModelStreamInfer"
            )
        if self._streams and self._echoes:
            raise invalid(tensors.EXCLUDE_INPUT.name, "must be true or left out when stream is true")

    async def run(self, inference: Inference, headers: Headers) -> Responses:
        async with inference.generate(self._proto, headers) as events:
            started = (await anext(events)).started
            async for event in events:
                if self._streams and event.delta.text:
                    yield self._response(started, event.delta.text), False
        if cut := interruption(event.done):
            raise cut
        prompt = self._proto.prompt if self._echoes else ""
        text = "" if self._streams else prompt + event.done.text
        yield self._response(started, text, "length" if event.done.stop_reason in _RAN_OUT else "stop"), True

    def _response(self, started: pb.Started, text: str, reason: str = "") -> triton.ModelInferResponse:
        response = triton.ModelInferResponse(
            model_name=started.model, model_version=str(started.model_version), id=self._proto.request_id
        )
        for tensor in self._outputs:
            if tensor is tensors.TEXT_OUTPUT:
                tensors.add_text(response, tensor, text)
            elif reason or self._always_gives_reason:
                tensors.add_text(response, tensor, reason or "None")  # as Triton's vLLM backend spells it
        return response


class Embedding:
    def __init__(self, request: triton.ModelInferRequest) -> None:
        self._proto = pb.EmbedRequest(
            model=request.model_name,
            model_version=version_number(request.model_version),
            request_id=request.id,
            texts=tensors.Inputs(request, [tensors.TEXTS]).texts(tensors.TEXTS),
        )
        settings.set_embedding(self._proto, request)
        [self._output] = tensors.wanted_outputs(request, [tensors.EMBEDDING])

    async def run(self, inference: Inference, headers: Headers) -> Responses:
        rows: list[bytes] = []
        async with inference.embed(self._proto, headers) as events:
            async for event in events:
                rows += (np.array(row.values, "<f4").tobytes() for row in event.batch.embeddings)
        if cut := interruption(event.done):
            raise cut
        response = triton.ModelInferResponse(
            model_name=event.done.model,
            model_version=str(event.done.model_version),
            id=self._proto.request_id,
        )
        tensors.add_output(response, self._output, [len(rows), len(rows[0]) // 4], b"".join(rows))
        yield response, True
