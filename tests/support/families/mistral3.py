"""Ministral 3, and the models that wrap it or Mistral with an image encoder."""

_ROPE = {
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "factor": 16.0,
    "llama_4_scaling_beta": 0.1,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 16384,
    "rope_theta": 1000000.0,
    "rope_type": "yarn",
    "type": "yarn",
}

TINY = {
    "ministral3": {
        "model_type": "ministral3",
        "head_dim": 16,
        "rope_parameters": _ROPE | {"original_max_position_embeddings": 8, "llama_4_scaling_beta": 0.5},
    }
}

_WRAPPER = {
    "model_type": "mistral3",
    "image_token_index": 0,
    "multimodal_projector_bias": False,
    "spatial_merge_size": 2,
    "vision_config": {
        "model_type": "pixtral",
        "head_dim": 8,
        "hidden_size": 8,
        "image_size": 28,
        "intermediate_size": 8,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "patch_size": 14,
    },
}
_TEXT = {
    "head_dim": 128,
    "hidden_act": "silu",
    "hidden_size": 96,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-05,
    "sliding_window": None,
    "vocab_size": 320,
}

# From public copies. Cut: the layers, the width, 32 heads with 8 for KV, the MLP and the vocabulary.
PUBLISHED = {
    "mistralai/Ministral-3-3B-Instruct-2512": _WRAPPER
    | {
        "text_config": _TEXT
        | {
            "model_type": "ministral3",
            "max_position_embeddings": 262144,
            "rope_parameters": _ROPE,
            "tie_word_embeddings": True,
        }
    },
    "mistralai/Mistral-Small-3.1-24B-Instruct-2503": _WRAPPER
    | {
        "text_config": _TEXT | {"model_type": "mistral", "max_position_embeddings": 131072, "rope_theta": 1e9}
    },
}
