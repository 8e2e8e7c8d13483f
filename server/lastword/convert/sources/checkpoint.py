"""Reads a safetensors checkpoint, sharded or not, one tensor at a time."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from lastword.convert.sources import Source, required_file
from lastword.core.errors import ModelError, first_line
from lastword.system.files import check_not_lfs_pointer, read_json

_FLOAT_TYPES = ("F64", "F32", "F16", "BF16")
_HEAD = "lm_head.weight"
_ROWS_AT_ONCE = 4096


class Checkpoint:
    def __init__(self, source: Source) -> None:
        # For each tensor: its file, and what that file calls it.
        self._places = {name: (shard, name) for shard in _shards(source) for name in _tensor_names(shard)}
        self._unread = set(self._places)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def rename(self, new_name: Callable[[str], str]) -> None:
        self._places = {new_name(name): place for name, place in self._places.items()}
        self._unread = set(map(new_name, self._unread))

    def skip(self, pattern: str) -> None:
        """The tensors whose names hold this regular expression need not be read."""
        self._unread = {name for name in self._unread if not re.search(pattern, name)}

    def check_all_read(self) -> None:
        """A leftover means that we left out a part of the model."""
        if self._unread:
            raise ModelError(
                f"the checkpoint has {min(self._unread)}, for which its config.json has no place"
            )

    def has_own_head(self) -> bool:
        """Whether lm_head differs from the embedding. Such a head is used even if config.json ties it."""
        if _HEAD not in self:
            return False
        shape = self._shape(_HEAD)
        tables = (name for name in self._places if name != _HEAD and self._shape(name) == shape)
        return not any(self._are_equal(_HEAD, name) for name in tables)

    def _shape(self, name: str) -> list[int]:
        path, stored_name = self._places[name]
        with _open(path) as shard:
            return list(shard.get_slice(stored_name).get_shape())

    def _are_equal(self, one: str, other: str) -> bool:
        def rows(name: str, first: int) -> NDArray[Any]:
            path, stored_name = self._places[name]
            with _open(path) as shard:
                return np.asarray(shard.get_slice(stored_name)[first : min(first + _ROWS_AT_ONCE, count)])

        count = self._shape(one)[0]
        firsts = range(0, count, _ROWS_AT_ONCE)
        return all(np.array_equal(rows(one, first), rows(other, first)) for first in firsts)

    def read(self, name: str, *shape: int) -> NDArray[np.float32]:
        if name not in self:
            raise ModelError(f"the checkpoint has no tensor {name}, which its config.json implies")
        path, stored_name = self._places[name]
        with _open(path) as shard:
            stored = shard.get_slice(stored_name)
            if stored.get_dtype() not in _FLOAT_TYPES:
                raise ModelError(f"{name} is {stored.get_dtype()}: pull the unquantised checkpoint")
            if tuple(stored.get_shape()) != shape:
                raise ModelError(f"{name} is {stored.get_shape()}, but config.json implies {list(shape)}")
            tensor: NDArray[np.float32] = shard.get_tensor(stored_name).astype(np.float32, copy=False)
        if not np.isfinite([tensor.min(), tensor.max()]).all():
            raise ModelError(f"{name} holds NaN or infinity: the checkpoint is damaged")
        self._unread.discard(name)
        return tensor


def checked_shards(source: Source) -> list[Path]:
    """The weight files, each of them known to be whole."""
    shards = _shards(source)
    for shard in shards:
        _tensor_names(shard)
    return shards


def _shards(source: Source) -> list[Path]:
    if whole := source.file("model.safetensors"):
        return [whole]
    if index := source.file("model.safetensors.index.json"):
        file_of = read_json(index).get("weight_map")
        if not isinstance(file_of, dict):
            raise ModelError(f"{index} has no weight_map: copy or fetch it again")
        names = sorted(set(map(str, file_of.values())))
        return [required_file(source, name, "its index lists it; copy or fetch it again") for name in names]
    raise ModelError(
        f"{source} has no model.safetensors or model.safetensors.index.json: "
        "save the weights with transformers' save_pretrained"
    )


def _open(path: Path) -> safe_open:
    """A file that is mapped would kill the process if someone cut it short meanwhile."""
    return safe_open(path, framework="numpy", backend="pread")


def _tensor_names(shard: Path) -> list[str]:
    check_not_lfs_pointer(shard)
    try:
        with _open(shard) as opened:
            return list(opened.keys())
    except SafetensorError as error:
        raise ModelError(f"{shard} is cut short or damaged ({first_line(error)}): fetch it again") from error
