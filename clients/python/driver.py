"""Runs the scenarios of tests/interop/test_clients.py. Usage: driver.py sync|asyncio"""

import asyncio
import dataclasses
import faulthandler
import itertools
import json
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict

from lastword_client import AsyncClient, Client, Embeddings, LastwordError, Reply, collect, pb

Scenario = dict[str, Any]
MARK = ("x-intercepted", "yes")
OUTPUT = threading.Lock()


def emit(line: dict[str, Any]) -> None:
    with OUTPUT:
        print(json.dumps(line), flush=True)


def emit_embeddings(result: Embeddings) -> None:
    emit(
        {
            "embeddings": [MessageToDict(each) for each in result.embeddings],
            "done": MessageToDict(result.done),
        }
    )


def emit_reply(reply: Reply) -> None:
    emit(
        {
            "done": MessageToDict(reply.done),
            "prose": reply.prose,
            "reasoning": reply.reasoning,
            "prompt_logprobs": [MessageToDict(score) for score in reply.prompt_logprobs],
            "tool_calls": [MessageToDict(call) for call in reply.tool_calls],
            "message": MessageToDict(reply.message),
        }
    )


class Marker(grpc.UnaryStreamClientInterceptor):
    def intercept_unary_stream(self, continuation: Any, details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=[*details.metadata, MARK]), request)


class AsyncMarker(grpc.aio.UnaryStreamClientInterceptor):
    async def intercept_unary_stream(self, continuation: Any, details: Any, request: Any) -> Any:
        marked = grpc.aio.Metadata(*(details.metadata or ()), MARK)
        return await continuation(details._replace(metadata=marked), request)


def client_options(scenario: Scenario, interceptor: object) -> dict[str, Any]:
    chosen: Scenario = {
        name: scenario[name] for name in ("addresses", "api_key", "max_resumes") if name in scenario
    }
    if "tls" in scenario:
        pems = {name: Path(path).read_bytes() for name, path in scenario["tls"].items()}
        chosen["credentials"] = grpc.ssl_channel_credentials(pems["ca"], pems.get("key"), pems.get("cert"))
    return chosen | {"interceptors": [interceptor] if scenario.get("intercept") else []}


def call_options(scenario: Scenario) -> dict[str, Any]:
    return {"timeout": scenario.get("timeout_seconds"), "metadata": scenario.get("metadata", {}).items()}


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except LastwordError as error:
        emit({"error": dataclasses.asdict(error) | {"code": error.code.name}})
    except ValueError as error:
        emit({"misuse": str(error)})


def call(client: Client, scenario: Scenario) -> None:
    options = call_options(scenario)
    if "generate" in scenario:
        responses = client.generate(ParseDict(scenario["generate"], pb.GenerateRequest()), **options)
        for response in itertools.islice(responses, scenario.get("leave_after")):
            emit(MessageToDict(response))
    elif "collect" in scenario:
        emit_reply(collect(client.generate(ParseDict(scenario["collect"], pb.GenerateRequest()), **options)))
    elif "embed" in scenario:
        emit_embeddings(client.embed(ParseDict(scenario["embed"], pb.EmbedRequest()), **options))
    elif "classify" in scenario:
        texts = ParseDict(scenario["classify"], pb.ClassifyRequest())
        emit(MessageToDict(client.classify(texts, **options)))
    else:
        emit(MessageToDict(client.rerank(ParseDict(scenario["rerank"], pb.RerankRequest()), **options)))


async def call_async(client: AsyncClient, scenario: Scenario) -> None:
    options = call_options(scenario)
    if "generate" in scenario:
        request, counter = ParseDict(scenario["generate"], pb.GenerateRequest()), itertools.count(1)
        async for response in client.generate(request, **options):
            emit(MessageToDict(response))
            if next(counter) == scenario.get("leave_after"):
                break
    elif "collect" in scenario:
        request = ParseDict(scenario["collect"], pb.GenerateRequest())
        emit_reply(collect([each async for each in client.generate(request, **options)]))
    elif "embed" in scenario:
        emit_embeddings(await client.embed(ParseDict(scenario["embed"], pb.EmbedRequest()), **options))
    elif "classify" in scenario:
        texts = ParseDict(scenario["classify"], pb.ClassifyRequest())
        emit(MessageToDict(await client.classify(texts, **options)))
    else:
        emit(MessageToDict(await client.rerank(ParseDict(scenario["rerank"], pb.RerankRequest()), **options)))


def run_sync() -> None:
    def caller(client: Client, scenario: Scenario) -> None:
        for _ in range(scenario.get("repeat", 1)):
            with reporting_errors():
                call(client, scenario)

    kept = None
    for scenario in map(json.loads, sys.stdin):
        client: Client = kept or Client(**client_options(scenario, Marker()))
        with ThreadPoolExecutor(count := scenario.get("callers", 1)) as pool:
            list(pool.map(caller, [client] * count, [scenario] * count))
        if not (kept := client if scenario.get("keep_client") else None):
            client.close()
        emit({"end": True})


async def run_asyncio() -> None:
    async def caller(client: AsyncClient, scenario: Scenario) -> None:
        for _ in range(scenario.get("repeat", 1)):
            with reporting_errors():
                await call_async(client, scenario)

    kept = None
    while line := await asyncio.to_thread(sys.stdin.readline):
        scenario = json.loads(line)
        client: AsyncClient = kept or AsyncClient(**client_options(scenario, AsyncMarker()))
        await asyncio.gather(*(caller(client, scenario) for _ in range(scenario.get("callers", 1))))
        if not (kept := client if scenario.get("keep_client") else None):
            await client.close()
        emit({"end": True})


if __name__ == "__main__":
    faulthandler.register(signal.SIGQUIT)
    if sys.argv[1] == "sync":
        # Old grpcio may stall as its core shuts down with the last channel, and we close hundreds of clients.
        with grpc.insecure_channel("unix:never-connected"):
            run_sync()
    else:
        asyncio.run(run_asyncio())
