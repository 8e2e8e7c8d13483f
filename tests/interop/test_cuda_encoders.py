"""What encoders ask of a GPU, on the stand-in. tests/runtime/test_packed_encoders.py checks their numbers."""

import functools
from unittest import mock

import numpy as np
import onnx_ir as ir
import pytest

from lastword.convert.pull import pull
from lastword.engine.embed.encoder import PoolingEncoder
from lastword.runtime.backends.cuda.encoders import encoder as packed_encoder
from lastword.runtime.load_encoder import load_encoder
from lastword.runtime.self_check import check_encoder
from lastword.runtime.session import open_session
from lastword.text.tokenizer import Tokenizer
from tests.interop.standin import environment, standin_process, tracing
from tests.support.encoders import MINILM, RERANKER, word_tokenizer, write_json, write_modules
from tests.support.gpu_encoders import BUILDS, TEXTS, build_encoder, open_with_stock_attention
from tests.support.server import Server

_FUSED_ATTENTION = ("flash_fwd_kernel", "attention_kernel_batched")


@pytest.fixture(scope="module")
def on_standin():
    with standin_process() as call:
        yield call


def trace_a_step(folder):
    """Its session refuses any node that CUDA would leave to the CPU."""
    strictly = functools.partial(open_session, settings={"session.disable_cpu_ep_fallback": "1"})
    with mock.patch.object(packed_encoder, "open_session", strictly):
        encoder = load_encoder(folder / "model.onnx", threads=1, kernels=None, device="cuda")
    with tracing() as trace:
        if isinstance(encoder, PoolingEncoder):
            encoder.run_pooled(TEXTS, [np.ones((1, len(text)), np.float32) for text in TEXTS])
        else:
            encoder.run(TEXTS)
    return trace, encoder.width


@pytest.mark.parametrize(("family", "head", "precision"), BUILDS)
def test_no_node_is_on_the_cpu_and_only_results_come_back(on_standin, tmp_path, family, head, precision):
    trace, width = on_standin(trace_a_step, build_encoder(tmp_path, family, head, precision))
    rows = sum(map(len, TEXTS)) if head == "token" else len(TEXTS)
    assert 0 <= trace.bytes_to_host - 4 * rows * width <= 16
    assert not any("Dequantize" in launch or "BAD" in launch for launch in trace.launches)
    if precision != "fp32":
        assert any(name in launch for name in _FUSED_ATTENTION for launch in trace.launches)
        assert not any("Softmax" in launch.partition("<")[0] for launch in trace.launches)


@pytest.mark.parametrize("source", [MINILM, RERANKER])
def test_a_real_models_graph_in_halves_passes_the_self_check(tmp_path, kernels, monkeypatch, source):
    monkeypatch.setattr(packed_encoder, "open_session", open_with_stock_attention)
    path = pull(source, tmp_path / "model") / "model.onnx"
    kind = packed_encoder.PooledEncoder if source == MINILM else packed_encoder.PackedEncoder
    on_gpu, on_cpu = (
        kind(path, ir.DataType.FLOAT16, threads=1),
        load_encoder(path, threads=1, kernels=kernels),
    )
    check_encoder(path, Tokenizer(path.with_name("tokenizer.json")), 256, on_gpu, on_cpu)


@pytest.fixture
def needs_cudnn(tmp_path):
    """A repository with another tool's encoder, which has a node whose only CUDA kernel is cuDNN's."""
    folder = tmp_path / "foreign/1"
    write_json(folder / "config.json", {"model_type": "bert", "max_position_embeddings": 16})
    write_modules(folder, ("Pooling", {"pooling_mode_mean_tokens": True}))
    word_tokenizer().save(str(folder / "tokenizer.json"))
    graph = """<ir_version: 10, opset_import: ["": 17]>
    encoder (int64[batch, tokens] input_ids) => (float[batch, tokens, 1] last_hidden_state)
    <float[16, 2] table = {%s}> {
        rows = Gather(table, input_ids)
        last_hidden_state = ReduceMax <axes = [2]> (rows)
    }"""
    ir.save(ir.from_onnx_text(graph % ", ".join(map(str, range(32)))), folder / "model.onnx")
    return tmp_path


def test_auto_leaves_to_the_cpu_a_graph_that_needs_cudnn_and_cuda_says_so(needs_cudnn):
    with Server("--model-repository", needs_cudnn, env=environment()) as server:
        assert "running on cuda" in server.log
        assert "foreign runs on the CPU, since on CUDA it needs cuDNN" in server.log
        assert list(server.embed(texts=["a b"])[0][0].values)
    with Server("--model-repository", needs_cudnn, "--device", "cuda", env=environment()) as server:
        assert "foreign failed to load: version 1: on CUDA its graph needs cuDNN" in server.log
