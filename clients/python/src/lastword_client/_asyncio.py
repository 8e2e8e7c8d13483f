"""The asyncio client. It mirrors _sync.py."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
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


class AsyncClient:
    """Calls one or more replicas, each given as `host:port` or a gRPC target. Use it in one event loop.

    `credentials` turn TLS on. `max_resumes` bounds how often one call is resumed. `interceptors` are those of
    `grpc.aio`, and see each attempt. Every `timeout` is in seconds and covers all attempts. Every call raises
    LastwordError if it fails.
    """

    def __init__(
        self,
        addresses: str | Sequence[str],
        *,
        api_key: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        max_resumes: int = 3,
        interceptors: Sequence[grpc.aio.ClientInterceptor] = (),
    ) -> None:
        if max_resumes < 0:
            raise ValueError(f"max_resumes is {max_resumes}: use 0 to turn resume off")
        self._max_resumes = max_resumes
        self._authorization = authorization(api_key)
        self._balancer = Balancer(addresses, lambda endpoint: _Replica(endpoint, credentials, interceptors))

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels the calls that are open, and drops the connections."""
        self._balancer.close()
        for replica in self._balancer.replicas.values():
            await replica.wait_closed()

    def generate(
        self, request: pb.GenerateRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> AsyncGenerator[pb.GenerateResponse, None]:
        """Yields one `started`, the deltas and one `done`, resuming if a stream breaks.

        Closing or dropping the generator, or cancelling its task, cancels the call.
        """
        return self._run(Answer(request), timeout, metadata)

    async def embed(
        self, request: pb.EmbedRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> Embeddings:
        """Gives the vectors of all the texts, resuming if a stream breaks."""
        vectors = Vectors(request)
        await self._finish(vectors, timeout, metadata)
        return vectors.result()

    async def rerank(
        self, request: pb.RerankRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> pb.RerankResponse:
        """Scores documents against a query."""
        return (await self._finish(Unary("Rerank", pb.RerankResponse, request), timeout, metadata))[0]

    async def classify(
        self, request: pb.ClassifyRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> pb.ClassifyResponse:
        """Gives each text's labels, or the spans in it that have one."""
        return (await self._finish(Unary("Classify", pb.ClassifyResponse, request), timeout, metadata))[0]

    async def tokenize(
        self, request: pb.TokenizeRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> pb.TokenizeResponse:
        """Gives the ids that `generate` would run."""
        return (await self._finish(Unary("Tokenize", pb.TokenizeResponse, request), timeout, metadata))[0]

    async def detokenize(
        self, request: pb.DetokenizeRequest, *, timeout: float | None = None, metadata: Pairs | None = None
    ) -> pb.DetokenizeResponse:
        """Gives the text of token ids."""
        return (await self._finish(Unary("Detokenize", pb.DetokenizeResponse, request), timeout, metadata))[0]

    async def _finish(
        self, job: Job[Response], timeout: float | None, metadata: Pairs | None
    ) -> list[Response]:
        return [response async for response in self._run(job, timeout, metadata)]

    def _run(
        self, job: Job[Response], timeout: float | None, metadata: Pairs | None
    ) -> AsyncGenerator[Response, None]:
        headers = self._authorization + checked(metadata)
        return self._follow(Call(job, self._balancer, self._max_resumes, timeout, headers))

    async def _follow(self, call: Call["_Replica", Response]) -> AsyncGenerator[Response, None]:
        while call.pause is not None:
            await asyncio.sleep(call.pause)
            with call.attempt() as attempt:
                if attempt is None:
                    continue
                channel = attempt.replica.channel
                method = channel.unary_stream if call.job.is_streamed else channel.unary_unary
                rpc: Any = method(*attempt.method)(attempt.request, **attempt.options)
                attempt.replica.rpcs.add(rpc)
                try:
                    if call.job.is_streamed:
                        async for response in rpc:
                            if call.receive(response):
                                yield response
                    elif call.receive(response := await rpc):
                        yield response
                finally:
                    attempt.replica.rpcs.discard(rpc)
                    rpc.cancel()


class _Replica(Replica):
    def __init__(
        self,
        endpoint: Endpoint,
        credentials: grpc.ChannelCredentials | None,
        interceptors: Sequence[grpc.aio.ClientInterceptor],
    ) -> None:
        super().__init__()
        options = channel_options(endpoint)
        if credentials is None:
            self.channel = grpc.aio.insecure_channel(endpoint.target, options, None, interceptors)
        else:
            self.channel = grpc.aio.secure_channel(endpoint.target, credentials, options, None, interceptors)
        self.rpcs: set[grpc.aio.Call] = set()
        self._watching: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    def watch(self) -> None:
        self._watching = self._watching or asyncio.create_task(self._follow_health())

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        for rpc in list(self.rpcs):  # an older grpcio's `close` would leave the streams running
            rpc.cancel()
        self._closing = self._closing or asyncio.create_task(self.channel.close(None))

    async def wait_closed(self) -> None:
        await asyncio.wait([task for task in (self._watching, self._closing) if task])

    async def _follow_health(self) -> None:
        while True:
            self.is_serving = await self._watch_once()
            if self.is_serving:
                return
            await asyncio.sleep(WATCH_PAUSE)

    async def _watch_once(self) -> bool:
        """Says whether to take the replica for serving from now on."""
        try:
            waits = self.is_serving is not None
            watch: Any = self.channel.unary_stream(WATCH)(WATCH_REQUEST, wait_for_ready=waits)
            async for response in watch:
                self.is_serving = response == SERVING
        except Exception as error:  # an interceptor's too, or calls would wait for ever to know the health
            # A proxy may not route health checks.
            return isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.UNIMPLEMENTED
        return False
