"""Calls draw.c, which makes engine/generate/draw.py faster and changes no token."""

import ctypes
from ctypes import c_float, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

from lastword.core.requests import Sampling
from lastword.kernels import Kernels


class CompiledDraw:
    def __init__(self, kernels: Kernels) -> None:
        # PyDLL keeps the GIL, which would take longer to get back than a draw does.
        self._draw = ctypes.PyDLL(str(kernels.library)).lastword_draw
        self._draw.argtypes = c_void_p, c_size_t, c_size_t, c_float, c_float, c_float, c_uint64
        self._draw.restype = c_int64

    def __call__(self, logits: NDArray[np.float32], sampling: Sampling, key: int) -> int | None:
        logits = np.ascontiguousarray(logits, np.float32)
        filters = sampling.top_k, sampling.temperature, sampling.top_p, sampling.min_p
        drawn: int = self._draw(logits.ctypes.data, len(logits), *filters, key)
        return drawn if drawn >= 0 else None
