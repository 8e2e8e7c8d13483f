"""A GPU's memory, from CUDA itself. ONNX Runtime's own arena takes twice what is asked, and returns none."""

import ctypes
import functools
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lastword.core.errors import ModelError
from lastword.runtime.captures import using_gpu

_TO_DEVICE, _TO_HOST = 1, 2
_NON_BLOCKING = 1
_MAJOR_CAPABILITY = 75
_OUT_OF_MEMORY = 2

_Pointer, _Size = ctypes.c_void_p, ctypes.c_size_t


class Buffer:
    """Freed when it is dropped."""

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer


class Gpu:
    """For one decoder, whose copies and kernels all go in order on one stream."""

    kind = "cuda"

    def __init__(self, index: int) -> None:
        self.index = index
        self._stream = _Pointer()  # never destroyed, since a session may use it as late as it likes
        _call(index, "cudaStreamCreateWithFlags", ctypes.byref(self._stream), _NON_BLOCKING)

    @property
    def stream(self) -> int:
        return self._stream.value or 0

    @property
    def has_bfloat16(self) -> bool:
        major = ctypes.c_int()
        _call(self.index, "cudaDeviceGetAttribute", ctypes.byref(major), _MAJOR_CAPABILITY, self.index)
        return major.value >= 8

    def free_bytes(self) -> int:
        free, total = _Size(), _Size()
        _call(self.index, "cudaMemGetInfo", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def zeros(self, size: int) -> Buffer:
        pointer = _Pointer()
        _call(self.index, "cudaMalloc", ctypes.byref(pointer), _Size(size))
        buffer = Buffer(pointer.value or 0)
        weakref.finalize(buffer, _free, self.index, pointer).atexit = False
        _call(self.index, "cudaMemsetAsync", pointer, 0, _Size(size), self._stream)
        return buffer

    def upload(self, buffer: Buffer, data: NDArray[Any]) -> None:
        """CUDA has taken its own copy of `data` when this returns."""
        self._copy(buffer.pointer, data.ctypes.data, data.nbytes, _TO_DEVICE)

    def download(self, buffer: Buffer, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        self._copy(data.ctypes.data, buffer.pointer + offset, size, _TO_HOST)
        _call(self.index, "cudaStreamSynchronize", self._stream)
        return data

    def _copy(self, target: int, source: int, size: int, direction: int) -> None:
        arguments = _Pointer(target), _Pointer(source), _Size(size), direction, self._stream
        _call(self.index, "cudaMemcpyAsync", *arguments)


def _call(index: int, name: str, *arguments: object) -> None:
    runtime = _runtime()
    with using_gpu():
        if error := runtime.cudaSetDevice(index) or runtime[name](*arguments):
            runtime.cudaGetLastError()  # or the next kernel's launch would report it
            cause = "has no more memory" if error == _OUT_OF_MEMORY else f"gave CUDA error {error}"
            raise ModelError(f"GPU {index} {cause}, in {name}")


def _free(index: int, pointer: ctypes.c_void_p) -> None:
    """A lost context has nothing left to free, so errors do not matter."""
    with using_gpu():
        _runtime().cudaSetDevice(index)
        _runtime().cudaFree(pointer)


@functools.cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libcudart.so.13")
