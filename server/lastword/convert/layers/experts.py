"""A mixture of experts: a router picks a few gated MLPs for each token, and their results are averaged.

A router stays float32 at every precision, since a small error in it may pick another expert.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT, Floats
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.expert_functions import gelu_function, router_function
from lastword.convert.layers.expert_weights import (
    PROJECTIONS,
    Expert,
    ExpertBiases,
    ExpertShape,
    read_expert,
    read_stack,
    write_experts,
)
from lastword.modelfiles.settings import Settings

Gate = Mapping[str, Any]
"""As attributes of MoE."""

SWIGLU: Gate = {"activation_type": "swiglu"}
GEGLU: Gate = {"activation_type": "geglu"}


def clamped_swiglu(limit: float, alpha: float) -> Gate:
    """g * sigmoid(alpha * g) * (u + 1), where g is at most `limit`, and u no further than that from zero."""
    return {**SWIGLU, "swiglu_limit": limit, "activation_alpha": alpha, "activation_beta": 1.0}


@dataclass(frozen=True)
class Mixture:
    count: int
    chosen: int
    mlp_width: int


def read_mixture(
    settings: Settings,
    count: str = "num_experts",
    chosen: str = "num_experts_per_tok",
    mlp_width: str = "moe_intermediate_size",
) -> Mixture:
    """The other arguments are the settings' names."""
    mixture = Mixture(settings.count(count), settings.count(chosen), settings.count(mlp_width))
    if mixture.chosen > mixture.count:
        raise settings.error(chosen, f"must be no more than {count}, which is {mixture.count}")
    return mixture


@dataclass(frozen=True)
class Route:
    """What a router gives; expert_functions.py says how the two are used."""

    scores: ir.Value
    totals: ir.Value


class Experts:
    def __init__(self, builder: Builder, width: int, mixture: Mixture, gate: Gate = SWIGLU) -> None:
        self._builder, self._graph, self._checkpoint = builder, builder.graph, builder.checkpoint
        self._shape = ExpertShape(mixture.count, width, mixture.mlp_width)
        self._chosen, self._gate = mixture.chosen, gate

    def read_router(self, name: str) -> Floats:
        return self._checkpoint.read(f"{name}.weight", self._shape.count, self._shape.width)

    def softmax_route(
        self, name: str, x: ir.Value, weights: Floats, *, bias: Floats | None = None, normalized: bool = True
    ) -> Route:
        """`normalized` makes the chosen experts' shares add up to 1."""
        return self._route(router_function(is_sigmoid=False), name, x, weights, bias, normalized)

    def sigmoid_route(
        self,
        name: str,
        x: ir.Value,
        weights: Floats,
        *,
        choice_bias: Floats | None = None,
        normalized: bool = True,
    ) -> Route:
        """The bias sways which experts are chosen, but not their shares."""
        return self._route(router_function(is_sigmoid=True), name, x, weights, choice_bias, normalized)

    def read(self, name: str, parts: tuple[str, str, str] = PROJECTIONS) -> Iterator[Expert]:
        """From two stacks, or else from each expert's gate, up and down, whose names are `parts`."""
        gate_up, down = f"{name}.gate_up_proj", f"{name}.down_proj"
        if gate_up in self._checkpoint:
            # Qwen3-VL was published with a column for each output. The two are never both square.
            shapes = self._checkpoint.shape(gate_up)[1:], self._checkpoint.shape(down)[1:]
            width, mlp_width = self._shape.width, self._shape.mlp_width
            is_transposed = shapes == ((width, 2 * mlp_width), (mlp_width, width))
            return self.read_stacks(gate_up, down, is_transposed=is_transposed)
        names = (f"{name}.{index}" for index in range(self._shape.count))
        return (read_expert(self._checkpoint, each, self._shape, parts) for each in names)

    def read_stacks(
        self, gate_up: str, down: str, *, is_transposed: bool = False, is_interleaved: bool = False
    ) -> Iterator[Expert]:
        """Unless they are interleaved, an expert's gate comes before its up."""
        count, width, mlp_width = self._shape.count, self._shape.width, self._shape.mlp_width
        pairs = read_stack(
            self._checkpoint, gate_up, count, 2 * mlp_width, width, is_transposed=is_transposed
        )
        downs = read_stack(self._checkpoint, down, count, width, mlp_width, is_transposed=is_transposed)
        for both, its_down in zip(pairs, downs, strict=True):
            gate, up = (both[::2], both[1::2]) if is_interleaved else np.split(both, 2)
            yield Expert(gate, up, its_down)

    def mix(
        self,
        name: str,
        x: ir.Value,
        route: Route,
        experts: Iterable[Expert],
        *,
        scales: float | Floats = 1.0,
        biases: ExpertBiases | None = None,
        is_mxfp4: bool = False,
    ) -> ir.Value:
        """`scales` multiply each expert's `down`, and so its result at no cost.

        Experts that came as MXFP4 keep their values at int8 and int4 alike. They cannot be scaled.
        """
        factors = np.broadcast_to(np.asarray(scales, np.float32), self._shape.count)
        scaled = (replace(each, down=each.down * by) for each, by in zip(experts, factors, strict=True))
        stored = write_experts(self._builder, name, self._shape, scaled, biases, is_mxfp4=is_mxfp4)
        operator = f"{MICROSOFT}.{stored.operator}"
        if self._gate == GEGLU:
            assert biases is None
            operator = self._defined(gelu_function(stored.attributes.get("expert_weight_bits")))
        node = self._graph.node(
            name,
            operator,
            *(x, route.scores, *stored.inputs),
            k=self._chosen,
            normalize_routing_weights=1,
            swiglu_fusion=1,
            **self._gate,
            **stored.attributes,
        )
        node.metadata_props.update(stored.metadata)
        return self._graph.op(f"{name}/weighted", "Mul", *node.outputs, route.totals)

    def _route(
        self,
        kind: ir.Function,
        name: str,
        x: ir.Value,
        weights: Floats,
        bias: Floats | None,
        normalized: bool,
    ) -> Route:
        graph = self._graph
        bias = np.zeros(len(weights), np.float32) if bias is None else bias
        inputs = x, graph.weight(f"{name}.weight", weights), graph.weight(f"{name}.bias", bias)
        router = graph.node(
            name, self._defined(kind), *inputs, output_count=2, k=self._chosen, normalized=int(normalized)
        )
        return Route(*router.outputs)

    def _defined(self, function: ir.Function) -> str:
        self._graph.define(function)
        return f"{function.domain}.{function.name}"


def shared_expert(
    builder: Builder, name: str, gate_name: str, x: ir.Value, width: int, mlp_width: int
) -> ir.Value:
    """sigmoid(gate(x)) * MLP(x), which is a mixture of one expert."""
    experts = Experts(builder, width, Mixture(count=1, chosen=1, mlp_width=mlp_width))
    route = experts.sigmoid_route(gate_name, x, experts.read_router(gate_name), normalized=False)
    only = read_expert(builder.checkpoint, name, ExpertShape(1, width, mlp_width))
    return experts.mix(name, x, route, [only])
