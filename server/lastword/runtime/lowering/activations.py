"""Moves the activations that no linear layer has taken in to our operator."""

import onnx_ir as ir


def replace_activations(graph: ir.Graph) -> None:
    """Runs after the linear layers are replaced and fused, in decoders."""
