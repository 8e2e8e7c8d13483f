"""A seed means the same on a server that was installed without a C compiler."""

import shutil
import subprocess
import sys

from tests.support.scripted import script
from tests.support.scripted_server import scripted_server
from tests.support.smollm import ROOT

SETTINGS = [
    {},
    {"top_k": 50},
    {"top_p": 0.6},
    {"min_p": 0.365},
    {"typical_p": 0.5},
    {"top_k": 9000, "top_p": 0.9, "min_p": 0.01, "typical_p": 0.8, "presence_penalty": 9},
]
HAS_NO_OPERATORS = "from lastword.kernels import installed_kernels; assert not installed_kernels()"


def answers(root, env=None):
    fields = {"prompt_token_ids": script(), "max_tokens": 12}
    with scripted_server(root, env=env) as server:
        return [
            server.generate(sampling={"temperature": 60, "seed": 7, **setting}, **fields, **constraint).ids
            for setting in SETTINGS
            for constraint in ({"ignore_eos": True}, {"regex": "[a-z ]{200}"})
        ]


def test_the_same_logits_give_the_same_answer_with_and_without_the_operators(tmp_path, kernels):
    shutil.copytree(ROOT / "server", tmp_path / "installed", ignore=shutil.ignore_patterns("*.so"))
    env = {"PYTHONPATH": str(tmp_path / "installed")}
    subprocess.run([sys.executable, "-c", HAS_NO_OPERATORS], env=env, check=True)

    compiled = answers(tmp_path / "with")
    assert all(len(set(ids)) > 3 for ids in compiled)
    assert answers(tmp_path / "without", env) == compiled
