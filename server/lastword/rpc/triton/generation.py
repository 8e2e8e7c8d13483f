"""A request to generate, with the tensors of Triton's vLLM backend."""

import json
import math
from collections.abc import Sequence

from lastword.core import limits
from lastword.core.errors import invalid
from lastword.rpc.status import interruption
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.rpc.triton import settings, tensors
from lastword.rpc.triton.jobs import Responses, timed_out, version_number
from lastword.service.calls import Headers
from lastword.service.inference import Inference
from lastword.v1 import inference_pb2 as pb

_RAN_OUT = (pb.STOP_REASON_MAX_TOKENS, pb.STOP_REASON_CONTEXT_FULL)
_OF_TOKENS = {tensors.CUMULATIVE_LOGPROB, tensors.LOGPROBS, tensors.NUM_OUTPUT_TOKENS}


class Generation:
    def __init__(self, request: triton.ModelInferRequest, *, can_stream: bool) -> None:
        inputs = tensors.Inputs(request, tensors.GENERATE_INPUTS)
        self._proto = proto = pb.GenerateRequest(
            model=request.model_name,
            model_version=version_number(request.model_version),
            request_id=request.id,
            priority=settings.priority(request),
            prompt=inputs.text(tensors.PROMPT),
            skip_special_tokens=True,
        )
        if not proto.prompt:
            raise invalid(tensors.PROMPT.name, "is empty: send the text to continue")
        settings.set_sampling(proto, request, inputs.text(tensors.SAMPLING))
        if timeout := settings.timeout(request):
            proto.time_limit.FromTimedelta(timeout)

        self._streams = inputs.flag(tensors.STREAM, default=False)
        echoes = not inputs.flag(tensors.EXCLUDE_INPUT, default=self._streams)
        if self._streams and not can_stream:
            raise invalid(
                tensors.STREAM.name, "is true, but ModelInfer has one response: use ModelStreamInfer"
            )
        if self._streams and echoes:
            raise invalid(tensors.EXCLUDE_INPUT.name, "must be true or left out when stream is true")

        named = tensors.wanted_outputs(request, tensors.GENERATE_OUTPUTS)
        self._outputs = [tensor for tensor in named if inputs.asks_for(tensor)]
        self._last_outputs = [
            tensor for tensor in named if inputs.asks_for(tensor, default=tensor is tensors.FINISH_REASON)
        ]
        lists_logprobs = proto.HasField("logprobs") and tensors.LOGPROBS in self._outputs
        self._unsent = _Unsent(proto.prompt if echoes else "", lists_logprobs=lists_logprobs)
        if tensors.CUMULATIVE_LOGPROB in self._outputs and not proto.HasField("logprobs"):
            proto.logprobs = 0

    async def run(self, inference: Inference, headers: Headers) -> Responses:
        # Those who count tokens expect some in every response, the final one too.
        keeps_last = self._proto.max_tokens and _OF_TOKENS.intersection(self._outputs)
        tokens_left = self._proto.max_tokens if keeps_last else math.inf
        async with inference.generate(self._proto, headers, is_gathered=not self._streams) as events:
            started = (await anext(events)).started
            async for event in events:
                delta = event.delta
                self._unsent.add(delta.text, len(delta.token_ids), delta.logprobs)
                tokens_left -= len(delta.token_ids)
                if self._streams and delta.text and tokens_left:
                    yield self._response(started, self._outputs, "None"), False  # as vLLM's backend spells it
        done = event.done
        if cut := interruption(done):
            raise cut
        if done.stop_reason == pb.STOP_REASON_TIME_LIMIT:
            raise timed_out()
        if done.HasField("stop_token_id"):  # which vLLM counts and scores
            self._unsent.add("", 1, [done.stop_token_logprob])
        reason = "length" if done.stop_reason in _RAN_OUT else "stop"
        yield self._response(started, self._last_outputs, reason), True

    def _response(
        self, started: pb.Started, outputs: Sequence[tensors.Tensor], reason: str
    ) -> triton.ModelInferResponse:
        values = self._unsent.take()
        values |= {tensors.FINISH_REASON: reason, tensors.NUM_INPUT_TOKENS: started.prompt_token_count}
        response = triton.ModelInferResponse(
            model_name=started.model, model_version=str(started.model_version), id=self._proto.request_id
        )
        for tensor in outputs:
            tensors.add_value(response, tensor, values[tensor])
        return response


class _Unsent:
    """What has come since the last response."""

    def __init__(self, text: str, *, lists_logprobs: bool) -> None:
        self._lists_logprobs = lists_logprobs
        self._texts = [text]
        self._token_count = 0
        self._logprobs = bytearray()  # as JSON already, so that a long answer is never encoded in one go
        self._cumulative_logprob = 0.0

    def add(self, text: str, token_count: int, records: Sequence[pb.TokenLogprob]) -> None:
        self._texts.append(text)
        self._token_count += token_count
        self._cumulative_logprob += sum(record.logprob for record in records)
        for record in records if self._lists_logprobs else ():
            self._logprobs += f"{json.dumps(_by_token_id(record))},".encode()
        if len(self._logprobs) > (most := limits.TRITON_LOGPROBS_BYTES):
            raise invalid("logprobs", f"took over {most >> 20} MiB: ask for fewer, or stream")

    def take(self) -> dict[tensors.Tensor, str | float]:
        values: dict[tensors.Tensor, str | float] = {
            tensors.TEXT_OUTPUT: "".join(self._texts),
            tensors.CUMULATIVE_LOGPROB: self._cumulative_logprob,
            tensors.LOGPROBS: f"[{self._logprobs[:-1].decode()}]" if self._lists_logprobs else "null",
            tensors.NUM_OUTPUT_TOKENS: self._token_count,
        }
        self._texts, self._token_count, self._logprobs = [], 0, bytearray()
        return values


def _by_token_id(record: pb.TokenLogprob) -> dict[int, object]:
    """The drawn token comes first."""
    others = [(other, rank) for rank, other in enumerate(record.top, 1) if other.token_id != record.token_id]
    ranked: list[tuple[pb.TokenLogprob | pb.TopLogprob, int]] = [(record, record.rank), *others]
    return {
        token.token_id: {
            "logprob": token.logprob,
            "rank": rank,
            "decoded_token": token.token_bytes.decode(errors="replace"),
        }
        for token, rank in ranked
    }
