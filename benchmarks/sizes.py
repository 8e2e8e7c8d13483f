"""Each kind of input at a usual size, with a way to make it at any other."""

import json
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import hostile
from benchmarks.hostile import (
    CHAT,
    ONLY_HELLO,
    embed,
    generate,
    http_chat,
    near_stops,
    random_ids,
    said,
    schema,
)
from benchmarks.volleys import Shot, over_grpc
from lastword.v1 import inference_pb2 as pb
from tests.support.smollm import HELLO, PROSE


class Kind(NamedTuple):
    usual: int
    unit: str
    shot: Callable[[int, str], Shot]
    """Takes the size, and a word that makes the request new to every cache."""
    models: tuple[str, ...] = ()


def _text(size: int) -> str:
    return (PROSE * (1 + size // len(PROSE)))[:size]


def _prompt(word: str, **fields: object) -> Shot:
    return generate(cache_salt=word, max_tokens=1, **fields)


def _answer(tokens: int, **fields: object) -> Shot:
    return generate(prompt="Hi", max_tokens=tokens, ignore_eos=True, **fields)


def _resume(size: int, word: str) -> Shot:
    fields = {"stop": near_stops(256), "sampling": ONLY_HELLO, "cache_salt": word}
    return _answer(size + 1, resume={"token_ids": [HELLO] * size}, **fields)


def _biases(size: int, word: str) -> Shot:
    return _answer(
        200, sampling={"logit_bias": [{"token_id": each, "bias": 1} for each in random_ids(size, 0)]}
    )


def _tools(size: int, word: str) -> Shot:
    tools = [{"name": f"{word}_{number}", "parameters": schema(3, word)} for number in range(size)]
    return _prompt(word, messages=said("Hi"), tools=tools)


def _grammar(size: int, word: str) -> Shot:
    alternatives = (json.dumps(f"{number} {word}") for number in range(size))
    return _prompt(word, prompt="Hi", grammar="root ::= " + " | ".join(alternatives))


def _choices(size: int, word: str) -> Shot:
    return _prompt(word, prompt="Hi", choices={"values": [f"{number} {word}" for number in range(size)]})


def _rerank(size: int, word: str) -> Shot:
    return over_grpc(
        pb.RerankRequest(model=hostile.RERANKER, query=_text(100), documents=[_text(100)] * size)
    )


KINDS = {
    "prompt": Kind(20_000, "bytes", lambda size, word: _prompt(word, prompt=_text(size))),
    "scored-prompt": Kind(
        500, "ids", lambda size, word: _prompt(word, prompt_token_ids=random_ids(size, 0), prompt_logprobs=5)
    ),
    "messages": Kind(300, "messages", lambda size, word: _prompt(word, messages=said(_text(40)) * size)),
    "answer": Kind(1000, "tokens", lambda size, word: _answer(size)),
    "penalties": Kind(
        1000, "tokens", lambda size, word: _answer(size, sampling=hostile.PENALTIES | {"temperature": 30})
    ),
    "stops": Kind(25, "stops", lambda size, word: _answer(500, stop=near_stops(size), sampling=ONLY_HELLO)),
    "resume": Kind(5000, "ids", _resume),
    "biases": Kind(400, "biases", _biases),
    "schema": Kind(
        30, "properties", lambda size, word: _prompt(word, prompt="Hi", json_schema=schema(size, word))
    ),
    "tools": Kind(12, "tools", _tools),
    "grammar": Kind(200, "alternatives", _grammar),
    "choices": Kind(400, "choices", _choices),
    "n": Kind(12, "choices", lambda size, word: http_chat(word + PROSE, n=size, max_tokens=16)),
    "logprobs": Kind(
        500, "tokens", lambda size, word: http_chat("Hi", logprobs=True, top_logprobs=5, max_tokens=size)
    ),
    "texts": Kind(50, "texts", lambda size, word: embed([_text(100)] * size)),
    "cut-text": Kind(100_000, "bytes", lambda size, word: embed([_text(size)])),
    "documents": Kind(30, "documents", _rerank, (hostile.RERANKER,)),
    "tokenize": Kind(
        100_000, "bytes", lambda size, word: over_grpc(pb.TokenizeRequest(model=CHAT, text=_text(size)))
    ),
}
