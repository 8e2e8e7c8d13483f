"""gpt-oss."""

TINY = {
    "gpt_oss": {  # which gets YaRN by default
        "model_type": "gpt_oss",
        "head_dim": 32,
        "intermediate_size": 96,
        "max_position_embeddings": 131072,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "sliding_window": 12,
        "swiglu_alpha": 1.3,
        "swiglu_limit": 0.7,  # low enough for random weights to reach it
        "tie_word_embeddings": False,
    }
}

PUBLISHED = {
    # From a public copy. Cut: 24 layers, a width and experts of 2880, 32 experts, 64 heads with 8 for KV, the
    # window of 128, and the vocabulary.
    "openai/gpt-oss-20b": {
        "model_type": "gpt_oss",
        "attention_bias": True,
        "experts_per_token": 4,
        "head_dim": 64,
        "hidden_act": "silu",
        "hidden_size": 192,
        "initial_context_length": 4096,
        "intermediate_size": 192,
        "layer_types": ["sliding_attention", "full_attention"],
        "max_position_embeddings": 131072,
        "num_attention_heads": 8,
        "num_experts_per_tok": 4,
        "num_hidden_layers": 2,
        "num_key_value_heads": 1,
        "num_local_experts": 8,
        "output_router_logits": False,
        "quantization_config": {
            "modules_to_not_convert": [
                "model.layers.*.self_attn",
                "model.layers.*.mlp.router",
                "model.embed_tokens",
                "lm_head",
            ],
            "quant_method": "mxfp4",
        },
        "rms_norm_eps": 1e-05,
        "rope_scaling": {
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "factor": 32.0,
            "original_max_position_embeddings": 4096,
            "rope_type": "yarn",
            "truncate": False,
        },
        "rope_theta": 150000,
        "sliding_window": 12,
        "swiglu_limit": 7.0,
        "tie_word_embeddings": False,
        "vocab_size": 320,
    }
}
