"""Cuts a vision tower that `pull` built into stages, each of which can run on a few of an image's patches.

A stage starts with an attention, which reads all the keys and values that the stage before it made. The rest
of it treats each row alone. Each stage gets inputs and outputs of its own, but all stay in one graph, so that
they share a session and its threads. A run gives no rows to any stage but one.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from lastword.core.errors import ModelError
from lastword.runtime.lowering.accepted import is_fixed
from lastword.runtime.lowering.edits import add_input, insert_before, nodes_of, producer_of, replace

IMAGE_INPUTS = ("patches", "places", "coordinates")
_ATTENTION = "PatchAttention"


@dataclass(frozen=True)
class StageInput:
    name: str
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    source: str
    """An input of the stored graph, or an output of an earlier stage."""
    is_whole: bool
    """Whether it takes every patch's row, and not only those that are being computed."""


@dataclass
class Stage:
    index: int
    inputs: list[StageInput] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def unbatch_attention(graph: ir.Graph) -> None:
    for node in nodes_of(graph, "MultiHeadAttention"):
        batches = [batch for value in node.inputs if (batch := producer_of(value, "Unsqueeze"))]
        users = node.outputs[0].consumers()
        if len(batches) != len(node.inputs) or [user.op_type for user in users] != ["Squeeze"]:
            raise ModelError(f"the vision tower's {node.name!r} is not as `pull` writes it")
        qkv, attributes = [batch.inputs[0] for batch in batches], {"num_heads": node.attributes["num_heads"]}
        replace(users[0], insert_before(node, _ATTENTION, qkv, attributes))
        graph.remove([node, *batches], safe=True)


def cut_into_stages(graph: ir.Graph) -> list[Stage]:
    stages, stage_of = [Stage(0)], {}
    image = [value for value in graph.inputs if value.name in IMAGE_INPUTS]
    made_in: dict[ir.Value, Stage | None] = dict.fromkeys(image)
    for node in graph:
        if node.op_type == _ATTENTION:
            stages.append(Stage(len(stages)))
        stage_of[node] = stage = stages[-1]
        made_in |= {value: stage for value in node.outputs if not is_fixed(value)}

    for node, stage in stage_of.items():
        for port, value in enumerate(node.inputs):
            if value and made_in.get(value, stage) is not stage:
                is_whole = node.op_type == _ATTENTION and port > 0
                node.replace_input_with(port, _input_for(graph, stage, value, is_whole))
                if made_in[value] and not value.is_graph_output():
                    graph.outputs.append(value)
    for value, maker in made_in.items():
        value.shape = None  # or ONNX Runtime would take all stages to have as many rows
        if maker is None:
            graph.inputs.remove(value)
        elif value.is_graph_output():
            maker.outputs.append(str(value.name))
    return stages


def _input_for(graph: ir.Graph, stage: Stage, source: ir.Value, is_whole: bool) -> ir.Value:
    if source.shape is None or source.dtype is None:
        raise ModelError(f"the vision tower does not declare the shape of {source.name!r}")
    name = f"stage_{stage.index}/{'all' if is_whole else 'rows'}/{source.name}"
    row_shape = ir.Shape(source.shape[1:]).numpy()
    wanted = StageInput(name, source.dtype.numpy(), row_shape, str(source.name), is_whole)
    if wanted not in stage.inputs:
        stage.inputs.append(wanted)
    return add_input(graph, name, source.dtype, [f"{name}/count", *row_shape])
