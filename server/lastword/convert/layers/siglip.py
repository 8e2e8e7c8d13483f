"""SigLIP's tower, for square images of one size: a learned embedding for each place, and pre-norm layers."""

import onnx_ir as ir

from lastword.convert.layers.linear import linear
from lastword.convert.layers.vision import COLOURS, Vit, VitConfig, read_vit_config
from lastword.modelfiles.settings import Settings

PREFIX = "vision_model"


def read_siglip_config(vision: Settings, images: Settings) -> tuple[VitConfig, int]:
    """Also gives the number of patches along a side."""
    vision = vision.with_defaults(intermediate_size=3072, num_hidden_layers=12, image_size=224)
    config = read_vit_config(vision, images.with_defaults(image_mean=0.5, image_std=0.5))
    return config, vision.count("image_size", least=config.patch_size) // config.patch_size


def siglip(model: Vit, side: int) -> ir.Value:
    """Gives the last states, normed: [patches, width]."""
    builder, width = model.builder, model.config.width
    x = _embed(model, f"{PREFIX}.embeddings", side)
    for index in builder.layers:
        layer = f"{PREFIX}.encoder.layers.{index}"
        name, normed = f"{layer}.self_attn", model.norm(f"{layer}.layer_norm1", x)
        qkv = [linear(builder, f"{name}.{part}_proj", normed, width, width, bias=True) for part in "qkv"]
        x = model.add(f"{layer}/attended", x, model.attend(name, qkv, "out_proj"))

        normed = model.norm(f"{layer}.layer_norm2", x)
        x = model.add(layer, x, model.mlp(f"{layer}.mlp.fc1", f"{layer}.mlp.fc2", normed))
    return model.norm(f"{PREFIX}.post_layernorm", x)


def _embed(model: Vit, name: str, side: int) -> ir.Value:
    graph, width, size = model.graph, model.config.width, model.config.patch_size
    table = model.read(f"{name}.position_embedding.weight", side * side, width).reshape(side, side, width)
    positions = graph.op("positions", "GatherND", graph.weight("position_table", table), model.places)
    kernel = model.read(f"{name}.patch_embedding.weight", width, COLOURS, size, size)
    return model.embed(f"{name}.patch_embedding", kernel, positions)
