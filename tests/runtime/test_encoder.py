"""From a version folder to vectors, mostly on the real all-MiniLM-L6-v2."""

import numpy as np
import onnx_ir as ir
import pytest

from lastword.core.errors import ModelError, Reason, Refusal
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.encoder import GraphEncoder
from lastword.runtime.load import GraphFile, load_decoder
from tests.support.encoders import MINILM, RERANKER, XENOVA, Embedder, build, cosines, write_bert
from tests.support.smollm import PROSE

TEXTS = ["owl", " ".join(PROSE.split()[:60]), "", "Where do owls sleep?"]


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    return Embedder(build(MINILM, tmp_path_factory.mktemp("minilm") / "1"))


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return Embedder(build(RERANKER, tmp_path_factory.mktemp("reranker") / "1"))


@pytest.fixture
def tiny(tmp_path):
    return build(write_bert(tmp_path / "source"), tmp_path / "1") / "model.onnx"


def test_minilm_gives_unit_vectors_that_follow_meaning(minilm):
    vectors = minilm.embed(["A cat sat on the mat.", "A kitten is on the rug.", "Interest rates rose."])
    assert vectors.shape == (3, 384)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert vectors[0] @ vectors[1] > 0.4 > 0.1 > vectors[0] @ vectors[2]
    assert minilm.encoder.weight_bytes == pytest.approx(22.57e6 * 4, rel=0.01)


def test_all_of_200_words_count_though_the_tokenizer_file_stops_at_128(minilm):
    texts = ["word " * 199 + ending for ending in ("cat", "dog")]
    assert [len(text) for text in minilm.inputs.texts(texts)] == [202, 202]
    cat, dog = minilm.embed(texts)
    assert np.abs(cat - dog).max() > 1e-3


def test_255_words_are_refused_or_cut_to_256_tokens_with_the_closing_one(minilm):
    with pytest.raises(Refusal, match=r"texts\[1\] is 257 tokens, and the model takes 256") as refusal:
        minilm.inputs.texts(["short", "word " * 255])
    assert refusal.value.reason is Reason.PROMPT_TOO_LONG
    cut, whole = minilm.inputs.texts(["word " * 255, "word " * 254], truncate=True)
    assert cut.token_ids == whole.token_ids
    assert (len(cut), cut.token_ids[-1], cut.truncated_count, whole.truncated_count) == (256, 102, 1, 0)


def test_a_text_has_the_same_vector_alone_and_beside_a_long_one(minilm):
    alone = np.concatenate([minilm.embed([text]) for text in TEXTS])
    np.testing.assert_allclose(minilm.embed(TEXTS), alone, atol=1e-6)


def test_a_dynamically_quantised_graph_gives_the_same_vector_in_any_batch(tmp_path):
    quantised = Embedder(build(XENOVA, tmp_path / "1", "int8"))
    texts = [*TEXTS, "cat", "two cats"]
    alone = np.concatenate([quantised.embed([text]) for text in texts])
    np.testing.assert_array_equal(quantised.embed(texts), alone)


@pytest.mark.parametrize(
    ("precision", "size", "our_cosine", "stock_cosine"),
    [("int8", 0.3, 0.999, 0.995), (None, 0.51, 0.99999, 0.99999)],
)
def test_smaller_weights_stay_close_to_fp32_and_ours_give_the_same_bits_in_any_batch(
    minilm, tmp_path, kernels, precision, size, our_cosine, stock_cosine
):
    folder, exact = build(MINILM, tmp_path / "1", precision), minilm.embed(TEXTS)
    ours, stock = (
        Embedder(folder, GraphEncoder(folder / "model.onnx", threads=2, kernels=choice))
        for choice in (kernels, None)
    )
    assert (ours.encoder.kernels, stock.encoder.kernels) == (kernels.instruction_set, "plain")
    assert ours.encoder.weight_bytes < size * minilm.encoder.weight_bytes
    assert cosines(ours.embed(TEXTS), exact).min() > our_cosine
    assert cosines(stock.embed(TEXTS), exact).min() > stock_cosine
    serial = Embedder(folder, GraphEncoder(folder / "model.onnx", threads=1, kernels=kernels))
    np.testing.assert_array_equal(ours.embed(TEXTS), np.concatenate([serial.embed([text]) for text in TEXTS]))


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 0.01), ("int8", 0.2)])
def test_a_rerankers_logits_stay_close_to_fp32_with_the_same_bits_in_any_batch(
    reranker, tmp_path, kernels, precision, tolerance
):
    path = build(RERANKER, tmp_path / "1", precision) / "model.onnx"
    pairs = reranker.inputs.pairs("Where do owls sleep?", TEXTS + PROSE.split()[:9])
    ids, types = [pair.token_ids for pair in pairs], [pair.type_ids for pair in pairs]
    parallel, serial = (GraphEncoder(path, threads=count, kernels=kernels) for count in (2, 1))
    together = parallel.run_pairs(ids, types)
    np.testing.assert_allclose(together, reranker.encoder.run_pairs(ids, types), atol=tolerance)
    alone = [serial.run_pairs([pair.token_ids], [pair.type_ids])[0] for pair in pairs]
    np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize("activation", ["gelu", "gelu_new"])
@pytest.mark.parametrize("cross", [False, True])
def test_lowering_keeps_states_and_scores(tmp_path, kernels, cross, activation, precision):
    source = write_bert(tmp_path / "source", hidden_act=activation, cross=cross)
    path, texts = build(source, tmp_path / "1", precision) / "model.onnx", [[1, 5, 6, 2], [1, 2], [7] * 20]
    lowered = GraphEncoder(path, threads=2, kernels=kernels).run(texts)

    model = ir.load(path)
    for node in model.graph:
        node.attributes.pop("accuracy_level", None)  # at which stock kernels are the less exact side
    ir.save(model, path)
    stock = GraphEncoder(path, threads=1).run(texts)
    np.testing.assert_allclose(np.concatenate(lowered), np.concatenate(stock), atol=3e-3)


def test_3000_texts_all_arrive_in_order(tiny):
    embedder = Embedder(tiny.parent)
    kinds = ["a", "b c d e f g h i j", "j i", "c c c c", "e f g"]
    picks = np.random.default_rng(0).integers(len(kinds), size=3000)
    np.testing.assert_allclose(
        embedder.embed([kinds[pick] for pick in picks]), embedder.embed(kinds)[picks], atol=1e-5
    )


def test_a_decoder_embeds_by_its_last_token(smollm_int8, kernels):
    budget = CacheBudget(context_length=64, megabytes=8)
    loaded = load_decoder(smollm_int8 / "model.onnx", budget, threads=1, kernels=kernels, hidden_states=True)
    embedder = Embedder(smollm_int8, loaded.encoder, pooling="last_token", context_length=64)
    texts = ["Where do owls sleep?", "owl"]
    alone = [loaded.encoder.run([text.token_ids])[0][-1] for text in embedder.inputs.texts(texts)]
    np.testing.assert_array_equal(embedder.embed(texts), alone)


def test_a_graph_says_whether_it_is_a_decoder(tiny, smollm_int8):
    assert not GraphFile(tiny).is_decoder
    assert GraphFile(smollm_int8 / "model.onnx").is_decoder


@pytest.mark.parametrize(
    ("side", "name", "complaint"),
    [
        ("inputs", "pixel_values", "the graph takes pixel_values.*no text model"),
        ("outputs", "scores", "not an encoder: it needs one of the outputs last_hidden_state"),
        ("outputs", "max_logits", r"max_logits is \[1, 3, 16\].*feature-extraction"),
    ],
)
def test_a_graph_for_another_task_is_a_load_error(tiny, side, name, complaint):
    model = ir.load(tiny)
    getattr(model.graph, side)[0].name = name
    ir.save(model, tiny)
    with pytest.raises(ModelError, match=complaint):
        GraphEncoder(tiny, threads=1)
