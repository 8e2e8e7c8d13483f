"""Runs the scenarios of tests/interop/test_clients.py. Usage: driver.py sync|asyncio"""

import asyncio
import itertools
import json
import sys
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict

from lastword_client import AsyncClient, Client, Embeddings, LastwordError, Reply, collect, pb

Scenario = dict[str, Any]


def emit(line: dict[str, Any]) -> None:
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


def options(scenario: Scenario) -> dict[str, Any]:
    chosen: Scenario = {
        name: scenario[name] for name in ("addresses", "api_key", "max_resumes") if name in scenario
    }
    if "tls" in scenario:
        pems = {name: Path(path).read_bytes() for name, path in scenario["tls"].items()}
        chosen["credentials"] = grpc.ssl_channel_credentials(pems["ca"], pems.get("key"), pems.get("cert"))
    return chosen


def run_sync(scenario: Scenario) -> None:
    timeout = scenario.get("timeout_seconds")
    with Client(**options(scenario)) as client:
        for _ in range(scenario.get("repeat", 1)):
            if "generate" in scenario:
                request = ParseDict(scenario["generate"], pb.GenerateRequest())
                for response in itertools.islice(
                    client.generate(request, timeout=timeout), scenario.get("leave_after")
                ):
                    emit(MessageToDict(response))
            elif "collect" in scenario:
                request = ParseDict(scenario["collect"], pb.GenerateRequest())
                emit_reply(collect(client.generate(request, timeout=timeout)))
            elif "embed" in scenario:
                emit_embeddings(
                    client.embed(ParseDict(scenario["embed"], pb.EmbedRequest()), timeout=timeout)
                )
            else:
                emit(
                    MessageToDict(
                        client.rerank(ParseDict(scenario["rerank"], pb.RerankRequest()), timeout=timeout)
                    )
                )


async def run_asyncio(scenario: Scenario) -> None:
    timeout = scenario.get("timeout_seconds")
    async with AsyncClient(**options(scenario)) as client:
        for _ in range(scenario.get("repeat", 1)):
            if "generate" in scenario:
                request, counter = ParseDict(scenario["generate"], pb.GenerateRequest()), itertools.count(1)
                async for response in client.generate(request, timeout=timeout):
                    emit(MessageToDict(response))
                    if next(counter) == scenario.get("leave_after"):
                        break
            elif "collect" in scenario:
                request = ParseDict(scenario["collect"], pb.GenerateRequest())
                emit_reply(collect([each async for each in client.generate(request, timeout=timeout)]))
            elif "embed" in scenario:
                texts = ParseDict(scenario["embed"], pb.EmbedRequest())
                emit_embeddings(await client.embed(texts, timeout=timeout))
            else:
                documents = ParseDict(scenario["rerank"], pb.RerankRequest())
                emit(MessageToDict(await client.rerank(documents, timeout=timeout)))


def main(style: str) -> None:
    loop = asyncio.new_event_loop()
    for scenario in map(json.loads, sys.stdin):
        try:
            if style == "sync":
                run_sync(scenario)
            else:
                loop.run_until_complete(run_asyncio(scenario))
        except LastwordError as error:
            progress = {"text": error.text, "token_ids": error.token_ids}
            emit({"error": {"code": error.code.name, "reason": error.reason, **progress}})
        except ValueError as error:
            emit({"misuse": str(error)})
        emit({"end": True})


if __name__ == "__main__":
    main(*sys.argv[1:])
