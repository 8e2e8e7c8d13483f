"""What is known of one call, filled in as it goes, for its `done`, the log, the metrics and its span.

It holds no prompt, answer or key, so none of those can leak through them.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.duration_pb2 import Duration

from lastword.core.endings import Ending
from lastword.core.errors import Refusal
from lastword.v1 import inference_pb2 as pb


class Microseconds(NamedTuple):
    """Since a call's arrival."""

    queue: int
    first_result: int
    total: int


@dataclass
class Call:
    method: str
    request_id: str
    trace_headers: Mapping[str, str] = field(default_factory=dict)
    key_name: str = ""
    key_digest: bytes = field(default=b"", repr=False)
    model: str = ""
    """Empty until a model is found, so that callers cannot invent metric labels."""
    model_version: int = 0
    is_chat: bool | None = None
    """Unknown until a request to generate has been read."""
    settings: dict[str, float] = field(default_factory=dict)
    """The numbers that it set for sampling, and `max_tokens`."""
    usage: pb.Usage = field(default_factory=pb.Usage)
    resumed_token_count: int = 0
    """The part of the completion that another stream generated."""
    draft_token_count: int = 0
    accepted_draft_token_count: int = 0

    arrived_at: float = field(default_factory=time.monotonic)
    started_at: float | None = None
    first_result_at: float | None = None
    ended_at: float | None = None

    refusal: Refusal | None = None
    ending: Ending | None = None
    """With neither this nor a refusal, the caller left."""
    is_counted: bool = False

    def note(self, request: pb.GenerateRequest) -> None:
        self.is_chat = bool(request.messages)
        self.settings = {
            own.name: value for own, value in request.sampling.ListFields() if not own.is_repeated
        }
        if request.HasField("max_tokens"):
            self.settings["max_tokens"] = request.max_tokens

    @property
    def outcome(self) -> str:
        return self.ending.reason.name if self.ending else "REFUSED" if self.refusal else "CANCELLED"

    @property
    def microseconds(self) -> Microseconds:
        """A phase that was never reached takes no time."""
        ended = self.ended_at or time.monotonic()
        moments = (self.started_at or ended, self.first_result_at or ended, ended)
        return Microseconds(*[round((moment - self.arrived_at) * 1e6) for moment in moments])

    @property
    def timings(self) -> pb.Timings:
        queue, until_first, total = self.microseconds
        phases = queue, until_first - queue, total - until_first, total
        queued, prefill, decode, whole = map(_duration, phases)
        return pb.Timings(queue=queued, prefill=prefill, decode=decode, total=whole)


def _duration(microseconds: int) -> Duration:
    seconds, rest = divmod(max(0, microseconds), 1_000_000)
    return Duration(seconds=seconds, nanos=1000 * rest)
