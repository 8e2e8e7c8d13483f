"""A server's labels, spans, sparse vectors and decoders' scores are those of the originals, by default."""

import json
from pathlib import Path

import numpy as np
import pytest

from lastword.convert.pull import pull
from tests.interop.tools import run, torch_python, tritonclient_python
from tests.support.encoders import cosines
from tests.support.server import Server
from tests.support.smollm import PROSE

TRAINED = {"sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ner": "dslim/bert-base-NER"}
QUERY = "Where do owls sleep?"
DOCUMENTS = [
    "",
    "Dull.",
    "A warm, funny film; Wolfgang Amadeus Mozart would have loved it.",
    "  José Müller-Łukasiewicz flew from São Paulo to Zürich,\nthen\tto Reykjavík (Iceland)!  ",
    "🦉🦉 Angela Merkel met 习近平 in 北京 and Владимир in Москва 🇩🇪 for Siemens.",
    "زار محمد القاهرة with Priya from दिल्ली, 서울의 Samsung と Tokyo の Sony。",
    "New York New York, Los Angeles San Francisco. UNESCO's O'Brien e-mailed x@y.org",
    PROSE[:400],
    "Ada Lovelace lived in Londön. " + (PROSE * 2)[:3000],
]
TEXTS = [*DOCUMENTS, "Paris [SEP] Rome </s> Oslo <|im_end|>"]
WITH_TRITONCLIENT = """
import sys, numpy as np, tritonclient.grpc as triton
client = triton.InferenceServerClient(sys.argv[1])
texts = triton.InferInput("text_input", [2], "BYTES").set_data_from_numpy(np.array(sys.argv[2:], object))
print(client.infer("sst2", [texts]).as_numpy("scores").round().tolist())
best = client.infer("sst2", [texts], outputs=[triton.InferRequestedOutput("scores", class_count=1)])
print([row[0].decode().split(":")[1:] for row in best.as_numpy("scores")])
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("originals")


@pytest.fixture(scope="module")
def originals(saved):
    job = TRAINED | {"texts": TEXTS, "documents": DOCUMENTS, "query": QUERY}
    program = Path(__file__).with_name("make_head_references.py")
    return json.loads(run(torch_python(), program, input=json.dumps(job), cwd=saved).splitlines()[-1])


@pytest.fixture(scope="module")
def server(originals, saved, tmp_path_factory):
    root = tmp_path_factory.mktemp("heads")
    for name in originals:
        pull(TRAINED.get(name, str(saved / name)), root / name)
    with Server("--model-repository", root) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        *((model, {}) for model in ("sst2", "multi-label", "regression", "one-label")),
        ("entailment", {"text_pairs": [QUERY] * len(TEXTS)}),
        ("qwen3-guard", {"texts": TEXTS[1:]}),  # without special tokens, an empty text has none
    ],
)
def test_labels_are_the_pipelines(server, originals, model, fields):
    results = server.classify(model=model, truncate=True, **{"texts": TEXTS} | fields).results
    for ours, theirs in zip(results, originals[model], strict=True):
        assert [label.label for label in ours.labels] == [label["label"] for label in theirs]
        scores = [label["score"] for label in theirs]
        assert [label.score for label in ours.labels] == pytest.approx(scores, abs=2e-3)


@pytest.mark.parametrize("model", ["ner", "bert-tagger", "roberta-tagger", "xlm-tagger"])
def test_spans_are_the_pipelines(server, originals, model):
    results = server.classify(model=model, texts=TEXTS, truncate=True).results
    assert sum(len(result.spans) for result in results) > 20
    for text, ours, theirs in zip(TEXTS, results, originals[model], strict=True):
        in_bytes = [(label, *(len(text[:at].encode()) for at in places)) for label, *places, _ in theirs]
        assert [(span.label, span.start, span.end) for span in ours.spans] == in_bytes
        assert [span.score for span in ours.spans] == pytest.approx([span[3] for span in theirs], abs=5e-3)


@pytest.mark.parametrize("model", ["splade", "splade-capped"])
def test_sparse_vectors_are_sparse_encoders(server, originals, model):
    embeddings, _ = server.embed(model=model, texts=TEXTS, sparse=True, truncate=True)
    for embedding, entries in zip(embeddings, originals[model], strict=True):
        ours, theirs = np.zeros((2, server.models()[model].embedding_dimensions))
        ours[embedding.token_ids], theirs[list(map(int, entries))] = embedding.values, list(entries.values())
        assert cosines(ours, theirs) >= 0.99999
        np.testing.assert_allclose(ours, theirs, atol=5e-3)


@pytest.mark.parametrize(("model", "texts"), [("qwen3-embedding", TEXTS), ("qwen3-templated", DOCUMENTS)])
def test_qwen3_embeds_as_in_sentence_transformers(server, originals, model, texts):
    embeddings, _ = server.embed(model=model, texts=texts, prompt_name="query", truncate=True)
    ours = np.array([embedding.values for embedding in embeddings])
    assert cosines(ours, np.array(originals[model])).min() >= 0.99999
    np.testing.assert_allclose(ours, originals[model], atol=1e-3)


@pytest.mark.parametrize("model", ["qwen3-reranker", "qwen3-reranker-tied"])
def test_qwen3_reranks_as_in_sentence_transformers(server, originals, model):
    reply = server.rerank(model=model, query=QUERY, documents=DOCUMENTS, truncate=True)
    scores = [result.score for result in sorted(reply.results, key=lambda result: result.index)]
    assert scores == pytest.approx(originals[model], abs=1e-3)
    assert reply.usage.truncated_token_count


def test_tritonclient_gets_scores_and_classes(server):
    printed = run(tritonclient_python(), "-c", WITH_TRITONCLIENT, server.address, *DOCUMENTS[1:3])
    assert printed.splitlines() == ["[[1.0, 0.0], [0.0, 1.0]]", "[['0', 'NEGATIVE'], ['1', 'POSITIVE']]"]
