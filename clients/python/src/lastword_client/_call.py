"""When a call is tried again, and where. There is no I/O here, so both clients share it.

An attempt either breaks, after work on it has begun, or is refused. A break uses up one resume. A refusal
sends the call to the next replica at once. When all have refused, the round is over, and a pause comes
before the next.
"""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic

import grpc
from grpc import StatusCode

from lastword_client._balancer import AnyReplica, Balancer
from lastword_client._errors import LastwordError, from_rpc, pushback_of
from lastword_client._job import Job, Response
from lastword_client._metadata import Metadata

_MAX_REQUEST_BYTES = 32 << 20
_ROUNDS = 5
_MISSES = 20  # an address may be a proxy, where only trying again can reach another replica
_POLL, _MISS_PAUSE, _FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.01, 0.1, 2.0  # seconds

_BREAKS = (StatusCode.INTERNAL, StatusCode.UNKNOWN)  # a failed step, or a proxy's word for a dead replica
_PASSING = (StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED, StatusCode.CANCELLED)
_MISSING = (
    "MODEL_NOT_FOUND",
    "MODEL_NOT_LOADED",
    "MODEL_FAILED",
    "UNSUPPORTED_BY_MODEL",
    "FINGERPRINT_MISMATCH",
)


@dataclass
class Attempt(Generic[AnyReplica]):
    replica: AnyReplica
    method: tuple[str, Any, Any]
    """The arguments with which a channel makes the method."""
    request: Any
    options: dict[str, Any]


class Call(Generic[AnyReplica, Response]):
    """While `pause` is not None, a client waits that long, and makes an `attempt`."""

    def __init__(
        self,
        job: Job[Response],
        balancer: Balancer[AnyReplica],
        max_resumes: int,
        timeout: float | None,
        metadata: Metadata,
    ) -> None:
        self.job = job
        self.pause: float | None = 0
        self._balancer = balancer
        self._max_resumes = max_resumes
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._metadata = metadata
        self._has_response = False
        self._resumes = self._rounds = self._misses = 0
        self._tried: set[AnyReplica] = set()
        self._refusals: list[tuple[LastwordError, float | None]] = []  # of this round, with their pushbacks

    @contextmanager
    def attempt(self) -> Iterator[Attempt[AnyReplica] | None]:
        """Gives None if no replica can be chosen yet. Raises if the job is not whole and never will be."""
        self._check_wanted()
        replica = self._balancer.pick(self, self._tried)
        if replica is None:
            self.pause = _POLL
            yield None
            return
        self._tried.add(replica)
        self._has_response = False
        try:
            yield self._prepare(replica)
            error, pushback = self.job.error_despite_ok(), None
        except grpc.RpcError as status:
            error, pushback = from_rpc(status), pushback_of(status)
            if error.code == StatusCode.UNAVAILABLE and not error.reason:
                self._balancer.watch(replica)  # even a lone one, so that it reconnects without delay
        except (ValueError, grpc.aio.UsageError):
            self._check_wanted()  # that is how a channel says that it has just been closed
            raise
        finally:
            replica.calls.discard(self)
        if self.job.is_whole:
            self.pause = None
        else:
            self._check_wanted()
            pause, left = self._pause_after(error, pushback), self._time_left()
            self.pause = pause if left is None else min(pause, left)

    def receive(self, response: Response) -> bool:
        """Says whether the caller should see the response."""
        self._has_response = True
        return self.job.receive(response)

    def _prepare(self, replica: AnyReplica) -> Attempt[AnyReplica]:
        request = self.job.next_request()
        if (size := request.ByteSize()) > _MAX_REQUEST_BYTES:
            message = f"the request has {size} bytes, and the limit is {_MAX_REQUEST_BYTES} (32 MiB)"
            raise self.job.with_progress(LastwordError(StatusCode.INVALID_ARGUMENT, message))
        method = (self.job.path, lambda each: each.SerializeToString(), self.job.response_type.FromString)
        return Attempt(replica, method, request, {"timeout": self._time_left(), "metadata": self._metadata})

    def _time_left(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def _check_wanted(self) -> None:
        if self._balancer.is_closed:
            raise self.job.with_progress(LastwordError(StatusCode.CANCELLED, "the client was closed"))
        if self._time_left() == 0:
            raise self.job.with_progress(
                LastwordError(StatusCode.DEADLINE_EXCEEDED, "the timeout has passed")
            )

    def _pause_after(self, error: LastwordError, pushback: float | None) -> float:
        if self._has_response or error.code in _BREAKS:
            return self._resume(error)
        if error.reason not in _MISSING and error.code not in _PASSING:
            raise self.job.with_progress(error)
        self._refusals.append((error, pushback))
        return 0 if self._balancer.has_untried(self._tried) else self._end_round()

    def _end_round(self) -> float:
        refusals, self._refusals, self._tried = self._refusals, [], set()
        error, pushback = max(refusals, key=lambda refusal: _weight(refusal[0]))
        misses = sum(each.reason in _MISSING for each, _ in refusals)
        if misses:
            self._misses += misses
            # A proxy that hashes on the session would choose the same replica for ever.
            self._metadata = tuple(pair for pair in self._metadata if pair[0] != "lastword-session")
        if error.reason in _MISSING and self._misses < _MISSES:
            return random.uniform(0, _MISS_PAUSE)
        may_pass = misses < len(refusals)
        if may_pass:
            self._rounds += 1
            if self._rounds < _ROUNDS and (pushback is None or pushback >= 0):
                return _backoff(self._rounds - 1) if pushback is None else pushback
        if misses and self.job.start_over():
            self._rounds = self._misses = 0
            return 0
        if may_pass and self._resumes:  # half an answer is worth a longer wait
            return self._resume(error)
        raise self.job.with_progress(error)

    def _resume(self, error: LastwordError) -> float:
        if self._resumes == self._max_resumes:
            raise self.job.with_progress(error)
        self._resumes += 1
        self._rounds, self._misses, self._refusals = 0, 0, []
        if not self._balancer.has_untried(self._tried):
            self._tried = set()
        return _backoff(self._resumes - 1)


def _weight(refusal: LastwordError) -> int:
    """A busy replica that has the model says the most, and one that could not be reached the least."""
    return 1 if refusal.reason in _MISSING else 2 if refusal.reason else 0


def _backoff(earlier_pauses: int) -> float:
    """The jitter keeps a dead replica's callers from returning together."""
    return min(_FIRST_PAUSE * 2.0 ** min(earlier_pauses, 10), _LONGEST_PAUSE) * random.uniform(0.8, 1.2)
