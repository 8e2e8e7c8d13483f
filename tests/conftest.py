import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from lastword.convert.pull import pull  # noqa: E402
from lastword.kernels import Kernels, installed_kernels  # noqa: E402
from lastword.text.tokenizer import Tokenizer  # noqa: E402
from tests.support.smollm import ROOT, SMOLLM, smollm_file  # noqa: E402


@pytest.fixture(scope="session")
def kernels():
    """`make sanitize` points this at an instrumented build."""
    if library := os.environ.get("KERNEL_LIBRARY"):
        return Kernels(Path(library).resolve())
    assert installed_kernels(), "the C operators did not compile: see `pip install -v -e .`"
    return installed_kernels()


@pytest.fixture(params=sorted(path.stem for path in ROOT.glob("server/lastword/kernels/isa/*.c")))
def each_set(kernels, request):
    """The kernels on each instruction set in turn."""
    if request.param not in kernels.instruction_sets:
        pytest.skip(f"this CPU has no {request.param}")
    return Kernels(kernels.library, request.param)


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer(smollm_file("tokenizer.json"))


@pytest.fixture(scope="session")
def smollm_int8(tmp_path_factory):
    """A version folder of the real model, alone in its repository."""
    return pull(SMOLLM, tmp_path_factory.mktemp("int8") / "smollm")


@pytest.fixture(scope="session")
def smollm_fp32(tmp_path_factory):
    return pull(SMOLLM, tmp_path_factory.mktemp("fp32") / "smollm", precision="fp32")
