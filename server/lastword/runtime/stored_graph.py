"""A graph as a version folder holds it. Reading one leaves its weights on disk.

Weights are read from there and never mapped, since a mapped file that is cut short ends the process.
"""

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.core.errors import ModelError, first_line
from lastword.modelfiles.misplaced import check_graph
from lastword.system.files import check_not_lfs_pointer


def read_graph(path: Path) -> ir.Model:
    check_graph(path)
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
