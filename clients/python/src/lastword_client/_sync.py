"""The blocking client. _asyncio.py mirrors it."""

import threading
import time
import weakref
from collections.abc import Generator, Sequence
from typing import Any

import grpc

from lastword_client._addresses import Endpoint
from lastword_client._answer import Answer
from lastword_client._balancer import Balancer
from lastword_client._call import Call
from lastword_client._embeddings import Embeddings, Vectors
from lastword_client._job import Job, Response, Unary
from lastword_client._metadata import Pairs, authorization, checked
from lastword_client._replica import SERVING, WATCH, WATCH_PAUSE, WATCH_REQUEST, Replica, channel_options
from lastword_client.v1 import inference_pb2 as pb


class Client:
    """Calls one or more replicas, each given as `host:port` or a gRPC target. Threads may share one client.

    `credentials` turn TLS on. `max_resumes` bounds how often one call is resumed. `interceptors` are gRPC's,
    and see each attempt. Every `timeout` is in seconds and covers all attempts. Every call raises
    LastwordError if it fails.
    """

    def __init__(
        self,
        addresses: str | Sequence[str],
        *,
        api_key: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        max_resumes: int = 3,
        interceptors: Sequence[Any] = (),
    ) -> None:
        if max_resumes < 0:
            raise ValueError(f"max_resumes is {max_resumes}: use 0 to turn resume off")
        self._max_resumes = max_resumes
        self._authorization = authorization(api_key)
        self._balancer = Balancer(addresses, lambda endpoint: _Replica(endpoint, credentials, interceptors))
        self._closed = threading.Event()
        # The threads of a client that nobody closes must not outlive it.
        weakref.finalize(self, _stop_watching, self._balancer)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the calls that are open, and drops the connections."""
        self._balancer.close()
        self._closed.set()

    def generate(
        self, request: pb.GenerateRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> Generator[pb.GenerateResponse, None, None]:
        """Yields one `started`, the deltas and one `done`, resuming if a stream breaks.

        Closing or dropping the generator cancels the call.
        """
        return self._run(Answer(request), timeout, metadata)

    def embed(
        self, request: pb.EmbedRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> Embeddings:
        """Gives the vectors of all the texts, resuming if a stream breaks."""
        vectors = Vectors(request)
        self._finish(vectors, timeout, metadata)
        return vectors.result()

    def rerank(
        self, request: pb.RerankRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> pb.RerankResponse:
        """Scores documents against a query."""
        return self._finish(Unary("Rerank", pb.RerankResponse, request), timeout, metadata)[0]

    def classify(
        self, request: pb.ClassifyRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> pb.ClassifyResponse:
        """Gives each text's labels, or the spans in it that have one."""
        return self._finish(Unary("Classify", pb.ClassifyResponse, request), timeout, metadata)[0]

    def tokenize(
        self, request: pb.TokenizeRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> pb.TokenizeResponse:
        """Gives the ids that `generate` would run."""
        return self._finish(Unary("Tokenize", pb.TokenizeResponse, request), timeout, metadata)[0]

    def detokenize(
        self, request: pb.DetokenizeRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> pb.DetokenizeResponse:
        """Gives the text of token ids."""
        return self._finish(Unary("Detokenize", pb.DetokenizeResponse, request), timeout, metadata)[0]

    def _finish(self, job: Job[Response], timeout: float | None, metadata: Pairs | None) -> list[Response]:
        return list(self._run(job, timeout, metadata))

    def _run(
        self, job: Job[Response], timeout: float | None, metadata: Pairs | None
    ) -> Generator[Response, None, None]:
        headers = self._authorization + checked(metadata)
        return self._follow(Call(job, self._balancer, self._max_resumes, timeout, headers))

    def _follow(self, call: Call["_Replica", Response]) -> Generator[Response, None, None]:
        while call.pause is not None:
            self._closed.wait(call.pause)
            with call.attempt() as attempt:
                if attempt is None:
                    continue
                channel = attempt.replica.channel
                if call.job.is_streamed:
                    stream: Any = channel.unary_stream(*attempt.method)(attempt.request, **attempt.options)
                    try:
                        yield from filter(call.receive, stream)
                    finally:
                        stream.cancel()
                else:
                    response: Any = channel.unary_unary(*attempt.method)(attempt.request, **attempt.options)
                    yield from filter(call.receive, [response])


class _Replica(Replica):
    def __init__(
        self, endpoint: Endpoint, credentials: grpc.ChannelCredentials | None, interceptors: Sequence[Any]
    ) -> None:
        super().__init__()
        if credentials is None:
            self._bare = grpc.insecure_channel(endpoint.target, channel_options(endpoint))
        else:
            self._bare = grpc.secure_channel(endpoint.target, credentials, channel_options(endpoint))
        self.channel = grpc.intercept_channel(self._bare, *interceptors)
        self._is_watched = False
        self._watch: Any = None

    def watch(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            threading.Thread(target=self._follow_health, name="lastword-health", daemon=True).start()

    def stop_watching(self) -> None:
        self._is_watched = False
        if self._watch is not None:
            self._watch.cancel()

    def close(self) -> None:
        self.stop_watching()
        self._bare.close()

    def _follow_health(self) -> None:
        while self._is_watched:
            try:
                waits = self.is_serving is not None
                self._watch = self._bare.unary_stream(WATCH)(WATCH_REQUEST, wait_for_ready=waits)
                if not self._is_watched:
                    self._watch.cancel()
                for response in self._watch:
                    self.is_serving = response == SERVING
            except grpc.RpcError as status:
                if status.code() == grpc.StatusCode.UNIMPLEMENTED:  # a proxy may not route health checks
                    self.is_serving = True
                    return
            except ValueError:  # the channel is closed
                return
            self.is_serving = False
            time.sleep(WATCH_PAUSE)


def _stop_watching(balancer: Balancer[_Replica]) -> None:
    for replica in list(balancer.replicas.values()):
        replica.stop_watching()
