"""Our vectors and scores are those of sentence-transformers and transformers."""

import json
from pathlib import Path

import numpy as np
import pytest

from lastword.runtime.encoder import GraphEncoder
from tests.interop.optimum_env import optimum_python
from tests.interop.tools import run, torch_python
from tests.support.encoders import MINILM, RERANKER, XENOVA, Embedder, build, cosines, word_tokenizer
from tests.support.smollm import PROSE, ROOT

E5 = "intfloat/e5-small-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
GRANITE = "ibm-granite/granite-embedding-small-english-r2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
EMBEDDERS = [MINILM, E5, MPNET, MULTILINGUAL, GRANITE]
FAMILIES = {"bert": "gelu_new", "roberta": "gelu", "xlm-roberta": "gelu"}

QUERY = "Where do owls sleep?"
TEXTS = [
    "owl",
    "",
    "  Owls ROOST in trees.\n",
    "Ünïcödé, 猫头鹰 and 🦉 [SEP]",
    "def f(x):\n\treturn  сова, بومة, उल्लू ",
    PROSE[:300],
    (PROSE * 9)[:4000],
]
WORDS = ["a", "b c d", "a b c d e f g h i j a b c"]
IDS = [[0, 6, 2], [0, 7, 1, 9, 10, 2], [0, *range(4, 16), *range(4, 12), 2]]  # 1 is RoBERTa's padding


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Where the originals save their models."""
    return tmp_path_factory.mktemp("originals")


@pytest.fixture(scope="module")
def originals(saved):
    word_tokenizer().save(str(saved / "tokenizer.json"))
    job = {"families": FAMILIES, "ids": IDS, "words": WORDS, "embedders": EMBEDDERS}
    job |= {"texts": TEXTS, "reranker": RERANKER, "query": QUERY}
    program = Path(__file__).with_name("make_encoder_references.py")
    printed = run(torch_python(), program, input=json.dumps(job), cwd=saved)
    return json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize("name", [MINILM, E5, MULTILINGUAL])
def test_a_real_model_embeds_as_in_sentence_transformers(originals, tmp_path, name):
    vectors = Embedder(build(name, tmp_path / "1")).embed(TEXTS, truncate=True)
    assert cosines(vectors, np.array(originals[name])).min() >= 0.9999
    np.testing.assert_allclose(vectors, originals[name], atol=1e-5)


@pytest.mark.parametrize("name", [MINILM, E5, MPNET, GRANITE])
def test_so_it_does_by_default_on_our_operators(originals, tmp_path, kernels, name):
    folder = build(name, tmp_path / "1", None)
    encoder = GraphEncoder(folder / "model.onnx", threads=2, kernels=kernels)
    embedder = Embedder(folder, encoder)
    vectors = embedder.embed(TEXTS, truncate=True)
    assert encoder.kernels == kernels.instruction_set
    assert cosines(vectors, np.array(originals[name])).min() >= 0.99999
    np.testing.assert_array_equal(vectors[:5], np.concatenate([embedder.embed([text]) for text in TEXTS[:5]]))


def test_a_ready_onnx_file_embeds_as_its_original(originals, tmp_path):
    vectors = Embedder(build(XENOVA, tmp_path / "1"), context_length=256).embed(TEXTS, truncate=True)
    assert cosines(vectors, np.array(originals[MINILM])).min() >= 0.9999


def test_a_version_that_optimum_stored_still_loads(originals, tmp_path):
    """As MPNet was built before it had a family here."""
    program = (
        "import pathlib, sys, lastword.convert.pull as p, tests.support.encoders as e;"
        "p.find_encoder_family = lambda settings: None; e.build(sys.argv[1], pathlib.Path(sys.argv[2]))"
    )
    run(optimum_python(), "-c", program, MPNET, tmp_path / "1", cwd=ROOT)
    np.testing.assert_allclose(
        Embedder(tmp_path / "1").embed(TEXTS, truncate=True), originals[MPNET], atol=1e-5
    )


def test_the_reranker_scores_as_in_sentence_transformers_however_it_was_saved(originals, saved, tmp_path):
    for index, source in enumerate((RERANKER, saved / "reranker")):
        scores = Embedder(build(source, tmp_path / str(index))).rerank(QUERY, TEXTS, truncate=True)
        np.testing.assert_allclose(scores, originals["scores"], atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tiny_encoder_and_cross_encoder_match_transformers(originals, saved, tmp_path, family):
    encoder = Embedder(build(saved / family, tmp_path / "1")).encoder
    for ours, theirs in zip(encoder.run(IDS), originals[family]["states"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    cross = Embedder(build(saved / f"{family}-cross", tmp_path / "2")).encoder
    np.testing.assert_allclose(np.ravel(cross.run(IDS)), originals[family]["logits"], atol=1e-5)


def test_every_pooling_a_dense_module_and_an_unpooled_prompt(originals, saved, tmp_path):
    vectors = Embedder(build(saved / "modules", tmp_path / "1")).embed(WORDS, truncate=True)
    np.testing.assert_allclose(vectors, originals["modules"], atol=1e-5)
