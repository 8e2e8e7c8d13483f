"""The C operators: where the compiled library is, and the weight layout that it reads.

ops/ has a file for each operator, isa/ one for each instruction set's inner loops, and ort/ presents the
operators to ONNX Runtime. The library is built when the package is installed. It is missing where there
was no compiler.
"""

import ctypes
import enum
from dataclasses import dataclass
from pathlib import Path

DOMAIN = "lastword"
BLOCK_TOKENS = 16


def cache_slot_size(head_size: int) -> int:
    """The int16s that one head of one token takes in a cache, as in ops/attention.h."""
    return -(-head_size // 16) * 16 + 2


class Activation(enum.IntEnum):
    """Numbered as in isa/isa.h."""

    SILU = 0
    GELU_TANH = 1
    GELU = 2
    SIGMOID = 3
    TANH = 4


@dataclass(frozen=True)
class Kernels:
    library: Path
    chosen: str | None = None
    """An instruction set to use in place of the fastest. The results are the same."""

    @property
    def instruction_sets(self) -> list[str]:
        """Those that this CPU has, the fastest first. isa/isa.h lists them all."""
        library = ctypes.CDLL(str(self.library))
        names, cpu_has = library.lastword_instruction_sets, library.lastword_cpu_has
        names.restype, cpu_has.restype = ctypes.c_char_p, ctypes.c_bool
        return [name.decode() for name in names().split() if cpu_has(name)]

    @property
    def instruction_set(self) -> str:
        return self.chosen or self.instruction_sets[0]


def installed_kernels() -> Kernels | None:
    library = next(Path(__file__).parent.glob("_operators*.so"), None)
    return Kernels(library) if library else None
