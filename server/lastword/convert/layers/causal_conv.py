"""A short depthwise convolution along the tokens, which looks only back."""

import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT
from lastword.convert.layers.builder import Builder


def causal_conv(
    builder: Builder,
    name: str,
    x: ir.Value,
    layer: int,
    *,
    channels: int,
    taps: int,
    bias: bool = False,
    activation: str = "none",
) -> ir.Value:
    """Its state is the last inputs: `past_key_values.N.conv_state` in and `present.N.conv_state` out."""
    graph, state_shape = builder.graph, ("batch_size", taps - 1, channels)
    y, state = graph.node(
        name,
        f"{MICROSOFT}.CausalConvWithState",
        x,
        builder.copy_weight(f"{name}.weight", channels, 1, taps),
        builder.copy_weight(f"{name}.bias", channels) if bias else None,
        graph.input(f"past_key_values.{layer}.conv_state", ir.DataType.FLOAT, state_shape),
        activation=activation,
        channels_last=1,
        output_count=2,
    ).outputs
    graph.output(state, f"present.{layer}.conv_state", state_shape)
    return y
