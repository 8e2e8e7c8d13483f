"""Calls draw.c and penalize.c, which make engine/generate/sampling.py faster and change no token."""

import ctypes
from array import array
from ctypes import c_bool, c_double, c_float, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

from lastword.core.requests import Sampling
from lastword.kernels import Kernels

_Logits = NDArray[np.float32]


class CompiledSampling:
    def __init__(self, kernels: Kernels) -> None:
        # PyDLL keeps the GIL, which would take longer to get back than a draw does.
        library = ctypes.PyDLL(str(kernels.library))
        self._draw = library.lastword_draw
        self._draw.argtypes = c_void_p, c_size_t, c_size_t, c_float, c_float, c_float, c_uint64
        self._draw.restype = c_int64
        logits = np.ctypeslib.ndpointer(np.float32, 1, flags=("C", "W"))
        self._repeats, self._counts = library.lastword_penalize_repeats, library.lastword_penalize_counts
        self._repeats.argtypes = logits, c_size_t, c_void_p, c_size_t, c_double
        self._counts.argtypes = logits, c_size_t, c_void_p, c_void_p, c_size_t, c_double, c_double
        self._repeats.restype = self._counts.restype = c_bool

    def draw(self, logits: _Logits, sampling: Sampling, key: int) -> int | None:
        logits = np.ascontiguousarray(logits, np.float32)
        filters = sampling.top_k, sampling.temperature, sampling.top_p, sampling.min_p
        drawn: int = self._draw(logits.ctypes.data, len(logits), *filters, key)
        return drawn if drawn >= 0 else None

    def penalize_repeats(self, logits: _Logits, ids: "array[int]", penalty: float) -> None:
        if not self._repeats(logits, len(logits), *ids.buffer_info(), penalty):
            raise IndexError("a penalised id has no logit")

    def penalize_counts(
        self, logits: _Logits, ids: "array[int]", counts: "array[int]", each: float, once: float
    ) -> None:
        if not self._counts(logits, len(logits), ids.buffer_info()[0], *counts.buffer_info(), each, once):
            raise IndexError("a penalised id has no logit")
