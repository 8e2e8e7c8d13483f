"""Writes what torch.save does, without torch. `make interop` reads files that torch itself wrote."""

import io
import pickle
import zipfile
from collections import OrderedDict

import numpy as np

STORAGES = {"float32": "FloatStorage", "float16": "HalfStorage", "int64": "LongStorage"}


def opcodes(value):
    """Those that put `value` on the stack, with nothing memoised."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, protocol=2)
    pickler.fast = True
    pickler.dump(value)
    return file.getvalue()[2:-1]


def named(module, name):
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def tuple_of(*parts):
    return pickle.MARK + b"".join(parts) + pickle.TUPLE


def tensor(key, array, start=0, shape=None, strides=None):
    storage = named("torch", STORAGES[array.dtype.name])
    place = tuple_of(opcodes("storage"), storage, *map(opcodes, (key, "cpu", array.size))) + pickle.BINPERSID
    strides = strides or tuple(stride // array.itemsize for stride in array.strides)
    rest = map(opcodes, (start, shape or array.shape, strides, False, OrderedDict()))
    return named("torch._utils", "_rebuild_tensor_v2") + tuple_of(place, *rest) + pickle.REDUCE


def save(path, tensors, *, legacy=False, extra=b"", **view):
    """An array in Fortran's order is saved so. `extra` is the opcodes of more keys and values."""
    items = (opcodes(name) + tensor(name, array, **view) for name, array in tensors.items())
    content = opcodes(OrderedDict()) + pickle.MARK + b"".join(items) + extra + pickle.SETITEMS + pickle.STOP
    if legacy:
        head = b"".join(
            pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
        )
        data = b"".join(np.int64(array.size).tobytes() + array.tobytes("A") for array in tensors.values())
        path.write_bytes(head + content + pickle.dumps(list(tensors), 2) + data)
        return path
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", content)
        for name, array in tensors.items():
            archive.writestr(f"archive/data/{name}", array.tobytes("A"))
    return path
