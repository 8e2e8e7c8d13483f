"""What every layer is given."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import onnx_ir as ir

from lastword.convert.graph_writer import GraphWriter
from lastword.convert.sources.checkpoint import Checkpoint


@dataclass(frozen=True)
class Builder:
    graph: GraphWriter
    checkpoint: Checkpoint
    precision: str
    layers: Iterable[int]
    """Counts through the model's layers once, and shows progress as it does."""
    feeds_routers: bool = False
    """In a mixture of experts a small error may pick another expert, so layers' 8 bits are rounded finely."""

    @property
    def exact(self) -> "Builder":
        """Keeps matrices in float32 at every precision: for small ones, such as routers, that decide much."""
        return replace(self, precision="fp32")

    def copy_weight(self, name: str, *shape: int) -> ir.Value:
        """From the checkpoint to the graph, in float32 at every precision."""
        return self.graph.weight(name, self.checkpoint.read(name, *shape))
