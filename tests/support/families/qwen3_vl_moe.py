"""Qwen3-VL's mixtures of experts."""

TINY = {}

PUBLISHED = {
    # From a public copy. Cut: 48 layers, a width of 2048, 32 heads with 4 for KV, 128 experts of 768, and the
    # vocabulary.
    "Qwen/Qwen3-VL-30B-A3B-Instruct": {
        "model_type": "qwen3_vl_moe",
        "tie_word_embeddings": False,
        "text_config": {
            "model_type": "qwen3_vl_moe_text",
            "attention_bias": False,
            "decoder_sparse_step": 1,
            "head_dim": 128,
            "hidden_act": "silu",
            "hidden_size": 128,
            "intermediate_size": 6144,
            "max_position_embeddings": 262144,
            "mlp_only_layers": [],
            "moe_intermediate_size": 48,
            "norm_topk_prob": True,
            "num_attention_heads": 2,
            "num_experts": 16,
            "num_experts_per_tok": 8,
            "num_hidden_layers": 2,
            "num_key_value_heads": 1,
            "rms_norm_eps": 1e-06,
            "rope_scaling": {
                "mrope_interleaved": True,
                "mrope_section": [24, 20, 20],
                "rope_type": "default",
            },
            "rope_theta": 5000000,
            "vocab_size": 320,
        },
        "vision_config": {
            "model_type": "qwen3_vl_moe",
            "deepstack_visual_indexes": [0],
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 8,
            "num_heads": 1,
            "num_position_embeddings": 4,
            "out_hidden_size": 128,
        },
    }
}
