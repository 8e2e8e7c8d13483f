"""One answer, across the streams that carry it."""

import copy
import dataclasses
import time
from datetime import timedelta

import grpc

from lastword_client._errors import LastwordError
from lastword_client._job import Job
from lastword_client.v1 import inference_pb2 as pb

_LEAST_TIME_LIMIT = timedelta(milliseconds=1)
_CUT_SHORT = (pb.STOP_REASON_SHUTDOWN, pb.STOP_REASON_ERROR)


class Answer(Job[pb.GenerateResponse]):
    def __init__(self, request: pb.GenerateRequest) -> None:
        super().__init__("Generate", pb.GenerateResponse)
        self._request = copy.deepcopy(request)
        self._began = time.monotonic()
        self._started: pb.Started | None = None
        self._texts: list[str] = []
        self._token_ids: list[int] = []
        self._score_count = 0
        self._done = pb.Done()

    def next_request(self) -> pb.GenerateRequest:
        self._done = pb.Done()
        if self._started is None:
            return self._request
        request = copy.deepcopy(self._request)
        request.model, request.model_version = self._started.model, self._started.model_version
        request.sampling.seed = self._started.seed
        request.resume.fingerprint = self._started.fingerprint
        # These add to what is there, since the caller's request may itself be a resume.
        request.resume.token_ids.extend(self._token_ids)
        request.resume.text_byte_count += len("".join(self._texts).encode())
        request.resume.prompt_logprob_count += self._score_count
        if request.HasField("time_limit"):
            left = request.time_limit.ToTimedelta() - timedelta(seconds=time.monotonic() - self._began)
            request.time_limit.FromTimedelta(max(left, _LEAST_TIME_LIMIT))
        return request

    def receive(self, response: pb.GenerateResponse) -> bool:
        match response.WhichOneof("event"):
            case "started":
                if self._started is not None:
                    return False
                self._started = copy.deepcopy(response.started)
            case "delta":
                self._texts.append(response.delta.text)
                self._token_ids.extend(response.delta.token_ids)
                self._score_count += len(response.delta.prompt_logprobs)
            case "done":
                self._done = response.done
                self.is_whole = response.done.stop_reason not in _CUT_SHORT
                return self.is_whole
        return True

    def error_despite_ok(self) -> LastwordError:
        if self._done.stop_reason == pb.STOP_REASON_ERROR:
            return LastwordError(grpc.StatusCode.INTERNAL, self._done.error)
        return super().error_despite_ok()

    def with_progress(self, error: LastwordError) -> LastwordError:
        return dataclasses.replace(error, text="".join(self._texts), token_ids=self._token_ids)
