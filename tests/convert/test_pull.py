import json
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from lastword.convert.pull import pull
from lastword.convert.quantize import to_8_bits
from lastword.modelfiles.layout import PRECISIONS
from tests.support.pulling import LFS_POINTER, complaint_about, damage, graph_bytes
from tests.support.server import LASTWORD, run_lastword, wait_for
from tests.support.smollm import SMOLLM
from tests.support.tiny import LLAMA, llama_tensors, write_checkpoint


@pytest.fixture
def source(tmp_path):
    return write_checkpoint(tmp_path / "My Llama")


def test_each_pull_makes_the_next_version_and_never_replaces_one(source, tmp_path):
    command = ("pull", source, "--model-repository", tmp_path / "repository")
    printed = [
        run_lastword(*command, *flags).stdout for flags in ([], ["--version", 7, "--precision", "FP32"], [])
    ]
    assert printed == [f"{tmp_path}/repository/my-llama/{version}\n" for version in (1, 7, 8)]
    again = run_lastword(*command, "--version", 7)
    assert (again.returncode, "exists already" in again.stderr) == (1, True)
    assert sorted(path.name for path in (tmp_path / "repository").rglob("*") if path.is_dir()) == [
        "1",
        "7",
        "8",
        "my-llama",
    ]


@pytest.mark.parametrize("name", ["../x", "a/b", "liveness", ".hidden", "a:1", ""])
def test_a_name_cannot_leave_the_repository_or_clash(source, tmp_path, name):
    result = run_lastword("pull", source, "--model-repository", tmp_path / "repository", "--name", name)
    assert (result.returncode, "cannot name a model" in result.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_stock_onnx_runtime_runs_the_result_with_none_of_our_code(source, tmp_path, precision):
    folder = pull(str(source), tmp_path / "model", precision=precision)
    program = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
feeds = {value.name: np.empty((2, 2, 0, 16), np.float32) for value in session.get_inputs()}
feeds |= {"input_ids": np.int64([[1, 5, 9], [1, 6, 7]]), "attention_mask": np.ones((2, 3), np.int64)}
logits, keys = session.run(["logits", "present.1.key"], feeds)
print(logits.shape, keys.shape, np.isfinite(logits).all())
"""
    result = run_lastword(
        folder / "model.onnx", command=("env", "ORT_DISABLE_TELEMETRY=1", sys.executable, "-c", program)
    )
    assert result.stdout == "(2, 3, 301) (2, 2, 3, 16) True\n", result.stderr


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_shards_and_narrow_floats_give_the_same_graph(tmp_path, dtype):
    narrow = {name: tensor.astype(dtype) for name, tensor in llama_tensors(LLAMA).items()}
    whole = write_checkpoint(tmp_path / "whole", tensors={n: t.astype(np.float32) for n, t in narrow.items()})
    sharded = write_checkpoint(tmp_path / "sharded", tensors=narrow, shards=3)
    assert graph_bytes(pull(str(sharded), tmp_path / "a")) == graph_bytes(pull(str(whole), tmp_path / "b"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_graph(source, tmp_path, encoding):
    clean = pull(str(source), tmp_path / "a")
    for path in source.glob("*.json"):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert graph_bytes(pull(str(source), tmp_path / "b")) == graph_bytes(clean)


def test_rope_reads_the_same_as_transformers_4_and_5_write_it(tmp_path):
    old = write_checkpoint(tmp_path / "old", rope_theta=500, rope_scaling={"type": "linear", "factor": 2})
    new = write_checkpoint(
        tmp_path / "new", rope_parameters={"rope_type": "linear", "factor": 2, "rope_theta": 500}
    )
    plain = write_checkpoint(tmp_path / "plain", rope_theta=500)
    old, new, plain = (graph_bytes(pull(str(folder), tmp_path / "model")) for folder in (old, new, plain))
    assert old == new != plain


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"hidden_act": "relu"}, 'hidden_act to "relu"'),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, 'rope_scaling.rope_type to "dynamic"'),
        ({"rope_scaling": {"rope_type": "linear", "factor": 2, "spin": 1}}, "rope_scaling.spin"),
        ({"rope_scaling": {"factor": 2}}, "does not set rope_scaling.rope_type"),
        ({"quantization_config": {"bits": 4}}, "unquantised"),
        ({"num_hidden_layers": "2"}, "num_hidden_layers"),
        ({"vocab_size": None}, "does not set vocab_size"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "has model.layers.1"),
        ({"intermediate_size": 96}, "is [128, 64], but config.json implies [96, 64]"),
    ],
)
def test_a_setting_that_we_cannot_honour_is_named(source, tmp_path, settings, named):
    (source / "config.json").write_text(json.dumps(LLAMA | settings))
    assert named in complaint_about(source, tmp_path)


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("model.safetensors", lambda data: data[:-100], "cut short"),
        ("model.safetensors", lambda data: LFS_POINTER, "git lfs pull"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("config.json", lambda data: data.replace(b"64,", b"64"), "config.json:5: this is not valid JSON"),
    ],
)
def test_a_damaged_file_is_named(source, tmp_path, file, change, named):
    damage(source / file, change)
    assert named in complaint_about(source, tmp_path)


def test_weights_that_are_not_finite_are_named(source, tmp_path):
    tensors = llama_tensors(LLAMA)
    tensors["model.layers.1.mlp.up_proj.weight"][3, 3] = np.nan
    save_file(tensors, source / "model.safetensors")
    assert "model.layers.1.mlp.up_proj.weight holds NaN" in complaint_about(source, tmp_path)


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    assert "neither a folder nor a hub id" in complaint_about(tmp_path / "typo", tmp_path)


def interrupt_a_pull(repository, number):
    process = subprocess.Popen(
        [*LASTWORD, "pull", SMOLLM, "--model-repository", repository, "--name", "model"]
    )
    wait_for(lambda: any(repository.rglob("model.onnx.data")))
    process.send_signal(number)
    return process.wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_pull_leaves_nothing(tmp_path, number):
    assert interrupt_a_pull(tmp_path / "repository", number) == 128 + number
    assert not list(tmp_path.iterdir())


SIGNAL_IN_A_FINALIZER = """
import signal, time
from lastword.convert.staging import exit_cleanly_on_signals
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
exit_cleanly_on_signals()
Garbage()
time.sleep(30)
"""


def test_a_signal_that_lands_in_a_finalizer_is_not_lost():
    result = subprocess.run([sys.executable, "-c", SIGNAL_IN_A_FINALIZER], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (128 + signal.SIGTERM, "")


def test_a_killed_pull_shows_no_model_and_the_next_one_clears_up(source, tmp_path):
    repository = tmp_path / "repository"
    interrupt_a_pull(repository, signal.SIGKILL)
    assert [path.name[0] for path in repository.iterdir()] == ["."]
    pull(str(source), repository / "other")
    assert [path.name for path in repository.iterdir()] == ["other"]


def test_quantising_to_8_bits_is_off_by_at_most_half_a_step():
    weights = np.random.default_rng(0).normal(size=(1400, 100)).astype(np.float32)
    weights[5] = 0
    quantized = to_8_bits(weights)
    levels, scales = quantized.levels, quantized.scales[..., None]
    error = (levels - np.float32(128)) * scales - np.pad(weights, ((0, 0), (0, 28))).reshape(levels.shape)
    assert (np.abs(error) <= scales * 0.5001).all()
    assert (np.abs(levels[:5] - 128.0).max(axis=2) == 127).all()
