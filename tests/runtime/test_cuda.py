"""The numbers of the graphs and steps that CUDA gets, on the CPU. The last tests need a GPU."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from lastword.core.events import Token
from lastword.core.requests import Request, Sampling
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.cache.manager import CacheManager
from lastword.engine.generate.decoder import Chunk
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.logprobs import HostRow
from lastword.engine.generate.scheduler import Limits
from lastword.runtime.backends.cuda.backend import Cuda
from lastword.runtime.backends.cuda.feeds import captured_shape, padded_feeds
from lastword.runtime.backends.cuda.passes.top_logits import add_top_logits
from lastword.runtime.devices import choose_device
from lastword.runtime.lowering.edits import nodes_of
from lastword.runtime.plain_decoder import PlainDecoder
from lastword.runtime.rotary import RotaryInputs
from lastword.runtime.session import open_session
from lastword.runtime.signature import read_signature
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import (
    TOKENS,
    build,
    edit_graph,
    first,
    in_blocks,
    load,
    logits_after,
    logits_of,
    mean_kl,
    of,
    relative_error,
    run_to_end,
    stock_logits,
)
from tests.support.emulated_gpu import DEEP_GEMMA, FLOAT, HostMemory, emulated_decoder, graph_for_cuda
from tests.support.families import TINY
from tests.support.invented import build_invented
from tests.support.scripted import COSTS
from tests.support.smollm import PROSE
from tests.support.tiny import LLAMA, llama_tensors

# Between them they have each rewrite. The CPU has no kernel for Gemma 4's experts.
MODELS = [("llama", "int8"), ("qwen2", "fp32"), ("gemma3", "fp16"), ("olmo3", "int8"), ("phi3", "bf16")]
MODELS += [("gemma4 with shared caches", "int8"), ("gpt_oss", "int4"), ("granitemoe", "int4")]
MODELS += [("lfm2_moe", "bf16"), ("qwen3_5", "int8"), ("qwen3_5_moe", "int4")]
LONG_TEXT = TOKENS * 6  # longer than a block

needs_gpu = pytest.mark.skipif(choose_device("auto").device != "cuda", reason="there is no GPU")


def build_long(tmp_path, family, precision):
    return build_invented(tmp_path, TINY[family] | {"max_position_embeddings": 512}, precision)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return build_long(tmp_path_factory.mktemp("llama"), "llama", "int8")


def assert_follows_the_stored_graph(decoder, folder, tolerance=2e-3):
    """Five texts go through prompts, and then through steps that are padded to six rows."""
    cache = CacheManager(decoder.cache)
    texts = [LONG_TEXT[:265], *(TOKENS[at : 20 + 2 * at] for at in range(4))]
    leases, computed = [cache.lease(at, text, ()) for at, text in enumerate(texts)], [0] * len(texts)
    expected = [stock_logits(folder, text) for text in texts]
    for lease in leases:
        cache.match(lease, 0)
    for left in (15, 3, 2, 1, 0):
        batch, errors = [], []
        for at, (text, lease) in enumerate(zip(texts, leases, strict=True)):
            assert cache.reserve(lease, len(text) - left)
            batch.append(Chunk(at, computed[at], text[computed[at] : len(text) - left], lease.blocks, 1))
        for chunk, logits in zip(batch, logits_of(decoder, *batch), strict=True):
            at = chunk.sequence
            errors.append(relative_error(logits, expected[at][chunk.end - 1]))
            cache.commit(leases[at], texts[at], chunk.end)
            computed[at] = chunk.end
        assert np.median(errors) < tolerance
        assert max(errors) < 8 * tolerance  # a few tokens magnify any rounding


@pytest.mark.parametrize(("family", "precision"), MODELS)
def test_the_rewrites_keep_the_stored_graphs_results(tmp_path, kernels, family, precision):
    folder = build_long(tmp_path, family, precision)
    decoder = emulated_decoder(folder, kernels, FLOAT, hidden_states=True)
    assert_follows_the_stored_graph(decoder, folder)

    stored = load(folder, None, hidden_states=True, read=read_exactly).encoder.run([TOKENS])[0]
    assert relative_error(decoder.hidden_states([TOKENS[9:], TOKENS])[1], stored) < 0.02


def test_each_of_many_layers_gets_its_own_embedding(tmp_path, kernels):
    folder = build_invented(tmp_path, DEEP_GEMMA, "fp32")
    logits = logits_after(emulated_decoder(folder, kernels, FLOAT), TOKENS, [9])
    assert relative_error(logits, stock_logits(folder, TOKENS[:9])[-1:]) < 0.02


def test_without_flash_attention_prompts_run_apart_from_answers(llama, kernels):
    memory = HostMemory()
    memory.has_bfloat16 = False
    decoder = emulated_decoder(llama, kernels, FLOAT, memory=memory)
    batch = [Chunk(at, 0, TOKENS[:end], in_blocks(decoder, [at]), 1) for at, end in enumerate((1, 9, 1, 20))]
    assert relative_error(logits_of(decoder, *batch), stock_logits(llama, TOKENS)[[0, 8, 0, 19]]) < 3e-3


def read_exactly(path):
    model = read_graph(path)
    for node in model.graph:
        node.attributes.pop("accuracy_level", None)
    return model


def test_in_bfloat16_a_real_model_predicts_as_it_is_stored(smollm_int8, kernels, tokenizer):
    ids = tokenizer.encode(PROSE, add_special_tokens=False)[:48]
    decoder = emulated_decoder(smollm_int8, kernels, blocks=1)
    logits = logits_of(decoder, Chunk("a", 0, ids, in_blocks(decoder, [0]), len(ids)))
    assert mean_kl(stock_logits(smollm_int8, ids), logits) < 0.005


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_activations_may_exceed_what_float16_holds(tmp_path, kernels, precision):
    tensors = llama_tensors(LLAMA)
    for part in ("gate", "up"):
        tensors[f"model.layers.0.mlp.{part}_proj.weight"][3] *= 2000
    folder = build(tmp_path, precision, tensors=tensors)
    graph = graph_for_cuda(folder).model.graph
    types = {value.dtype for value in (*graph.inputs, *graph.initializers.values())}
    assert ir.DataType.FLOAT16 not in types | {
        node.attributes["to"].value for node in nodes_of(graph, "Cast")
    }
    logits = logits_after(emulated_decoder(folder, kernels), TOKENS, [20, 50])
    assert relative_error(logits, stock_logits(folder, TOKENS)[[19, 49]]) < 0.05


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_no_weight_is_left_for_the_host_to_transpose_and_keep(tmp_path, precision):
    folder = build(tmp_path, precision)
    Cuda().prepare_plain(plain := read_graph(folder / "model.onnx"))
    for graph in (plain.graph, graph_for_cuda(folder).model.graph, graph_for_cuda(folder, None).model.graph):
        assert not nodes_of(graph, "Transpose")


def test_a_draft_takes_a_captured_step(llama, kernels):
    decoder = emulated_decoder(llama, kernels, FLOAT)
    ours, theirs = in_blocks(decoder, [3, 1]), in_blocks(decoder, [2])
    decoder.run([Chunk("a", 0, LONG_TEXT[:254], ours, 0)])
    batch = [Chunk("b", 0, TOKENS[:1], theirs, 1), Chunk("a", 254, LONG_TEXT[254:258], ours, 4)]
    assert captured_shape(batch, 256)
    expected = stock_logits(llama, LONG_TEXT)[[0, 254, 255, 256, 257]]
    assert relative_error(logits_of(decoder, *batch), expected) < 3e-3


def test_a_captured_graphs_bounds_hold_for_every_step_that_it_serves():
    for block_tokens in (64, 128, 256):
        for depth in (0, 500, 1023, 1024, 2047, 2048, 9000):
            batch = [Chunk("a", 0, [1], {}, 1), Chunk("b", depth, [1], {}, 1)]
            feeds = padded_feeds(batch, {}, captured_shape(batch, block_tokens), block_tokens)
            queries, most, least = feeds["attention_metadata"]
            assert (queries, least <= depth + 1 <= most) == (1, True)
            assert depth < 1024 or least > most // 2


def test_rows_outlast_the_next_step(llama, kernels):
    decoder = emulated_decoder(llama, kernels, FLOAT)
    rows = [decoder.run([Chunk("a", 0, [token], in_blocks(decoder, [0]), 1)])[0] for token in TOKENS[:2]]
    for row, token in zip(rows, TOKENS, strict=False):
        assert relative_error(row.whole(), stock_logits(llama, [token])[0]) < 3e-3


@pytest.mark.parametrize(("sampling", "fetches_rows"), [({"top_k": 40}, False), ({"top_p": 0.9}, True)])
def test_an_answer_fetches_rows_only_if_it_must(llama, kernels, sampling, fetches_rows):
    decoder = emulated_decoder(llama, kernels, memory=(memory := HostMemory()))
    request = Request(
        prompt=tuple(TOKENS), max_tokens=10, logprobs=5, sampling=Sampling(temperature=1, **sampling)
    )
    events = run_to_end(Engine(decoder, lambda token_id: b"x", Limits(512, 4)), request)
    assert len(of(request, Token, events)) == 10
    assert (memory.bytes_fetched >= 10 * (12 * 128 + 4 * 301)) == fetches_rows


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_logit_that_is_not_finite_shows_in_the_summary(value):
    logits = ir.val("logits", FLOAT, [2, 301])
    node = ir.node("Identity", [x := ir.val("x", FLOAT, [2, 301])], outputs=[logits])
    add_top_logits(graph := ir.Graph([x], [logits], nodes=[node], opset_imports={"": 21}), 301)
    rows = np.random.default_rng(0).standard_normal((2, 301), np.float32)
    rows[1, 200] = value
    [totals] = open_session(ir.Model(graph, ir_version=10), Path(), threads=1).run(
        ["log_totals"], {"x": rows}
    )
    assert totals[0, 0] == pytest.approx(HostRow(rows[0]).log_total(), abs=1e-5)
    assert np.isnan(totals[1, 0])


def test_longrope_takes_each_sequences_tables(tmp_path, kernels):
    factors = {"short_factor": [1.0] * 8, "long_factor": np.linspace(1, 9, 8).tolist(), "type": "longrope"}
    config = LLAMA | {"model_type": "phi3", "original_max_position_embeddings": 32, "rope_scaling": factors}
    folder = build_invented(tmp_path, config, "fp16")
    decoder = emulated_decoder(folder, kernels, context=128)
    for length, is_long in ((20, False), (50, True)):
        logits = logits_after(decoder, TOKENS[:length], [length - 1, length], is_long=is_long)
        assert relative_error(logits, stock_logits(folder, TOKENS[:length])[-2:]) < 0.05


@pytest.mark.parametrize(("context", "window"), [(12, None), (13, 12)])
def test_a_window_that_no_sequence_outgrows_is_dropped(tmp_path, context, window):
    graph = graph_for_cuda(build_invented(tmp_path, TINY["mistral"]), context=context).model.graph
    assert first(graph, "PagedAttention").attributes.get_int("local_window_size") == window


@pytest.mark.parametrize(("head_size", "block_tokens"), [(64, 256), (80, 128), (128, 128), (256, 64)])
def test_blocks_are_as_large_as_the_fast_kernel_needs(tmp_path, head_size, block_tokens):
    graph = graph_for_cuda(build(tmp_path, head_dim=head_size)).model.graph
    assert first(graph, "PagedAttention").inputs[3].shape[1:] == (block_tokens, 2, head_size)


@pytest.mark.parametrize(("family", "precision"), [("phi3", "fp16"), ("gemma4 with shared caches", "int8")])
def test_the_plain_graph_attends_in_halves(tmp_path, family, precision):
    folder = build_invented(tmp_path, TINY[family], precision)
    Cuda().prepare_plain(model := read_exactly(folder / "model.onnx"))
    signature = read_signature(model)
    assert {cache.dtype for cache in signature.caches} == {np.dtype(np.float16)}
    session, cache = open_session(model, folder, threads=1), CacheLayout(16, 256, {}, is_paged=False)
    decoder = PlainDecoder(session, signature, cache, COSTS, RotaryInputs())
    logits = [logits_of(decoder, Chunk("a", a, TOKENS[a:b], {}, 1))[0] for a, b in ((0, 49), (49, 50))]
    assert relative_error(logits, stock_logits(folder, TOKENS)[-2:]) < 0.02


@needs_gpu
@pytest.mark.parametrize("precision", ["int8", "int4", "bf16", "fp32"])
@pytest.mark.parametrize("family", TINY)
def test_paged_on_a_gpu(tmp_path, family, precision):
    folder = build_long(tmp_path, family, precision)
    loaded = load(folder, None, device="cuda", hidden_states=True)
    assert (loaded.kernels, loaded.provider) == ("cuda", "CUDAExecutionProvider")
    assert_follows_the_stored_graph(loaded.decoder, folder, tolerance=0.08)
    [expected] = load(folder, None, hidden_states=True, read=read_exactly).encoder.run([TOKENS])
    assert relative_error(loaded.encoder.run([TOKENS])[0], expected) < 0.15


@needs_gpu
def test_plain_on_a_gpu(tmp_path):
    def smooth_scores(graph):
        first(graph, "GroupQueryAttention").attributes.add(ir.AttrInt64("smooth_softmax", 1))

    folder = build_long(tmp_path, "llama", "fp16")
    edit_graph(folder, smooth_scores)
    loaded = load(folder, None, device="cuda")
    assert (loaded.kernels, loaded.provider) == ("plain", "CUDAExecutionProvider")
    assert_follows_the_stored_graph(loaded.decoder, folder, tolerance=0.02)
