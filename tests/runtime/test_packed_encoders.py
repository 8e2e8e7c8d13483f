"""The encoders' CUDA graphs, on the CPU. Its MultiHeadAttention stands in for the packed one."""

import numpy as np
import onnx_ir as ir
import pytest

from lastword.runtime.backends.cuda.encoders import encoder as packed_encoder
from lastword.runtime.backends.cuda.encoders.encoder import PackedEncoder, PooledEncoder
from lastword.runtime.backends.cuda.encoders.graph import activation_type
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import relative_error
from tests.support.gpu_encoders import (
    BUILDS,
    TEXTS,
    TYPES,
    build_encoder,
    open_with_stock_attention,
    stored_outputs,
)

FLOAT, HALF, BFLOAT = ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16


@pytest.fixture(autouse=True)
def stock_attention(monkeypatch):
    monkeypatch.setattr(packed_encoder, "open_session", open_with_stock_attention)


@pytest.mark.parametrize(("family", "head", "precision"), BUILDS)
def test_the_packed_graph_gives_the_stored_ones_outputs(tmp_path, family, head, precision):
    folder = build_encoder(tmp_path, family, head, precision)
    expected = stored_outputs(folder)
    for dtype, tolerance in ((FLOAT, 1e-4), (HALF, 1e-2)):
        encoder = PackedEncoder(folder / "model.onnx", dtype, threads=1)
        for outputs, wanted in zip(encoder.run_pairs(TEXTS, TYPES), expected, strict=True):
            assert outputs.shape == wanted.shape
            assert relative_error(outputs, wanted) < tolerance


def test_pooling_sums_each_texts_own_states_however_the_texts_are_cut_into_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(packed_encoder, "_MOST_PADDED_TOKENS", 100)
    encoder = PooledEncoder(build_encoder(tmp_path, "bert") / "model.onnx", FLOAT, threads=1)
    weights = [np.random.default_rng(0).random((2, len(text)), np.float32) for text in TEXTS]
    for pooled, own, text in zip(encoder.run_pooled(TEXTS, weights), weights, TEXTS, strict=True):
        assert relative_error(pooled, own @ encoder.run([text])[0]) < 1e-5


@pytest.mark.parametrize(
    ("family", "precision", "with_bfloat16", "without"),
    [
        ("bert", "int8", HALF, HALF),
        ("nomic", "fp16", HALF, HALF),
        ("bert", "fp32", FLOAT, FLOAT),
        ("modernbert", "int8", BFLOAT, FLOAT),
        ("embeddinggemma", "fp16", BFLOAT, FLOAT),
    ],
)
def test_only_a_stream_that_every_layer_norms_is_float16(tmp_path, family, precision, with_bfloat16, without):
    graph = read_graph(build_encoder(tmp_path, family, "states", precision) / "model.onnx").graph
    assert (activation_type(graph), activation_type(graph, has_bfloat16=False)) == (with_bfloat16, without)
