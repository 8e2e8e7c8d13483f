"""Moves recurrent layers to our operators, which keep their state in pools of slots."""

import onnx_ir as ir


def page_states(graph: ir.Graph) -> set[ir.Node]:
    """Runs after attention is paged, for the CPU alone. Returns the nodes that are fit for packed tokens."""
    return set()
