"""Granite's dense models."""

TINY = {
    "granite": {
        "model_type": "granite",
        "attention_multiplier": 0.4,
        "embedding_multiplier": 3,
        "logits_scaling": 0.7,
        "residual_multiplier": 0.3,
        "rms_norm_eps": 0.05,  # large enough to show, since it is scaled with the stream
        "attention_bias": True,
        "mlp_bias": True,
    }
}

PUBLISHED = {
    # From a public copy. Cut: 40 layers, a width of 2560, 40 heads with 8 for KV, the MLP and the vocabulary.
    "ibm-granite/granite-4.1-3b": {
        "model_type": "granite",
        "attention_multiplier": 0.015625,
        "embedding_multiplier": 12.0,
        "hidden_size": 320,
        "intermediate_size": 128,
        "logits_scaling": 10.0,
        "max_position_embeddings": 131072,
        "num_attention_heads": 5,
        "num_hidden_layers": 3,
        "num_key_value_heads": 1,
        "residual_multiplier": 0.22,
        "rms_norm_eps": 1e-05,
        "rope_theta": 10000000.0,
        "tie_word_embeddings": True,
        "vocab_size": 320,
    }
}
