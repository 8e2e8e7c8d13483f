"""The gated delta net: linear attention, where a head's memory is one matrix however long the text.

kernels/ops/delta_rule.c states the rule. It is stored as LinearAttention with its norms outside, because
GatedDeltaNet's own L2 norm has an epsilon of 1e-12, and the models were trained with 1e-6.
"""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.causal_conv import causal_conv
from lastword.convert.layers.linear import linear
from lastword.modelfiles.settings import Settings

_L2_EPSILON = 1e-6


@dataclass(frozen=True)
class DeltaHeads:
    keys: int
    """There are as many queries. Each pair serves a run of values."""
    values: int
    key_size: int
    value_size: int
    taps: int
    """Of the convolution that they all go through."""

    @property
    def qkv_widths(self) -> list[int]:
        return [self.keys * self.key_size, self.keys * self.key_size, self.values * self.value_size]


def read_delta_heads(settings: Settings) -> DeltaHeads:
    heads = DeltaHeads(
        keys=settings.count("linear_num_key_heads", 16),
        values=settings.count("linear_num_value_heads", 32),
        key_size=settings.count("linear_key_head_dim", 128),
        value_size=settings.count("linear_value_head_dim", 128),
        taps=settings.count("linear_conv_kernel_dim", 4, least=2),
    )
    if heads.values % heads.keys:
        raise settings.error("linear_num_key_heads", "must divide linear_num_value_heads")
    return heads


@dataclass(frozen=True)
class GatedDeltaNet:
    builder: Builder
    width: int
    heads: DeltaHeads
    norm_epsilon: float

    def __call__(self, name: str, x: ir.Value, layer: int) -> ir.Value:
        builder, inner = self.builder, self.heads.values * self.heads.value_size
        read = self._remember(name, self._qkv(name, x, layer), self._gates(name, x), layer)
        gain = builder.copy_weight(f"{name}.norm.weight", self.heads.value_size)
        gate = linear(builder, f"{name}.in_proj_z", x, self.width, inner)
        gated = builder.graph.op(
            f"{name}.norm", f"{MICROSOFT}.GatedRMSNorm", read, gain, gate, epsilon=self.norm_epsilon
        )
        return linear(builder, f"{name}.out_proj", gated, inner, self.width)

    def _qkv(self, name: str, x: ir.Value, layer: int) -> list[ir.Value]:
        builder, graph, widths = self.builder, self.builder.graph, self.heads.qkv_widths
        x = linear(builder, f"{name}.in_proj_qkv", x, self.width, sum(widths))
        x = causal_conv(
            builder, f"{name}.conv1d", x, layer, channels=sum(widths), taps=self.heads.taps, activation="silu"
        )
        sizes = graph.constant(f"{name}.qkv_widths", widths)
        q, k, v = graph.node(f"{name}/qkv", "Split", x, sizes, axis=-1, output_count=3).outputs
        return [self._l2_norm(f"{name}.q_norm", q), self._l2_norm(f"{name}.k_norm", k), v]

    def _l2_norm(self, name: str, x: ir.Value) -> ir.Value:
        """Of each head, by way of an RMS norm, since LpNormalization takes no epsilon."""
        graph, heads, size = self.builder.graph, self.heads.keys, self.heads.key_size
        x = graph.op(f"{name}/split", "Reshape", x, graph.constant(f"{name}.split", [0, 0, heads, size]))
        gain = graph.weight(f"{name}.weight", np.full(size, size**-0.5, np.float32))
        x = graph.op(name, "SimplifiedLayerNormalization", x, gain, epsilon=_L2_EPSILON / size)
        return graph.op(f"{name}/joined", "Reshape", x, graph.constant(f"{name}.joined", [0, 0, -1]))

    def _gates(self, name: str, x: ir.Value) -> list[ir.Value]:
        """How much a head forgets, as a logarithm, and how much it learns. Never quantised: errors add up."""
        builder, heads = self.builder, self.heads.values
        precise = builder if builder.precision == "fp32" else replace(builder, precision="fp16")
        a, b = (linear(precise, f"{name}.in_proj_{part}", x, self.width, heads) for part in "ab")
        decay_scale = -np.exp(builder.checkpoint.read(f"{name}.A_log", heads), dtype=np.float64)
        node = builder.graph.node(
            f"{name}/gates",
            f"{MICROSOFT}.LinearAttentionGate",
            a,
            builder.copy_weight(f"{name}.dt_bias", heads),
            builder.graph.weight(f"{name}.decay_scale", decay_scale.astype(np.float32)),
            b,
            output_count=2,
        )
        return list(node.outputs)

    def _remember(self, name: str, qkv: list[ir.Value], gates: list[ir.Value], layer: int) -> ir.Value:
        """The state is `past_key_values.N.recurrent_state` in and `present.N.recurrent_state` out."""
        graph, heads = self.builder.graph, self.heads
        state_shape = ("batch_size", heads.values, heads.key_size, heads.value_size)
        past = graph.input(f"past_key_values.{layer}.recurrent_state", ir.DataType.FLOAT, state_shape)
        read, state = graph.node(
            name,
            f"{MICROSOFT}.LinearAttention",
            *(*qkv, past, *gates),
            q_num_heads=heads.keys,
            kv_num_heads=heads.values,
            scale=heads.key_size**-0.5,
            update_rule="gated_delta",
            output_count=2,
        ).outputs
        graph.output(state, f"present.{layer}.recurrent_state", state_shape)
        return read
