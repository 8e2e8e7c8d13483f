"""Idefics3 and SmolVLM, whose decoder is a Llama. convert/towers/idefics3.py builds the rest."""

from lastword.convert.families import llama
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import text_half
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("idefics3", "smolvlm")

Config = llama.Config


def read_config(settings: Settings) -> Config:
    text = text_half(settings.with_defaults(tie_word_embeddings=False))
    text.require("model_type", "llama")
    # Within text_config, some releases of transformers saved only what differs from Llama's defaults.
    return llama.read_config(
        text.with_defaults(
            hidden_size=4096, intermediate_size=11_008, num_attention_heads=32, num_hidden_layers=32
        )
    )


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.skip(r"\b(vision_model|connector)\.")
    builder.checkpoint.rename(lambda name: name.replace("text_model.", ""))
    llama.build(builder, config)
