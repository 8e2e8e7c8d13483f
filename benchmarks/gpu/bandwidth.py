"""What a decode step must read, and how fast the card could."""

import ctypes
import math
from typing import Any

from benchmarks.gpu.random_llama import layer_matrices

_KILOHERTZ, _BUS_BITS = 36, 37  # the driver's attributes for the memory
# Scales are left out, and int4 keeps some matrices at 8 bits, so those shares come out low.
_WEIGHT_BITS = {"int4": 4, "int6": 8, "int8": 8, "fp16": 16, "bf16": 16, "fp32": 32}


def card() -> tuple[str, float]:
    """The first visible GPU's name, and its peak in bytes a second, as its data sheet has it."""
    driver, gpu, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(256)
    kilohertz, bits = ctypes.c_int(), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGet(ctypes.byref(gpu), 0)
    driver.cuDeviceGetName(name, len(name), gpu)
    driver.cuDeviceGetAttribute(ctypes.byref(kilohertz), _KILOHERTZ, gpu)
    driver.cuDeviceGetAttribute(ctypes.byref(bits), _BUS_BITS, gpu)
    return name.value.decode(), 2 * kilohertz.value * 1000 * bits.value / 8


def bytes_per_step(config: dict[str, Any], precision: str, streams: int, depth: float) -> float:
    """For Llama's layers: every matrix and the head once, and each stream's 16-bit keys and values."""
    layers, matrices = config["num_hidden_layers"], layer_matrices(config)
    weights = layers * sum(map(math.prod, matrices.values())) + config["vocab_size"] * config["hidden_size"]
    cache = layers * 2 * matrices["self_attn.k_proj"][0] * streams * depth
    return float(weights * _WEIGHT_BITS[precision] / 8 + 2 * cache)
