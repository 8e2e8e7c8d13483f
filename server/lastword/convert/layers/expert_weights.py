"""Experts' weights, from the ways in which checkpoints hold them to the way that MoE and QMoE take them.

A layer of them can be many gigabytes, so they go through one expert at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import Floats
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.linear import FLOAT_TYPES, QuantizedWeights, to_floats
from lastword.convert.quantize import Quantized, to_4_bits, to_8_bits
from lastword.convert.sources.checkpoint import Checkpoint
from lastword.core.errors import ModelError
from lastword.kernels.packing import FP4_MARK

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_LEAST_GROUP = 16  # of QMoE's, and also a panel of our operator's
_MXFP4_GROUP = 32
_QUANTIZERS = {"int8": (to_8_bits, 64), "int4": (to_4_bits, 32)}


@dataclass(frozen=True)
class Expert:
    gate: Floats
    """[mlp_width, width], as is `up`."""
    up: Floats
    down: Floats
    """[width, mlp_width]"""


@dataclass(frozen=True)
class ExpertShape:
    count: int
    width: int
    mlp_width: int


@dataclass(frozen=True)
class ExpertBiases:
    gate: Floats
    """[count, mlp_width], as is `up`."""
    up: Floats
    down: Floats
    """[count, width]"""


@dataclass(frozen=True)
class StoredExperts:
    operator: str
    inputs: list[ir.Value | None]
    """Those that follow x and the scores."""
    attributes: dict[str, int]
    metadata: dict[str, str]


def read_expert(
    checkpoint: Checkpoint, name: str, shape: ExpertShape, parts: tuple[str, str, str] = PROJECTIONS
) -> Expert:
    gate, up, down = (f"{name}.{part}.weight" for part in parts)
    inward = shape.mlp_width, shape.width
    return Expert(
        checkpoint.read(gate, *inward), checkpoint.read(up, *inward), checkpoint.read(down, *inward[::-1])
    )


def read_stack(
    checkpoint: Checkpoint, name: str, count: int, outputs: int, inputs: int, *, is_transposed: bool = False
) -> Iterator[Floats]:
    """Each expert's [outputs, inputs], from one tensor that holds them all."""
    stored = (inputs, outputs) if is_transposed else (outputs, inputs)
    pieces = checkpoint.pieces(name, count, *stored, rows=1)
    return (matrix.T if is_transposed else matrix for [matrix] in pieces)


def write_experts(
    builder: Builder,
    name: str,
    shape: ExpertShape,
    experts: Iterable[Expert],
    biases: ExpertBiases | None,
    *,
    is_mxfp4: bool,
) -> StoredExperts:
    """Each hidden layer is padded to whole groups with zeros, which no gate lets through."""
    quantize, group_size = _quantizer(builder.precision, name, shape.width, is_mxfp4)
    padding = -shape.mlp_width % group_size
    padded = shape.mlp_width + padding

    def stack(role: str, *matrix: int) -> _FloatStack | _QuantizedStack:
        if quantize:
            return _QuantizedStack(builder, f"{name}.{role}", (shape.count, *matrix), quantize)
        return _FloatStack(builder, f"{name}.{role}", (shape.count, *matrix))

    gate_up, down = stack("gate_up", 2 * padded, shape.width), stack("down", shape.width, padded)
    for expert in experts:
        gate_up.write(_interleaved(expert.gate, expert.up, padding))
        down.write(np.pad(expert.down, ((0, 0), (0, padding))))

    gate_up_bias = down_bias = None
    if biases:
        gate_up_bias = builder.graph.weight(
            f"{name}.gate_up.bias", _interleaved(biases.gate.T, biases.up.T, padding).T
        )
        down_bias = builder.graph.weight(f"{name}.down.bias", biases.down)
    inputs = [*gate_up.values, gate_up_bias, *down.values, down_bias]
    if isinstance(gate_up, _FloatStack) or isinstance(down, _FloatStack):
        return StoredExperts("MoE", inputs, {}, {})
    inputs += [None, None, None, gate_up.zero_points, down.zero_points]  # there is no third matrix
    attributes = {"expert_weight_bits": down.bits, "block_size": group_size, "weights_prepacked": 0}
    return StoredExperts("QMoE", inputs, attributes, {FP4_MARK: "1"} if is_mxfp4 else {})


def _quantizer(
    precision: str, name: str, width: int, is_mxfp4: bool
) -> tuple[Callable[[Floats], Quantized] | None, int]:
    """QMoE's groups must divide a row. The usual size divides every real model's."""
    if precision not in _QUANTIZERS:
        return None, _LEAST_GROUP
    if is_mxfp4:
        return _keep_mxfp4, _MXFP4_GROUP
    if width % _LEAST_GROUP:
        raise ModelError(f"{name} cannot be quantised, as hidden_size is no multiple of 16: choose fp16")
    quantize, usual = _QUANTIZERS[precision]
    group_size = math.gcd(usual, width)
    return partial(quantize, group_size=group_size), group_size


def _keep_mxfp4(weights: Floats) -> Quantized:
    """Loses nothing. With a group's largest at level 8 or 12, each of the others is a whole level."""
    groups = weights.reshape(len(weights), -1, _MXFP4_GROUP)
    _, exponents = np.frexp(np.abs(groups).max(axis=2))
    scales = np.ldexp(np.float32(1), exponents - 4)
    return Quantized(8, _MXFP4_GROUP, (groups / scales[..., None] + 128).astype(np.uint8), scales, None)


def _interleaved(gate: Floats, up: Floats, padding: int) -> Floats:
    """A row of each in turn, which is the only order that the CPU's MoE takes."""
    pairs = np.zeros((len(gate) + padding, 2, gate.shape[1]), np.float32)
    pairs[: len(gate), 0], pairs[: len(gate), 1] = gate, up
    return pairs.reshape(-1, gate.shape[1])


class _FloatStack:
    def __init__(self, builder: Builder, name: str, shape: tuple[int, ...]) -> None:
        graph, self._name, self._precision = builder.graph, name, builder.precision
        self._stream = graph.stream(f"{name}.weight", FLOAT_TYPES[self._precision], shape)
        self.values = [self._stream.value]
        if self._precision != "fp32":
            self.values = [graph.op(f"{name}/widened", "Cast", *self.values, to=ir.DataType.FLOAT)]

    def write(self, rows: Floats) -> None:
        self._stream.write(to_floats(self._name, rows, self._precision))


class _QuantizedStack(QuantizedWeights):
    def __init__(
        self, builder: Builder, name: str, shape: tuple[int, ...], quantize: Callable[[Floats], Quantized]
    ) -> None:
        super().__init__(builder.graph, name, shape, quantize)
        row_bytes = shape[-1] * self.bits // 8
        levels = builder.graph.reshaped(f"{name}.rows", self.levels, (*shape[:-1], row_bytes))
        scales, self.zero_points = (*self.scaling, None)[:2]
        self.values = [levels, scales]
