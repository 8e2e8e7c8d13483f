"""The draw's exp in NumPy, which has no fused multiply-add, against the operators' on every float."""

import ctypes

import numpy as np

from lastword.engine.generate.draw import exp
from tests.interop.test_cross_build import KERNELS, flags
from tests.interop.tools import run

SOURCE = """
#include "isa/arithmetic.h"
EXPORT void exp_all(float *x, int count) { while (count--) x[count] = exp_nonpositive(x[count]); }
"""
CHUNK = 8192


def test_it_gives_the_same_bits_from_zero_to_past_the_floor(tmp_path):
    library = tmp_path / "exp.so"
    options = ("-march=native", "-shared", "-fPIC", "-I", KERNELS)
    run("cc", *flags(), *options, "-x", "c", "-", "-lm", "-o", library, input=SOURCE)
    exp_all, offsets = ctypes.CDLL(library).exp_all, np.arange(CHUNK, dtype=np.uint32)
    for bits in range(*np.float32([-0.0, -61]).view(np.uint32), CHUNK):
        x = (offsets + bits).view(np.float32)
        ours = exp(x)
        exp_all(x.ctypes, CHUNK)
        assert (ours == x).all(), hex(bits)
