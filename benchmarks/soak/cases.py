"""Requests, each serialised once, with what it must give.

An idle server is asked only how each prompt goes on. Where each request must end, with what text and for
what reason, is worked out here.
"""

import itertools
import json
import math
import random
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from benchmarks.hostile import CHAT, EMBEDDER, RERANKER
from benchmarks.soak.fronts import Heard
from benchmarks.soak.repository import REPLACED_CHAT, REPLACED_EMBEDDER
from benchmarks.volleys import Shot, over_grpc, over_http
from lastword.rpc.triton import protocol_pb2 as triton
from lastword.v1 import inference_pb2 as pb
from tests.support import encoders
from tests.support.gateway import ROUTES, body_for
from tests.support.server import Client
from tests.support.smollm import EOS, PROSE

_PROMPTS = 12
_MODELS = (CHAT, *[REPLACED_CHAT] * 4)  # the second costs less
_LONG_TOKENS = 16
_TRITON = ("ModelInfer", "ModelStreamInfer")
_GENERATING = ("Generate",) * 9 + _TRITON * 2 + ROUTES  # each as often as it is to be called


@dataclass(frozen=True)
class Case:
    shot: Shot
    outcome: str
    """As the log has it: a stop reason, or a refusal's reason."""
    pieces: Sequence[str] = ()
    """The text that each token adds."""
    ids: Sequence[int] = ()
    numbers: Sequence[float] = ()
    refusal: str | None = None
    """Its code or status."""
    time_limit: float = math.inf

    def check(self, heard: Heard, seconds: float) -> tuple[str, int | None]:
        """Gives the outcome that the server must have logged, and its count of tokens if that is known."""
        if heard.reason in ("TIME_LIMIT", "RESOURCE_EXHAUSTED") and seconds >= self.time_limit:
            if heard.ids is None:
                return "TIME_LIMIT", None
            count = len(heard.ids)
            assert (heard.ids, heard.text) == (self.ids[:count], "".join(self.pieces[:count])), heard
            return "TIME_LIMIT", count
        due = Heard(
            self.refusal or self.outcome, "".join(self.pieces), self.ids, self.outcome == "MAX_TOKENS"
        )
        for told, true in zip(heard[:-1], due[:-1], strict=True):
            assert told in (None, true), f"{heard} is not {due}"
        for told, true in zip(heard.numbers or (), self.numbers, strict=True):
            assert abs(told - true) < 1e-4, f"{told} is not {true}"  # float32 encoders' bits follow the batch
        return self.outcome, len(self.ids)


class Cases(NamedTuple):
    short: list[Case]
    long: list[Case]
    """Long enough to be left in the middle, or read slowly."""
    limited: list[Case]
    embedding: list[Case]
    bad: list[Case]


class _Story(NamedTuple):
    model: str
    prompt: str
    seed: int
    ids: list[int]
    pieces: list[str]


def make_cases(idle: Client) -> Cases:
    rng = random.Random(0)
    cases = Cases([], [], [], list(_embedding(idle, rng)), list(_bad()))
    stories = [_story(idle, model, rng) for model in _MODELS * _PROMPTS]
    for story, route in itertools.product(stories, _GENERATING):
        for settings, outcome, count, pieces in _endings(story, rng.choice((1, 1, 2, 3))):
            shot = _shot(route, story, settings, streams=rng.random() < 0.6)
            cases.short.append(Case(shot, outcome, pieces, story.ids[:count]))
        whole = ("MAX_TOKENS", story.pieces, story.ids)
        settings = {"max_tokens": _LONG_TOKENS} | ({"logprobs": 5} if route == "Generate" else {})
        cases.long.append(Case(_shot(route, story, settings, streams=True), *whole))
        if route not in ROUTES:
            limit = rng.choice((0.001, 0.01, 0.03, 0.1))
            shot = _shot(route, story, settings | {"time_limit": limit}, streams=True)
            cases.limited.append(Case(shot, *whole, time_limit=limit))
    return cases


def _story(idle: Client, model: str, rng: random.Random) -> _Story:
    """Some begin alike for more than a block, so the prefix cache has both hits and misses."""
    words, seed = PROSE.split(), rng.getrandbits(31)
    prompt = " ".join(words[: rng.choice((0, 0, 0, 14))] + rng.choices(words, k=2))
    answer = idle.generate(
        model=model, prompt=prompt, max_tokens=_LONG_TOKENS, logprobs=0, sampling=_sampling(seed)
    )
    assert answer.reason == "MAX_TOKENS"
    return _Story(
        model, prompt, seed, answer.ids, [record.token_bytes.decode() for record in answer.logprobs]
    )


def _sampling(seed: int) -> dict[str, Any]:
    return {"seed": seed, "temperature": 1, "top_k": 8}


def _endings(story: _Story, count: int) -> Iterator[tuple[dict[str, Any], str, int, list[str]]]:
    """Settings that end the story after `count` tokens, with the reason, the tokens and the text."""
    kept, roomy = story.pieces[:count], {"max_tokens": _LONG_TOKENS}
    yield {"max_tokens": count}, "MAX_TOKENS", count, kept
    if story.ids[count] not in story.ids[:count]:
        yield roomy | {"stop_token_ids": [story.ids[count]]}, "STOP_TOKEN", count, kept
    yield roomy | {"min_tokens": count, "logit_bias": {EOS: 100}}, "EOS", count, kept
    text = "".join(story.pieces[: count + 1])
    stop = kept[-1][-1] + story.pieces[count]  # across two tokens
    if text.find(stop) == len(text) - len(stop):
        yield roomy | {"stop": [stop]}, "STOP_STRING", count + 1, [text.removesuffix(stop)]


def _shot(route: str, story: _Story, settings: dict[str, Any], *, streams: bool) -> Shot:
    """`settings` are in vLLM's words, which every front but our own takes."""
    model, settings, sampling = story.model, dict(settings), _sampling(story.seed)
    if route in ROUTES:
        asked = {"message": story.prompt, "prompt": story.prompt, "model": model, "stream": streams}
        return over_http(route, **body_for(route, **asked, **settings, **sampling))
    limit = settings.pop("time_limit", None)
    if route in _TRITON:
        return _over_triton(route, model, [story.prompt], settings | sampling, limit)
    biases = [{"token_id": token, "bias": bias} for token, bias in settings.pop("logit_bias", {}).items()]
    settings |= {
        "sampling": sampling | {"logit_bias": biases},
        "time_limit": limit and timedelta(seconds=limit),
    }
    return over_grpc(pb.GenerateRequest(model=model, prompt=story.prompt, **settings))


def _over_triton(
    route: str, model: str, texts: Sequence[str], settings: object = None, time_limit: float | None = None
) -> Shot:
    request = triton.ModelInferRequest(model_name=model)

    def add(name: str, datatype: str, elements: Sequence[bytes]) -> None:
        request.inputs.add(name=name, datatype=datatype, shape=[len(elements)])
        request.raw_input_contents.append(b"".join(elements))

    def with_length(text: str) -> bytes:
        return struct.pack("<I", len(text.encode())) + text.encode()

    add("text_input", "BYTES", [with_length(text) for text in texts])
    if settings:
        add("sampling_parameters", "BYTES", [with_length(json.dumps(settings))])
        add("stream" if route == "ModelStreamInfer" else "exclude_input_in_output", "BOOL", [b"\1"])
    if time_limit:
        request.parameters["timeout"].int64_param = round(time_limit * 1e6)
    return Shot(route, request.SerializeToString())


def _embedding(idle: Client, rng: random.Random) -> Iterator[Case]:
    for _ in range(_PROMPTS):
        texts = [
            " ".join(rng.choices(encoders.WORDS[4:], k=rng.randint(1, 8))) for _ in range(rng.randint(1, 3))
        ]
        alone = [idle.embed(model=EMBEDDER, texts=[text])[0][0] for text in texts]
        for model in (EMBEDDER, REPLACED_EMBEDDER):
            for shot in (
                *[over_grpc(pb.EmbedRequest(model=model, texts=texts))] * 2,
                _over_triton("ModelInfer", model, texts),
                over_http(rng.choice(("/v1/embeddings", "/api/embed")), model=model, input=texts),
            ):
                yield Case(shot, "COMPLETE", numbers=[value for each in alone for value in each.values])
        asked = {"model": RERANKER, "query": "a b"}
        scores = [idle.rerank(**asked, documents=[text]).results[0].score for text in texts]
        yield Case(over_grpc(pb.RerankRequest(**asked, documents=texts)), "COMPLETE", numbers=scores)


def _bad() -> Iterator[Case]:
    for route in _GENERATING:
        invalid, missing = ("400", "404") if route in ROUTES else ("INVALID_ARGUMENT", "NOT_FOUND")
        for model, prompt, settings, outcome, refusal in (
            (CHAT, "Hi", {"stop_token_ids": [1 << 20]}, "INVALID_FIELD", invalid),
            (CHAT, "Hi", {"min_tokens": -7}, "INVALID_FIELD", invalid),
            (REPLACED_CHAT, "1" * 200, {}, "PROMPT_TOO_LONG", invalid),
            ("missing", "Hi", {}, "MODEL_NOT_FOUND", missing),
        ):
            shot = _shot(route, _Story(model, prompt, 0, [], []), settings | {"max_tokens": 1}, streams=True)
            yield Case(shot, outcome, refusal=refusal)
    for route in ROUTES:
        yield Case(Shot(route, b'{"model": "ch'), "INVALID_FIELD", refusal="400")
    for route in _TRITON:
        yield Case(
            _over_triton(route, CHAT, ["Hi"], ["no object"]), "INVALID_FIELD", refusal="INVALID_ARGUMENT"
        )
    yield Case(over_grpc(pb.EmbedRequest(model=EMBEDDER)), "INVALID_FIELD", refusal="INVALID_ARGUMENT")
