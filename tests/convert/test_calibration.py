"""int6 and int4, which are rounded by what goes into each matrix while the model draws texts."""

import json
import math
import platform
from functools import partial

import numpy as np
import pytest

from lastword.convert import calibration
from lastword.convert.calibration import drawing, rounding
from lastword.convert.calibration.feedback import Feedback, round_with_feedback
from lastword.convert.pull import pull
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.lowering import lower
from lastword.runtime.stored_graph import read_graph
from tests.support.decoders import TOKENS, assert_near, build, load, logits_after, stock_logits
from tests.support.families import TINY
from tests.support.invented import write_invented
from tests.support.pulling import complaint_about, graph_bytes
from tests.support.server import LASTWORD, run_lastword
from tests.support.tiny import LLAMA, llama_tensors, write_checkpoint

WITH_EXPERTS = [name for name, config in TINY.items() if config.keys() & {"num_experts", "num_local_experts"}]
DENSE = [name for name in TINY if name not in WITH_EXPERTS]


def error_of(folder, exact):
    expected = stock_logits(exact, TOKENS)
    return np.linalg.norm(stock_logits(folder, TOKENS) - expected) / np.linalg.norm(expected)


@pytest.fixture
def uneven(tmp_path):
    """As in a trained model, a few of each matrix's inputs are far larger than the rest."""
    tensors = llama_tensors(LLAMA)
    for name, tensor in tensors.items():
        if name.endswith("layernorm.weight"):
            tensor[::16] *= 8
    return str(write_checkpoint(tmp_path / "source", tensors=tensors))


@pytest.mark.parametrize("name", DENSE)
def test_every_dense_family_runs_at_int6_on_our_operators(tmp_path, kernels, name):
    config = TINY[name] | {"hidden_size": math.lcm(TINY[name]["hidden_size"], 64)}
    source = str(write_invented(tmp_path / "source", config))
    exact, folder = (pull(source, tmp_path / each, precision=each) for each in ("fp32", "int6"))
    loaded = load(folder, kernels)
    assert (loaded.why_plain, loaded.reproducible) == (None, True)
    assert error_of(folder, exact) < 0.2
    logits, stored = logits_after(loaded.decoder, TOKENS, range(1, 51)), stock_logits(folder, TOKENS)
    assert np.linalg.norm(logits - stored) < 0.06 * np.linalg.norm(stored)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        *((TINY[name], "experts have no 6-bit form") for name in WITH_EXPERTS),
        (LLAMA | {"hidden_size": 96}, "not 96"),
    ],
)
def test_int6_is_refused_before_any_weights_are_read(tmp_path, config, named):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/config.json").write_text(json.dumps(config))
    assert named in complaint_about(tmp_path / "source", tmp_path, precision="int6")


@pytest.mark.parametrize(
    ("precision", "settings"),
    [
        ("int6", {"intermediate_size": 80}),
        ("int4", {"hidden_size": 96}),
        ("int4", {"hidden_size": 96, "intermediate_size": 80}),
        ("int4", {"max_position_embeddings": 1}),
    ],
)
def test_odd_shapes_are_calibrated_as_far_as_they_can_be(tmp_path, precision, settings):
    exact, folder = (build(tmp_path / each, each, **settings) for each in ("fp32", precision))
    assert_near(stock_logits(folder, [5]), stock_logits(exact, [5]), 1.5)


@pytest.mark.parametrize("precision", ["int6", "int4"])
@pytest.mark.parametrize("widest_span", [4096, 64])
def test_calibration_errs_less_than_plain_rounding(tmp_path, monkeypatch, uneven, precision, widest_span):
    monkeypatch.setattr(rounding, "_WIDEST_SPAN", widest_span)
    exact, calibrated = (pull(uneven, tmp_path / each, precision=each) for each in ("fp32", precision))
    monkeypatch.setattr(calibration, "Calibrated", lambda bits, *_: rounding.Survey(bits))
    plain = pull(uneven, tmp_path / "plain", precision=precision)
    assert error_of(calibrated, exact) < 0.8 * error_of(plain, exact)


@pytest.mark.parametrize("bits", [4, 6, 8])
def test_feedback_moves_errors_to_where_the_inputs_are_small(bits):
    random = np.random.default_rng(0)
    x = random.standard_normal((2000, 16)) @ random.standard_normal((16, 192)) + random.normal(
        size=(2000, 192)
    )
    weights = random.standard_normal((40, 192), np.float32)
    weights[0], weights[1], weights[2] = 0, weights[1] * 1e-25, weights[2] * 1e25

    def errors(moment):
        levels, scales = round_with_feedback(weights, Feedback.of(moment), bits)
        assert -(2 ** (bits - 1)) <= levels.min() < levels.max() < 2 ** (bits - 1)
        return np.linalg.norm(x @ (levels * scales.repeat(64, axis=1) - weights).T, axis=0)

    assert (errors(x.T @ x) <= 0.7 * errors(np.eye(192))).all()


def test_smoothing_adds_no_work_to_a_step_and_int6_holds_fewer_bytes(tmp_path, kernels):
    int8, int6 = (build(tmp_path / each, each, vocab_size=16) for each in ("int8", "int6"))
    graphs = [lower(read_graph(each / "model.onnx"), kernels) for each in (int8, int6)]
    operators = [[node.op_type for node in each.model.graph] for each in graphs]
    assert operators[0] == operators[1]
    larger, smaller = (sum(np.prod(matrix.shape) for matrix in each.matrices) for each in graphs)
    assert smaller / larger == pytest.approx(6.25 / 8.25, abs=0.01)
    assert {path.name for path in int6.iterdir()} == {path.name for path in int8.iterdir()}


def test_pulls_agree_whatever_the_memory_threads_and_blas(tmp_path, monkeypatch):
    settings = {"intermediate_size": 512, "head_dim": 256}
    source = write_checkpoint(tmp_path / "source", **settings)
    older_cpu = ["OPENBLAS_CORETYPE=Nehalem"] * (platform.machine() == "x86_64")
    flags = ("--model-repository", tmp_path, "--name", "other", "--precision", "int6")
    result = run_lastword("pull", source, *flags, command=("env", *older_cpu, *LASTWORD))
    assert result.returncode == 0, result.stderr
    monkeypatch.setattr(drawing, "CacheBudget", partial(CacheBudget, megabytes=4))
    monkeypatch.setattr(drawing, "default_threads", lambda: 1)
    folder = pull(str(source), tmp_path / "model", precision="int6")
    assert graph_bytes(folder) == graph_bytes(tmp_path / "other/1")


def test_with_no_compiler_the_plain_decoder_draws_the_texts(tmp_path, monkeypatch, uneven):
    exact, usual = (pull(uneven, tmp_path / each, precision=each) for each in ("fp32", "int6"))
    monkeypatch.setattr(drawing, "installed_kernels", lambda: None)
    assert error_of(pull(uneven, tmp_path / "plain", precision="int6"), exact) < 1.3 * error_of(usual, exact)


def test_a_model_that_overflows_is_refused(tmp_path):
    tensors = llama_tensors(LLAMA)
    for part in ("gate", "up"):
        tensors[f"model.layers.0.mlp.{part}_proj.weight"] *= 1e30
    source = write_checkpoint(tmp_path / "source", tensors=tensors)
    assert "NaN or infinity" in complaint_about(source, tmp_path, precision="int4")
