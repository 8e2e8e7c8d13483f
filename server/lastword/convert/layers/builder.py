"""What every layer is given."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import onnx_ir as ir

from lastword.convert.graph_writer import GraphWriter
from lastword.convert.quantize import Floats, Quantized
from lastword.convert.sources.checkpoint import Checkpoint


class Calibration(Protocol):
    """Rounds the rotated matrices of a model's layers, each of which it knows by name."""

    def bits(self, name: str) -> int: ...

    def quantize(self, name: str, weights: Floats) -> Quantized:
        """Some of the matrix's rows, in the form that `to_rotated` gives."""

    def smoothed(self, graph: GraphWriter, name: str, x: ir.Value) -> ir.Value:
        """What those weights take in place of x, before it is rotated."""


@dataclass(frozen=True)
class Builder:
    graph: GraphWriter
    checkpoint: Checkpoint
    precision: str
    layers: Iterable[int]
    """Counts through the model's layers once, and shows progress as it does."""
    feeds_routers: bool = False
    """In a mixture of experts a small error may pick another expert, so layers' 8 bits are rounded finely."""
    calibration: Calibration | None = None

    @property
    def exact(self) -> "Builder":
        """Keeps matrices in float32 at every precision: for small ones, such as routers, that decide much."""
        return replace(self, precision="fp32")

    def copy_weight(self, name: str, *shape: int) -> ir.Value:
        """From the checkpoint to the graph, in float32 at every precision."""
        return self.graph.weight(name, self.checkpoint.read(name, *shape))
