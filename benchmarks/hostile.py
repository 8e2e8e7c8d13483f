"""Requests that are within every limit, and would yet hurt other callers if the server let them.

Each load gives the volley for a round, for `volleys.keep_sending`. Rounds differ where a cache would help.
"""

import functools
import gzip
import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from grpc_health.v1 import health_pb2
from PIL import Image

from benchmarks.volleys import Shot, Volley, over_grpc, over_http
from lastword.core import limits
from lastword.rpc.triton.protocol_pb2 import ModelInferRequest
from lastword.rpc.triton.tensors import packed
from lastword.v1 import inference_pb2 as pb
from tests.support.pictures import drawn, saved
from tests.support.smollm import HELLO, PROSE

CHAT, EMBEDDER, RERANKER = "chat", "embedder", "reranker"
"""The models that loads name. The first has SmolLM2's tokenizer."""
DECODER, TEMPLATED = "decoder", "templated"
"""As CHAT, but the one also embeds, and the other has TEMPLATE."""
SEEING = "seeing"

TEMPLATE = """{% for m in messages %}{{ m.content }}\
{% if m.content == "loop" %}{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}\
{% elif m.content == "write" %}{% for a in range(20000) %}{{ "word " * 2000 }}{% endfor %}{% endif %}\
{% endfor %}"""

ONLY_HELLO = {"temperature": 0, "logit_bias": [{"token_id": HELLO, "bias": 1000}]}
PENALTIES = {"seed": 1, "repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1}


@dataclass(frozen=True)
class Load:
    volley: Callable[[int], Volley]
    models: tuple[str, ...] = ()
    """Those that it needs, besides CHAT and EMBEDDER."""
    unloaded_models: int = 0
    """How many more the repository should hold, under --load-on-demand."""


def generate(model: str = CHAT, **fields: object) -> Shot:
    return over_grpc(pb.GenerateRequest(model=model, **fields))


def embed(texts: list[str], model: str = EMBEDDER) -> Shot:
    return over_grpc(pb.EmbedRequest(model=model, texts=texts, truncate=True))


def said(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def random_ids(count: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(100, 40_000), k=count)


def near_stops(count: int) -> list[str]:
    """Of 1 KB each. An answer of ONLY_HELLO matches all but their ends."""
    return [f"{'Hello' * 200}{number:03}" for number in range(count)]


def schema(properties: int, name: str) -> str:
    field = {"type": "string", "pattern": "^[a-z]{1,40}$"}
    return json.dumps({"type": "object", "properties": {f"{name}_{n}": field for n in range(properties)}})


def _same(shots: Callable[[], list[Shot]], *models: str, unloaded_models: int = 0, **manner: object) -> Load:
    """A load whose rounds are all alike. It is built once, when it is first needed."""
    volley = functools.cache(lambda: Volley(shots(), **manner))
    return Load(lambda number: volley(), models, unloaded_models)


def _answers(count: int, **fields: object) -> list[Shot]:
    return [generate(prompt="Hi", max_tokens=8000, ignore_eos=True, **fields)] * count


def _reranks() -> list[Shot]:
    request = pb.RerankRequest(
        model=RERANKER, query=(PROSE * 4)[:9000], documents=["a"] * 1640, truncate=True
    )
    return [over_grpc(request)] * 6


def _schemas(number: int) -> Volley:
    schemas = (schema(64, f"r{number}s{index}") for index in range(60))
    return Volley([generate(messages=said("Hi"), json_schema=each, max_tokens=1) for each in schemas])


def _biases() -> list[Shot]:
    biases = [{"text": f"{number} {PROSE}"[:1000], "bias": 1} for number in range(4096)]
    return [generate(prompt="Hi", sampling={"logit_bias": biases}, time_limit={"nanos": 10**8})] * 2


def _resumes() -> list[Shot]:
    resume = {"token_ids": [HELLO] * 4000}
    return _answers(4, stop=near_stops(256), sampling=ONLY_HELLO, resume=resume)


def _long_prompt(number: int) -> Volley:
    return Volley([generate(prompt_token_ids=random_ids(4000, number), max_tokens=1)])


def _penalties() -> list[Shot]:
    resume = {"token_ids": random_ids(10_000, seed=0)}
    return [
        generate(
            prompt="Hi",
            max_tokens=20_000,
            ignore_eos=True,
            overflow="OVERFLOW_SHIFT",
            sampling=PENALTIES,
            resume=resume,
        )
    ]


def http_chat(text: str, **fields: object) -> Shot:
    return over_http("/v1/chat/completions", model=CHAT, messages=said(text), **fields)


def _huge_text(size: int = 15_000_000) -> str:
    return PROSE * (size // len(PROSE.encode()))


def _empty_messages() -> list[Shot]:
    first, each = generate(), pb.GenerateRequest(messages=[{}]).SerializeToString()
    return [first._replace(body=first.body + each * 16_000_000)] * 2


def _probes() -> list[Shot]:
    request = health_pb2.HealthCheckRequest(service=_huge_text())
    return [Shot("grpc.health.v1.Health/Check", request.SerializeToString())] * 60


def _over_triton(method: str, **texts: str) -> Shot:
    inputs = [{"name": name, "datatype": "BYTES", "shape": [1]} for name in texts]
    request = ModelInferRequest(
        model_name=CHAT, inputs=inputs, raw_input_contents=map(packed, texts.values())
    )
    return Shot(f"inference.GRPCInferenceService/{method}", request.SerializeToString())


def _open_streams() -> list[Shot]:
    """Only once the last has been opened is any sent."""
    return [_over_triton("ModelStreamInfer", text_input=_huge_text())._replace(silence=3.5)] * 60


def _gzipped_streams() -> list[Shot]:
    """Compressed beforehand, and so not flagged as that. The server goes by the first byte."""
    shot = _over_triton("ModelStreamInfer", text_input="a" * 33_000_000)
    return [shot._replace(body=gzip.compress(shot.body), silence=1)] * 60


def _triton_biases() -> list[Shot]:
    settings = json.dumps({"logit_bias": dict.fromkeys(range(20_000), 1)})
    return [_over_triton("ModelInfer", text_input="Hi", sampling_parameters=settings)] * 8


def _pictures(count: int, make: Callable[[], bytes]) -> Load:
    """Each has its own salt, or only the first would be decoded."""
    parts = functools.cache(lambda: [{"image": {"data": make()}}, {"text": "What is it?"}])

    def volley(number: int) -> Volley:
        fields = {"messages": [{"role": "user", "parts": parts()}], "max_tokens": 1}
        return Volley([generate(SEEING, cache_salt=f"{number}.{index}", **fields) for index in range(count)])

    return Load(volley, (SEEING,))


def _largest_picture(kind: str, pixels: int, **options: object) -> Load:
    side = math.isqrt(pixels)
    return _pictures(8, lambda: saved(Image.new("RGBA", (side, side), (200, 0, 0, 100)), kind, **options))


LOADS = {
    "reranks": _same(_reranks, RERANKER, hang_up_seconds=1),
    "schemas": Load(_schemas),
    "looping-template": _same(lambda: [generate(TEMPLATED, messages=said("loop"))] * 8, TEMPLATED),
    "writing-template": _same(lambda: [generate(TEMPLATED, messages=said("write"))] * 2, TEMPLATED),
    "messages": _same(lambda: [generate(messages=said("a") * 65_536, time_limit={"nanos": 10**8})] * 2),
    "biases": _same(_biases),
    "triton-biases": _same(_triton_biases),
    "cut-texts": _same(lambda: [embed(["1," * (1 << 19)] * 15)] * 2),
    "digits": _same(lambda: [generate(prompt="1" * (1 << 20))]),
    "tokenizing": _same(
        lambda: [over_http("/tokenize", model=CHAT, content="1" * (1 << 20), with_pieces=True)] * 8
    ),
    "large-chats": _same(lambda: [generate(messages=said(_huge_text()))] * 60),
    "large-http-chats": _same(lambda: [http_chat(_huge_text())] * 200),
    "largest-chats": _same(lambda: [generate(messages=said(_huge_text(33_000_000)))] * 30),
    "empty-messages": _same(_empty_messages),
    "large-probes": _same(_probes),
    "open-streams": _same(_open_streams),
    "gzipped-streams": _same(_gzipped_streams),
    "http-vectors": _same(lambda: [over_http("/v1/embeddings", model=EMBEDDER, input=["a"] * 16_384)] * 3),
    "photos": _pictures(60, lambda: saved(drawn(size=(4032, 3024)), "JPEG")),
    "largest-pngs": _largest_picture("PNG", limits.IMAGE_PIXELS, compress_level=1),
    "largest-webps": _largest_picture("WEBP", limits.WEBP_PIXELS, lossless=True, method=0),
    "32-answers": _same(lambda: _answers(32)),
    "288-answers": _same(lambda: _answers(288)),
    "long-prompt": Load(_long_prompt),
    "stops": _same(lambda: _answers(4, stop=near_stops(256), sampling=ONLY_HELLO)),
    "resumed-stops": _same(_resumes),
    "penalties": _same(_penalties),
    "choices": _same(lambda: [http_chat(PROSE, n=128, max_tokens=16)]),
    "logprobs": _same(
        lambda: [http_chat("Hi", logprobs=True, top_logprobs=20, max_tokens=5000, ignore_eos=True)]
    ),
    "unknown-models": _same(lambda: [generate("missing", prompt="Hi")] * 50, unloaded_models=300),
    "unread": _same(lambda: [*_answers(32, logprobs=20), *[embed(["a"] * 16_384)] * 32], reads=False),
    "small-calls": _same(lambda: [generate(prompt="Hi", max_tokens=1), embed(["Hi"])] * 2000),
    "silent-connections": _same(lambda: [Shot("")] * 1100),
    "long-text": _same(lambda: [embed([PROSE * 8], DECODER)], DECODER),
}
