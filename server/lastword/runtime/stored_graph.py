"""A graph as a version folder holds it. Reading one leaves its weights on disk.

Weights are read from there and never mapped, since a mapped file that is cut short ends the process.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.core.errors import ModelError, first_line
from lastword.system.files import check_not_lfs_pointer

_PAST = "past_key_values."


@dataclass(frozen=True)
class CacheTensor:
    """One layer's keys or values: [batch, heads, tokens, head_size]."""

    input_name: str
    output_name: str
    heads: int
    head_size: int
    """In a pool of our attention's, with the padding and the scale that go with a head."""
    dtype: np.dtype[Any]

    @property
    def is_keys(self) -> bool:
        return self.input_name.endswith("key")


@dataclass(frozen=True)
class Signature:
    vocabulary: int
    caches: tuple[CacheTensor, ...]
    positions: int | None
    """The length of the rotary tables, where the graph has any that we can see."""

    @property
    def cache_bytes_per_token(self) -> int:
        return sum(cache.heads * cache.head_size * cache.dtype.itemsize for cache in self.caches)


def read_graph(path: Path) -> ir.Model:
    check_not_lfs_pointer(path)
    try:
        model = ir.load(path)
    except Exception as error:  # protobuf and onnx-ir each have their own
        raise ModelError(f"{path} is cut short or is not ONNX: {first_line(error)}") from error
    for file, needed in data_files(model).items():
        check_inside(file, path.parent)
        check_not_lfs_pointer(file)
        if (size := file.stat().st_size) < needed:
            raise ModelError(f"{file} is cut short, at {size:,} bytes of {needed:,}: copy or pull it again")
    return model


def check_inside(file: Path, folder: Path) -> None:
    """A graph may name only its folder's files. Whoever made the folder may link those to anywhere."""
    if not file.parent.resolve().is_relative_to(folder.resolve()):
        raise ModelError(f"the graph in {folder} keeps weights outside its folder, in {file}")


def data_files(model: ir.Model) -> dict[Path, int]:
    """The files that hold the weights, and the size that each must have."""
    sizes: dict[Path, int] = {}
    for tensor in _weights(model):
        if isinstance(tensor, ir.ExternalTensor):
            file = Path(tensor.path)
            sizes[file] = max(sizes.get(file, 0), (tensor.offset or 0) + tensor.nbytes)
    return sizes


def weight_bytes(model: ir.Model) -> int:
    return sum({storage_of(tensor): tensor.nbytes for tensor in _weights(model)}.values())


def _weights(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    values = (value for graph in model.graphs() for value in graph.initializers.values())
    return (value.const_value for value in values if value.const_value is not None)


def storage_of(tensor: ir.TensorProtocol | None) -> Hashable:
    """Equal for tensors that are the same bytes, whatever their shapes."""
    if isinstance(tensor, ir.ExternalTensor):
        return str(tensor.location), tensor.offset, tensor.nbytes
    return id(tensor)


def read_rows(tensor: ir.TensorProtocol, rows: int, first: int, count: int) -> NDArray[Any]:
    """Views a tensor as `rows` rows and copies some out."""
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor.numpy().reshape(rows, -1)[first : first + count]
    row_bytes, count = tensor.nbytes // rows, min(count, rows - first)
    return (
        read_bytes(tensor, first * row_bytes, count * row_bytes).view(tensor.dtype.numpy()).reshape(count, -1)
    )


def read_array(tensor: ir.TensorProtocol) -> NDArray[Any]:
    """In place of `tensor.numpy()`, which maps the file, and refuses one that is a link."""
    return read_rows(tensor, 1, 0, 1).reshape(tensor.shape.numpy())


def read_bytes(tensor: ir.ExternalTensor, start: int, count: int) -> NDArray[np.uint8]:
    try:
        data = np.fromfile(tensor.path, np.uint8, count, offset=(tensor.offset or 0) + start)
    except OSError as error:
        raise ModelError(f"cannot read {tensor.path}: {error.strerror}") from error
    if len(data) < count:
        raise ModelError(f"{tensor.path} is cut short: copy or pull it again")
    return data


def read_signature(model: ir.Model) -> Signature:
    outputs = {value.name: value for value in model.graph.outputs}
    pasts = [value for value in model.graph.inputs if str(value.name).startswith(_PAST)]
    if "logits" not in outputs or not pasts:
        raise ModelError(f"the graph is not a decoder: it needs {_PAST}* inputs and a logits output")
    caches = tuple(_cache_tensor(past) for past in pasts)
    if missing := [cache.output_name for cache in caches if cache.output_name not in outputs]:
        raise ModelError(f"the graph has no output {missing[0]}")
    return Signature(
        _fixed_size(outputs["logits"], -1), caches, min(_table_lengths(model.graph), default=None)
    )


def window_of(attention: ir.Node) -> int | None:
    """How many tokens it sees, the current one included. None means all."""
    window = attention.attributes.get_int("local_window_size", -1)
    return window if window > 0 else None


def table_name(window: int | None) -> str:
    """The input of a lowered graph that says which blocks the layers with this window use."""
    return f"block_table_{window}" if window else "block_table"


def _table_lengths(graph: ir.Graph) -> Iterator[int]:
    for node in graph:
        if node.op_type == "GroupQueryAttention" and node.inputs[7:] and (table := node.inputs[7]):
            cast = table.producer()
            stored = cast.inputs[0] if cast is not None and cast.op_type == "Cast" else table
            if stored and stored.is_initializer():
                yield _fixed_size(stored, -2)


def _cache_tensor(past: ir.Value) -> CacheTensor:
    name = str(past.name)
    if past.dtype is None or past.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        raise ModelError(f"{name} is {past.dtype}: export the model with a float32 or float16 cache")
    output_name = name.replace(_PAST, "present.")
    return CacheTensor(name, output_name, _fixed_size(past, -3), _head_size(past), past.dtype.numpy())


def _head_size(past: ir.Value) -> int:
    """onnxruntime-genai leaves a cache's head size symbolic, but not the width of attention's output."""
    if past.shape and not isinstance(past.shape[-1], int):
        for node in past.consumers():
            if node.op_type == "GroupQueryAttention" and (heads := node.attributes.get_int("num_heads")):
                return _fixed_size(node.outputs[0], -1) // heads
    return _fixed_size(past, -1)


def _fixed_size(value: ir.Value, axis: int) -> int:
    size = value.shape[axis] if value.shape and len(value.shape) >= -axis else None
    if not isinstance(size, int):
        raise ModelError(f"the graph does not fix the size of axis {axis} of {value.name}")
    return size
