"""Moves part of a norm's large gains out of a matrix's inputs and into its weights, before both are rounded.

A large input multiplies its weights' rounding errors, and coarsens its whole group. The gains tell which
inputs will be large, so no text need be run.
"""

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import Floats, GraphWriter

_FACTORS, _SMOOTHED = "smoothing_factors", "smoothed"
_MOST_GAIN = 1e4  # times the median, which may be 0


def note_gain(normed: ir.Value, gain: Floats) -> ir.Value:
    sizes = np.abs(gain)
    usual = max(float(np.median(sizes)), float(sizes.max()) / _MOST_GAIN)
    if sizes.max() > usual:
        normed.meta[_FACTORS] = np.sqrt(np.maximum(sizes / np.float32(usual), 1))
    return normed


def smoothing_factors(x: ir.Value) -> Floats | None:
    """What to multiply the weights by, if they are to take `smoothed(x)`."""
    return x.meta.get(_FACTORS)


def smoothed(graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
    """Matrices with the same input share one node."""
    if _SMOOTHED not in x.meta:
        inverse = graph.weight(f"{name}.smoothing", 1 / x.meta[_FACTORS])
        x.meta[_SMOOTHED] = graph.op(f"{name}/smoothed", "Mul", x, inverse)
    value: ir.Value = x.meta[_SMOOTHED]
    return value
