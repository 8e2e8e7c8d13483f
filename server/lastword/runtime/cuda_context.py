"""Finds out whether a GPU still answers.

After some errors, such as a kernel's illegal address, CUDA refuses every call until the process ends.
"""

import ctypes
import functools

_PER_THREAD_STREAM = ctypes.c_void_p(2)  # nothing of ours runs or is captured on it
_RELAXED_CAPTURE = 2
# The errors that leave a context unusable. Any other, such as a lack of memory, passes.
_FATAL = {
    46: "the GPU is unavailable",
    214: "an uncorrectable ECC error",
    220: "an uncorrectable NVLink error",
    226: "an error that the GPU contained",
    700: "an illegal address",
    702: "a kernel timed out",
    709: "the context was destroyed",
    710: "a kernel's assertion failed",
    714: "a hardware stack error",
    715: "an illegal instruction",
    716: "a misaligned address",
    717: "an invalid address space",
    718: "an invalid program counter",
    719: "a kernel failed",
    721: "a leak of tensor memory",
    810: "MPS ended this client",
    999: "an unknown error, as when the GPU falls off the bus",
}


class ContextLost(Exception):
    """Only a new process can use the GPU again."""


def check_context(gpu: int) -> None:
    """Waits for nothing, and may be called while another thread captures a graph."""
    runtime, mode = _runtime(), ctypes.c_int(_RELAXED_CAPTURE)
    runtime.cudaThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    error = runtime.cudaSetDevice(gpu) or runtime.cudaStreamQuery(_PER_THREAD_STREAM)
    runtime.cudaThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    if error in _FATAL:
        raise ContextLost(f"GPU {gpu} was lost to CUDA error {error} ({_FATAL[error]}): restart the server")


@functools.cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libcudart.so.13")
