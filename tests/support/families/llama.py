"""Llama and its close relatives."""

from tests.support.tiny import FAMILIES

TINY = FAMILIES

# From public copies. Cut: the layers (28 and 48), the width, the number of heads, the MLP and the vocabulary.
PUBLISHED = {
    "Qwen/Qwen3-0.6B": {
        "model_type": "qwen3",
        "attention_bias": False,
        "head_dim": 128,
        "hidden_act": "silu",
        "hidden_size": 128,
        "intermediate_size": 128,
        "max_position_embeddings": 40960,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-06,
        "rope_scaling": None,
        "rope_theta": 1000000,
        "tie_word_embeddings": True,
        "use_sliding_window": False,
        "vocab_size": 320,
    },
    "google/gemma-3-12b-it": {
        "model_type": "gemma3",
        "mm_tokens_per_image": 4,
        "text_config": {
            "model_type": "gemma3_text",
            "final_logit_softcapping": None,
            "head_dim": 256,
            "hidden_activation": "gelu_pytorch_tanh",
            "hidden_size": 64,
            "intermediate_size": 128,
            "max_position_embeddings": 4096,  # of 131,072
            "num_attention_heads": 2,
            "num_hidden_layers": 6,
            "num_key_value_heads": 1,
            "query_pre_attn_scalar": 256,
            "rms_norm_eps": 1e-06,
            "rope_local_base_freq": 10000,
            "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
            "sliding_window": 12,
            "vocab_size": 320,
        },
        "vision_config": {
            "hidden_size": 8,
            "image_size": 32,
            "intermediate_size": 8,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
        },
    },
}
