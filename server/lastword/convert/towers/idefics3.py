"""Idefics3's and SmolVLM's tower: SigLIP, and one matrix over each square of patches, laid end to end."""

from dataclasses import dataclass

from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.layers.linear import linear
from lastword.convert.layers.siglip import read_siglip_config, siglip
from lastword.convert.layers.vision import Vit, VitConfig, norm_before
from lastword.modelfiles.settings import Settings
from lastword.modelfiles.tower_config import TowerConfig

MODEL_TYPES = ("idefics3", "smolvlm")
TENSORS = r"\b(vision_model|connector)\."


@dataclass(frozen=True)
class Config:
    vit: VitConfig
    side: int
    merge_size: int
    decoder_width: int


def read_config(settings: Settings, images: Settings, decoder: DecoderConfig) -> Config:
    vision = settings.section("vision_config")
    vit, side = read_siglip_config(
        vision.with_defaults(hidden_size=1152, num_attention_heads=16, patch_size=32), images
    )
    if side % (merge_size := settings.count("scale_factor", 2)):
        raise settings.error("scale_factor", f"must divide the {side} patches along an image's side")
    return Config(vit, side, merge_size, decoder.width)


def build(builder: Builder, config: Config) -> TowerConfig:
    builder.checkpoint.rename(lambda name: name.removeprefix("model."))
    model, merged = Vit(builder, config.vit), config.vit.width * config.merge_size**2
    x = model.reshape("merged", siglip(model, config.side), merged)
    x = linear(model.fine, "connector.modality_projection.proj", x, merged, config.decoder_width)
    model.output([x], config.decoder_width)
    return TowerConfig(config.vit.patch_size, config.merge_size, (norm_before(0),))
