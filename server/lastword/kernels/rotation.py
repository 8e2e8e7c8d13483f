"""The rotation that lets activations be rounded to 8 bits; isa/rotated/rotated.h says why."""

import numpy as np
from numpy.typing import NDArray

GROUP = 64
"""Inputs that are rotated together, and that share a scale."""

_SIGNS = np.array([[(-1) ** (i & i >> 3).bit_count()] for i in range(GROUP)], np.float32)


def rotate(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each GROUP along the last axis. To rotate again is to turn back.

    By butterflies, which unlike BLAS give the same bits on every machine.
    """
    columns = np.multiply(values.reshape(-1, GROUP).T, _SIGNS, order="C")
    spare = np.empty_like(columns)
    for distance in (1, 2, 4, 8, 16, 32):
        pairs, results = (array.reshape(GROUP // distance // 2, 2, -1) for array in (columns, spare))
        np.add(pairs[:, 0], pairs[:, 1], out=results[:, 0])
        np.subtract(pairs[:, 0], pairs[:, 1], out=results[:, 1])
        columns, spare = spare, columns
    columns *= _SIGNS / 8
    rotated: NDArray[np.float32] = columns.T.reshape(values.shape)
    return rotated
