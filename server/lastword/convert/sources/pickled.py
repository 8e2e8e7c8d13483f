"""The tensors of a pytorch_model.bin, in torch's zip form or its older one, read without torch.

Such a file is a pickle, which may name any function to call. Here it is given only stand-ins for the few that
rebuild tensors, and those just note where the bytes lie. Any other name is refused, and never imported.
"""

import math
import pickle
import pickletools
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lastword.convert.sources.tensors import Stored
from lastword.core.errors import ModelError, first_line, quoted
from lastword.system.files import check_not_lfs_pointer

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ZIP_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of a name and of extras, which follow it


class _Type(NamedTuple):
    name: str
    """As safetensors has it."""
    size: int


_TYPES = {
    "torch.DoubleStorage": _Type("F64", 8),
    "torch.FloatStorage": _Type("F32", 4),
    "torch.HalfStorage": _Type("F16", 2),
    "torch.BFloat16Storage": _Type("BF16", 2),
    "torch.LongStorage": _Type("I64", 8),
    "torch.IntStorage": _Type("I32", 4),
    "torch.ShortStorage": _Type("I16", 2),
    "torch.CharStorage": _Type("I8", 1),
    "torch.ByteStorage": _Type("U8", 1),
    "torch.BoolStorage": _Type("BOOL", 1),
}


class _View(NamedTuple):
    """A tensor, as the pickle describes it. All is in elements of its storage."""

    storage: str
    type: _Type
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class _Strided(Stored):
    """torch saves a transposed matrix as it lies in memory. Checkpoints from TensorFlow are full of those."""

    strides: tuple[int, ...]

    def raw(self, first: int, end: int, dtype: type[Any]) -> NDArray[Any]:
        shape, start = (end - first, *self.shape[1:]), first * self.strides[0]
        storage = Stored(self.path, self.name, self.dtype, (_span(self.shape, self.strides),), self.offset)
        flat = storage.raw(start, start + _span(shape, self.strides), dtype)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.ascontiguousarray(np.ndarray(shape, dtype, flat.view(np.uint8).data, strides=strides))


def read_pickled_tensors(path: Path) -> dict[str, Stored]:
    """Reads only the description, and checks it against the file."""
    check_not_lfs_pointer(path)
    with path.open("rb") as file:
        try:
            content, storages = _read_zip(file) if file.read(2) == b"PK" else _read_legacy(file)
            views = {name: view for name, view in content.items() if isinstance(view, _View)}
            if not views or not all(isinstance(name, str) for name in views):
                raise ModelError("holds no state_dict of tensors: save the weights with save_pretrained")
            size = path.stat().st_size
            return {
                name: _stored(path, name, view, storages[view.storage], size) for name, view in views.items()
            }
        except ModelError as error:
            raise ModelError(f"{path} {error}") from error
        except Exception as error:  # a damaged pickle may raise anything
            raise ModelError(
                f"{path} is cut short or damaged ({first_line(error)}): fetch it again"
            ) from error


def _read_zip(file: BinaryIO) -> tuple[Any, dict[str, range]]:
    """Gives the pickle's content, and the bytes of the file that each storage has."""
    members = {}
    for member in zipfile.ZipFile(file).infolist():
        if member.compress_type != zipfile.ZIP_STORED:
            raise ModelError(
                "is a compressed archive, which torch never writes: unpack it, or fetch it again"
            )
        file.seek(member.header_offset)
        start = member.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
        members[member.filename.partition("/")[2]] = range(start, start + member.file_size)
    if "byteorder" in members:
        file.seek(members["byteorder"].start)
        _check_byte_order(file.read(6) == b"little")
    file.seek(members["data.pkl"].start)
    return _Unpickler(file).load(), {name.removeprefix("data/"): place for name, place in members.items()}


def _read_legacy(file: BinaryIO) -> tuple[Any, dict[str, range]]:
    """Five pickles, and then each storage behind the count of its elements."""
    file.seek(0)
    if _Unpickler(file).load() != _LEGACY_MAGIC:
        raise ValueError("torch.save did not write it")
    _version, system = _Unpickler(file).load(), _Unpickler(file).load()
    _check_byte_order(system["little_endian"])
    unpickler, storages = _Unpickler(file), {}
    content = unpickler.load()
    for key in _Unpickler(file).load():
        size = int.from_bytes(file.read(8), "little") * unpickler.types[key].size
        storages[key] = range(file.tell(), file.seek(size, 1))
    return content, storages


def _check_byte_order(is_little: bool) -> None:
    if not is_little:
        raise ModelError("was saved on a big-endian machine: save it there as safetensors")


class _StateDict(dict[Any, Any]):
    def __setstate__(self, state: object) -> None:
        """torch notes each module's version here."""


class _Unpickler(pickle.Unpickler):
    """For the one pickle that starts where the file stands."""

    def __init__(self, file: BinaryIO) -> None:
        start = file.tell()
        for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            # The first would have memory set aside by its number, and the second bypasses `find_class`.
            if (opcode.name.endswith("PUT") and int(argument or 0) > count) or opcode.name.startswith("EXT"):
                raise ValueError(f"it has a stray {opcode.name}")
        file.seek(start)
        super().__init__(file)
        self.types: dict[str, _Type] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Each function is made anew, since a pickle can set the attributes of what it is given."""
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return lambda items=(): _StateDict(items)
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda storage, start, shape, strides, *_: _View(
                    storage[0], storage[1], start, shape, strides
                )
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
            case storage if storage in _TYPES:
                return _TYPES[storage]
        raise ModelError(
            f"asks for {quoted(f'{module}.{name}')}, and lastword reads nothing but tensors from a pickle: "
            "if you trust the file, save its weights as safetensors"
        )

    def persistent_load(self, storage: Any) -> tuple[str, _Type]:
        _tag, element, key, _device, _count, *view = storage
        if not isinstance(element, _Type) or any(view):
            raise ValueError("it has a storage of an unknown form")
        self.types[key] = element
        return key, element


def _stored(path: Path, name: str, view: _View, place: range, file_size: int) -> Stored:
    shape, strides, size = tuple(view.shape), tuple(view.strides), view.type.size
    if not all(type(number) is int and number >= 0 for number in (view.start, *shape, *strides)):
        raise ValueError(f"{quoted(name)} has no valid shape")
    needed = view.start + max(_span(shape, strides), math.prod(shape))
    if needed * size > len(place) or place.stop > file_size:
        raise ValueError(f"{quoted(name)} reaches past its data")
    whole = (path, name, view.type.name, shape, place.start + view.start * size)
    is_contiguous = strides == tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Stored(*whole) if is_contiguous else _Strided(*whole, strides)


def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The elements from a tensor's first to its last."""
    steps = [(count - 1) * stride for count, stride in zip(shape, strides, strict=True)]
    return 1 + sum(steps) if all(shape) else 0
