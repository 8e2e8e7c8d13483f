"""Collects an ONNX graph whose weights go to disk as they are added, so that none stays in memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.modelfiles.layout import GRAPH_FILE

DATA_FILE = f"{GRAPH_FILE}.data"
MICROSOFT = "com.microsoft"
_ALIGNMENT = 4096  # lets ONNX Runtime map a tensor in place of copying it

Floats = NDArray[np.float32]
Shape = Sequence[int | str]


class GraphWriter:
    def __init__(self, data_file: BinaryIO) -> None:
        self._data_file = data_file
        self._graph = ir.Graph([], [], nodes=[], name="model", opset_imports={"": 21, MICROSOFT: 1})

    def input(self, name: str, dtype: ir.DataType, shape: Shape) -> ir.Value:
        self._graph.inputs.append(ir.val(name, dtype, shape))
        return self._graph.inputs[-1]

    def output(self, value: ir.Value, name: str, shape: Shape) -> None:
        value.name, value.dtype, value.shape = name, ir.DataType.FLOAT, ir.Shape(shape)
        self._graph.outputs.append(value)

    def node(
        self, name: str, operator: str, *inputs: ir.Value | None, output_count: int = 1, **attributes: Any
    ) -> ir.Node:
        """`operator` may start with its domain, as in `com.microsoft.MatMulNBits`."""
        domain, _, op_type = operator.rpartition(".")
        outputs = [ir.val(f"{name}/{index}") for index in range(output_count)]
        node = ir.node(op_type, inputs, attributes, domain=domain, outputs=outputs, name=name)
        self._graph.append(node)
        return node

    def op(self, name: str, operator: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.node(name, operator, *inputs, **attributes).outputs[0]

    def either(
        self, name: str, condition: ir.Value, if_true: Sequence[ir.Value], if_false: Sequence[ir.Value]
    ) -> list[ir.Value]:
        """Gives one list of weights or the other."""

        def branch(name: str, weights: Sequence[ir.Value]) -> ir.Graph:
            outputs = [ir.val(f"{name}/{weight.name}", weight.dtype, weight.shape) for weight in weights]
            nodes = [
                ir.node("Identity", [weight], outputs=[output], name=output.name)
                for weight, output in zip(weights, outputs, strict=True)
            ]
            return ir.Graph([], outputs, nodes=nodes, name=name)

        node = self.node(
            name,
            "If",
            condition,
            output_count=len(if_true),
            then_branch=branch(f"{name}/then", if_true),
            else_branch=branch(f"{name}/else", if_false),
        )
        return list(node.outputs)

    def constant(self, name: str, value: float | list[int]) -> ir.Value:
        array = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        return self._initializer(name, ir.tensor(array, name=name))

    def weight(self, name: str, array: NDArray[Any]) -> ir.Value:
        self._data_file.write(bytes(-self._data_file.tell() % _ALIGNMENT))
        offset = self._data_file.tell()
        self._data_file.write(np.ascontiguousarray(array).data)
        return self._external(name, offset, array.nbytes, ir.DataType.from_numpy(array.dtype), array.shape)

    def reshaped(self, name: str, weight: ir.Value, shape: Shape) -> ir.Value:
        """The same bytes of the data file, under another shape."""
        stored = weight.const_value
        assert isinstance(stored, ir.ExternalTensor)
        return self._external(name, stored.offset, stored.nbytes, stored.dtype, shape)

    def save(self, folder: Path) -> None:
        ir.save(ir.Model(self._graph, ir_version=10, producer_name="lastword"), folder / GRAPH_FILE)

    def _external(
        self, name: str, offset: int | None, length: int, dtype: ir.DataType, shape: Shape
    ) -> ir.Value:
        tensor = ir.ExternalTensor(DATA_FILE, offset, length, dtype, shape=ir.Shape(shape), name=name)
        return self._initializer(name, tensor)

    def _initializer(self, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self._graph.register_initializer(value)
        return value
