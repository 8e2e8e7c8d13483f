"""Builds operators.c with the operators, and gives it its first cases."""

import os
import sys

from tests.interop.tools import conda, run
from tests.support.smollm import ROOT

_KERNELS = ROOT / "server/lastword/kernels"
_SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow"
_FLAGS = ("-std=c11", "-O1", "-g1", "-ffp-contract=off", "-DNO_UNROLLING", "-fno-sanitize-recover=all")


def build(folder):
    """Gives the fuzzer's path."""
    clang = conda("clang", "clang=21", "compiler-rt=21", "llvm-tools=21") / "bin/clang"

    def compiled(source, *more):
        target = folder / f"{source.parent.name}_{source.stem}.o"
        run(clang, *_FLAGS, _SANITIZERS, *more, "-I", _KERNELS, "-c", source, "-o", target)
        return target

    # The checks are all in ops/. Coverage of the inner loops would only slow the search.
    checks = [compiled(source, "-fsanitize=fuzzer-no-link") for source in _KERNELS.glob("ops/*.c")]
    rest = map(compiled, [*_KERNELS.glob("isa/**/*.c"), ROOT / "tests/fuzz/operators.c"])
    run(clang, _SANITIZERS, "-fsanitize=fuzzer", *checks, *rest, "-lm", "-o", folder / "fuzzer")

    if not any((corpus := folder / "corpus").iterdir()):
        tests = ("-m", "pytest", "-p", "tests.fuzz.operator_seeds", "tests/kernels")
        run(sys.executable, *tests, cwd=ROOT, env=os.environ | {"SEEDS": str(corpus)})
    return folder / "fuzzer"
