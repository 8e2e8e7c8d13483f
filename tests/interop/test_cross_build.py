"""The operators give the same bits on instruction sets that this CPU lacks: Arm's, and x86's VNNI."""

import re
from pathlib import Path

import pytest

from tests.interop.tools import conda, run
from tests.support.smollm import ROOT

KERNELS = ROOT / "server/lastword/kernels"
SOURCES = [Path(__file__).with_name("isa_driver.c"), *KERNELS.glob("isa/**/*.c")]


def flags():
    """The Makefile's warnings, and the flags that an install compiles with."""
    warnings = re.findall(r"(?<= )-W[\w-]+", (ROOT / "Makefile").read_text())
    installing = re.findall(r'"(-[^"]+)"', (ROOT / "setup.py").read_text())
    assert "-Werror" in warnings
    assert "-ffp-contract=off" in installing
    return [*warnings, *installing]


def compile_driver(compiler, folder):
    """Gives an object file for each source."""
    objects = {source: folder / f"{source.parent.name}-{source.stem}.o" for source in SOURCES}
    for source, target in objects.items():
        run(compiler, *flags(), "-I", KERNELS, "-c", source, "-o", target)
    return objects


def link(compiler, objects, program):
    run(compiler, "-static", *objects, "-lm", "-o", program)
    return program


@pytest.fixture(scope="module")
def arm_tools():
    return conda("aarch64", "gcc_impl_linux-aarch64=15.2", "qemu-execve-aarch64=10.2") / "bin"


@pytest.fixture(scope="module")
def arm_driver(arm_tools, tmp_path_factory):
    compiler, folder = arm_tools / "aarch64-conda-linux-gnu-gcc", tmp_path_factory.mktemp("arm")
    program = link(compiler, compile_driver(compiler, folder).values(), folder / "driver")
    return arm_tools / "qemu-execve-aarch64", program


@pytest.fixture(scope="module")
def native_objects(tmp_path_factory):
    return compile_driver("cc", tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="module")
def native_driver(native_objects, tmp_path_factory):
    return link("cc", native_objects.values(), tmp_path_factory.mktemp("native") / "driver")


@pytest.fixture(scope="module")
def expected(native_driver):
    return run(native_driver, "portable").splitlines()


def test_the_whole_library_compiles_for_arm_without_a_warning(arm_tools, tmp_path):
    compiler, library = arm_tools / "aarch64-conda-linux-gnu-gcc", tmp_path / "operators.so"
    run(compiler, *flags(), "-shared", "-fPIC", *KERNELS.rglob("*.c"), "-lm", "-o", library)
    assert int.from_bytes(library.read_bytes()[18:20], "little") == 183  # ELF's number for AArch64


def test_the_driver_runs_every_function_of_the_table(expected):
    declared = re.findall(r"\(\*(\w+)\)\(", (KERNELS / "isa/isa.h").read_text())
    assert {line.split()[0] for line in expected} == set(declared)


def test_this_cpu_gives_the_same_bits(expected, native_driver, each_set):
    assert run(native_driver, each_set.chosen).splitlines() == expected


@pytest.mark.parametrize("name", ["portable", "neon"])
def test_arm_gives_the_same_bits(expected, arm_driver, name):
    assert run(*arm_driver, name).splitlines() == expected


@pytest.mark.parametrize("name", ["avx512", "avxvnni"])
def test_the_8_bit_matmul_gives_the_same_bits_with_vnni(expected, native_objects, kernels, tmp_path, name):
    """qemu has no VNNI, so SIMDe does its instructions in AVX2. That build replaces the portable loops."""
    if "avx2" not in kernels.instruction_sets:
        pytest.skip("this CPU has no avx2")
    emulated, rotated = tmp_path / "emulated.o", KERNELS / "isa/rotated"
    run(
        *("cc", "-Og", "-mavx2", "-mfma", "-ffp-contract=off", "-Wno-psabi"),
        *(
            "-I",
            conda("simde", "simde=0.8.2") / "include",
            "-include",
            Path(__file__).with_name("emulated_vnni.h"),
        ),
        *(f"-D{name.upper()}_ROTATED=PORTABLE_ROTATED", "-Davxvnni_isa=unused_isa"),
        *("-c", rotated / f"{name}.c", "-o", emulated),
    )
    objects = native_objects | {rotated / "portable.c": emulated}
    assert run(link("cc", objects.values(), tmp_path / "driver"), "portable").splitlines() == expected
