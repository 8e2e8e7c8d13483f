"""Each encoder family and head, on stock kernels and ours. tests/interop compares them with transformers."""

import numpy as np
import onnx_ir as ir
import pytest

from lastword.convert.pull import is_encoder, pull
from lastword.convert.sources import Folder
from lastword.core.errors import ModelError
from lastword.runtime.encoder import GraphEncoder
from tests.support.encoder_families import CASES, LABELS, VOCABULARY, write_settings
from tests.support.encoder_tensors import SHAPES, write_encoder
from tests.support.encoders import Embedder, cosines, write_modules

IDS = [np.random.default_rng(n).integers(2, VOCABULARY, size=n).tolist() for n in (9, 270, 1, 70)]


def built(tmp_path, family, head="states", precision=None, **settings):
    source = write_encoder(tmp_path / "source", family, head, **settings)
    return pull(str(source), tmp_path / "model", precision=precision) / "model.onnx"


@pytest.mark.parametrize(("family", "head"), [case for case in CASES if case[0] in SHAPES])
def test_our_operators_give_the_stored_graphs_results_with_the_same_bits_in_any_batch(
    tmp_path, kernels, family, head
):
    path = built(tmp_path, family, head)
    ours = GraphEncoder(path, threads=2, kernels=kernels)
    together = ours.run(IDS)
    for ids, result, stock in zip(IDS, together, GraphEncoder(path, threads=1).run(IDS), strict=True):
        assert len(result) == (len(ids) if head in ("states", "token") else 1)
        np.testing.assert_allclose(result, stock, atol=0.02)
        np.testing.assert_array_equal(result, *ours.run([ids]))
    assert head == "states" or ours.width == (VOCABULARY if head == "vocabulary" else len(LABELS))


@pytest.mark.parametrize("family", SHAPES)
def test_int8_stays_close_with_the_same_bits_in_any_batch(tmp_path, kernels, family):
    exact, small = (
        GraphEncoder(built(tmp_path, family, precision=precision), threads=1, kernels=kernels)
        for precision in ("fp16", "int8")
    )
    together = small.run(IDS)
    assert cosines(np.concatenate(together), np.concatenate(exact.run(IDS))).min() > 0.99
    np.testing.assert_array_equal(together[0], *small.run(IDS[:1]))


def test_a_change_crosses_local_layers_by_one_window_each(tmp_path, kernels):
    path = built(tmp_path, "modernbert", layer_types=["sliding_attention"] * 4, local_attention=4)
    first = np.random.default_rng(0).integers(2, VOCABULARY, size=8000).tolist()
    second = [*first[:5000], 0, *first[5001:]]
    for choice in (kernels, None):
        before, after = GraphEncoder(path, threads=1, kernels=choice).run([first, second])
        assert np.flatnonzero((before != after).any(axis=1)).tolist() == list(range(4992, 5009))


@pytest.mark.parametrize("head", ["text", "token", "vocabulary"])
def test_an_embedder_that_was_saved_with_another_head_embeds(tmp_path, head):
    source = write_encoder(tmp_path / "source", "gte-multilingual", head)
    write_modules(source, ("Pooling", {"pooling_mode": "cls"}))
    graph = ir.load(pull(str(source), tmp_path / "model") / "model.onnx").graph
    assert [output.name for output in graph.outputs] == ["last_hidden_state"]


@pytest.mark.parametrize(
    "settings",
    [
        {"rotary_scaling_factor": 2, "max_trained_positions": 100},
        {"max_position_embeddings": 100, "rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
    ],
)
def test_nomics_context_ends_where_its_rope_would_depend_on_the_length(tmp_path, settings):
    assert Embedder(built(tmp_path, "nomic", **settings).parent).inputs.context_length == 100


@pytest.mark.parametrize("both_ways", [False, True])
def test_gemma_3_is_an_encoder_only_if_it_looks_both_ways(tmp_path, both_ways):
    write_settings(tmp_path, "embeddinggemma", "states", use_bidirectional_attention=both_ways)
    assert is_encoder(Folder(tmp_path)) is both_ways


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("distilbert", {"activation": "mish"}),
        ("distilbert", {"dim": "wide"}),
        ("mpnet", {"relative_attention_num_buckets": 64}),
        ("modernbert", {"classifier_pooling": "max"}),
        ("modernbert", {"local_attention": 1}),
        ("modernbert", {"head_dim": 16}),
        ("gte-multilingual", {"logn_attention_scale": True}),
        ("gte-multilingual", {"position_embedding_type": "absolute"}),
        ("gte-multilingual", {"rope_scaling": {"type": "ntk", "factor": 2.0, "mixed_b": 0.6}}),
        ("nomic", {"moe_every_n_layers": 2}),
        ("nomic", {"prenorm": True}),
        ("nomic", {"rotary_emb_fraction": 0.5}),
        ("nomic", {"activation_function": "gelu"}),
        ("embeddinggemma", {"attn_logit_softcapping": 50}),
    ],
)
def test_a_setting_that_we_do_not_implement_is_named(tmp_path, family, settings):
    with pytest.raises(ModelError, match=f"sets {next(iter(settings))}"):
        built(tmp_path, family, **settings)


def test_a_sparse_model_without_its_head_is_refused(tmp_path):
    source = write_encoder(tmp_path / "source", "bert")
    write_modules(source, ("SpladePooling", {"pooling_strategy": "max"}))
    with pytest.raises(ModelError, match=r"no tensor cls\.predictions\.transform"):
        pull(str(source), tmp_path / "model")
