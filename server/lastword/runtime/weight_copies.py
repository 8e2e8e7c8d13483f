"""Gives ONNX Runtime copies of the weights that it is to hold, which nobody else can change.

It maps a graph's external data, and goes on reading from there. If those were a version's own files, a
write to one would change the answers, and truncating one would end the process.

Handed over in memory, every tensor is held twice until the session is open, and in full from then on. So
unless they are small, the copies are temporary files, one for each tensor, which lose their names once the
session is open. Then a table takes memory only for the rows in use, and a repacked matrix's file is freed.
"""

import itertools
import logging
import os
import shutil
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray

from lastword.runtime.converted import Converted
from lastword.runtime.stored_graph import check_inside, read_bytes, storage_of
from lastword.system.scratch import scratch_folder

log = logging.getLogger(__name__)

SMALL_BYTES = 8 << 20
"""Enough for a small decoder's norms and rotary tables, which may be all that we do not pack."""
PLACES = ("/var/tmp", "/tmp")
"""Tried after TMPDIR. The second is often in memory."""

_BYTES_AT_ONCE = 1 << 16  # Linux keeps each write in one piece, and a touch anywhere maps all of that

_Originals = Mapping[str, ir.ExternalTensor]  # by the names of their copies


@contextmanager
def with_copied_weights(model: ir.Model, folder: Path, options: ort.SessionOptions) -> Iterator[bytes]:
    """Gives the model to open, and tells `options` where the copies are. The originals are in `folder`."""
    proto = ir.to_proto(model)
    tensors = {name: value.const_value for name, value in model.graph.initializers.items()}
    converted = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, Converted)}
    originals = _rename_files(proto, folder, converted)
    with ExitStack() as cleanup:
        size = sum(tensor.nbytes for tensor in originals.values())
        if size > SMALL_BYTES and (copies := _copy_to_disk(originals, size, cleanup)):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", copies)
        elif originals:
            buffers = _copy_to_memory(originals, proto)
            options.add_external_initializers_from_files_in_memory(
                [*buffers], [*buffers.values()], [*map(len, buffers.values())]
            )
        serialized = proto.SerializeToString()
        del proto  # it may hold weights of its own
        yield serialized


def _rename_files(model: onnx.ModelProto, folder: Path, converted: Mapping[str, Converted]) -> _Originals:
    """Makes each external tensor refer to its copy."""
    names: dict[Hashable, str] = {}
    originals = {}
    for proto in (*model.graph.initializer, *_nested_tensors(model)):
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            tensor = ir.serde.deserialize_tensor(proto, folder)
            assert isinstance(tensor, ir.ExternalTensor)
            check_inside(Path(tensor.path), folder)
            tensor = converted.get(proto.name, tensor)
            name = names.setdefault(storage_of(tensor), f"weights-{len(names)}")
            originals[name] = tensor
            del proto.external_data[:]
            proto.external_data.add(key="location", value=name)
    return originals


def _nested_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Those in constants, branches and functions."""
    for node in itertools.chain(model.graph.node, *(function.node for function in model.functions)):
        yield from _tensors_in(node.attribute)
    for function in model.functions:
        yield from _tensors_in(function.attribute_proto)


def _tensors_in(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from attribute.g.initializer
            for node in attribute.g.node:
                yield from _tensors_in(node.attribute)


def _copy_to_disk(originals: _Originals, size: int, cleanup: ExitStack) -> str | None:
    """Gives their folder, which `cleanup` removes. They never take over half of a disk's free space."""
    for place in filter(None, (os.environ.get("TMPDIR"), *PLACES)):
        with suppress(OSError), ExitStack() as attempt:
            copies = attempt.enter_context(scratch_folder(Path(place), 0o700))
            if shutil.disk_usage(copies).free >= 2 * size:
                for name, tensor in originals.items():
                    _copy(tensor, copies / name)
                cleanup.push(attempt.pop_all())
                return str(copies)
    log.warning(
        "no temporary folder has room for %d MiB of weights, so they take memory: set TMPDIR", size >> 20
    )
    return None


def _copy(tensor: ir.ExternalTensor, target: Path) -> None:
    with target.open("wb") as file:
        file.writelines(piece.data for piece in _pieces(tensor))


def _pieces(tensor: ir.ExternalTensor) -> Iterator[NDArray[np.uint8]]:
    if isinstance(tensor, Converted):
        return tensor.pieces()
    starts = range(0, tensor.nbytes, _BYTES_AT_ONCE)
    return (read_bytes(tensor, start, min(_BYTES_AT_ONCE, tensor.nbytes - start)) for start in starts)


def _whole(tensor: ir.ExternalTensor) -> NDArray[np.uint8]:
    if isinstance(tensor, Converted):
        return np.concatenate([*tensor.pieces()])
    return read_bytes(tensor, 0, tensor.nbytes)


def _copy_to_memory(originals: _Originals, model: onnx.ModelProto) -> dict[str, NDArray[np.uint8]]:
    """ONNX Runtime takes only a graph's own initializers that way, so the others go into `model`."""
    buffers = {name: _whole(tensor) for name, tensor in originals.items()}
    for proto in _nested_tensors(model):
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            proto.raw_data = buffers[proto.external_data.pop().value].tobytes()
            proto.data_location = onnx.TensorProto.DEFAULT
    return buffers
