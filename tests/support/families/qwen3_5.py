"""Qwen3.5, 3.6 and 3.8."""

# Keys and values differ in number and in size, and neither fills whole vectors.
DELTA_NET = {
    "linear_conv_kernel_dim": 3,
    "linear_key_head_dim": 12,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_value_head_dim": 40,
}

TINY = {
    "qwen3_5": {
        "model_type": "qwen3_5_text",
        "attention_bias": True,
        "full_attention_interval": 2,
        "head_dim": 32,
        "num_hidden_layers": 3,  # so the last state is a delta net's
        "rms_norm_eps": 1e-3,
        **DELTA_NET,
    }
}

# What all the published models share. Cut: the layers to one round of four, the vocabulary, 262,144
# positions, 16 key heads and 2 or 4 KV heads.
TEXT = {
    "attention_bias": False,
    "attn_output_gate": True,
    "full_attention_interval": 4,
    "head_dim": 256,
    "hidden_act": "silu",
    "hidden_size": 128,
    "layer_types": ["linear_attention", "linear_attention", "linear_attention", "full_attention"],
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_num_key_heads": 2,
    "linear_value_head_dim": 128,
    "mamba_ssm_dtype": "float32",
    "max_position_embeddings": 4096,
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "num_hidden_layers": 4,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-06,
    "rope_parameters": {
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
        "partial_rotary_factor": 0.25,
        "rope_theta": 10000000,
        "rope_type": "default",
    },
    "vocab_size": 320,
}
VISION = {
    "deepstack_visual_indexes": [],
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 8,
    "num_heads": 1,
    "num_position_embeddings": 4,
    "out_hidden_size": 128,
}

# From copies in public repositories. The ratios of heads are kept.
PUBLISHED = {
    # Also cut: 24 layers, a width of 1024 and an MLP of 3584.
    "Qwen/Qwen3.5-0.8B": {
        "model_type": "qwen3_5",
        "tie_word_embeddings": True,
        "text_config": {
            **TEXT,
            "model_type": "qwen3_5_text",
            "intermediate_size": 128,
            "linear_num_value_heads": 2,
            "num_attention_heads": 4,
            "tie_word_embeddings": True,
        },
        "vision_config": {**VISION, "model_type": "qwen3_5"},
    },
    # Also cut: 64 layers, a width of 5120 and an MLP of 17408.
    "Qwen/Qwen3.8-27B": {
        "model_type": "qwen3_5",
        "tie_word_embeddings": False,
        "text_config": {
            **TEXT,
            "model_type": "qwen3_5_text",
            "intermediate_size": 128,
            "linear_num_value_heads": 6,
            "num_attention_heads": 6,
            "output_gate_type": "swish",
            "pad_token_id": None,
            "partial_rotary_factor": 0.25,
            "tie_word_embeddings": False,
        },
        "vision_config": {**VISION, "model_type": "qwen3_5"},
    },
}
