"""The tensors of a safetensors file, which are read a few rows at a time."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from lastword.core.errors import ModelError, first_line
from lastword.system.files import check_not_lfs_pointer

_FLOAT_TYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class Tensor(Protocol):
    """Weights, in whatever form they are stored."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def rows(self, first: int, end: int) -> NDArray[np.float32]:
        """A range of the first axis, in a new array."""


@dataclass(frozen=True)
class Stored:
    """The library reads a whole tensor to give a slice of it, so we read the bytes ourselves."""

    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def rows(self, first: int, end: int) -> NDArray[np.float32]:
        if self.dtype not in _FLOAT_TYPES:
            raise ModelError(f"{self.name} is {self.dtype}: pull the unquantised checkpoint")
        return self.raw(first, end, _FLOAT_TYPES[self.dtype]).astype(np.float32, copy=False)

    def raw(self, first: int, end: int, dtype: type[Any]) -> NDArray[Any]:
        """A file that is mapped would kill the process if someone cut it short meanwhile."""
        rows = np.empty((end - first, *self.shape[1:]), dtype)
        with self.path.open("rb") as file:
            file.seek(self.offset + first * math.prod(self.shape[1:]) * rows.itemsize)
            if file.readinto(rows.view(np.uint8).data) < rows.nbytes:
                raise ModelError(f"{self.path} was cut short while it was read: fetch it again")
        return rows


def read_tensors(path: Path) -> dict[str, Stored]:
    """Reads only the header, once the library has checked that against the file."""
    check_not_lfs_pointer(path)
    try:
        with safe_open(path, framework="numpy", backend="pread") as checked:
            names = set(checked.keys())
    except SafetensorError as error:
        raise ModelError(f"{path} is cut short or damaged ({first_line(error)}): fetch it again") from error
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.tell()
    return {
        name: Stored(path, name, entry["dtype"], tuple(entry["shape"]), data + entry["data_offsets"][0])
        for name, entry in header.items()
        if name in names
    }
