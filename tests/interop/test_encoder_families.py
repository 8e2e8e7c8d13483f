"""Every encoder family, with each head, gives what transformers does from random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lastword.convert.pull import pull
from lastword.convert.sources.tensors import read_tensors
from lastword.runtime.encoder import GraphEncoder
from tests.interop.tools import run, torch_python
from tests.support.encoder_families import CASES, CONFIGS, VOCABULARY, write_settings
from tests.support.encoder_tensors import SHAPES, shapes_of
from tests.support.encoders import cosines

# The longest passes every window, and a block of the stored attention. 1 is RoBERTa's padding.
IDS = [
    [0, 7, 1, 9, 2],
    *(np.random.default_rng(n).integers(VOCABULARY, size=n).tolist() for n in (300, 1, 70)),
]
TYPES = [[int(index > len(ids) / 2) for index in range(len(ids))] for ids in IDS]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    folders = {str(write_settings(root / family / head, family, head)): head for family, head in CASES}
    job = {"folders": folders, "texts": list(zip(IDS, TYPES, strict=True))}
    run(torch_python(), Path(__file__).with_name("make_encoder_family_references.py"), input=json.dumps(job))
    return root


@pytest.mark.parametrize(("family", "head"), CASES)
def test_stored_and_lowered_graphs_match_transformers(saved, tmp_path, kernels, family, head):
    source = saved / family / head
    expected = list(np.load(source / "expected.npz").values())

    stored = GraphEncoder(pull(str(source), tmp_path / "model", precision="fp32") / "model.onnx", threads=1)
    for ours, theirs in zip(stored.run_pairs(IDS, TYPES), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)

    lowered = GraphEncoder(pull(str(source), tmp_path / "model") / "model.onnx", threads=1, kernels=kernels)
    assert lowered.kernels == kernels.instruction_set
    for ours, theirs, ids, types in zip(lowered.run_pairs(IDS, TYPES), expected, IDS, TYPES, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.02)
        assert (
            head == "token" or cosines(ours, theirs).min() >= 0.9999
        )  # a token's 3 logits may all be near 0
        np.testing.assert_array_equal(ours, *lowered.run_pairs([ids], [types]))


@pytest.mark.parametrize("family", CONFIGS)
def test_a_config_that_transformers_saved_again_builds_the_same_model(saved, tmp_path, family):
    source = shutil.copytree(saved / family / "states", tmp_path / "source")
    first = pull(str(source), tmp_path / "model")
    (source / "resaved.json").replace(source / "config.json")
    second = pull(str(source), tmp_path / "model")
    states = (GraphEncoder(folder / "model.onnx", threads=1).run(IDS[1:2]) for folder in (first, second))
    np.testing.assert_array_equal(*states)


@pytest.mark.parametrize(("family", "head"), [case for case in CASES if case[0] in SHAPES])
def test_the_checkpoints_of_make_test_have_transformers_tensors(saved, family, head):
    shards = (saved / family / head).glob("*.safetensors")
    theirs = {name: tensor.shape for shard in shards for name, tensor in read_tensors(shard).items()}
    assert shapes_of(family, head).items() <= theirs.items()
