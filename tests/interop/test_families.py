"""Every family against transformers, on checkpoints that transformers made, named and sharded."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lastword.convert.pull import pull
from tests.interop.tools import run, torch_python
from tests.support.decoders import assert_near, load, logits_after, stock_logits
from tests.support.families import CASES
from tests.support.pulling import graph_bytes
from tests.support.tiny import sentencepiece

TOKENS = np.random.default_rng(0).integers(3, 301, 60).tolist()
ENDS = np.array([3, 11, 12, 13, 14, 30, 31, 32, 59, 60])  # on both sides of the windows' edge


@pytest.fixture(scope="module")
def originals(request, tmp_path_factory):
    """Holds the cases that were selected, since torch is slow to start."""
    root = tmp_path_factory.mktemp("families")
    names = {item.callspec.params["name"] for item in request.session.items if item.module is request.module}
    for name in names:
        (root / name).mkdir()
        (root / name / "config.json").write_text(json.dumps(CASES[name]))
    script = Path(__file__).with_name("make_family_references.py")
    run(torch_python(), script, *names, input=json.dumps(TOKENS), cwd=root)
    return root


@pytest.mark.parametrize("name", CASES)
def test_the_logits_are_transformers(originals, tmp_path, kernels, name):
    if (error := originals / name / "error.txt").exists():
        pytest.fail(error.read_text())
    source, expected = originals / name / "saved", np.load(originals / name / "logits.npy")
    sentencepiece().save(str(source / "tokenizer.json"))
    folder = pull(str(source), tmp_path / "model", precision="fp32")
    assert_near(stock_logits(folder, TOKENS), expected, 3e-4)

    plain, lowered = load(folder, None, threads=1), load(folder, kernels, threads=1)
    assert lowered.why_plain is None
    assert_near(logits_after(plain.decoder, TOKENS, ENDS), expected[ENDS - 1], 3e-4)
    assert_near(logits_after(lowered.decoder, TOKENS, ENDS), expected[ENDS - 1], 1e-2)

    # transformers rewrites a config.json, and fills in its defaults. The case's own must mean the same.
    shutil.copy(originals / name / "config.json", source)
    assert graph_bytes(pull(str(source), tmp_path / "model", precision="fp32")) == graph_bytes(folder)
