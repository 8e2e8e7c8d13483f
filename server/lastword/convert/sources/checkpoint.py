"""Reads a checkpoint, in safetensors or torch's pickle and sharded or not, one tensor at a time."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lastword.convert.sources import Source, required_file
from lastword.convert.sources.lora import Lora
from lastword.convert.sources.pickled import read_pickled_tensors
from lastword.convert.sources.quantized import Mxfp4, dequantized
from lastword.convert.sources.tensors import Stored, Tensor, read_tensors
from lastword.core.errors import ModelError
from lastword.modelfiles.quantization import read_fp8_block
from lastword.modelfiles.settings import Settings
from lastword.system.files import read_json

SAFETENSORS, PICKLED = "model.safetensors", "pytorch_model.bin"
_INDEX = ".index.json"
_HEADS = ("lm_head.weight", "language_model.lm_head.weight")
_ROWS_AT_ONCE = 1024


class Checkpoint:
    def __init__(self, source: Source) -> None:
        stored = {name: tensor for shard in _read_shards(source).values() for name, tensor in shard.items()}
        config = Settings(read_json(path) if (path := source.file("config.json")) else {})
        self._tensors = dequantized(stored, read_fp8_block(config))
        self._unread = set(self._tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def merge(self, adapter: Lora, *, tied_head: bool) -> None:
        self._tensors |= adapter.merged(self._tensors, is_tied=tied_head and not self.has_own_head())

    def rename(self, new_name: Callable[[str], str]) -> None:
        self._tensors = {new_name(name): tensor for name, tensor in self._tensors.items()}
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
        heads = [tensor for name, tensor in self._tensors.items() if name in _HEADS]
        others = [tensor for name, tensor in self._tensors.items() if name not in _HEADS]
        return any(not any(_are_equal(head, other) for other in others) for head in heads)

    def fits_fp16(self) -> bool:
        """Whether no matrix would overflow, and none is so small throughout that it would lose digits."""
        least, most = float(np.finfo(np.float16).smallest_normal), float(np.finfo(np.float16).max)
        matrices = (t for name, t in self._tensors.items() if name.endswith(".weight") and len(t.shape) == 2)
        return not any(0 < peak < least or peak > most for peak in map(_largest_magnitude, matrices))

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self:
            raise ModelError(f"the checkpoint has no tensor {name}, which its config.json implies")
        return self._tensors[name].shape

    def is_mxfp4(self, name: str) -> bool:
        """Whether each 32 of its inputs are 4-bit floats times one power of two."""
        return isinstance(self._tensors.get(name), Mxfp4)

    def read(self, name: str, *shape: int) -> NDArray[np.float32]:
        [whole] = self.pieces(name, *shape, rows=shape[0])
        return whole

    def pieces(self, name: str, *shape: int, rows: int) -> Iterator[NDArray[np.float32]]:
        """So many indices of the first axis at a time. The last piece may have fewer."""
        if (found := self.shape(name)) != shape:
            raise ModelError(f"{name} is {list(found)}, but config.json implies {list(shape)}")
        self._unread.discard(name)
        return (_finite(name, piece) for piece in _pieces(self._tensors[name], rows))


def _pieces(tensor: Tensor, rows: int) -> Iterator[NDArray[np.float32]]:
    count = tensor.shape[0]
    return (tensor.rows(first, min(first + rows, count)) for first in range(0, count, rows))


def _finite(name: str, piece: NDArray[np.float32]) -> NDArray[np.float32]:
    if not np.isfinite([piece.min(), piece.max()]).all():
        raise ModelError(f"{name} holds NaN or infinity: the checkpoint is damaged")
    return piece


def _largest_magnitude(tensor: Tensor) -> float:
    return max((float(np.abs(piece).max(initial=0)) for piece in _pieces(tensor, _ROWS_AT_ONCE)), default=0)


def _are_equal(one: Tensor, other: Tensor) -> bool:
    if one is other or one.shape != other.shape:
        return one is other
    return all(map(np.array_equal, _pieces(one, _ROWS_AT_ONCE), _pieces(other, _ROWS_AT_ONCE)))


def has_checkpoint(source: Source) -> bool:
    return bool(source.names() & {SAFETENSORS, f"{SAFETENSORS}{_INDEX}"})


def has_pickled_checkpoint(source: Source) -> bool:
    """`Checkpoint` reads it where there are no safetensors."""
    return bool(source.names() & {PICKLED, f"{PICKLED}{_INDEX}"})


def checked_shards(source: Source) -> list[Path]:
    """The weight files, each of them known to be whole."""
    return list(_read_shards(source))


def _read_shards(source: Source) -> dict[Path, dict[str, Stored]]:
    for name, read in ((SAFETENSORS, read_tensors), (PICKLED, read_pickled_tensors)):
        if shards := _shards(source, name):
            return {shard: read(shard) for shard in shards}
    raise ModelError(
        f"{source} has no {SAFETENSORS} or {SAFETENSORS}{_INDEX}, and no {PICKLED}: "
        "save the weights with transformers' save_pretrained"
    )


def _shards(source: Source, whole_name: str) -> list[Path]:
    if whole := source.file(whole_name):
        return [whole]
    if not (index := source.file(f"{whole_name}{_INDEX}")):
        return []
    file_of = read_json(index).get("weight_map")
    if not file_of or not isinstance(file_of, dict):
        raise ModelError(f"{index} has no weight_map: copy or fetch it again")
    names = sorted(set(map(str, file_of.values())))
    return [required_file(source, name, "its index lists it; copy or fetch it again") for name in names]
