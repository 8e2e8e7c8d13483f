"""An operator whose tasks could not be run must fail, since its output is unwritten."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lastword.kernels import Kernels
from tests.kernels.test_encoder_attention import attend, random_qkv
from tests.kernels.test_experts import Mixture
from tests.kernels.test_layer_norm import normalize
from tests.kernels.test_linear import Layer, rows
from tests.kernels.test_paged_attention import Attention
from tests.kernels.test_router import route
from tests.support.operators import run_operator
from tests.support.smollm import ROOT

OPERATORS = {
    "linear": lambda kernels: Layer(64, 64).run(kernels, np.ones((256, 64), np.float32)),
    "experts": lambda kernels: Mixture().run(kernels, rows(1, 100)),
    "router": lambda kernels: route(kernels, rows(40, 8), rows(5, 8)),
    "gate": lambda kernels: run_operator(kernels, "GatedActivation", {"x": np.ones((256, 64), np.float32)}),
    "encoder": lambda kernels: attend(kernels, random_qkv(80, 32), [80]),
    "norm": lambda kernels: normalize(kernels, rows(40, 8), *rows(2, 8)),
    "paged": lambda kernels: Attention(kernels).run(),
}


@pytest.fixture(scope="module")
def failing(kernels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("failing")
    copy = shutil.copy(kernels.library, folder / "copy.so")  # since the shim alters what it loads
    flags = ("-shared", "-fPIC", f'-DLIBRARY="{copy}"', "-I", ROOT / "server/lastword/kernels")
    source = Path(__file__).with_name("failing_threads.c")
    subprocess.run(["cc", *flags, source, "-ldl", "-o", folder / "shim.so"], check=True)
    ctypes.CDLL(folder / "shim.so")  # or it is unloaded with its first session, while the copy points into it
    return Kernels(folder / "shim.so", "portable")


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_fails_when_its_threads_do(failing, name):
    with pytest.raises(Exception, match="could not run every task"):
        OPERATORS[name](failing)
