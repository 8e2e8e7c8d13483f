"""Unmodified clients of TEI and Cohere, against a real server."""

import json

import numpy as np
import pytest

from lastword.convert.pull import pull
from tests.interop.tools import retrieval_clients_python, run
from tests.support.encoders import MINILM, RERANKER
from tests.support.gateway import Gateway
from tests.support.heads import write_classifier, write_tagger
from tests.support.smollm import ROOT

KEY = "s3cret"
QUERY = "What is the capital of France?"
DOCUMENTS = ["Rain falls.", "Paris is the capital of France.", "Berlin is the capital of Germany."]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    root, sources = tmp_path_factory.mktemp("tei"), tmp_path_factory.mktemp("sources")
    pull(MINILM, root / "minilm")
    pull(RERANKER, root / "reranker")
    pull(str(write_classifier(sources / "classifier")), root / "classifier")
    pull(str(write_tagger(sources / "tagger")), root / "tagger")
    with Gateway(root, "--threads", 1, "--api-key", KEY) as gateway:
        gateway.metadata = [("authorization", f"Bearer {KEY}")]
        yield gateway


@pytest.fixture(scope="module")
def seen(gateway):
    script = ROOT / "tests/interop/use_retrieval_clients.py"
    return json.loads(run(retrieval_clients_python(), script, gateway.url, KEY, QUERY, *DOCUMENTS))


def test_clients_get_the_vectors_of_grpc(gateway, seen):
    query, *vectors = (np.array(row.values) for row in gateway.embed(texts=[QUERY, *DOCUMENTS])[0])
    np.testing.assert_array_equal(seen["hub_vectors"], vectors)
    np.testing.assert_array_equal(seen["llama_index_vectors"], vectors)
    np.testing.assert_allclose(seen["hub_cosines"], vectors @ query, atol=1e-6)


@pytest.mark.parametrize("client", ["llama_index", "cohere"])
def test_clients_rank_the_answer_first_with_scores_from_0_to_1(seen, client):
    order, scores = zip(*seen[f"{client}_ranks"], strict=True)
    assert order == (1, 2, 0)
    assert 1 > scores[0] > 0.99 > scores[1] > scores[2] > 0


def test_the_hubs_client_gets_labels_and_entities(gateway, seen):
    [result] = gateway.classify(model="classifier", texts=["a b"], top_n=2).results
    assert seen["hub_labels"] == [[each.label, each.score] for each in result.labels]
    assert seen["hub_words"]
    assert all("é a b c"[start:end] == word for word, start, end in seen["hub_words"])


def test_clients_show_why_a_call_was_refused(seen):
    assert "inputs[0]" in seen["hub_complaint"]
    assert "there is no model" in seen["cohere_complaint"]
