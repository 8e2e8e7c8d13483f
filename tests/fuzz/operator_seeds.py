"""A pytest plugin that writes each call of the operators' tests as a `Case` of operators.c, into $SEEDS.

A fuzzer seldom finds a dozen shapes that agree, so it starts from calls that are right, or nearly so.
"""

import hashlib
import os
import struct
from pathlib import Path

import numpy as np

from tests.support import operators

PORTS, MAX_RANK, VALUES, ATTRIBUTES, MAX_BYTES = 13, 5, 16, 12, 1 << 18
_open = operators.operator_session


def _attribute(name="", value=0):
    bits = int(np.float32(value).view(np.uint32)) if isinstance(value, float) else int(value)
    return struct.pack("24sq", name.encode(), bits)


def _input(array=None):
    if array is None:
        return struct.pack(f"BB{MAX_RANK}q{VALUES}i", 1, 0, *[0] * (MAX_RANK + VALUES))
    words = array.astype(np.int32) if array.dtype == np.int64 else array
    shape = [*array.shape, *[0] * MAX_RANK][:MAX_RANK]
    return struct.pack(f"BB{MAX_RANK}q{4 * VALUES}s", 0, array.ndim, *shape, words.tobytes())


def _recording(kernels, op_type, inputs, output_types, /, **options):
    numbers = [_attribute(name, value) for name, value in options.items() if not isinstance(value, str)]
    case = struct.pack("24sBB6x", op_type.encode(), 0, 2)
    case += b"".join([*numbers, *[_attribute()] * ATTRIBUTES][:ATTRIBUTES])
    case += b"".join([*map(_input, inputs.values()), *[_input()] * PORTS][:PORTS])
    if all(array is None or array.nbytes <= MAX_BYTES for array in inputs.values()):
        Path(os.environ["SEEDS"], hashlib.sha1(case).hexdigest()).write_bytes(case)
    return _open(kernels, op_type, inputs, output_types, **options)


operators.operator_session = _recording
