"""Qwen3-VL's tower, which Qwen3.5 shares, for images of any size.

A table of positions is stretched over the image, and RoPE turns half of each head by the row and half by the
column. An MLP merges each square of patches. With DeepStack, some earlier layers have such an MLP too.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.layers.linear import linear, read_linear, write_linear
from lastword.convert.layers.rope import rope_section
from lastword.convert.layers.vision import COLOURS, Vit, VitConfig, by_patch, norm_before, read_vit_config
from lastword.modelfiles.settings import Settings
from lastword.modelfiles.tower_config import TowerConfig

MODEL_TYPES = ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
TENSORS = r"\bvisual\."

_CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}


@dataclass(frozen=True)
class Config:
    vit: VitConfig
    frames: int
    """A patch spans so many frames of a video. An image is that many copies of itself."""
    table_side: int
    rope_base: float
    merge_size: int
    deep_layers: tuple[int, ...]
    rotary_axes: tuple[int, ...]
    decoder: DecoderConfig


def read_config(settings: Settings, images: Settings, decoder: DecoderConfig) -> Config:
    is_3_5, vision = settings.text("model_type").startswith("qwen3_5"), settings.section("vision_config")
    vision = vision.with_defaults(
        hidden_size=1152, intermediate_size=4304, patch_size=16, deepstack_visual_indexes=[8, 16, 24]
    ).with_values(
        num_hidden_layers=vision.count("depth", 27),
        num_attention_heads=vision.count("num_heads", 16),
        layer_norm_eps=None,
    )
    vision.require("in_channels", COLOURS)
    vit = read_vit_config(vision, images.with_defaults(**_CLIP))
    if vit.width // vit.heads % 4:
        raise vision.error("hidden_size", "must give heads that are a multiple of 4, for rotary embedding")
    if vision.count("out_hidden_size", 3584) != decoder.width:
        raise vision.error("out_hidden_size", "must be the decoder's hidden_size")
    positions = vision.count("num_position_embeddings", 2304)
    if math.isqrt(positions) ** 2 != positions:
        raise vision.error("num_position_embeddings", "must be a square")
    rope = vision.section("rope_parameters")
    rope.require("rope_type", "axial", "default")
    return Config(
        vit,
        frames=vision.count("temporal_patch_size", 2),
        table_side=math.isqrt(positions),
        rope_base=rope.number("rope_theta", 10_000),
        merge_size=vision.count("spatial_merge_size", 2),
        deep_layers=() if is_3_5 else tuple(vision.ids("deepstack_visual_indexes")),
        rotary_axes=_rotary_axes(settings, [11, 11, 10] if is_3_5 else [24, 20, 20], decoder.rope.size // 2),
        decoder=decoder,
    )


def _rotary_axes(settings: Settings, usual: list[int], pairs: int) -> tuple[int, ...]:
    """The pairs are dealt to time, row and column in turn. Those that the last two do not want go to time."""
    rope = rope_section(settings.section("text_config")).with_defaults(mrope_section=usual)
    if len(shares := rope.ids("mrope_section")) != len(usual):
        raise rope.error("mrope_section", f"must list {len(usual)} numbers")
    return tuple(pair % 3 if pair // 3 < shares[pair % 3] else 0 for pair in range(pairs))


def build(builder: Builder, config: Config) -> TowerConfig:
    builder.checkpoint.rename(lambda name: name.removeprefix("model."))
    model, width = Vit(builder, config.vit), config.vit.width
    x, waves, deep = _embed(model, config), _waves(model, config.rope_base), []
    for index in builder.layers:
        layer = f"visual.blocks.{index}"
        name, normed = f"{layer}.attn", model.norm(f"{layer}.norm1", x)
        fused = read_linear(builder, f"{name}.qkv", width, 3 * width, bias=True)
        parts = zip("qkv", *(np.split(array, 3) for array in fused), strict=True)
        q, k, v = (write_linear(builder, f"{name}.{part}", normed, *arrays) for part, *arrays in parts)
        qkv = _rotate(model, f"{name}.q", q, *waves), _rotate(model, f"{name}.k", k, *waves), v
        x = model.add(f"{layer}/attended", x, model.attend(name, qkv, "proj"))

        normed = model.norm(f"{layer}.norm2", x)
        x = model.add(layer, x, model.mlp(f"{layer}.mlp.linear_fc1", f"{layer}.mlp.linear_fc2", normed))
        if index in config.deep_layers:
            name = f"visual.deepstack_merger_list.{config.deep_layers.index(index)}"
            deep.append(_merge(model, name, x, config, norms_patches=False))

    # Output n enters after the decoder's layer n - 1.
    entries = (*map(norm_before, range(config.decoder.layers)), "model.norm")[: 1 + len(deep)]
    outputs = [_merge(model, "visual.merger", x, config, norms_patches=True), *deep]
    model.output(outputs[: len(entries)], config.decoder.width)
    return TowerConfig(config.vit.patch_size, config.merge_size, entries, rotary_axes=config.rotary_axes)


def _embed(model: Vit, config: Config) -> ir.Value:
    graph, width, size, side = model.graph, config.vit.width, config.vit.patch_size, config.table_side
    # GridSample takes the column first, so the table is transposed.
    table = model.read("visual.pos_embed.weight", side * side, width).reshape(1, side, side, width)
    samples = graph.op(
        "samples",
        "GridSample",
        graph.weight("position_table", table.transpose(0, 3, 2, 1)),
        graph.op(
            "grid",
            "Unsqueeze",
            graph.input("coordinates", ir.DataType.FLOAT, ("patches", 2)),
            graph.constant("grid_axes", [0, 1]),
        ),
        align_corners=1,
        padding_mode="border",
    )
    positions = model.reshape(
        "positions", graph.op("by_patch", "Transpose", samples, perm=[0, 2, 3, 1]), width
    )
    kernel = model.read("visual.patch_embed.proj.weight", width, COLOURS, config.frames, size, size)
    return model.embed("visual.patch_embed.proj", kernel.sum(axis=2), positions)


def _waves(model: Vit, base: float) -> list[ir.Value]:
    """Cosines and sines, each [patches, 1, head size / 2]."""
    graph, half = model.graph, model.config.width // model.config.heads // 2
    frequencies = (base ** -(np.arange(0, half, 2) / half)).astype(np.float32)
    places = model.reshape("axes", graph.op("distances", "Cast", model.places, to=ir.DataType.FLOAT), 2, 1)
    angles = graph.op("angles", "Mul", places, graph.weight("frequencies", frequencies))
    angles = model.reshape("joined_angles", angles, 1, half)
    return [by_patch(graph.op(wave.lower(), wave, angles), 1, half) for wave in ("Cos", "Sin")]


def _rotate(model: Vit, name: str, x: ir.Value, cos: ir.Value, sin: ir.Value) -> ir.Value:
    graph, width, heads = model.graph, model.config.width, model.config.heads

    def product(half: ir.Value, wave: ir.Value) -> ir.Value:
        return graph.op(f"{half.name}*{wave.name}", "Mul", half, wave)

    x = model.reshape(f"{name}/heads", x, heads, width // heads)
    low, high = graph.node(f"{name}/halves", "Split", x, axis=-1, num_outputs=2, output_count=2).outputs
    new_low = graph.op(f"{name}/low", "Sub", product(low, cos), product(high, sin))
    new_high = graph.op(f"{name}/high", "Add", product(high, cos), product(low, sin))
    return model.reshape(
        f"{name}/turned", graph.op(f"{name}/whole", "Concat", new_low, new_high, axis=-1), width
    )


def _merge(model: Vit, name: str, x: ir.Value, config: Config, *, norms_patches: bool) -> ir.Value:
    merged = config.vit.width * config.merge_size**2
    if norms_patches:
        x = model.reshape(f"{name}/merged", model.norm(f"{name}.norm", x), merged)
    else:
        x = model.norm(f"{name}.norm", model.reshape(f"{name}/merged", x, merged), merged)
    x = model.graph.op(
        f"{name}/gelu", "Gelu", linear(model.fine, f"{name}.linear_fc1", x, merged, merged, bias=True)
    )
    return linear(model.fine, f"{name}.linear_fc2", x, merged, config.decoder.width, bias=True)
