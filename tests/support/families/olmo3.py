"""OLMo 3."""

TINY = {
    "olmo3": {
        "model_type": "olmo3",
        "hidden_size": 80,  # so that the heads are padded, and their norms must make up for it
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 12,
        "attention_bias": True,
        "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32},
    }
}

PUBLISHED = {
    # From public copies. Cut: 32 layers, a width of 4096, 32 heads, the MLP and the vocabulary.
    "allenai/Olmo-3-7B-Instruct": {
        "model_type": "olmo3",
        "attention_bias": False,
        "eos_token_id": 2,
        "hidden_act": "silu",
        "hidden_size": 256,
        "intermediate_size": 128,
        "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
        "max_position_embeddings": 65536,
        "num_attention_heads": 2,
        "num_hidden_layers": 4,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-06,
        "rope_scaling": {
            "attention_factor": 1.2079441541679836,
            "beta_fast": 32,
            "beta_slow": 1,
            "factor": 8.0,
            "original_max_position_embeddings": 8192,
            "rope_type": "yarn",
        },
        "rope_theta": 500000,
        "sliding_window": 12,
        "tie_word_embeddings": False,
        "vocab_size": 320,
    }
}
