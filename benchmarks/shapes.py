"""Models that have run only with random weights, and what their architectures require at some depth.

Each has its published widths, but only the first period of its pattern of layers, and a tiny vocabulary.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Config = dict[str, Any]

VOCABULARY = 512
_KEY_BYTES, _STATE_BYTES = 2, 4

SHAPES: dict[str, Config] = {
    "Qwen3.5-4B": {
        "model_type": "qwen3_5_text",
        "vocab_size": VOCABULARY,
        "hidden_size": 2560,
        "intermediate_size": 9216,
        "num_hidden_layers": 4,  # of 32
        "layer_types": [*["linear_attention"] * 3, "full_attention"],
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "max_position_embeddings": 262_144,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
        "tie_word_embeddings": True,
    },
    "gemma-4-E4B": {
        "model_type": "gemma4_text",
        "vocab_size": VOCABULARY,
        "vocab_size_per_layer_input": VOCABULARY,
        "hidden_size": 2560,
        "hidden_size_per_layer_input": 256,
        "intermediate_size": 10_240,
        "num_hidden_layers": 6,  # of 42, whose last 18 have no cache of their own
        "layer_types": [*["sliding_attention"] * 5, "full_attention"],
        "sliding_window": 512,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "global_head_dim": 512,
        "final_logit_softcapping": 30.0,
        "max_position_embeddings": 131_072,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
        },
        "tie_word_embeddings": True,
    },
}


@dataclass(frozen=True)
class Required:
    cache_bytes: int
    """Keys and values at 16 bits, and recurrent state at 32. A decode step reads them all."""
    multiply_adds: int
    """For one token, outside the linear layers."""


def required(config: Config, depth: int) -> Required:
    return Required(*map(sum, zip(*_of_each_layer(config, depth), strict=True)))


def _of_each_layer(config: Config, depth: int) -> Iterator[tuple[int, int]]:
    for kind in config["layer_types"]:
        if kind == "linear_attention":
            yield _of_delta_net(config)
        elif kind == "sliding_attention":
            yield _of_attention(config, config["head_dim"], min(depth, config["sliding_window"]))
        else:
            yield _of_attention(config, config.get("global_head_dim", config["head_dim"]), depth)


def _of_attention(config: Config, head_size: int, seen: int) -> tuple[int, int]:
    numbers = 2 * head_size * seen
    return numbers * config["num_key_value_heads"] * _KEY_BYTES, numbers * config["num_attention_heads"]


def _of_delta_net(config: Config) -> tuple[int, int]:
    """A token reads the state with its key, writes it, and reads it with its query."""
    values = config["linear_num_value_heads"] * config["linear_value_head_dim"]
    state = config["linear_key_head_dim"] * values
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    return (state + channels * (config["linear_conv_kernel_dim"] - 1)) * _STATE_BYTES, 3 * state
