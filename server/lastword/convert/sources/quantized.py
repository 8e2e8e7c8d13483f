"""Weights that were published quantised. Each reads as the plain tensor that it stands for."""

import math
import re
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from lastword.convert.sources.tensors import Stored, Tensor
from lastword.core.errors import ModelError

_BYTES = np.arange(256, dtype=np.uint8)
# What each byte means. Looking that up is several times faster than converting it.
_FP8 = {
    "F8_E4M3": _BYTES.view(ml_dtypes.float8_e4m3fn).astype(np.float32),
    "F8_E5M2": _BYTES.view(ml_dtypes.float8_e5m2).astype(np.float32),
}
_FP4_PAIRS = np.stack([_BYTES & 15, _BYTES >> 4], axis=1).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
_POWERS_OF_TWO = _BYTES.view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
_MXFP4_GROUP = 32

# For kernels that round activations or the KV cache to FP8, which ours do not.
_ACTIVATION_SCALE = re.compile(r"[._](activation|input)_scale$|\.(k|v|kv)_scale$")


def dequantized(stored: dict[str, Stored], block: tuple[int, int] | None) -> dict[str, Tensor]:
    """`block` is the rows and columns that share an FP8 scale, if config.json gives them."""
    tensors: dict[str, Tensor] = dict(stored)
    for name, tensor in stored.items():
        plain = name.removesuffix("_blocks")
        if plain != name and (scales := stored.get(f"{plain}_scales")):
            tensors[plain] = Mxfp4(tensor, scales)
            del tensors[name], tensors[scales.name]
        elif tensor.dtype in _FP8 and (
            scales := stored.get(f"{name}_scale_inv") or stored.get(f"{name}_scale")
        ):
            tensors[name] = _fp8(tensor, scales, block)
            del tensors[scales.name]
    if any(isinstance(tensor, _Fp8) for tensor in tensors.values()):
        return {name: tensor for name, tensor in tensors.items() if not _ACTIVATION_SCALE.search(name)}
    return tensors


@dataclass(frozen=True)
class Mxfp4:
    """Stacked experts [experts, inputs, outputs]: 4-bit floats, and a power of two for each 32 inputs."""

    blocks: Stored
    """[experts, outputs, groups, 16], the first of each pair in the low bits"""
    scales: Stored
    """[experts, outputs, groups]"""

    def __post_init__(self) -> None:
        blocks, scales = self.blocks, self.scales
        is_shaped = len(scales.shape) == 3 and blocks.shape == (*scales.shape, _MXFP4_GROUP // 2)
        if not is_shaped or {blocks.dtype, scales.dtype} != {"U8"}:
            raise ModelError(f"{blocks.name} and its scales are not MXFP4: pull the unquantised checkpoint")

    @property
    def shape(self) -> tuple[int, ...]:
        experts, outputs, groups = self.scales.shape
        return experts, groups * _MXFP4_GROUP, outputs

    def rows(self, first: int, end: int) -> NDArray[np.float32]:
        scales = _POWERS_OF_TWO[self.scales.raw(first, end, np.uint8)]
        values: NDArray[np.float32] = _FP4_PAIRS.take(self.blocks.raw(first, end, np.uint8), axis=0)
        with np.errstate(over="ignore"):  # the reader names a tensor that is not finite
            values *= scales[..., None, None]
        return values.reshape(*scales.shape[:2], -1).swapaxes(1, 2)


@dataclass(frozen=True)
class _Fp8:
    values: Stored
    scales: Stored
    """With as many axes as the values."""
    block: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def rows(self, first: int, end: int) -> NDArray[np.float32]:
        values: NDArray[np.float32] = _FP8[self.values.dtype][self.values.raw(first, end, np.uint8)]
        scales = self.scales.rows(0, self.scales.shape[0])[np.arange(first, end) // self.block[0]]
        for axis, size in enumerate(self.shape[1:], start=1):
            if scales.shape[axis] > 1:
                scales = scales.take(np.arange(size) // self.block[axis], axis=axis)
        values *= scales
        return values


def _fp8(values: Stored, scales: Stored, block: tuple[int, int] | None) -> _Fp8:
    """Along each axis there is one scale, or one for each index, or one for each block."""
    if math.prod(scales.shape) == 1:
        scales = replace(scales, shape=(1,) * len(values.shape))
    given = (*(1,) * (len(values.shape) - 2), *(block or (1, 1)))
    axes = list(zip(values.shape, scales.shape, given, strict=False))
    sizes = tuple(size if count == 1 else 1 if count == size else usual for size, count, usual in axes)
    if len(sizes) != len(values.shape) or scales.shape != tuple(
        -(-whole // max(size, 1)) for whole, size in zip(values.shape, sizes, strict=True)
    ):
        raise ModelError(
            f"{scales.name} is {list(scales.shape)}, which does not fit weights of {list(values.shape)} "
            "and the weight_block_size of config.json"
        )
    return _Fp8(values, scales, sizes)
