"""SmolLM3."""

TINY = {
    "smollm3": {
        "model_type": "smollm3",
        "num_hidden_layers": 3,
        "no_rope_layer_interval": 2,
        "use_sliding_window": True,
        "sliding_window": 12,
        "attention_bias": True,
        "pad_token_id": 0,
    }
}

PUBLISHED = {
    # From the hub. Cut: 36 layers, a width of 2048, 16 heads with 4 for KV, the MLP and the vocabulary.
    "HuggingFaceTB/SmolLM3-3B": {
        "model_type": "smollm3",
        "attention_bias": False,
        "hidden_act": "silu",
        "hidden_size": 512,
        "intermediate_size": 128,
        "layer_types": ["full_attention"] * 5,
        "max_position_embeddings": 65536,
        "max_window_layers": 28,
        "mlp_bias": False,
        "no_rope_layer_interval": 4,
        "no_rope_layers": [1, 1, 1, 0, 1],
        "num_attention_heads": 4,
        "num_hidden_layers": 5,
        "num_key_value_heads": 1,
        "pad_token_id": 0,
        "pretraining_tp": 2,
        "rms_norm_eps": 1e-06,
        "rope_scaling": None,
        "rope_theta": 5000000.0,
        "sliding_window": None,
        "tie_word_embeddings": True,
        "use_sliding_window": False,
        "vocab_size": 320,
    }
}
