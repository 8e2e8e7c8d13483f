"""Collects an ONNX graph whose weights go to disk as they are added, so that none stays in memory."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray

from lastword.modelfiles.layout import GRAPH_FILE

DATA_FILE = f"{GRAPH_FILE}.data"
MICROSOFT = "com.microsoft"
_ALIGNMENT = 4096  # lets ONNX Runtime map a tensor in place of copying it

Floats = NDArray[np.float32]
Shape = Sequence[int | str]


class Stream:
    """A weight whose place in the data file is reserved, and which is written a piece at a time."""

    def __init__(self, data_file: BinaryIO, value: ir.Value, stored: ir.ExternalTensor) -> None:
        self.value = value
        self._data_file, self._stored = data_file, stored
        self._written = 0

    @property
    def is_whole(self) -> bool:
        return self._written == self._stored.size

    def write(self, piece: NDArray[Any]) -> None:
        """The values that come next, in any shape."""
        self._write_at(self._written, piece)
        self._written += piece.size

    def write_columns(self, piece: NDArray[Any]) -> None:
        """The columns that come next, for a matrix that is written only so."""
        rows, columns = self._stored.shape.numpy()
        for index, row in enumerate(piece):
            self._write_at(index * columns + self._written // rows, row)
        self._written += piece.size

    def _write_at(self, index: int, array: NDArray[Any]) -> None:
        assert array.dtype == self._stored.dtype.numpy()
        assert index + array.size <= self._stored.size
        self._data_file.seek((self._stored.offset or 0) + index * array.itemsize)
        self._data_file.write(array.ravel().view(np.uint8).data)


class GraphWriter:
    def __init__(self, data_file: BinaryIO) -> None:
        self._data_file, self._data_size = data_file, 0
        self._streams: list[Stream] = []
        self._functions: dict[ir.OperatorIdentifier, ir.Function] = {}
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

    def define(self, function: ir.Function) -> None:
        """An operator of the model's own, made of stock ones. Defining it again changes nothing."""
        self._functions[function.identifier()] = function
        self._graph.opset_imports[function.domain] = 1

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
        stream = self.stream(name, array.dtype, array.shape)
        stream.write(array)
        return stream.value

    def stream(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> Stream:
        """`dtype` is NumPy's. Several streams may be open at once."""
        offset = self._data_size + -self._data_size % _ALIGNMENT
        stored = _external(name, offset, ir.DataType.from_numpy(np.dtype(dtype)), shape)
        self._data_size = offset + stored.nbytes
        self._streams.append(Stream(self._data_file, self._initializer(name, stored), stored))
        return self._streams[-1]

    def reshaped(self, name: str, weight: ir.Value, shape: Sequence[int]) -> ir.Value:
        """The same bytes of the data file, under another shape."""
        stored = weight.const_value
        assert isinstance(stored, ir.ExternalTensor)
        return self._initializer(name, _external(name, stored.offset, stored.dtype, shape))

    def save(self, folder: Path) -> None:
        assert all(stream.is_whole for stream in self._streams)
        functions = list(self._functions.values())
        model = ir.Model(self._graph, ir_version=10, producer_name="lastword", functions=functions)
        ir.save(model, folder / GRAPH_FILE)

    def _initializer(self, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self._graph.register_initializer(value)
        return value


def _external(name: str, offset: int | None, dtype: ir.DataType, shape: Sequence[int]) -> ir.ExternalTensor:
    length = math.prod(shape) * dtype.bitwidth // 8
    return ir.ExternalTensor(DATA_FILE, offset, length, dtype, shape=ir.Shape(shape), name=name)
