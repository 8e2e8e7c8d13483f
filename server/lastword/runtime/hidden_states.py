"""Lets a decoder embed: its own session also gives what goes into the head.

The graph gains an output, `hidden_states`, and an input, `head_rows`, that says which tokens go on through
the head. To embed is to send none on. So there is no second session, and no second copy of any weight.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.core.errors import ModelError, first_line
from lastword.engine.generate.decoder import StepCosts
from lastword.runtime.lowering.edits import add_input, insert_before
from lastword.runtime.lowering.weights import rotation_of

Texts = Sequence[Sequence[int]]
States = list[NDArray[np.float32]]

_HEADS = ("Linear", "MatMul", "FusedMatMul", "MatMulNBits")
_AFTER_HEADS = ("Add", "Cast", "Div", "Identity", "Mul", "Tanh")  # a bias, a scale or a soft cap


class WithHiddenStates(Protocol):
    costs: StepCosts

    def hidden_states(self, texts: Texts) -> States: ...

    def hidden_states_in_chunks(self, text: Sequence[int]) -> Iterator[NDArray[np.float32]]: ...


class DecoderEncoder:
    """It may be called from any thread, but not while the decoder runs. The decoder's cache is untouched."""

    def __init__(self, decoder: WithHiddenStates) -> None:
        self._decoder = decoder
        self.chunk_tokens = decoder.costs.step_tokens
        try:
            self.width: int = decoder.hidden_states([[0]])[0].shape[1]
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise ModelError(f"the decoder cannot embed, in a trial run: {first_line(error)}") from error

    def run(self, texts: Texts) -> States:
        """Gives [tokens, width] for each text, which has at least one token and fits the context."""
        return self._decoder.hidden_states(texts) if texts else []

    def run_in_chunks(self, text: Sequence[int]) -> Iterator[NDArray[np.float32]]:
        return self._decoder.hidden_states_in_chunks(text)


def chunk_spans(token_count: int, costs: StepCosts) -> Iterator[tuple[int, int]]:
    """Starts and ends. None takes longer than a step of a prompt, and the last is not left tiny."""
    start = 0
    while left := token_count - start:
        steps = math.ceil(left / math.ceil(costs.step_tokens / costs.of_token(start)))
        yield start, (start := start + math.ceil(left / steps))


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
