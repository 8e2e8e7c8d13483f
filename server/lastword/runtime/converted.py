"""Weights that a back end wants in another form than is stored. They are converted as they are copied."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.runtime.stored_graph import read_rows

_BYTES_AT_ONCE = 1 << 22
_numbers = itertools.count()


class Converted(ir.ExternalTensor):
    """`convert` takes some rows of each source, and gives as many. Zeros fill any rows beyond theirs."""

    def __init__(
        self,
        sources: Sequence[ir.TensorProtocol],
        convert: Callable[..., NDArray[Any]],
        dtype: ir.DataType,
        shape: Sequence[int],
        rows: int | None = None,
    ) -> None:
        """`rows` is how many the sources have, if not as many as `shape`."""
        name = f"converted-{next(_numbers)}"
        super().__init__(name, 0, None, dtype, shape=ir.Shape(shape), name=name)
        self._sources, self._convert = sources, convert
        self._rows = rows or shape[0]

    def pieces(self) -> Iterator[NDArray[np.uint8]]:
        row_bytes = self.nbytes // self.shape.numpy()[0]
        count = max(1, _BYTES_AT_ONCE // row_bytes)
        for first in range(0, self._rows, count):
            rows = self._convert(*(read_rows(source, self._rows, first, count) for source in self._sources))
            yield np.ascontiguousarray(rows, self.dtype.numpy()).ravel().view(np.uint8)
        yield np.zeros(self.nbytes - self._rows * row_bytes, np.uint8)
