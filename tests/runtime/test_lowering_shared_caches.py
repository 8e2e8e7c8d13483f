"""Layers that read an earlier layer's cache, as in Gemma 4's E models."""

import numpy as np
import onnx_ir as ir
import pytest

from lastword.engine.generate.decoder import Chunk
from lastword.runtime.lowering import lower
from lastword.runtime.signature import read_signature
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import TOKENS, assert_same_bits, edit_graph, in_blocks, load, logits_of
from tests.support.families import TINY
from tests.support.invented import build_invented


@pytest.fixture
def folder(tmp_path):
    """The last three layers of six share."""
    return build_invented(tmp_path, TINY["gemma4 with shared caches"])


def test_they_have_no_cache_and_run_only_for_the_wanted_rows(folder, kernels):
    model = read_graph(folder / "model.onnx")
    assert {cache.input_name.split(".")[1] for cache in read_signature(model).caches} == {"0", "1", "2"}
    readers = [node for node in lower(model, kernels).model.graph if node.op_type == "SharedAttention"]
    assert [node.inputs[-1].name for node in readers] == ["logit_rows"] * 3


def test_a_row_is_the_same_whichever_others_are_wanted(folder, kernels):
    decoder = load(folder, kernels).decoder
    one, other = in_blocks(decoder, range(4)), in_blocks(decoder, range(4, 8))
    expected = logits_of(decoder, Chunk("whole", 0, TOKENS, one, len(TOKENS)))
    assert decoder.run([Chunk("cut", 0, TOKENS[:30], other, 0)]) == []
    batch = Chunk("short", 0, TOKENS[:9], one, 2), Chunk("cut", 30, TOKENS[30:], other, 3)
    assert_same_bits(logits_of(decoder, *batch), expected[[7, 8, 47, 48, 49]])


def test_texts_are_embedded_as_the_stored_graph_embeds_them(tmp_path, kernels):
    """There the layers share scratch memory too, which a cache that is still to be read must survive."""
    folder = build_invented(tmp_path, TINY["gemma4 with shared caches"], "fp16")
    ours, stock = (load(folder, each, hidden_states=True).encoder for each in (kernels, None))
    np.testing.assert_allclose(ours.run([TOKENS[:5], TOKENS])[1], stock.run([TOKENS])[0], atol=1e-2)


def narrow_the_window(reader):
    reader.attributes.add(ir.AttrInt64("local_window_size", 5))


def add_tokens(reader):
    for index in (1, 2):
        reader.replace_input_with(index, reader.inputs[3].producer().inputs[index])


@pytest.mark.parametrize("change", [narrow_the_window, add_tokens])
def test_any_other_use_of_a_cache_is_not_lowered(folder, kernels, change):
    edit_graph(folder, lambda graph: change(graph.node("model.layers.5.self_attn")))
    assert "does more than read another layer's cache" in load(folder, kernels).why_plain
