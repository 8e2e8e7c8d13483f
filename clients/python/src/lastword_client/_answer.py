"""One answer, across the streams that carry it. There is no I/O or clock here, so both clients share it.

For each stream, a client calls `next_call`, then `receive` with each response, then `pause_after`.
"""

import copy
import dataclasses
import random
from datetime import timedelta

import grpc

from lastword_client._channel import RETRIED_CODES
from lastword_client._errors import LastwordError, missing_done
from lastword_client.v1 import inference_pb2 as pb

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0  # seconds
_LEAST_TIME_LIMIT = timedelta(milliseconds=1)
_PASSING_CODES = (*RETRIED_CODES, grpc.StatusCode.INTERNAL)  # the last is how Envoy reports a dead replica


class Answer:
    def __init__(
        self, request: pb.GenerateRequest, max_resumes: int, timeout: float | None, now: float
    ) -> None:
        self._request = copy.deepcopy(request)
        self._resumes_left = max_resumes
        self._pause = _FIRST_PAUSE
        self._began = now
        self._deadline = None if timeout is None else now + timeout

        self._started: pb.Started | None = None
        self._texts: list[str] = []
        self._token_ids: list[int] = []
        self._score_count = 0

        # Of the present stream:
        self._is_under_way = False
        self._done: pb.Done | None = None

    def next_call(self, now: float) -> tuple[pb.GenerateRequest, float | None]:
        """The request for the next stream, and its timeout."""
        self._is_under_way, self._done = False, None
        request = self._request if self._started is None else self._resuming(self._started, now)
        return request, None if self._deadline is None else self._deadline - now

    def receive(self, response: pb.GenerateResponse) -> bool:
        """Records a response, and says whether the caller should see it."""
        match response.WhichOneof("event"):
            case "started":
                self._is_under_way = True
                if self._started is not None:
                    return False
                self._started = copy.deepcopy(response.started)
            case "delta":
                self._texts.append(response.delta.text)
                self._token_ids.extend(response.delta.token_ids)
                self._score_count += len(response.delta.prompt_logprobs)
            case "done":
                self._done = response.done
                return self._is_whole
        return True

    def pause_after(self, error: LastwordError | None, now: float) -> float | None:
        """Ends a stream. Gives the seconds to wait before the next, or None if the answer is whole.

        Raises if it is not whole and never will be.
        """
        if self._is_whole:
            return None
        error = error or self._error_despite_ok()
        pause = self._pause * random.uniform(0.5, 1)  # a dead replica's callers must not return together
        has_time = self._deadline is None or now + pause < self._deadline
        if not (has_time and self._resumes_left and self._is_resumable(error)):
            raise self._with_progress(error)
        self._resumes_left -= 1
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return pause

    def cancelled(self) -> LastwordError:
        return self._with_progress(LastwordError(grpc.StatusCode.CANCELLED, "the client was closed"))

    def _with_progress(self, error: LastwordError) -> LastwordError:
        return dataclasses.replace(error, text="".join(self._texts), token_ids=self._token_ids)

    @property
    def _is_whole(self) -> bool:
        cut_short = (pb.STOP_REASON_SHUTDOWN, pb.STOP_REASON_ERROR)
        return self._done is not None and self._done.stop_reason not in cut_short

    def _error_despite_ok(self) -> LastwordError:
        if self._done is not None and self._done.stop_reason == pb.STOP_REASON_ERROR:
            return LastwordError(grpc.StatusCode.INTERNAL, self._done.error)
        return missing_done()

    def _is_resumable(self, error: LastwordError) -> bool:
        if self._done is not None:
            return self._done.stop_reason == pb.STOP_REASON_SHUTDOWN
        # A resume that found no replica with room may find one next time.
        return self._is_under_way or (self._started is not None and error.code in _PASSING_CODES)

    def _resuming(self, started: pb.Started, now: float) -> pb.GenerateRequest:
        request = copy.deepcopy(self._request)
        request.model, request.model_version = started.model, started.model_version
        request.sampling.seed = started.seed
        request.resume.fingerprint = started.fingerprint
        # These add to what is there, since the caller's request may itself be a resume.
        request.resume.token_ids.extend(self._token_ids)
        request.resume.text_byte_count += len("".join(self._texts).encode())
        request.resume.prompt_logprob_count += self._score_count
        if request.HasField("time_limit"):
            left = request.time_limit.ToTimedelta() - timedelta(seconds=now - self._began)
            request.time_limit.FromTimedelta(max(left, _LEAST_TIME_LIMIT))
        return request
