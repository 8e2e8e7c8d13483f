"""How each of the two builds rounds its matrices."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lastword.convert.calibration.feedback import Doubles, Feedback, round_with_feedback
from lastword.convert.calibration.samples import Samples
from lastword.convert.graph_writer import GraphWriter
from lastword.convert.quantize import Floats, Quantized, from_signed_levels, to_rotated
from lastword.kernels.rotation import GROUP, rotate

_WIDEST_SPAN = 4096  # errors are fed only within a span of inputs, whose square bounds memory and time
_DAMPING = 0.1  # of the mean square, for the directions that only other texts have
_LOUDEST = 127
_ROWS_AT_ONCE = 2**24 // (_LOUDEST + 1) ** 2  # so that their sums of products are exact in float32


@dataclass(frozen=True)
class Input:
    """A value of the first build. The matrices that take it are smoothed alike, and so can share its work."""

    name: str
    matrices: list[str]
    weight_squares: Doubles
    """[width], summed over all their outputs."""

    @property
    def width(self) -> int:
        return len(self.weight_squares)


class Survey:
    """Rounds plainly, and notes which matrices there are."""

    def __init__(self, bits: Callable[[str], int]) -> None:
        self._bits = bits
        self._matrices: dict[ir.Value, list[str]] = defaultdict(list)
        self._squares: dict[str, Doubles] = {}

    def bits(self, name: str) -> int:
        return self._bits(name)

    def quantize(self, name: str, weights: Floats) -> Quantized:
        self._squares[name] = self._squares.get(name, 0) + np.square(weights, dtype=np.float64).sum(axis=0)
        return to_rotated(weights, self.bits(name))

    def smoothed(self, graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
        self._matrices[x].append(name)
        return x

    def inputs(self) -> list[Input]:
        return [
            Input(str(x.name), names, np.sum([self._squares[name] for name in names], axis=0))
            for x, names in self._matrices.items()
        ]


class Calibrated:
    def __init__(self, bits: Callable[[str], int], inputs: Sequence[Input], samples: Samples) -> None:
        self._bits, self._samples = bits, samples
        self._index = {name: index for index, each in enumerate(inputs) for name in each.matrices}
        self._gains = [_gain(samples.squares(at), each.weight_squares) for at, each in enumerate(inputs)]
        self._smoothed: dict[int, ir.Value] = {}
        self._latest: dict[int, list[Feedback]] = {}

    def bits(self, name: str) -> int:
        return self._bits(name)

    def quantize(self, name: str, weights: Floats) -> Quantized:
        bits = self.bits(name)
        if not weights.any():  # as when a matrix is reserved
            return to_rotated(weights, bits)
        index = self._index[name]
        weights = rotate(weights / self._gains[index])
        spans = zip(_spans(weights.shape[1]), self._feedback(index), strict=True)
        parts = [round_with_feedback(weights[:, span], feedback, bits) for span, feedback in spans]
        levels, scales = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        return from_signed_levels(levels, scales, bits)

    def smoothed(self, graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
        if (index := self._index[name]) not in self._smoothed:
            gain = graph.weight(f"{name}.smoothing", self._gains[index])
            self._smoothed[index] = graph.op(f"{name}/smoothed", "Mul", x, gain)
        return self._smoothed[index]

    def _feedback(self, index: int) -> list[Feedback]:
        """Matrices with one input come one after another, so only the latest is kept."""
        if index not in self._latest:
            self._latest.clear()
            gain = self._gains[index]
            self._latest[index] = [
                Feedback.of(_moment(self._samples.read(index, _ROWS_AT_ONCE), span, gain))
                for span in _spans(len(gain))
            ]
        return self._latest[index]


def _gain(input_squares: Floats, weight_squares: Doubles) -> Floats:
    """Inputs are multiplied by it and weights divided, which makes each input as large as its weights.

    A group's error is the product of its inputs' size and its weights', and is least where they are alike.
    """

    def shares(squares: Doubles) -> Doubles:
        """With a floor, since an input that was idle in these texts need not be in others."""
        floored: Doubles = squares / max(float(squares.mean()), 1e-300) + 1e-4
        return floored + float(np.median(floored)) / 8

    ratios = shares(weight_squares) / shares(input_squares.astype(np.float64))
    return np.sqrt(np.sqrt(ratios)).astype(np.float32)


def _spans(width: int) -> list[slice]:
    size = GROUP * math.ceil(width // GROUP / math.ceil(width / _WIDEST_SPAN))
    return [slice(first, first + size) for first in range(0, width, size)]


def _moment(samples: Iterable[Floats], span: slice, gain: Floats) -> Doubles:
    """The second moment of a span, smoothed and rotated, at some scale. feedback.py says why it is exact."""
    rotation = rotate(np.eye(GROUP, dtype=np.float32))
    gain = gain * (2**20 / gain.max())  # for rows of length 1, whose rotation is then exact
    moment = np.zeros((len(gain[span]),) * 2)
    for rows in samples:
        rows *= gain
        rows = (np.rint(rows, out=rows).reshape(-1, GROUP) @ rotation).reshape(rows.shape)
        largest = np.maximum(rows.max(axis=1), -rows.min(axis=1)).clip(min=1)
        levels = np.rint(rows[:, span] * (_LOUDEST / largest)[:, None])
        moment += levels.T @ levels
    moment[np.diag_indices_from(moment)] += _DAMPING * np.trace(moment) / len(moment) + 1
    return moment
