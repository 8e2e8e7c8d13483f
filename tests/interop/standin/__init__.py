"""Runs ONNX Runtime's real CUDA provider with no GPU, on libraries that log its calls and compute nothing.

A process finds them through LD_LIBRARY_PATH, so whatever uses them runs in a process of its own: a server
with `environment()`, or a function through `standin_process`.
"""

import ctypes
import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

from tests.interop.standin.build import LIBRARY, built


def environment(*, fault_file=None, capability=90):
    """While `fault_file` exists, the GPU is dead."""
    variables = {"LD_LIBRARY_PATH": str(built()), "STANDIN_CAPABILITY": str(capability)}
    return variables | ({"STANDIN_FAULT_FILE": str(fault_file)} if fault_file else {})


@contextmanager
def standin_process(**settings):
    """Gives `call(function, *arguments)`, for functions and values that can be pickled."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, environment(**settings)):
            pool.submit(int).result()
        yield lambda function, *arguments, **options: pool.submit(function, *arguments, **options).result()


@dataclass
class Trace:
    """What the GPU was asked for."""

    events: list[str] = field(default_factory=list)

    def of(self, kind):
        return [event for event in self.events if event.startswith(kind)]

    @property
    def launches(self):
        """Of kernels, and of captured graphs."""
        return self.of("launch") + self.of("graph launch")

    @property
    def bytes_to_host(self):
        return sum(int(event.split()[-1]) for event in self.of("copy") if "D2H" in event)


@contextmanager
def tracing():
    """For the process that is on the stand-in, as is what follows."""
    _library().standin_start_log()
    trace = Trace()
    try:
        yield trace
    finally:
        trace.events = _library().standin_stop_log().decode().splitlines()


def device_bytes():
    return _library().standin_live_bytes()


@functools.cache
def _library():
    library = ctypes.CDLL(LIBRARY)
    library.standin_stop_log.restype = ctypes.c_char_p
    library.standin_live_bytes.restype = ctypes.c_size_t
    return library
