"""Both decoders give a row for each token of a prompt that is scored, and never many at once."""

import tracemalloc

import numpy as np
import onnx_ir as ir
import pytest

from lastword.core.events import Scored
from lastword.core.requests import Request
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import TOKENS, build, edit_graph, load, log_softmax, of, run_to_end, stock_logits


def scores_of(decoder, prompt):
    request = Request(tuple(prompt), 0, prompt_logprobs=1)
    events = run_to_end(Engine(decoder, lambda _: b"", Limits(1024, 1)), request)
    return [logprobs.chosen for event in of(request, Scored, events) for _, logprobs in event.scores]


def expected_scores(folder):
    return log_softmax(stock_logits(folder, TOKENS))[np.arange(len(TOKENS) - 1), TOKENS[1:]]


@pytest.mark.parametrize("hidden_states", [False, True], ids=["generating", "embedding too"])
@pytest.mark.parametrize("is_paged", [False, True], ids=["plain", "paged"])
def test_scores_are_the_stored_graphs(tmp_path, kernels, is_paged, hidden_states):
    folder = build(tmp_path, "fp32")
    decoder = load(folder, kernels if is_paged else None, hidden_states=hidden_states).decoder
    np.testing.assert_allclose(scores_of(decoder, TOKENS), expected_scores(folder), atol=1e-2)


def test_a_graph_that_keeps_only_its_last_logits_scores_too(tmp_path):
    def keep_last(graph):
        [logits] = [value for value in graph.outputs if value.name == "logits"]
        graph.append(last := ir.node("Constant", [], {"value_ints": [-1]}))
        graph.append(gather := ir.node("Gather", [logits, last.outputs[0]], {"axis": 1}))
        logits.name, kept = "all_logits", gather.outputs[0]
        kept.name, kept.type, kept.shape = "logits", logits.type, ir.Shape(["batch", 1, 301])
        graph.outputs[graph.outputs.index(logits)] = kept

    folder = build(tmp_path, "fp32")
    expected = expected_scores(folder)
    edit_graph(folder, keep_last)
    np.testing.assert_allclose(scores_of(load(folder, None).decoder, TOKENS), expected, atol=1e-4)


def test_a_large_vocabularys_logits_are_never_held_together(tmp_path, kernels):
    """Those of this prompt come to 150 MiB."""
    decoder = load(build(tmp_path, vocab_size=262_144, max_position_embeddings=1024), kernels).decoder
    tracemalloc.start()
    try:
        assert len(scores_of(decoder, TOKENS * 3)) == 149
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
