"""One choice of a reply, as its stream fills it in, and the parts of it that all dialects write alike."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from google.protobuf.duration_pb2 import Duration

from lastword.http.body import Json, LongList
from lastword.http.status import stop_reason_name
from lastword.v1 import inference_pb2 as pb

_RAN_OUT = (pb.STOP_REASON_MAX_TOKENS, pb.STOP_REASON_CONTEXT_FULL, pb.STOP_REASON_TIME_LIMIT)
_PROSE = (pb.TEXT_KIND_PROSE, pb.TEXT_KIND_UNSPECIFIED)


class Deltas:
    """Kept as they are on the wire, which is the size that the budget counts."""

    def __init__(self) -> None:
        self._encoded: list[bytes] = []

    def append(self, delta: pb.Delta) -> None:
        self._encoded.append(delta.SerializeToString())

    def __iter__(self) -> Iterator[pb.Delta]:
        return map(pb.Delta.FromString, self._encoded)


@dataclass
class Answer:
    index: int
    started: pb.Started
    deltas: Deltas = field(default_factory=Deltas)
    """Empty in a stream."""
    done: pb.Done = field(default_factory=pb.Done)
    token_count: int = 0
    score_count: int = 0
    """Of the prompt's tokens."""
    began_a_call: bool = False
    started_at: float = field(default_factory=time.monotonic)

    def note(self, delta: pb.Delta) -> None:
        self.token_count += len(delta.token_ids)
        self.score_count += len(delta.prompt_logprobs)
        self.began_a_call |= delta.kind == pb.TEXT_KIND_TOOL_CALL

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
    def timings(self) -> Json:
        """llama.cpp's field."""
        usage, timings = self.done.usage, self.done.timings
        computed = usage.prompt_token_count - usage.cached_token_count
        prefill = timings.prefill.ToMicroseconds()
        return {
            "cache_n": usage.cached_token_count,
            **_phase("prompt", computed, timings.prefill, 1e6 * computed / prefill if prefill else 0.0),
            **_phase("predicted", usage.completion_token_count, timings.decode, self.tokens_per_second),
        }

    def progress(self, *, has_read_prompt: bool) -> Json:
        """llama.cpp's field."""
        total, cached = self.started.prompt_token_count, self.started.cached_token_count
        counts = {"total": total, "cache": cached, "processed": total if has_read_prompt else cached}
        return {"prompt_progress": counts | {"time_ms": round(1000 * (time.monotonic() - self.started_at))}}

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
        if self.began_a_call and done.stop_reason != pb.STOP_REASON_TOOL_CALLS:
            ending["text"] = done.text  # a call that was cut would otherwise leave no trace
        return ending


def prose(deltas: Iterable[pb.Delta]) -> str:
    return "".join(delta.text for delta in deltas if delta.kind in _PROSE)


def reasoning(deltas: Iterable[pb.Delta]) -> str:
    return "".join(delta.text for delta in deltas if delta.kind == pb.TEXT_KIND_REASONING)


def logprobs(deltas: Iterable[pb.Delta]) -> LongList:
    return LongList(
        lambda: (
            _token(record) | {"top_logprobs": map(_token, record.top)}
            for delta in deltas
            for record in delta.logprobs
        )
    )


def spelling(record: pb.TokenLogprob | pb.TopLogprob | pb.UnscoredToken) -> str:
    return record.token_bytes.decode(errors="replace")


def _token(record: pb.TokenLogprob | pb.TopLogprob) -> Json:
    return {
        "id": record.token_id,
        "token": spelling(record),
        "bytes": list(record.token_bytes),
        "logprob": record.logprob,
    }


def _phase(name: str, count: int, duration: Duration, per_second: float) -> Json:
    """No tokens or no time is a speed of 0, since JSON has no infinity."""
    return {
        f"{name}_n": count,
        f"{name}_ms": duration.ToMicroseconds() / 1000,
        f"{name}_per_token_ms": 1000 / per_second if per_second else 0.0,
        f"{name}_per_second": per_second,
    }
