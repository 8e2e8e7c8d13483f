"""Gemma 4, in its dense, E and expert forms."""

_SLIDING, _FULL = "sliding_attention", "full_attention"

_TINY = {
    "model_type": "gemma4_text",
    "head_dim": 16,
    "global_head_dim": 40,  # of which 10 rotate, so each of a head's three parts is padded
    "sliding_window": 12,
    "layer_types": [_SLIDING, _FULL],
    "hidden_size_per_layer_input": 0,
}

TINY = {
    "gemma4": _TINY
    | {
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "attention_bias": True,
        "final_logit_softcapping": 2.0,
    },
    "gemma4 with shared caches": _TINY
    | {
        "num_hidden_layers": 6,
        "layer_types": [_SLIDING, _FULL, _SLIDING, _SLIDING, _FULL, _FULL],
        "num_kv_shared_layers": 3,
        "global_head_dim": 16,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 24,
        "vocab_size_per_layer_input": 310,
        "rms_norm_eps": 0.01,
    },
    "gemma4 with experts": _TINY
    | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 48},
}

_TEXT = {
    "model_type": "gemma4_text",
    "attention_bias": False,
    "attention_k_eq_v": True,
    "enable_moe_block": False,
    "final_logit_softcapping": 30.0,
    "global_head_dim": 512,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "hidden_size": 64,
    "hidden_size_per_layer_input": 0,
    "intermediate_size": 96,
    "layer_types": [_SLIDING] * 5 + [_FULL],
    "max_position_embeddings": 4096,
    "moe_intermediate_size": None,
    "num_attention_heads": 2,
    "num_experts": None,
    "num_global_key_value_heads": 1,
    "num_hidden_layers": 6,
    "num_key_value_heads": 2,
    "num_kv_shared_layers": 0,
    "rms_norm_eps": 1e-06,
    "rope_parameters": {
        _FULL: {"partial_rotary_factor": 0.25, "rope_theta": 1000000.0, "rope_type": "proportional"},
        _SLIDING: {"rope_theta": 10000.0, "rope_type": "default"},
    },
    "sliding_window": 12,
    "tie_word_embeddings": True,
    "top_k_experts": None,
    "use_bidirectional_attention": "vision",
    "use_double_wide_mlp": False,
    "vocab_size": 320,
    "vocab_size_per_layer_input": 320,
}
_TOWER = {"hidden_size": 16, "num_attention_heads": 1, "num_hidden_layers": 1}
_VISION = _TOWER | {
    "head_dim": 16,
    "intermediate_size": 8,
    "num_key_value_heads": 1,
    "position_embedding_size": 8,
}
_WRAPPER = {
    "model_type": "gemma4",
    "tie_word_embeddings": True,
    "vision_config": _VISION,
    "audio_config": None,
}

# From public copies. Cut: the layers (35, 48, 30 and 60), the width, the number of heads and of experts, the
# MLPs, the vocabulary, and 131,072 or 262,144 positions, whose rotary tables would take up to 400 MB.
PUBLISHED = {
    "google/gemma-4-E2B-it": _WRAPPER
    | {
        "audio_config": _TOWER | {"output_proj_dims": 8, "subsampling_conv_channels": [8, 4]},
        "text_config": _TEXT
        | {
            "attention_k_eq_v": False,
            "hidden_size_per_layer_input": 256,
            "layer_types": ([_SLIDING] * 4 + [_FULL]) * 2,
            "num_global_key_value_heads": None,
            "num_hidden_layers": 10,
            "num_key_value_heads": 1,
            "num_kv_shared_layers": 5,
            "use_bidirectional_attention": None,
            "use_double_wide_mlp": True,
        },
    },
    "google/gemma-4-12B-it": {
        "model_type": "gemma4_unified",
        "text_config": _TEXT | {"model_type": "gemma4_unified_text"},
        "vision_config": {"mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8, "patch_size": 2},
        "audio_config": {"audio_embed_dim": 8},
    },
    "google/gemma-4-26B-A4B-it": _WRAPPER
    | {
        "text_config": _TEXT
        | {"enable_moe_block": True, "moe_intermediate_size": 64, "num_experts": 16, "top_k_experts": 8}
    },
    "google/gemma-4-31B-it": _WRAPPER | {"text_config": _TEXT},
}
