"""Lets a decoder embed: its own session also gives what goes into the head.

The graph gains an output, `hidden_states`, and an input, `head_rows`, that says which tokens go on through
the head. To embed is to send none on. So there is no second session, and no second copy of any weight.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.core.errors import ModelError, first_line
from lastword.runtime.lowering.edits import add_input, insert_before
from lastword.runtime.lowering.weights import rotation_of

Texts = Sequence[Sequence[int]]
States = list[NDArray[np.float32]]

_HEADS = ("Linear", "MatMul", "MatMulNBits")
_AFTER_HEADS = ("Add", "Cast", "Div", "Identity", "Mul", "Tanh")  # a bias, a scale or a soft cap


class DecoderEncoder:
    """It may be called from any thread, but not while the decoder runs. The decoder's cache is untouched."""

    def __init__(self, hidden_states: Callable[[Texts], States]) -> None:
        self._hidden_states = hidden_states
        try:
            self.width: int = hidden_states([[0]])[0].shape[1]
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise ModelError(f"the decoder cannot embed, in a trial run: {first_line(error)}") from error

    def run(self, texts: Texts) -> States:
        """Gives [tokens, width] for each text, which has at least one token and fits the context."""
        return self._hidden_states(texts) if texts else []


def expose_hidden_states(graph: ir.Graph) -> None:
    head = _find_head(graph)
    hidden, rows = head.inputs[0], add_input(graph, "head_rows", ir.DataType.INT64, ["head_row_count"])
    [output] = insert_before(head, "Cast", [hidden], {"to": ir.DataType.FLOAT}, domain="").outputs
    for node in graph:
        for value in node.outputs:
            value.shape = None  # those after the head would claim a row for every token
            if value.name == "hidden_states":
                value.name = "stored_hidden_states"
    output.name, output.dtype = "hidden_states", ir.DataType.FLOAT
    graph.outputs.append(output)

    [chosen] = insert_before(head, "Gather", [hidden, rows], {"axis": -2}, domain="").outputs
    head.replace_input_with(0, chosen)


def _find_head(graph: ir.Graph) -> ir.Node:
    node = next(value for value in graph.outputs if value.name == "logits").producer()
    while node is not None and node.op_type in _AFTER_HEADS:
        steps = [step for step in node.predecessors() if step.op_type != "Constant"]
        node = steps[0] if len(steps) == 1 else None
    if node is None or node.op_type not in _HEADS:
        raise ModelError(
            "the decoder cannot embed, since its logits do not come from a matmul: unset pooling"
        )
    rotation = rotation_of(node.inputs[0])
    return rotation or node
