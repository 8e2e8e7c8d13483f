"""A decoder that embeds too."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from lastword.core.errors import ModelError
from lastword.engine.generate.decoder import Chunk
from lastword.runtime.hidden_states import DecoderEncoder
from tests.support.decoders import (
    TOKENS,
    assert_same_bits,
    build,
    edit_graph,
    in_blocks,
    load,
    logits_after,
    logits_of,
    stock_logits,
)
from tests.support.families import TINY
from tests.support.invented import build_invented
from tests.support.tiny import FAMILIES, LLAMA, llama_tensors

TEXTS = [TOKENS[:1], TOKENS, TOKENS[7:24]]


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_the_states_are_what_the_head_turns_into_logits(tmp_path, kernels, family, native):
    folder = build(tmp_path, "fp32", **FAMILIES[family])
    head = llama_tensors(LLAMA | FAMILIES[family])["model.embed_tokens.weight"]
    encoder = load(folder, kernels if native else None, hidden_states=True).encoder
    assert (encoder.width, encoder.run([])) == (64, [])
    for text, states in zip(TEXTS, encoder.run(TEXTS), strict=True):
        assert (states.shape, states.dtype) == ((len(text), 64), np.float32)
        np.testing.assert_allclose(states @ head.T, stock_logits(folder, text), atol=1e-2)


def test_a_texts_states_are_the_same_in_any_batch(tmp_path, kernels):
    encoder = load(build(tmp_path), kernels, hidden_states=True).encoder
    for text, states in zip(TEXTS, encoder.run(TEXTS), strict=True):
        assert_same_bits(encoder.run([text])[0], states)


def with_small_steps(loaded):
    decoder = loaded.decoder
    decoder.costs, decoder.cache = (
        replace(decoder.costs, step_tokens=19),
        replace(decoder.cache, chunk_tokens=19),
    )
    return DecoderEncoder(decoder)


@pytest.mark.parametrize(
    "name", ["llama", "gemma3", "gemma4 with shared caches", "gpt_oss", "lfm2", "qwen3_5"]
)
def test_a_long_text_in_chunks_has_the_bits_that_it_has_whole(tmp_path, kernels, name):
    folder, text = build_invented(tmp_path, TINY[name]), TOKENS * 2
    encoder = with_small_steps(load(folder, kernels, threads=1, hidden_states=True))
    chunks = list(encoder.run_in_chunks(text))
    assert max(map(len, chunks)) <= 19
    assert_same_bits(np.concatenate(chunks), encoder.run([text])[0])


def test_the_plain_decoder_takes_a_long_text_in_chunks_too(tmp_path):
    encoder = with_small_steps(load(build(tmp_path, "fp32"), None, hidden_states=True))
    chunks = list(encoder.run_in_chunks(TOKENS))
    assert len(chunks) > 1
    np.testing.assert_allclose(np.concatenate(chunks), encoder.run([TOKENS])[0], atol=1e-4)


@pytest.mark.parametrize("native", [True, False])
def test_embedding_on_another_thread_leaves_an_answer_and_the_weights_alone(tmp_path, kernels, native):
    folder, kernels = build(tmp_path), kernels if native else None
    without, loaded = load(folder, kernels), load(folder, kernels, hidden_states=True)
    assert (without.encoder, without.weight_bytes) == (None, loaded.weight_bytes)

    loaded.decoder.run([Chunk("answer", 0, TOKENS[:20], in_blocks(loaded.decoder, range(4)), 0)])
    with ThreadPoolExecutor(1) as thread:
        thread.submit(loaded.encoder.run, [TOKENS[::-1]]).result()
    logits = logits_of(
        loaded.decoder, Chunk("answer", 20, TOKENS[20:], in_blocks(loaded.decoder, range(4)), 1)
    )
    np.testing.assert_allclose(logits, logits_after(without.decoder, TOKENS, [20, 50])[1:], atol=1e-5)


def test_a_graph_whose_head_cannot_be_found_says_so(tmp_path, kernels):
    def end_in_log_softmax(graph):
        logits = graph.outputs[-1]
        graph.append(node := ir.node("LogSoftmax", [logits]))
        logits.name, graph.outputs[-1] = "scores", node.outputs[0]
        node.outputs[0].name, node.outputs[0].type, node.outputs[0].shape = (
            "logits",
            logits.type,
            logits.shape,
        )

    folder = build(tmp_path)
    edit_graph(folder, end_in_log_softmax)
    with pytest.raises(ModelError, match="cannot embed"):
        load(folder, kernels, hidden_states=True)
