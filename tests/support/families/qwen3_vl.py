"""Qwen3-VL."""

TINY = {}

PUBLISHED = {
    # From a public copy. Cut: 28 layers, a width of 2048, 16 heads with 8 for KV, the MLP and the vocabulary.
    "Qwen/Qwen3-VL-2B-Instruct": {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": True,
        "text_config": {
            "model_type": "qwen3_vl_text",
            "attention_bias": False,
            "head_dim": 128,
            "hidden_act": "silu",
            "hidden_size": 256,
            "intermediate_size": 128,
            "max_position_embeddings": 262144,
            "num_attention_heads": 2,
            "num_hidden_layers": 2,
            "num_key_value_heads": 1,
            "rms_norm_eps": 1e-06,
            "rope_scaling": {
                "mrope_interleaved": True,
                "mrope_section": [24, 20, 20],
                "rope_type": "default",
            },
            "rope_theta": 5000000,
            "tie_word_embeddings": True,
            "vocab_size": 320,
        },
        "vision_config": {
            "model_type": "qwen3_vl",
            "deepstack_visual_indexes": [0],
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 8,
            "num_heads": 1,
            "num_position_embeddings": 4,
            "out_hidden_size": 256,
        },
    }
}
