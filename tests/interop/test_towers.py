"""Every vision tower, with its decoder, against transformers, on checkpoints that transformers made."""

import json
from pathlib import Path

import numpy as np
import pytest

from lastword.convert.pull import pull
from tests.interop.tools import run, torch_python
from tests.support.decoders import assert_near, load, relative_error, run_to_end
from tests.support.tiny import sentencepiece
from tests.support.towers import PIXEL_SCALE, SEEING, Watched, noise, request_of, text


def two_pictures(name):
    """Where sizes are free, one is wide and takes two pieces a stage, and one is tall."""
    parts = text(0, 5), noise(name, 1, (120, 152)), text(2, 2), noise(name, 3, (40, 8)), text(4, 20)
    return request_of(*parts, max_tokens=1, prompt_logprobs=0)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("towers")
    for name, config in SEEING.items():
        (root / name).mkdir()
        (root / name / "config.json").write_text(json.dumps(config))
        request = two_pictures(name)
        np.savez(root / name / "prompt.npz", request.prompt, *(tile.pixels for tile in request.images))
    script = Path(__file__).with_name("make_tower_references.py")
    run(torch_python(), script, *SEEING, input=json.dumps(PIXEL_SCALE), cwd=root)
    return root


@pytest.mark.parametrize("name", SEEING)
def test_the_logits_around_two_pictures_are_transformers(originals, tmp_path, kernels, name):
    if (error := originals / name / "error.txt").exists():
        pytest.fail(error.read_text())
    source, expected = originals / name / "saved", np.load(originals / name / "logits.npy")
    sentencepiece().save(str(source / "tokenizer.json"))

    def logits_at(precision):
        folder, request = pull(str(source), tmp_path / "model", precision=precision), two_pictures(name)
        model = Watched(load(folder, kernels, threads=1, sees=True), step_tokens=50)
        run_to_end(model.engine, request)
        return np.array([model.logits[request][position] for position in range(len(expected))])

    assert_near(logits_at("fp32"), expected, 1e-2)
    assert relative_error(logits_at("int8"), expected) < 0.1
