"""The lowered graph against the stored one, on tiny random models."""

import numpy as np
import onnx_ir as ir
import pytest

from lastword.core.errors import ModelError
from lastword.engine.cache.full import Full
from lastword.engine.generate.decoder import Chunk
from lastword.runtime.lowering import CannotLower, lower, lower_for_cuda
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import (
    TOKENS,
    assert_as_stored,
    assert_same_bits,
    build,
    edit_graph,
    first,
    load,
    logits_after,
    logits_of,
    stock_logits,
)
from tests.support.operators import portable

ENDS = [3, 20, 21, 22, 50]

MODELS = {
    "plain": {},
    "untied": {"tie_word_embeddings": False},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "one key head": {"num_attention_heads": 7, "num_key_value_heads": 1, "head_dim": 32},
    "odd widths": {"hidden_size": 100, "intermediate_size": 170, "head_dim": 80},
    "odd and untied": {"hidden_size": 72, "head_dim": 16, "tie_word_embeddings": False},
    "no width to rotate": {"hidden_size": 96, "intermediate_size": 160},
    "heads of 100": {"hidden_size": 400, "num_key_value_heads": 4},
}


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16", "fp32"])
@pytest.mark.parametrize("name", MODELS)
def test_gives_the_stored_graphs_logits(tmp_path, kernels, name, precision):
    folder = build(tmp_path, precision, **MODELS[name])
    loaded = load(folder, kernels)
    assert (loaded.why_plain, loaded.reproducible) == (None, precision != "fp32")
    logits = logits_after(loaded.decoder, TOKENS, ENDS)
    assert_as_stored(logits, folder, np.array(ENDS) - 1, 5e-3)
    if loaded.reproducible:
        plain_c = load(folder, portable(kernels), threads=1)
        assert_same_bits(logits_after(plain_c.decoder, TOKENS, [50])[0], logits[-1])


def test_four_bit_weights_stay_small_and_a_load_says_what_it_holds(tmp_path, kernels):
    int8, int4 = (load(build(tmp_path / bits, bits, vocab_size=16), kernels) for bits in ("int8", "int4"))
    weights, tables = 2 * 64 * (128 + 64 + 3 * 128), 2 * 128 * 8 * 4
    assert 1 < (int8.weight_bytes - tables) / weights < 1.15
    assert 0.5 < (int4.weight_bytes - tables) / weights < 0.8
    assert (int4.provider, int4.signature.cache_bytes_per_token) == (
        "CPUExecutionProvider",
        2 * 2 * (32 * 2 + 2 * 4),
    )


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_tied_embedding_and_its_head_are_held_once(tmp_path, kernels, precision):
    lowered = lower(read_graph(build(tmp_path, precision) / "model.onnx"), kernels)
    graph = lowered.model.graph
    assert first(graph, "Embedding").inputs[1] is graph.outputs[-1].producer().inputs[1]
    assert len(lowered.matrices) == 2 * 4 + 1
    assert max(value.const_value.size for value in graph.initializers.values()) < 64 * 64, "no matrix is left"


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_layer_is_four_linears_and_attention(tmp_path, kernels, precision):
    graph = lower(
        read_graph(build(tmp_path, precision, attention_bias=True) / "model.onnx"), kernels
    ).model.graph
    layer = ["Linear", "PagedAttention", "Linear", "Linear", "Linear"]
    operators = [node.op_type for node in graph if node.op_type != "Gather"]
    embedding = ["Embedding", "Rotate"] if precision == "int8" else ["Embedding"]
    assert operators == [*embedding, *layer, *layer, "SimplifiedLayerNormalization", "Linear"]


@pytest.mark.parametrize("native", [True, False])
def test_only_the_chunks_that_want_logits_get_them(tmp_path, kernels, native):
    decoder = load(build(tmp_path), kernels if native else None).decoder
    assert decoder.run([Chunk("a", 0, TOKENS[:5], {Full(): [0]}, 0)]) == []
    batch = [Chunk("b", 0, TOKENS[9:12], {Full(): [1]}, 0), Chunk("a", 5, TOKENS[5:9], {Full(): [0]}, 1)]
    np.testing.assert_array_equal(
        logits_of(decoder, *batch), logits_after(decoder, TOKENS, [5, 9], first_block=2)[1:]
    )


def narrow_the_ids(graph):
    [gather] = next(value for value in graph.inputs if value.name == "input_ids").consumers()
    gather.prepend(cast := ir.node("Cast", [gather.inputs[1]], {"to": ir.DataType.INT32}))
    gather.replace_input_with(1, cast.outputs[0])


def multiply_a_gain_by_a_matrix(graph):
    matmul = next(node for node in graph if node.op_type == "MatMul" and node.name.endswith("o_proj"))
    norm = [node for node in graph if node.op_type.endswith("LayerNormalization")][-1]
    norm.prepend(product := ir.node("MatMul", [norm.inputs[-1], matmul.inputs[1]]))
    norm.replace_input_with(len(norm.inputs) - 1, product.outputs[0])


@pytest.mark.parametrize("edit", [narrow_the_ids, multiply_a_gain_by_a_matrix])
def test_uses_of_weights_that_our_operators_lack_stay_on_stock_kernels(tmp_path, kernels, edit):
    folder = build(tmp_path, "fp16")
    edit_graph(folder, edit)
    loaded = load(folder, kernels)
    assert loaded.why_plain is None
    np.testing.assert_allclose(
        logits_after(loaded.decoder, TOKENS, [50])[0], stock_logits(folder, TOKENS)[-1], atol=1e-2
    )


def sum_over_tokens(graph):
    sigmoid = first(graph, "Sigmoid")
    axis = ir.val("axis", const_value=ir.tensor(np.int64(1), name="axis"))
    graph.register_initializer(axis)
    mixer = ir.node("CumSum", [sigmoid.inputs[0], axis], name="mixer")
    sigmoid.prepend(mixer)
    sigmoid.replace_input_with(0, mixer.outputs[0])


def regroup_tokens(graph):
    """Two Reshapes with no norm between them."""
    sigmoid = first(graph, "Sigmoid")
    for name, sizes in (("split", [0, -1, 16]), ("join", [0, -1, 128])):
        shape = ir.val(f"{name}.shape", const_value=ir.tensor(np.array(sizes)))
        graph.register_initializer(shape)
        reshape = ir.node("Reshape", [sigmoid.inputs[0], shape], name=name)
        sigmoid.prepend(reshape)
        sigmoid.replace_input_with(0, reshape.outputs[0])


def smooth_scores(graph):
    first(graph, "GroupQueryAttention").attributes.add(ir.AttrInt64("smooth_softmax", 1))


def norm_over_tokens(graph):
    first(graph, "SimplifiedLayerNormalization").attributes.add(ir.AttrInt64("axis", 2))


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (sum_over_tokens, "'mixer' (CumSum)"),
        (regroup_tokens, "'split' (Reshape)"),
        (smooth_scores, "sets smooth_softmax to 1"),
        (norm_over_tokens, "sets axis"),
    ],
)
def test_anything_unlisted_runs_plain_and_is_named(tmp_path, kernels, edit, named):
    folder = build(tmp_path, "fp32")
    edit_graph(folder, edit)
    loaded = load(folder, kernels)
    assert named in loaded.why_plain
    assert (loaded.kernels, loaded.reproducible, loaded.decoder.cache.is_paged) == ("plain", False, False)
    np.testing.assert_allclose(
        logits_after(loaded.decoder, TOKENS, [50])[0], stock_logits(folder, TOKENS)[-1], atol=1e-5
    )


def test_a_graph_for_cuda_is_not_called_reproducible(tmp_path):
    assert not lower_for_cuda(read_graph(build(tmp_path) / "model.onnx")).reproducible


def test_a_node_with_state_is_accepted_only_if_lowering_wrote_it(tmp_path, kernels):
    model = read_graph(build(tmp_path) / "model.onnx")
    sigmoid = first(model.graph, "Sigmoid")
    sigmoid.domain, sigmoid.op_type = "com.microsoft", "PagedAttention"
    with pytest.raises(CannotLower, match=r"\(PagedAttention\) is not known"):
        lower(model, kernels)


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("model.onnx.data", b"\0" * 5000, "cut short, at 5,000 bytes"),
        ("model.onnx.data", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.onnx", b"\x08\x0a\x3a\xff\xff", "not ONNX"),
        ("model.onnx", b"", "not a decoder"),
    ],
)
def test_a_damaged_version_is_named(tmp_path, kernels, file, content, complaint):
    folder = build(tmp_path)
    (folder / file).write_bytes(content)
    with pytest.raises(ModelError, match=complaint):
        load(folder, kernels)
