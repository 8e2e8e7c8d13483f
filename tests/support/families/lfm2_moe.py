"""LFM2 and LFM2.5 with experts."""

TINY = {
    "lfm2_moe": {
        "model_type": "lfm2_moe",
        "layer_types": ["conv", "full_attention"],
        "moe_intermediate_size": 32,
        "norm_topk_prob": False,
        "num_dense_layers": 0,
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "routed_scaling_factor": 1.5,
        "use_expert_bias": False,
    }
}

PUBLISHED = {
    # From a public copy of the FP8 release's. Cut: 40 layers, a width of 2048, 32 heads with 8 for KV, 64
    # experts of 1536, the dense MLP, the vocabulary and 131,072 positions.
    "LiquidAI/LFM2.5-24B-A2B": {
        "model_type": "lfm2_moe",
        "conv_L_cache": 3,
        "conv_bias": False,
        "hidden_size": 128,
        "intermediate_size": 128,
        "layer_types": ["conv", "conv", "full_attention", "conv"],
        "max_position_embeddings": 4096,
        "moe_intermediate_size": 32,
        "norm_eps": 1e-05,
        "norm_topk_prob": True,
        "num_attention_heads": 2,
        "num_dense_layers": 2,
        "num_experts": 8,
        "num_experts_per_tok": 4,
        "num_hidden_layers": 4,
        "num_key_value_heads": 1,
        "rope_parameters": {"rope_theta": 10000000.0, "rope_type": "default"},
        "routed_scaling_factor": 1.0,
        "use_expert_bias": True,
        "vocab_size": 320,
    }
}
