"""One choice of a reply, as its stream fills it in, and the parts of it that all dialects write alike."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lastword.http.body import Json
from lastword.http.status import stop_reason_name
from lastword.v1 import inference_pb2 as pb

_RAN_OUT = (pb.STOP_REASON_MAX_TOKENS, pb.STOP_REASON_CONTEXT_FULL, pb.STOP_REASON_TIME_LIMIT)
_PROSE = (pb.TEXT_KIND_PROSE, pb.TEXT_KIND_UNSPECIFIED)


@dataclass
class Answer:
    index: int
    started: pb.Started
    deltas: list[pb.Delta] = field(default_factory=list)
    done: pb.Done = field(default_factory=pb.Done)
    token_count: int = 0

    @property
    def ran_out(self) -> bool:
        return self.done.stop_reason in _RAN_OUT

    @property
    def tokens_per_second(self) -> float:
        """The first token comes out of the prefill, and an ending one takes a step but is not counted."""
        steps = self.done.usage.completion_token_count - 1 + self.done.HasField("stop_token_id")
        microseconds = self.done.timings.decode.ToMicroseconds()
        return 1e6 * steps / microseconds if steps > 0 and microseconds else 0.0

    @property
    def ending(self) -> Json:
        """The `lastword` field, which holds what the dialects have no place for."""
        done, timings = self.done, self.done.timings
        ending: Json = {
            "stop_reason": stop_reason_name(done),
            "seed": done.seed,
            "model_version": done.model_version,
            "truncated_token_count": done.usage.truncated_token_count,
            "dropped_message_count": done.usage.dropped_message_count,
            "tokens_per_second": self.tokens_per_second,
            "timings_ms": {
                phase: getattr(timings, phase).ToMicroseconds() / 1000
                for phase in ("queue", "prefill", "decode", "total")
            },
        }
        if stop := done.WhichOneof("stop"):
            ending[stop] = getattr(done, stop)
        began_a_call = any(delta.kind == pb.TEXT_KIND_TOOL_CALL for delta in self.deltas)
        if began_a_call and done.stop_reason != pb.STOP_REASON_TOOL_CALLS:
            ending["text"] = done.text  # a call that was cut would otherwise leave no trace
        return ending


def prose(deltas: Iterable[pb.Delta]) -> str:
    return "".join(delta.text for delta in deltas if delta.kind in _PROSE)


def reasoning(deltas: Iterable[pb.Delta]) -> str:
    return "".join(delta.text for delta in deltas if delta.kind == pb.TEXT_KIND_REASONING)


def logprobs(deltas: Iterable[pb.Delta]) -> list[Json]:
    return [
        _token(record) | {"top_logprobs": map(_token, record.top)}
        for delta in deltas
        for record in delta.logprobs
    ]


def spelling(record: pb.TokenLogprob | pb.TopLogprob | pb.UnscoredToken) -> str:
    return record.token_bytes.decode(errors="replace")


def _token(record: pb.TokenLogprob | pb.TopLogprob) -> Json:
    return {
        "id": record.token_id,
        "token": spelling(record),
        "bytes": list(record.token_bytes),
        "logprob": record.logprob,
    }
