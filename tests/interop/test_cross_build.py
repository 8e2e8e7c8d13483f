"""The operators built for Arm, and run under qemu, give the bits that they give here."""

import re
from pathlib import Path

import pytest

from tests.interop.tools import conda, run
from tests.support.smollm import ROOT

KERNELS = ROOT / "server/lastword/kernels"
DRIVER = Path(__file__).with_name("isa_driver.c")


def flags():
    """The Makefile's warnings, and the flags that an install compiles with."""
    warnings = re.findall(r"(?<= )-W[\w-]+", (ROOT / "Makefile").read_text())
    installing = re.findall(r'"(-[^"]+)"', (ROOT / "setup.py").read_text())
    assert "-Werror" in warnings
    assert "-ffp-contract=off" in installing
    return [*warnings, *installing]


def build_driver(compiler, program, *more):
    sources = [DRIVER, *KERNELS.glob("isa/*.c")]
    run(compiler, *flags(), *more, "-I", KERNELS, *sources, "-lm", "-o", program)
    return program


@pytest.fixture(scope="module")
def arm_tools():
    return conda("aarch64", "gcc_impl_linux-aarch64=15.2", "qemu-execve-aarch64=10.2") / "bin"


@pytest.fixture(scope="module")
def arm_results(arm_tools, tmp_path_factory):
    program = tmp_path_factory.mktemp("arm") / "driver"
    build_driver(arm_tools / "aarch64-conda-linux-gnu-gcc", program, "-static")
    return run(arm_tools / "qemu-execve-aarch64", program, "portable").splitlines()


@pytest.fixture(scope="module")
def native_driver(tmp_path_factory):
    return build_driver("cc", tmp_path_factory.mktemp("native") / "driver")


def test_the_whole_library_compiles_for_arm_without_a_warning(arm_tools, tmp_path):
    compiler, library = arm_tools / "aarch64-conda-linux-gnu-gcc", tmp_path / "operators.so"
    run(compiler, *flags(), "-shared", "-fPIC", *KERNELS.rglob("*.c"), "-lm", "-o", library)
    assert int.from_bytes(library.read_bytes()[18:20], "little") == 183  # ELF's number for AArch64


def test_the_driver_runs_every_function_of_the_table(arm_results):
    declared = re.findall(r"\(\*(\w+)\)\(", (KERNELS / "isa/isa.h").read_text())
    assert {line.split()[0] for line in arm_results} == set(declared)


def test_arm_gives_the_same_bits(arm_results, native_driver, each_set):
    assert run(native_driver, each_set.chosen).splitlines() == arm_results
