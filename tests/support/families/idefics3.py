"""Idefics3 and SmolVLM."""

TINY = {}

PUBLISHED = {
    # Cut: 30 layers, a width of 576, 9 heads with 3 for KV, the MLP, the vocabulary and the tower.
    "HuggingFaceTB/SmolVLM-256M-Instruct": {
        "model_type": "idefics3",
        "image_token_id": 300,
        "scale_factor": 4,
        "tie_word_embeddings": False,
        "text_config": {
            "model_type": "llama",
            "head_dim": 64,
            "hidden_size": 192,
            "intermediate_size": 128,
            "max_position_embeddings": 8192,
            "num_attention_heads": 3,
            "num_hidden_layers": 2,
            "num_key_value_heads": 1,
            "pad_token_id": 2,
            "rms_norm_eps": 1e-05,
            "rope_interleaved": False,
            "rope_theta": 100000,
            "tie_word_embeddings": False,
            "vocab_size": 320,
        },
        "vision_config": {
            "hidden_size": 16,
            "image_size": 64,
            "intermediate_size": 8,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
            "patch_size": 16,
        },
    }
}
