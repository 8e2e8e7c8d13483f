"""A decoder's attention layers, as GroupQueryAttention with the rotary embedding inside it."""

import numpy as np
import onnx_ir as ir

from lastword.convert.blocks import Blocks, Floats
from lastword.convert.graph_writer import MICROSOFT
from lastword.convert.layers.rope import Rope, Scaling


class HeadPadding:
    """Adds zeros to each head, which changes no result.

    Stock attention takes heads, and rotated parts of them, only in multiples of 16, and real models have
    heads of 100 and 120. A head is two halves that rotate as pairs, and then a rest that does not rotate.
    """

    def __init__(self, head_size: int, rotary_size: int) -> None:
        half, rest = rotary_size // 2, head_size - rotary_size
        self._head_size = head_size
        self._half_padding = -half % 8
        self._places = np.repeat([half, rotary_size, head_size], [-half % 8, -half % 8, -rest % 16])
        self.stored_size = head_size + len(self._places)

    def heads(self, array: Floats, axis: int) -> Floats:
        """Pads an axis that runs through whole heads."""
        places = np.add.outer(np.arange(0, array.shape[axis], self._head_size), self._places).ravel()
        return np.insert(array, places, 0, axis=axis) if places.size else array

    def tables(self, cos: Floats, sin: Floats) -> tuple[Floats, Floats]:
        """The zeros turn by no angle."""
        widths = ((0, 0), (0, self._half_padding))
        return np.pad(cos, widths, constant_values=1), np.pad(sin, widths)


class Attention:
    """Making one adds what all layers share to the graph: the sequences' lengths and the rotary tables."""

    def __init__(self, blocks: Blocks, mask: ir.Value) -> None:
        self._blocks = blocks
        self._graph = graph = blocks.graph
        self._model = model = blocks.model
        self._padding = HeadPadding(model.head_size, model.rope.size)

        one = graph.constant("one", 1)
        counts = graph.op("mask/counts", "ReduceSum", mask, graph.constant("token_axis", [1]), keepdims=0)
        last = graph.op("mask/last", "Sub", counts, one)
        total = graph.op("mask/total", "Gather", graph.op("mask/shape", "Shape", mask), one)
        self._lengths = (
            graph.op("seqlens_k", "Cast", last, to=ir.DataType.INT32),
            graph.op("total_length", "Cast", total, to=ir.DataType.INT32),
        )
        self._tables = self._window_tables = self._rotary_tables("cache", model.rope, total)
        if model.window_rope:
            self._window_tables = self._rotary_tables("cache_window", model.window_rope, total)

    def write(self, name: str, layer: int, x: ir.Value) -> ir.Value:
        blocks, graph, model = self._blocks, self._graph, self._model
        window = model.window(layer)

        def cache_shape(length: str) -> tuple[int | str, ...]:
            return "batch_size", model.kv_heads, f"{length}_sequence_length", self._padding.stored_size

        past = [
            graph.input(f"past_key_values.{layer}.{kind}", ir.DataType.FLOAT, cache_shape("past"))
            for kind in ("key", "value")
        ]
        mixed, keys, values = graph.node(
            name,
            f"{MICROSOFT}.GroupQueryAttention",
            *(*self._project(name, x), *past, *self._lengths),
            *(self._window_tables if window else self._tables),
            num_heads=model.heads,
            kv_num_heads=model.kv_heads,
            scale=model.score_scale,
            do_rotary=1,
            local_window_size=window,
            output_count=3,
        ).outputs
        graph.output(keys, f"present.{layer}.key", cache_shape("total"))
        graph.output(values, f"present.{layer}.value", cache_shape("total"))

        name = f"{name}.o_proj"
        weights, *bias = blocks.read_linear(
            name, model.width, model.heads * model.head_size, model.output_bias
        )
        return blocks.linear(name, mixed, self._padding.heads(weights, axis=1), *bias)

    def _project(self, name: str, x: ir.Value) -> tuple[ir.Value, ir.Value | None, ir.Value | None]:
        """Gives queries, keys and values. They come as one, in the first place, unless norms part them."""
        blocks, model = self._blocks, self._model
        heads = {"q": model.heads, "k": model.kv_heads, "v": model.kv_heads}

        def read(part: str, heads: int) -> list[Floats]:
            layer = f"{name}.{part}_proj"
            arrays = blocks.read_linear(layer, heads * model.head_size, model.width, model.qkv_bias)
            return [self._padding.heads(array, axis=0) for array in arrays]

        if model.head_norms:
            q, k, v = (blocks.linear(f"{name}.{part}_proj", x, *read(part, heads[part])) for part in heads)
            normed_q = self._norm_heads(f"{name}.q_norm", q, model.heads)
            return normed_q, self._norm_heads(f"{name}.k_norm", k, model.kv_heads), v
        if model.fused_checkpoint:
            qkv = read("qkv", sum(heads.values()))
        else:
            qkv = [np.concatenate(arrays) for arrays in zip(*map(read, heads, heads.values()), strict=True)]
        return blocks.linear(f"{name}.qkv_proj", x, *qkv), None, None

    def _norm_heads(self, name: str, x: ir.Value, heads: int) -> ir.Value:
        graph, model, size = self._graph, self._model, self._padding.stored_size
        # Padding lowers a head's mean square by this much, which the gain and epsilon make up for.
        share = model.head_size / size
        gain = self._padding.heads(self._blocks.read_gain(name, model.head_size), axis=0) * np.float32(
            share**0.5
        )
        split = graph.op(f"{name}/split", "Reshape", x, graph.constant(f"{name}.split", [0, -1, size]))
        normed = graph.op(
            name,
            "SimplifiedLayerNormalization",
            *(split, graph.weight(f"{name}.weight", gain)),
            epsilon=model.norm_epsilon * share,
        )
        joined_shape = graph.constant(f"{name}.joined", [0, -1, heads * size])
        return graph.op(f"{name}/joined", "Reshape", normed, joined_shape)

    def _rotary_tables(self, name: str, rope: Rope, total_length: ir.Value) -> list[ir.Value]:
        graph, positions = self._graph, self._model.positions

        def write(name: str, positions: int, scaling: Scaling) -> list[ir.Value]:
            cos, sin = self._padding.tables(*rope.tables(positions, scaling))
            return [graph.weight(f"cos_{name}", cos), graph.weight(f"sin_{name}", sin)]

        if rope.short is None:
            return write(name, positions, rope.scaling)
        limit, short_scaling = rope.short
        is_long = graph.op(f"{name}/is_long", "Greater", total_length, graph.constant(f"{name}.limit", limit))
        long, short = (
            write(f"{name}_long", positions, rope.scaling),
            write(f"{name}_short", limit, short_scaling),
        )
        return graph.either(f"rotary_{name}", is_long, long, short)
