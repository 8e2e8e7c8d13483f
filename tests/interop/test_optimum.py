"""Decoders that Optimum exports, through `pull` and by hand, served and compared with transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lastword.convert.families import find_family
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.optimum import EXPORTED_DECODERS, EXPORTED_OTHERS
from lastword.v1 import inference_pb2 as pb
from tests.interop.optimum_env import optimum_python
from tests.interop.tools import attempt, run, torch_python
from tests.support.decoders import load, logits_after
from tests.support.pulling import LFS_POINTER, damage
from tests.support.server import Server, finish
from tests.support.tiny import LLAMA, llama_tensors, write_checkpoint

DISTILGPT2 = "distilbert/distilgpt2"
GEMMA = {"model_type": "gemma", "head_dim": 16, "hidden_act": "gelu_pytorch_tanh"}  # not a family of ours
PROMPTS = [
    "The capital of France is",
    "Once upon a time, in a small town by the sea,",
    "1, 2, 3,",
    "He said " * 150,
]

GREEDY = """
import json, sys, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
for prompt in json.load(sys.stdin):
    inputs = tokenizer(prompt, return_tensors="pt")
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=24)[0, inputs.input_ids.shape[1] :]
    print([token_id for token_id in ids.tolist() if token_id != tokenizer.eos_token_id])
"""


def pull_with_optimum(source, repository):
    command = (optimum_python(), "-m", "lastword")
    return attempt(*command, "pull", source, "--model-repository", repository, "--name", "pulled")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It runs in our own environment, which has neither torch nor Optimum."""
    repository = tmp_path_factory.mktemp("repository")
    pulled = pull_with_optimum(DISTILGPT2, repository)
    assert (pulled.returncode, pulled.stdout) == (0, f"{repository}/pulled/1\n"), pulled.stderr
    export = (optimum_python().with_name("optimum-cli"), "export", "onnx", "--model", DISTILGPT2)
    run(*export, "--task", "text-generation-with-past", repository / "copied/1")
    with Server("--model-repository", repository) as server:
        yield server
    shutil.rmtree(repository)


@pytest.fixture(scope="module")
def expected():
    printed = run(optimum_python(), "-c", GREEDY, DISTILGPT2, input=json.dumps(PROMPTS))
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.parametrize("model", ["pulled", "copied"])
def test_concurrent_greedy_answers_are_transformers_token_for_token(server, expected, model):
    greedy = {"model": model, "max_tokens": 24, "sampling": pb.Sampling(temperature=0)}
    calls = [server.call(prompt=prompt, **greedy) for prompt in PROMPTS]
    assert [finish(call).ids for call in calls] == expected


def test_the_context_is_gpt2s_n_positions(server):
    assert [model.context_length for model in server.models().values()] == [1024, 1024]
    answer = server.generate(model="pulled", prompt=" a" * 1022, min_tokens=5)
    assert (len(answer.ids), answer.reason) == (2, "CONTEXT_FULL")


LOGITS = """
import sys, numpy, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], attn_implementation="eager")
numpy.save(sys.argv[2], model(torch.arange(3, 23)[None]).logits[0, -1].detach())
"""


def test_a_head_that_is_tied_only_in_name_is_kept(tmp_path):
    """Optimum's transformers would leave it out. Version 5 is the reference."""
    tensors = llama_tensors(LLAMA | {"tie_word_embeddings": False})
    source = write_checkpoint(tmp_path / "source", tensors=tensors, **GEMMA)
    pulled = pull_with_optimum(source, tmp_path)
    assert pulled.returncode == 0, pulled.stderr
    run(torch_python(), "-c", LOGITS, source, tmp_path / "logits.npy")
    [logits] = logits_after(load(tmp_path / "pulled/1", None, context=64).decoder, list(range(3, 23)), [20])
    np.testing.assert_allclose(logits, np.load(tmp_path / "logits.npy"), atol=1e-4)


def complaint_about(source, tmp_path):
    result = pull_with_optimum(source, tmp_path / "repository")
    [line] = result.stderr.splitlines()
    assert (result.returncode, (tmp_path / "repository").exists()) == (1, False)
    return line


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("model.safetensors", lambda data: data[:-100], "cut short"),
        ("model.safetensors", lambda data: LFS_POINTER, "git lfs pull"),
        ("tokenizer.json", None, "has no tokenizer.json"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, change, named):
    source = write_checkpoint(tmp_path / "source", **GEMMA)
    damage(source / file, change)
    assert named in complaint_about(source, tmp_path)


def test_a_truncated_torch_file_is_named(tmp_path):
    source = write_checkpoint(tmp_path / "source", **GEMMA)
    weights = (source / "model.safetensors").rename(source / "weights")
    archive = shutil.make_archive(tmp_path / "weights", "zip", source, weights.name)
    damage(Path(archive).rename(source / "pytorch_model.bin"), lambda data: data[:-100])
    assert "pytorch_model.bin is cut short" in complaint_about(source, tmp_path)


def test_a_missing_tensor_is_not_filled_with_random_numbers(tmp_path):
    source = write_checkpoint(tmp_path / "source", **GEMMA)
    tensors = load_file(source / "model.safetensors")
    del tensors["model.layers.1.mlp.up_proj.weight"]
    save_file(tensors, source / "model.safetensors")
    assert "has no tensor 'model.layers.1.mlp.up_proj.weight'" in complaint_about(source, tmp_path)


def test_rope_that_optimums_transformers_would_ignore_is_refused(tmp_path):
    source = write_checkpoint(tmp_path / "source", rope_parameters={"rope_theta": 500}, **GEMMA)
    assert "would ignore" in complaint_about(source, tmp_path)


def test_a_models_own_code_is_never_run(tmp_path):
    source = write_checkpoint(
        tmp_path / "source", model_type="homemade", auto_map={"AutoConfig": "own.Config"}
    )
    (source / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "neither lastword nor Optimum" in complaint_about(source, tmp_path)
    assert not (tmp_path / "ran").exists()


EXPORTABLE = """
import sys
import optimum.exporters.onnx.model_configs
from optimum.exporters.tasks import TasksManager
for name, exporters in TasksManager._LIBRARY_TO_SUPPORTED_MODEL_TYPES["transformers"].items():
    if sys.argv[1] in exporters.get("onnx", ()):
        print(name)
"""


def test_we_know_which_decoders_optimum_exports():
    """InternLM2 needs its own code."""
    theirs = set(run(optimum_python(), "-c", EXPORTABLE, "text-generation-with-past").split()) - {"internlm2"}
    assert set(EXPORTED_DECODERS) == {name for name in theirs if not find_family(name, DecoderConfig)}


def test_optimum_exports_the_other_models_that_we_send_people_to_it_for():
    assert set(EXPORTED_OTHERS) <= set(run(optimum_python(), "-c", EXPORTABLE, "feature-extraction").split())
