"""A repository that an earlier release built means the same today, and that release's client still works."""

import json
from contextlib import ExitStack

import numpy as np
import pytest

from lastword.v1 import models_pb2
from tests.interop.relay import Relay, cut
from tests.interop.releases import FORMATS, check_out
from tests.interop.tools import run
from tests.support.encoders import MINILM, RERANKER, cosines, write_bert
from tests.support.resuming import outcome, resumed
from tests.support.scripted_server import write_config
from tests.support.server import Server
from tests.support.smollm import SMOLLM
from tests.support.tiny import FAMILIES, LONGROPE, write_checkpoint

PRECISIONS = ("int8", "int4", "fp16", "fp32")
ENCODER_PRECISIONS = ("int8", "fp16", "fp32")
TINY = FAMILIES | {"longrope": LONGROPE}

# Each model's source and precision. A source that is no hub id is a tiny checkpoint.
CHAT_MODELS = {f"smollm-{precision}": (SMOLLM, precision) for precision in PRECISIONS}
TINY_DECODERS = {f"{name}-{precision}": (name, precision) for name in TINY for precision in PRECISIONS}
POOLED_DECODERS = {f"pooled-{precision}": ("qwen3", precision) for precision in PRECISIONS}
ENCODERS = {f"minilm-{precision}": (MINILM, precision) for precision in ENCODER_PRECISIONS}
RERANKERS = {f"reranker-{precision}": (RERANKER, precision) for precision in ENCODER_PRECISIONS}
MODELS = CHAT_MODELS | TINY_DECODERS | POOLED_DECODERS | ENCODERS | RERANKERS | {"bert": ("bert", "fp32")}

TEXTS = ["The cat sat on the mat.", "def f(x):\n    return  x\t# Café", "Привет, 世界 🦉", "a b c"]
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin is well known for its museums.",
    "Owls hunt at night.",
    "Berlin had 3.5 million inhabitants in 2019.",
    "About two million people live in Paris.",
]
CHAT = [{"role": "user", "content": "Name three birds, and say where each lives."}]
GREEDY = {"temperature": 0}

PULL = """
import json, pathlib, sys
from lastword.convert.pull import pull
for name, (source, precision) in json.load(sys.stdin).items():
    pull(source, pathlib.Path(sys.argv[1], name), precision=precision)
"""

USE_CLIENT = """
import json, sys
from lastword_client import Client, collect, pb
server, relay, chat, texts, query, documents = json.load(sys.stdin)
with Client(relay) as client:
    done = collect(client.generate(pb.GenerateRequest(**chat))).done
with Client(server) as client:
    embedded = client.embed(pb.EmbedRequest(model="minilm-fp32", texts=texts))
    ranked = client.rerank(pb.RerankRequest(model="reranker-fp32", query=query, documents=documents))
    ids = client.tokenize(pb.TokenizeRequest(model="smollm-int8", text=texts[0])).token_ids
    text = client.detokenize(pb.DetokenizeRequest(model="smollm-int8", token_ids=ids)).text
vectors = [list(embedding.values) for embedding in embedded.embeddings]
print(json.dumps([done.text, vectors, [result.index for result in ranked.results], text]))
"""


@pytest.fixture(scope="module", params=FORMATS, ids="format {}".format)
def release(request, tmp_path_factory):
    return check_out(FORMATS[request.param], tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def repository(release, tmp_path_factory):
    sources, root = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("released")
    for name, settings in TINY.items():
        write_checkpoint(sources / name, **settings)
    write_bert(sources / "bert")
    run(*release.python, "-c", PULL, root, input=json.dumps(MODELS), cwd=sources)

    for name in POOLED_DECODERS:
        write_config(root / name, pooling="lasttoken", **{"prompt.query": "the cat "})
    write_config(root / "bert", pooling="cls", context_length=20, **{"prompt.query": "query : "})
    write_config(
        root / "smollm-fp16",
        'backend: "onnxruntime" max_batch_size: 4 dynamic_batching {} version_policy { all {} }',
        aliases="org/chat",
        default_max_tokens=12,
        kv_cache_megabytes=16,  # which caps the context, and so counts in the fingerprint
        speculation="off",
    )
    return root


@pytest.fixture(scope="module")
def servers(release, repository):
    """The release's and today's."""
    flags = ("--model-repository", repository, "--device", "cpu", "--threads", 1)
    with ExitStack() as stack:
        old = stack.enter_context(Server(*flags, command=release.lastword, wait=False))
        new = stack.enter_context(Server(*flags))
        old.wait_for_log("start-up is over")
        yield old, new


def vectors(server, **fields):
    return np.array([embedding.values for embedding in server.embed(texts=TEXTS, **fields)[0]])


def ranking(server, model):
    results = server.rerank(model=model, query=QUERY, documents=DOCUMENTS).results
    return [result.index for result in results], [result.score for result in results]


def test_longrope_has_a_new_fingerprint_since_short_sequences_now_take_the_short_tables(servers):
    old, new = (server.models()["longrope-int8"] for server in servers)
    assert new.fingerprint not in ("", old.fingerprint)


@pytest.mark.parametrize("model", [name for name in MODELS if not name.startswith("longrope")])
def test_a_version_keeps_its_fingerprint_and_its_token_ids(servers, model):
    def facts(server):
        listed = server.models()[model]
        assert listed.fingerprint, listed.state_reason
        ids = [server.prompt_ids(model=model, text=text) for text in TEXTS]
        return listed.fingerprint, list(listed.tasks), listed.context_length, listed.reproducible, ids

    old, new = map(facts, servers)
    if model in RERANKERS:  # which have gained a task
        old[1].append(models_pb2.TASK_CLASSIFY)
    assert new == old


@pytest.mark.parametrize("model", TINY_DECODERS | POOLED_DECODERS)
def test_a_prompt_gets_the_same_tokens(servers, model):
    prompt = "the cat sat on the mat." * (4 if model.startswith("longrope") else 1)  # past the short tables
    fields = {"prompt": prompt, "max_tokens": 24, "ignore_eos": True, "logprobs": 0}
    old, new = (server.generate(model=model, sampling=GREEDY, **fields) for server in servers)
    assert outcome(new) == outcome(old)
    # A random model may say one token over and over, whatever it computes.
    expected = [record.logprob for record in old.logprobs]
    assert [record.logprob for record in new.logprobs] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("sampling", [GREEDY, {"temperature": 0.8, "seed": 7}], ids=["greedy", "seeded"])
@pytest.mark.parametrize("model", [*CHAT_MODELS, "org/chat"])
def test_a_chat_gets_the_same_answer_even_if_it_is_resumed_across_the_upgrade(servers, model, sampling):
    fields = {"model": model, "messages": CHAT, "sampling": sampling}
    fields |= {} if model == "org/chat" else {"max_tokens": 20}
    old, new = (server.generate(**fields) for server in servers)
    assert outcome(new) == outcome(old)
    assert outcome(resumed(servers[1], fields, old.started, old.ids[:5], "")) == outcome(old)


@pytest.mark.parametrize(
    ("model", "prompt"),
    [*((model, "") for model in ENCODERS), *((model, "query") for model in (*POOLED_DECODERS, "bert"))],
)
def test_texts_get_the_same_vectors(servers, model, prompt):
    old, new = (vectors(server, model=model, prompt_name=prompt) for server in servers)
    assert cosines(old, new).min() > 0.9999
    np.testing.assert_allclose(np.linalg.norm(new, axis=1), np.linalg.norm(old, axis=1), rtol=1e-3)


@pytest.mark.parametrize("model", RERANKERS)
def test_documents_get_the_same_order(servers, model):
    (old_order, old_scores), (order, scores) = (ranking(server, model) for server in servers)
    assert order == old_order
    assert scores == pytest.approx(old_scores, abs=0.01)


def test_the_releases_python_client_calls_and_resumes(release, servers):
    old, new = servers
    chat = {"model": "smollm-int8", "messages": CHAT, "max_tokens": 16, "sampling": GREEDY}
    with Relay(new, cut(3), cut(4, done="SHUTDOWN")) as relay:
        given = json.dumps([new.address, relay.address, chat, TEXTS, QUERY, DOCUMENTS])
        answer, embedded, order, text = json.loads(run(*release.python, "-c", USE_CLIENT, input=given))
    assert [len(request.resume.token_ids) for request in relay.requests] == [0, 3, 7]
    assert (answer, order, text) == (old.generate(**chat).text, ranking(old, "reranker-fp32")[0], TEXTS[0])
    assert cosines(np.array(embedded), vectors(old, model="minilm-fp32")).min() > 0.9999
