"""Which GPUs a library has code for, from the headers of the fat binaries that nvcc puts in it."""

import functools
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

_FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # its magic, version and header size
_SIZE = struct.Struct("<8xQ")
_ENTRY = struct.Struct("<H2xIQ12xI")  # its kind, header size, payload size and architecture
_PTX = 1


@dataclass(frozen=True, order=True)
class Code:
    capability: tuple[int, int]
    is_ptx: bool

    def runs_on(self, capability: tuple[int, int]) -> bool:
        """The driver compiles PTX for any later GPU. Machine code stays within its generation."""
        return self.capability <= capability and (self.is_ptx or self.capability[0] == capability[0])


@functools.cache
def code_in(library: Path) -> frozenset[Code]:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found, at = set(), 0
        while (at := data.find(_FATBIN, at)) >= 0:
            end = at + _SIZE.size + _SIZE.unpack_from(data, at)[0]
            at += _SIZE.size
            while at < end:
                kind, header, payload, architecture = _ENTRY.unpack_from(data, at)
                found.add(Code(divmod(architecture, 10), kind == _PTX))
                at += header + payload
    return frozenset(found)
