"""DistilBERT: BERT's layers under other names, with no token types, and a ReLU in its pooler."""

from dataclasses import replace

from lastword.convert.families import bert
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.encoder import read_activation, relu, renamed, with_aliases
from lastword.modelfiles.settings import Settings

MODEL_TYPES = ("distilbert",)

Config = bert.Config

_BERTS_NAMES = {
    "transformer.layer": "encoder.layer",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


def read_config(settings: Settings) -> Config:
    usual = with_aliases(
        settings,
        hidden_size="dim",
        intermediate_size="hidden_dim",
        num_attention_heads="n_heads",
        num_hidden_layers="n_layers",
    )
    return replace(
        bert.read_config(usual), activation=read_activation(settings, "activation"), norm_epsilon=1e-12
    )


def build(builder: Builder, config: Config) -> None:
    builder.checkpoint.rename(renamed(_BERTS_NAMES))
    model = bert.Bert(builder, config, "distilbert.")
    layout = bert.HeadLayout(
        pooler="pre_classifier",
        pooler_activation=relu,
        classifier="classifier",
        transform="vocab_transform",
        transform_norm="vocab_layer_norm",
        decoder="vocab_projector",
        transform_activation=config.activation,
    )
    model.output(model.encode(model.count_positions(), types=None), layout)
