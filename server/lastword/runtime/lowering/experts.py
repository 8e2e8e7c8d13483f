"""Moves layers of experts, with their routers, to our operator."""

import onnx_ir as ir

from lastword.runtime.lowering.weights import PackedMatrix


def pack_expert_tokens(graph: ir.Graph) -> set[ir.Node]:
    """Runs before the check of accepted operators, for the CPU and CUDA. Returns the nodes it vouches for."""
    return set()


def lower_experts(graph: ir.Graph) -> list[PackedMatrix]:
    """Runs before the linear layers are replaced. Returns the matrices that the graph now takes as inputs."""
    return []
