"""Mistral Small 3 and Ministral 3, which also see images: we build the language model alone."""

from lastword.convert.families import ministral3, mistral
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import text_half
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("mistral3",)

Config = mistral.Config


def read_config(settings: Settings) -> Config:
    text = text_half(settings.with_defaults(tie_word_embeddings=True))
    if text.choice("model_type", ("mistral", "ministral3"), "mistral") == "ministral3":
        return ministral3.read_config(text)
    return mistral.read_config(text)


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.skip(r"\b(vision_tower|multi_modal_projector)\.")
    if isinstance(config, ministral3.Config):
        ministral3.build(builder, config)
    else:
        mistral.build(builder, config)
