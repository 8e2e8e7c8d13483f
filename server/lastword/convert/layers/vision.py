"""What all vision towers share: a ViT's layers, over the patches of one image.

| Input         | Shape                    | Holds                                              |
| `patches`     | [patches, size² * 3]     | uint8, by row, then column, then colour            |
| `places`      | [patches, 2]             | Each one's row and column                          |
| `coordinates` | [patches, 2]             | The same, from -1 for the first to 1 for the last  |

The patches that merge into one token are neighbours. The outputs are `embeddings.N` [tokens, width]. Only
attention mixes one token's patches with another's, so the server can run the rest a few rows at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from lastword.convert.graph_writer import MICROSOFT, Floats
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.linear import linear, write_linear
from lastword.convert.layers.smoothing import note_gain
from lastword.modelfiles.settings import Settings

COLOURS = 3
_APPROXIMATIONS = {"gelu_pytorch_tanh": "tanh", "gelu_new": "tanh", "gelu": "none"}


@dataclass(frozen=True)
class PixelScale:
    """A colour's byte is multiplied by its gain, and then its offset is added."""

    gains: Floats
    offsets: Floats


def read_pixel_scale(images: Settings) -> PixelScale:
    """`images` are the image processor's settings, with its class's defaults for the mean and deviation."""
    rescale = images.number("rescale_factor", 1 / 255) if images.flag("do_rescale", True) else 1
    mean, deviation = np.zeros(COLOURS), np.ones(COLOURS)
    if images.flag("do_normalize", True):
        mean, deviation = _by_colour(images, "image_mean"), _by_colour(images, "image_std")
    if not deviation.all():
        raise images.error("image_std", "must not be 0")
    return PixelScale((rescale / deviation).astype(np.float32), (-mean / deviation).astype(np.float32))


def _by_colour(images: Settings, name: str) -> np.ndarray:
    values = images.items(name)
    if len(values) not in (1, COLOURS) or any(type(value) not in (int, float) for value in values):
        raise images.error(name, f"must be a number, or a list of {COLOURS}")
    return np.broadcast_to(np.array(values, np.float64), COLOURS)


@dataclass(frozen=True)
class VitConfig:
    layers: int
    width: int
    heads: int
    mlp_width: int
    patch_size: int
    norm_epsilon: float
    gelu: str
    """ONNX's name for its approximation."""
    pixel_scale: PixelScale


def read_vit_config(vision: Settings, images: Settings) -> VitConfig:
    vision.require("num_channels", COLOURS)
    width, heads = vision.count("hidden_size"), vision.count("num_attention_heads")
    if width % heads:
        raise vision.error("hidden_size", "must be a multiple of the number of heads")
    return VitConfig(
        layers=vision.count("num_hidden_layers"),
        width=width,
        heads=heads,
        mlp_width=vision.count("intermediate_size"),
        patch_size=vision.count("patch_size"),
        norm_epsilon=vision.number("layer_norm_eps", 1e-6),
        gelu=_APPROXIMATIONS[vision.choice("hidden_act", tuple(_APPROXIMATIONS), "gelu_pytorch_tanh")],
        pixel_scale=read_pixel_scale(images),
    )


class Vit:
    def __init__(self, builder: Builder, config: VitConfig) -> None:
        self.builder, self.config, self.graph = builder, config, builder.graph
        self.fine = builder if builder.precision == "fp32" else replace(builder, precision="fp16")
        """For the matrices at either end, which are a small part of the work, and pass on all their error."""
        self.places = self.graph.input("places", ir.DataType.INT64, ("patches", 2))
        self._batch_axis = self.graph.constant("batch_axis", [0])

    def embed(self, name: str, kernel: Floats, positions: ir.Value) -> ir.Value:
        """`kernel` is a convolution's: [width, colours, size, size]."""
        graph, config, area = self.graph, self.config, self.config.patch_size**2
        x = graph.input("patches", ir.DataType.UINT8, ("patches", area * COLOURS))
        x = graph.op("pixels", "Cast", x, to=ir.DataType.FLOAT)
        x = graph.op("scaled", "Mul", x, graph.weight("gains", np.tile(config.pixel_scale.gains, area)))
        x = graph.op("centred", "Add", x, graph.weight("offsets", np.tile(config.pixel_scale.offsets, area)))
        weights = kernel.transpose(0, 2, 3, 1).reshape(config.width, -1)
        x = write_linear(self.fine, name, x, weights, self.read(f"{name}.bias", config.width))
        return self.add(f"{name}/placed", x, positions)

    def norm(self, name: str, x: ir.Value, size: int | None = None) -> ir.Value:
        graph, size = self.graph, size or self.config.width
        gain, bias = self.read(f"{name}.weight", size), self.builder.copy_weight(f"{name}.bias", size)
        inputs = x, graph.weight(f"{name}.weight", gain), bias
        return note_gain(
            graph.op(name, "LayerNormalization", *inputs, epsilon=self.config.norm_epsilon), gain
        )

    def attend(self, name: str, qkv: Sequence[ir.Value], projection: str) -> ir.Value:
        graph, width = self.graph, self.config.width
        batches = [
            graph.op(f"{name}/{part}", "Unsqueeze", by_patch(value, width), self._batch_axis)
            for part, value in zip("qkv", qkv, strict=True)
        ]
        x = graph.op(name, f"{MICROSOFT}.MultiHeadAttention", *batches, num_heads=self.config.heads)
        x = graph.op(f"{name}/attended", "Squeeze", x, self._batch_axis)
        return linear(self.builder, f"{name}.{projection}", x, width, width, bias=True)

    def mlp(self, up: str, down: str, x: ir.Value) -> ir.Value:
        builder, config = self.builder, self.config
        x = linear(builder, up, x, config.width, config.mlp_width, bias=True)
        x = self.graph.op(f"{up}/gelu", "Gelu", x, approximate=config.gelu)
        return linear(builder, down, x, config.mlp_width, config.width, bias=True)

    def add(self, name: str, x: ir.Value, update: ir.Value) -> ir.Value:
        return by_patch(self.graph.op(name, "Sum", x, update), self.config.width)

    def reshape(self, name: str, x: ir.Value, *row_shape: int) -> ir.Value:
        return self.graph.op(name, "Reshape", x, self.graph.constant(f"{name}.shape", [-1, *row_shape]))

    def read(self, name: str, *shape: int) -> Floats:
        return self.builder.checkpoint.read(name, *shape)

    def output(self, embeddings: Sequence[ir.Value], width: int) -> None:
        for index, value in enumerate(embeddings):
            self.graph.output(value, f"embeddings.{index}", ("tokens", width))


def by_patch(value: ir.Value, *row_shape: int) -> ir.Value:
    """Declares a value that is used beyond the next attention, which the server must keep between steps."""
    value.dtype, value.shape = ir.DataType.FLOAT, ir.Shape(["patches", *row_shape])
    return value


def norm_before(layer: int) -> str:
    """The node of the decoder that first reads the residual stream in this layer."""
    return f"model.layers.{layer}.input_layernorm"
