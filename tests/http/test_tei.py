"""TEI's routes and Cohere's, against what the same server answers over gRPC."""

import numpy as np
import pytest

from lastword.convert.pull import pull
from tests.support.encoders import write_bert, write_modules
from tests.support.gateway import Gateway
from tests.support.heads import write_classifier, write_splade, write_tagger
from tests.support.scripted_server import write_config

TEXTS = ["a b c", "d", "e f"]
LONG = "a " * 40


@pytest.fixture(scope="module")
def tei(tmp_path_factory):
    """One embedder and one reranker, so that an address with no name is enough for each."""
    root, sources = tmp_path_factory.mktemp("tei"), tmp_path_factory.mktemp("sources")
    write_modules(write_bert(sources / "plain"), ("Pooling", {"pooling_mode_mean_tokens": True}))
    pull(str(sources / "plain"), root / "embedder")
    write_config(root / "embedder", aliases="org/embedder")
    logits = {"activation_fn": "torch.nn.modules.linear.Identity"}
    pull(str(write_bert(sources / "cross", cross=True, sentence_transformers=logits)), root / "reranker")
    with Gateway(root, "--threads", 1) as gateway:
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    root, sources = tmp_path_factory.mktemp("heads"), tmp_path_factory.mktemp("sources")
    for name, write in {"moods": write_classifier, "tagger": write_tagger, "splade": write_splade}.items():
        write(sources / name)
        pull(str(sources / name), root / name)
    with Gateway(root, "--threads", 1) as gateway:
        yield gateway


def labels(server, **fields):
    results = server.classify(model="moods", **fields).results
    return [[{"label": each.label, "score": each.score} for each in result.labels] for result in results]


def vectors(server, **fields):
    return [list(row.values) for row in server.embed(model="embedder", **fields)[0]]


@pytest.mark.parametrize(
    "path", ["/embed", "/models/embedder/embed", "/models/org/embedder/embed", "/models/embedder:1"]
)
def test_vectors_have_length_one_unless_told_otherwise(tei, path):
    assert tei.ok(path, {"inputs": TEXTS}) == vectors(tei, texts=TEXTS, normalize=True)
    assert tei.ok(path, {"inputs": "d", "normalize": False}) == vectors(tei, texts=["d"])


def test_a_long_text_is_refused_or_cut_and_flagged(tei):
    refused = tei.fetch("/embed", {"inputs": ["a", LONG]})
    assert (refused.status, refused.json["error_type"]) == (400, "Validation")
    assert refused.complaint.startswith("inputs[1]")
    cut = tei.fetch("/embed", {"inputs": ["a", LONG], "truncate": True, "truncation_direction": "Right"})
    assert (cut.headers["X-Compute-Tokens"], cut.headers["Lastword-Truncated-Tokens"]) == ("27", "18")


def test_similarity_is_the_cosine(tei):
    source, *others = np.array(vectors(tei, texts=TEXTS))
    expected = [source @ other / np.linalg.norm(source) / np.linalg.norm(other) for other in others]
    body = {"inputs": {"source_sentence": TEXTS[0], "sentences": TEXTS[1:]}}
    for path in ("/similarity", "/models/embedder"):
        assert tei.ok(path, body) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("path", ["/rerank", "/models/reranker/rerank", "/models/reranker/"])
def test_ranks_are_probabilities_though_the_model_gives_logits(tei, path):
    results = tei.rerank(query="a", documents=TEXTS).results
    body = {"query": "a", "texts": TEXTS}
    assert tei.ok(path, body | {"raw_scores": True, "return_text": True}) == [
        {"index": result.index, "score": result.score, "text": TEXTS[result.index]} for result in results
    ]
    scores = np.array([rank["score"] for rank in tei.ok(path, body)])
    assert np.log(scores / (1 - scores)) == pytest.approx([result.score for result in results])


def test_cohere_cuts_long_documents_and_says_so(tei):
    body = {"model": "reranker", "query": "a", "documents": [LONG, "b c"], "top_n": 2, "priority": 3}
    assert tei.ok("/v2/rerank", body)["meta"]["warnings"] == ["tokens cut from long documents: 20"]
    short = tei.ok("/v2/rerank", body | {"max_tokens_per_doc": 1})["results"]
    ranks = tei.ok("/rerank", {"query": "a", "texts": ["a", "b"]})
    assert short == [{"index": rank["index"], "relevance_score": rank["score"]} for rank in ranks]
    unknown = tei.fetch("/v2/rerank", body | {"model": "rerank-v3.5"})
    assert (unknown.status, "embedder, reranker" in unknown.json["message"]) == (404, True)


@pytest.mark.parametrize("path", ["/models/moods/predict", "/models/moods"])
def test_a_list_of_texts_is_a_pair_to_tei_and_a_batch_to_a_pipeline(heads, path):
    (first, second), [pair] = labels(heads, texts=["a", "b"]), labels(heads, texts=["a"], text_pairs=["b"])
    assert heads.ok(path, {"inputs": "a"}) == first != pair
    assert heads.ok(path, {"inputs": ["a", "b"]}) == pair
    assert heads.ok(path, {"inputs": [["a"], ["a", "b"]]}) == [first, pair]
    assert heads.ok(path, {"inputs": ["a", "b"], "parameters": {"top_k": 1}}) == [first[:1], second[:1]]
    logits = labels(heads, texts=["a"], raw_scores=True)
    assert heads.ok(path, {"inputs": "a", "parameters": {"function_to_apply": "none"}}) == logits
    assert heads.ok(path, {"inputs": "a", "raw_scores": True}) == logits[0]


def test_an_entitys_offsets_count_characters(heads):
    text = "é a 語 b c 🦉 d e f"
    spans = heads.classify(model="tagger", texts=[text]).results[0].spans
    entities = heads.ok("/models/tagger", {"inputs": text, "parameters": {}})
    words = [text.encode()[span.start : span.end].decode() for span in spans]
    assert [text[each["start"] : each["end"]] for each in entities] == words
    assert [each["word"] for each in entities] == words
    assert entities[-1]["start"] < spans[-1].start


@pytest.mark.parametrize("path", ["/embed_sparse", "/models/splade"])
def test_sparse_vectors_have_their_indices(heads, path):
    rows = heads.embed(texts=TEXTS, sparse=True)[0]
    got = [{each["index"]: each["value"] for each in row} for row in heads.ok(path, {"inputs": TEXTS})]
    assert got == [dict(zip(row.token_ids, row.values, strict=True)) for row in rows]
    assert all(got)


def test_a_client_learns_how_to_cut_its_texts(tei):
    info = tei.ok("/models/embedder/info")
    assert (info["model_type"], info["max_input_length"]) == ({"embedding": {"pooling": "mean"}}, 24)
    assert list(tei.ok("/models/reranker/info")["model_type"]) == ["reranker"]
    added = {"text": "", "special": True, "start": None, "stop": None}
    word = {"id": 3, "text": "é", "special": False, "start": 1, "stop": 3}
    path = "/models/embedder/tokenize"
    assert tei.ok(path, {"inputs": " é"}) == [[added | {"id": 0}, word, added | {"id": 2}]]
    assert tei.ok(path, {"inputs": [" é", ""], "add_special_tokens": False}) == [[word], []]
    assert tei.ok("/models/embedder/health") == {"status": "ok"}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/", {"inputs": "a"}, 400, "add /models/embedder or /models/reranker to the address"),
        ("/models/nope/embed", {"inputs": "a"}, 404, "this server has embedder, reranker"),
        ("/models/%ff/embed", {"inputs": "a"}, 404, "there is no model"),
        ("/models/reranker/embed", {"inputs": "a"}, 400, "rerank"),
        ("/models/embedder", {"inputs": "a", "parameters": {}}, 400, "embed"),
        ("/embed", {"inputs": []}, 400, "inputs is empty"),
        ("/embed", {"inputs": [[1, 2]]}, 400, "inputs[0] must be text"),
        ("/embed", {"inputs": "a", "truncation_direction": "Left"}, 400, "a text loses its end"),
        ("/embed_sparse", {"inputs": "a"}, 400, "sparse"),
        ("/predict", {"inputs": ["a", "b", "c"]}, 400, '[["one"], ["two"], ["three"]]'),
        ("/rerank", {"query": "a", "texts": [LONG]}, 400, "texts[0]"),
    ],
)
def test_a_refusal_names_its_cause(tei, path, body, status, words):
    reply = tei.fetch(path, body)
    assert (reply.status, words in reply.complaint) == (status, True), reply.complaint
