"""LFM2 and LFM2.5."""

TINY = {
    "lfm2": {
        "model_type": "lfm2",
        "block_ffn_dim_multiplier": 1.3,
        "block_multiple_of": 32,
        "conv_L_cache": 5,
        "conv_bias": True,
        "layer_types": ["conv", "full_attention", "conv"],
        "norm_eps": 1e-3,
        "num_hidden_layers": 3,
        "tie_embedding": False,
    }
}

PUBLISHED = {
    # From a public copy. Cut: 16 layers, a width of 2048, 32 heads with 8 for KV, the MLP, the vocabulary
    # and 128,000 positions.
    "LiquidAI/LFM2-1.2B": {
        "model_type": "lfm2",
        "block_auto_adjust_ff_dim": True,
        "block_dim": 128,
        "block_ff_dim": 300,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
        "block_norm_eps": 1e-05,
        "block_use_swiglu": True,
        "conv_L_cache": 3,
        "conv_bias": False,
        "conv_dim": 128,
        "conv_dim_out": 128,
        "eos_token_id": 7,
        "full_attn_idxs": [2],
        "hidden_size": 128,
        "max_position_embeddings": 4096,
        "norm_eps": 1e-05,
        "num_attention_heads": 2,
        "num_heads": 2,
        "num_hidden_layers": 4,
        "num_key_value_heads": 1,
        "pad_token_id": 0,
        "rope_theta": 1000000.0,
        "use_pos_enc": True,
        "vocab_size": 320,
    }
}
