"""The graphs that CUDA gets, as far as a CPU can check them. The last tests need a GPU."""

import itertools

import numpy as np
import onnx_ir as ir
import pytest

from lastword.core.errors import ModelError
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.generate.decoder import Chunk
from lastword.runtime.devices import choose_device
from lastword.runtime.hidden_states import expose_hidden_states
from lastword.runtime.lowering import lower_for_cuda, with_our_caches
from lastword.runtime.lowering.cuda import use_halves
from lastword.runtime.lowering.paging import declare_pools
from lastword.runtime.paged_decoder import PagedDecoder, batch_feeds
from lastword.runtime.plain_decoder import PlainDecoder
from lastword.runtime.rotary import RotaryInputs
from lastword.runtime.session import open_session
from lastword.runtime.signature import group_of, read_signature, table_name
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import TOKENS, build, edit_graph, first, in_blocks, load, logits_of, stock_logits
from tests.support.families import TINY
from tests.support.invented import build_invented
from tests.support.operators import installed_schema
from tests.support.scripted import COSTS
from tests.support.tiny import LLAMA, llama_tensors

MODELS = [("llama", "fp16"), ("mistral", "int4"), ("qwen2", "fp32"), ("phi3", "fp16"), ("gemma3", "int8")]
MODELS += [(name, "fp16") for name in ("smollm3", "gemma2", "ministral3", "gemma4 with shared caches")]
LONG_TEXT = TOKENS * 6  # longer than a block

needs_gpu = pytest.mark.skipif(choose_device("auto").device != "cuda", reason="there is no GPU")


def build_long(tmp_path, family, precision):
    folder = build_invented(tmp_path, TINY[family] | {"max_position_embeddings": 512}, precision)
    edit_graph(folder, compute_exactly)
    return folder


def compute_exactly(graph):
    """CUDA ignores the accuracy level, and so never rounds activations to 8 bits."""
    for node in graph:
        node.attributes.pop("accuracy_level", None)


def lowered_for_cuda(folder):
    return lower_for_cuda(read_graph(folder / "model.onnx"))


def use_our_attention(lowered):
    """Ours takes the same inputs, but in float32, with caches of its own kind and no metadata."""
    graph, signature = lowered.model.graph, with_our_caches(lowered.signature)
    declare_pools(graph, signature.caches, lowered.block_tokens)
    graph.opset_imports["lastword"] = 1
    for node in [node for node in graph if node.op_type == "PagedAttention"]:
        node.domain = "lastword"
        node.resize_inputs(10)
        if len(node.outputs) == 1:  # it stores again what an earlier layer did, and ours has no need to
            node.op_type = "SharedAttention"
        node.outputs[0].type = None
        for index in (0, 1, 2, 8, 9):
            if node.inputs[index]:
                node.prepend(cast := ir.node("Cast", [node.inputs[index]], {"to": ir.DataType.FLOAT}))
                node.replace_input_with(index, cast.outputs[0])
    return signature


def assert_follows_the_stored_graph(decoder, folder):
    expected, blocks = stock_logits(folder, LONG_TEXT), decoder.cache.blocks_for(len(LONG_TEXT))
    ours, theirs = (
        in_blocks(decoder, range(2 * blocks - 1, blocks - 1, -1)),
        in_blocks(decoder, range(blocks)),
    )
    assert decoder.run([Chunk("ours", 0, LONG_TEXT[:250], ours, 0)]) == []
    for start, end in ((250, 270), (270, 271), (271, 300)):
        batch = [
            Chunk(end, 0, LONG_TEXT[:9], theirs, 1),
            Chunk("ours", start, LONG_TEXT[start:end], ours, 1),
        ]
        np.testing.assert_allclose(logits_of(decoder, *batch), expected[[8, end - 1]], atol=3e-2)


@pytest.mark.parametrize(("family", "precision"), MODELS)
def test_the_paged_graph_fits_the_installed_schemas(tmp_path, family, precision):
    folder = build_invented(tmp_path, TINY[family], precision)
    model, schema = lowered_for_cuda(folder).model, installed_schema("PagedAttention")
    nodes = itertools.chain(model.graph, *model.functions.values())
    assert {node.domain for node in nodes if node.op_identifier() not in model.functions} == {
        "",
        "com.microsoft",
    }

    node = first(model.graph, "PagedAttention")
    inputs = {formal.name: value for formal, value in zip(schema.inputs, node.inputs, strict=True) if value}
    assert {role: value.name for role, value in inputs.items() if value.is_graph_input()} == {
        "key_cache": "past_key_values.0.key",
        "value_cache": "past_key_values.0.value",
        "cumulative_sequence_length": "sequence_starts",
        "past_seqlens": "past_lengths",
        "block_table": table_name(group_of(node)),
        "attention_metadata": "attention_metadata",
    }
    assert {inputs["key_cache"].dtype, inputs["value_cache"].dtype} == {ir.DataType.FLOAT16}

    # ONNX Runtime checks every type and attribute before it looks for kernels. The CPU lacks only this.
    with pytest.raises(ModelError, match="Could not find an implementation for PagedAttention"):
        open_session(model, folder, threads=1)
    node.replace_input_with(0, inputs["query"].producer().inputs[0])
    with pytest.raises(ModelError, match="Type Error"):
        open_session(model, folder, threads=1)


def test_sinks_and_a_shared_caches_keys_go_where_the_stock_operator_takes_them(tmp_path):
    def inputs_in(name):
        graph = lowered_for_cuda(build_invented(tmp_path / name, TINY[name], "fp16")).model.graph
        roles = [formal.name for formal in installed_schema("PagedAttention").inputs]
        nodes = [node for node in graph if node.op_type == "PagedAttention"]
        return [dict(zip(roles, node.inputs, strict=True)) for node in nodes]

    cast = inputs_in("gpt_oss")[0]["head_sink"].producer()
    assert (cast.inputs[0].name, cast.attributes["to"].value) == (
        "model.layers.0.self_attn.sinks",
        ir.DataType.FLOAT16,
    )
    _, writer, _, _, reader, _ = inputs_in("gemma4 with shared caches")
    assert (reader["key"], reader["value"]) == (writer["key"], writer["value"])
    assert (reader["key_cache"].name, reader["value_cache"].name) == ("present.1.key", "present.1.value")


@pytest.mark.parametrize(("head_size", "block_tokens"), [(64, 256), (80, 128), (128, 128), (256, 64)])
def test_blocks_are_as_large_as_the_fast_kernel_needs(tmp_path, head_size, block_tokens):
    lowered = lowered_for_cuda(build(tmp_path, head_dim=head_size))
    assert lowered.block_tokens == block_tokens
    assert first(lowered.model.graph, "PagedAttention").inputs[3].shape[1:] == (block_tokens, 2, head_size)


def test_fp16_weights_are_never_widened(tmp_path):
    graph = lowered_for_cuda(build(tmp_path, "fp16")).model.graph
    matmuls = [node for node in graph if node.op_type == "MatMul"]
    assert {node.inputs[0].producer().attributes["to"].value for node in matmuls} == {ir.DataType.FLOAT16}
    weights = [node.inputs[1].producer() for node in matmuls]
    assert [(node.op_type, node.inputs[0].dtype) for node in weights] == [
        ("Transpose", ir.DataType.FLOAT16)
    ] * 11


def test_at_int8_massive_neurons_may_exceed_what_halves_hold(tmp_path):
    tensors = llama_tensors(LLAMA)
    for part in ("gate", "up"):
        tensors[f"model.layers.0.mlp.{part}_proj.weight"][3] *= 2000
    folder = build(tmp_path, "int8", tensors=tensors)
    graph = lowered_for_cuda(folder).model.graph
    # CPUs widen a matmul of halves, and so would not show the overflow.
    operands = [value.producer() for node in graph if node.op_type == "MatMul" for value in node.inputs]
    assert {node.attributes["to"].value for node in operands if node.op_type == "Cast"} == {ir.DataType.FLOAT}


@pytest.mark.parametrize(("family", "precision"), MODELS)
def test_the_paged_graph_and_its_feeds_are_right_on_our_operator(tmp_path, kernels, family, precision):
    folder = build_long(tmp_path, family, precision)
    lowered = lowered_for_cuda(folder)
    signature = use_our_attention(lowered)
    expose_hidden_states(lowered.model.graph)
    session = open_session(lowered.model, folder, threads=1, library=kernels.library)
    cache = CacheLayout(lowered.block_tokens, 256, dict.fromkeys(signature.block_bytes(1), 4), is_paged=True)
    decoder = PagedDecoder(session, signature, cache, COSTS, {}, RotaryInputs())
    assert_follows_the_stored_graph(decoder, folder)

    [expected] = load(folder, None, hidden_states=True).encoder.run([TOKENS])
    np.testing.assert_allclose(decoder.hidden_states([LONG_TEXT, TOKENS])[1], expected, atol=3e-2)


def test_the_metadata_bounds_every_sequence():
    feeds = batch_feeds([Chunk("a", 0, TOKENS[:9], {}, 1), Chunk("b", 300, TOKENS[:1], {}, 1)])
    assert feeds["attention_metadata"].tolist() == [9, 301]


@pytest.mark.parametrize(("family", "precision"), MODELS)
def test_the_plain_graph_attends_in_halves(tmp_path, family, precision):
    folder = build_long(tmp_path, family, precision)
    model = read_graph(folder / "model.onnx")
    use_halves(model.graph)
    signature = read_signature(model)
    assert (signature.positions, {cache.dtype for cache in signature.caches}) == (512, {np.dtype(np.float16)})
    decoder = PlainDecoder(
        open_session(model, folder, threads=1),
        signature,
        CacheLayout(16, 256, {}, is_paged=False),
        COSTS,
        RotaryInputs(),
    )
    assert_follows_the_stored_graph(decoder, folder)


@needs_gpu
@pytest.mark.parametrize(("family", "precision"), MODELS)
def test_paged_on_a_gpu(tmp_path, family, precision):
    folder = build_long(tmp_path, family, precision)
    loaded = load(folder, None, device="cuda", hidden_states=True)
    assert (loaded.why_plain, loaded.provider) == (None, "CUDAExecutionProvider")
    assert {pool.device_name() for pool in loaded.decoder.pools} == {"cuda"}
    assert_follows_the_stored_graph(loaded.decoder, folder)
    [expected] = load(folder, None, hidden_states=True).encoder.run([TOKENS])
    np.testing.assert_allclose(loaded.encoder.run([TOKENS])[0], expected, atol=3e-2)


@needs_gpu
def test_plain_on_a_gpu(tmp_path):
    def smooth_scores(graph):
        first(graph, "GroupQueryAttention").attributes.add(ir.AttrInt64("smooth_softmax", 1))

    folder = build_long(tmp_path, "llama", "fp16")
    edit_graph(folder, smooth_scores)
    loaded = load(folder, None, device="cuda")
    assert (loaded.kernels, loaded.provider) == ("plain", "CUDAExecutionProvider")
    assert_follows_the_stored_graph(loaded.decoder, folder)
