"""Gemma 3's tower: SigLIP, the mean of each square of patches, a norm and a matrix."""

import math
import re
from dataclasses import dataclass

from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.layers.linear import write_linear
from lastword.convert.layers.norms import RMSNorm
from lastword.convert.layers.siglip import PREFIX, read_siglip_config, siglip
from lastword.convert.layers.vision import Vit, VitConfig, norm_before
from lastword.modelfiles.settings import Settings
from lastword.modelfiles.tower_config import TowerConfig

MODEL_TYPES = ("gemma3",)
TENSORS = r"\b(vision_tower|multi_modal_projector)\."

_TOWER = re.compile(r"^vision_tower\.(vision_model\.)?")  # transformers 5 dropped the second part
_PROJECTOR = "multi_modal_projector"


@dataclass(frozen=True)
class Config:
    vit: VitConfig
    side: int
    merge_size: int
    decoder_width: int


def read_config(settings: Settings, images: Settings, decoder: DecoderConfig) -> Config:
    vision = settings.section("vision_config")
    vision.require("model_type", "siglip_vision_model")
    vit, side = read_siglip_config(
        vision.with_defaults(hidden_size=768, num_attention_heads=12, patch_size=16), images
    )
    tokens = settings.count("mm_tokens_per_image", 256)
    if math.isqrt(tokens) ** 2 != tokens or side % math.isqrt(tokens):
        raise settings.error("mm_tokens_per_image", f"must be the square of a number that divides {side}")
    return Config(vit, side, side // math.isqrt(tokens), decoder.width)


def build(builder: Builder, config: Config) -> TowerConfig:
    builder.checkpoint.rename(lambda name: _TOWER.sub(f"{PREFIX}.", name.removeprefix("model.")))
    builder.checkpoint.skip(rf"^{PREFIX}\.head\.")  # SigLIP's own pooling, which Gemma does not use
    model, graph, width = Vit(builder, config.vit), builder.graph, config.vit.width
    squares = model.reshape("squares", siglip(model, config.side), config.merge_size**2, width)
    x = graph.op("pooled", "ReduceMean", squares, graph.constant("square_axis", [1]), keepdims=0)
    x = RMSNorm(builder, width, config.vit.norm_epsilon, gain_offset=1.0)(f"{_PROJECTOR}.mm_soft_emb_norm", x)
    weights = model.read(f"{_PROJECTOR}.mm_input_projection_weight", width, config.decoder_width)
    model.output([write_linear(model.fine, _PROJECTOR, x, weights.T)], config.decoder_width)
    return TowerConfig(config.vit.patch_size, config.merge_size, (norm_before(0),), is_bidirectional=True)
