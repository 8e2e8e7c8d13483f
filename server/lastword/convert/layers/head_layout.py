"""Where each dimension of a head is stored. Q, K, V and the output agree on it, so it changes no result."""

import numpy as np

from lastword.convert.graph_writer import Floats
from lastword.convert.layers.rope import Rope

_ZERO = -1


class HeadLayout:
    """A stored head is two halves that rotate as pairs, and then a rest that does not rotate.

    Stock attention takes heads, and rotated parts of them, only in multiples of 16, and real models have
    heads of 100 and 120. So each of the three is padded with zeros.
    """

    def __init__(self, head_size: int, rope: Rope) -> None:
        low = np.arange(rope.size // 2)
        high = low + (rope.span or rope.size) // 2
        rest = np.setdiff1d(np.arange(head_size), [*low, *high])
        self._head_size = head_size
        self._order = np.concatenate([_padded(low, 8), _padded(high, 8), _padded(rest, 16)])
        self.stored_size = len(self._order)
        self.stored_pairs = len(_padded(low, 8))

    def heads(self, array: Floats, axis: int) -> Floats:
        """Lays out an axis that runs through whole heads."""
        if np.array_equal(self._order, range(self._head_size)):
            return array
        places = np.add.outer(np.arange(0, array.shape[axis], self._head_size), self._order)
        stored: Floats = array.take(places.ravel(), axis)
        stored.swapaxes(0, axis)[np.tile(self._order == _ZERO, len(places))] = 0
        return stored

    def tables(self, cos: Floats, sin: Floats) -> tuple[Floats, Floats]:
        """The zeros turn by no angle."""
        widths = ((0, 0), (0, self.stored_pairs - cos.shape[1]))
        return np.pad(cos, widths, constant_values=1), np.pad(sin, widths)


def _padded(places: np.ndarray, multiple: int) -> np.ndarray:
    return np.pad(places, (0, -len(places) % multiple), constant_values=_ZERO)
