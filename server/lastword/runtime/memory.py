"""Takes memory from the system as late as possible, and gives it back early."""

import gc
import math
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lastword.system import malloc
from lastword.system.cgroups import memory_limits


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that the machine has, or that a cgroup allows us."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *memory_limits(root)])


def allocate(shape: tuple[int, ...], dtype: DTypeLike, *, huge_pages: bool) -> NDArray[Any]:
    """An array that costs nothing until touched, and is returned when dropped.

    Huge pages speed up reading all of it, but make a touch anywhere cost 2 MiB.
    """
    count = math.prod(shape)
    memory = mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize), flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only some Linux kernels take this advice
        memory.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, dtype, count).reshape(shape)


def return_freed_memory() -> None:
    """Graphs are full of cycles."""
    gc.collect()
    malloc.trim()
