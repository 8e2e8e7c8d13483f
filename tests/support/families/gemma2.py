"""Gemma 2, and the cap on logits that Gemma 3 may have too."""

from tests.support.tiny import FAMILIES

TINY = {
    "gemma2": {
        "model_type": "gemma2",
        "num_hidden_layers": 3,
        "head_dim": 24,
        "query_pre_attn_scalar": 8,
        "sliding_window": 12,
        "attn_logit_softcapping": 1.5,
        "final_logit_softcapping": 2.0,
    },
    "gemma3 with capped logits": FAMILIES["gemma3"] | {"final_logit_softcapping": 2.0},
}

PUBLISHED = {
    # From a public copy. Cut: 26 layers, a width of 2304, 8 heads with 4 for KV, the MLP and the vocabulary.
    "google/gemma-2-2b": {
        "model_type": "gemma2",
        "attention_bias": False,
        "attn_logit_softcapping": 50.0,
        "cache_implementation": "hybrid",
        "final_logit_softcapping": 30.0,
        "head_dim": 256,
        "hidden_act": "gelu_pytorch_tanh",
        "hidden_activation": "gelu_pytorch_tanh",
        "hidden_size": 144,
        "intermediate_size": 128,
        "max_position_embeddings": 8192,
        "num_attention_heads": 2,
        "num_hidden_layers": 3,
        "num_key_value_heads": 1,
        "query_pre_attn_scalar": 256,
        "rms_norm_eps": 1e-06,
        "rope_theta": 10000.0,
        "sliding_window": 12,
        "vocab_size": 320,
    }
}
