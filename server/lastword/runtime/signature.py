"""What a decoder's graph takes and gives: its vocabulary, and what each layer remembers."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from lastword.core.errors import ModelError
from lastword.engine.cache.full import Full
from lastword.engine.cache.group import Group
from lastword.engine.cache.recurrent import Recurrent
from lastword.engine.cache.window import Window

_PAST = "past_key_values."
_STATES = (".conv_state", ".recurrent_state")


@dataclass(frozen=True)
class CacheTensor:
    """One layer's keys or values: [batch, heads, tokens, head_size]."""

    input_name: str
    output_name: str
    heads: int
    head_size: int
    """In a pool of our attention's, with the padding and the scale that go with a head."""
    dtype: np.dtype[Any]
    group: Group

    def block_shape(self, block_tokens: int) -> tuple[int, ...]:
        return block_tokens, self.heads, self.head_size

    def at_start(self) -> np.ndarray[Any, Any]:
        return np.empty((1, self.heads, 0, self.head_size), self.dtype)


@dataclass(frozen=True)
class StateTensor:
    """A recurrent layer's state, whose size is the same after any number of tokens: [batch, *shape]."""

    input_name: str
    output_name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    group = Recurrent()

    def block_shape(self, block_tokens: int) -> tuple[int, ...]:
        return self.shape

    def at_start(self) -> np.ndarray[Any, Any]:
        return np.zeros((1, *self.shape), self.dtype)


@dataclass(frozen=True)
class Signature:
    vocabulary: int
    caches: tuple[CacheTensor, ...]
    positions: int | None
    """The length of the rotary tables, where the graph has any that we can see."""
    states: tuple[StateTensor, ...] = ()

    @property
    def pasts(self) -> tuple[CacheTensor | StateTensor, ...]:
        return *self.caches, *self.states

    @property
    def cache_bytes_per_token(self) -> int:
        """In the layers with full attention, or in the windows if there are none."""
        sizes = replace(self, states=()).block_bytes(1)
        return sizes.get(Full(), sum(sizes.values()))

    def block_bytes(self, block_tokens: int) -> dict[Group, int]:
        sizes: Counter[Group] = Counter()
        for past in self.pasts:
            sizes[past.group] += math.prod(past.block_shape(block_tokens)) * past.dtype.itemsize
        return dict(sizes)

    def unwindowed(self) -> "Signature":
        """As the stored graph runs, which keeps every key."""
        return replace(self, caches=tuple(replace(cache, group=Full()) for cache in self.caches))


def is_decoder(model: ir.Model) -> bool:
    return any(str(value.name).startswith(_PAST) for value in model.graph.inputs)


def read_signature(model: ir.Model) -> Signature:
    outputs = {value.name: value for value in model.graph.outputs}
    pasts = [value for value in model.graph.inputs if str(value.name).startswith(_PAST)]
    states = [past for past in pasts if str(past.name).endswith(_STATES)]
    if "logits" not in outputs or len(pasts) == len(states):
        raise ModelError(f"the graph is not a decoder: it needs {_PAST}* inputs and a logits output")
    if missing := [name for name in map(_output_name, pasts) if name not in outputs]:
        raise ModelError(f"the graph has no output {missing[0]}")
    return Signature(
        _fixed_size(outputs["logits"], -1),
        tuple(_cache_tensor(past) for past in pasts if past not in states),
        min(_table_lengths(model.graph), default=None),
        tuple(map(_state_tensor, states)),
    )


def group_of(attention: ir.Node) -> Group:
    window = attention.attributes.get_int("local_window_size", -1)
    return Window(window) if window > 0 else Full()


def table_name(group: Group) -> str:
    """The input of a lowered graph that says which blocks of this group each sequence has."""
    match group:
        case Window(tokens):
            return f"block_table_{tokens}"
        case Recurrent():
            return "state_slots"
    return "block_table"


def _table_lengths(graph: ir.Graph) -> Iterator[int]:
    for node in graph:
        if node.op_type == "GroupQueryAttention" and node.inputs[7:] and (table := node.inputs[7]):
            cast = table.producer()
            stored = cast.inputs[0] if cast is not None and cast.op_type == "Cast" else table
            if stored and stored.is_initializer():
                yield _fixed_size(stored, -2)


def _cache_tensor(past: ir.Value) -> CacheTensor:
    group = next(map(group_of, past.consumers()), Full())
    heads = _fixed_size(past, -3)
    return CacheTensor(str(past.name), _output_name(past), heads, _head_size(past), _dtype(past), group)


def _state_tensor(past: ir.Value) -> StateTensor:
    shape = tuple(_fixed_size(past, axis) for axis in range(1 - max(len(past.shape or ()), 2), 0))
    return StateTensor(str(past.name), _output_name(past), shape, _dtype(past))


def _output_name(past: ir.Value) -> str:
    return str(past.name).replace(_PAST, "present.")


def _dtype(past: ir.Value) -> np.dtype[Any]:
    if past.dtype is None or past.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        raise ModelError(f"{past.name} is {past.dtype}: export the model with a float32 or float16 cache")
    return past.dtype.numpy()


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
