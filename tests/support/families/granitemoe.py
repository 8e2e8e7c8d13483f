"""Granite's mixtures of experts."""

TINY = {
    "granitemoe": {
        "model_type": "granitemoe",
        "intermediate_size": 40,  # no whole number of groups or panels
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "attention_bias": True,
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.15,
        "residual_multiplier": 0.6,
        "logits_scaling": 2.0,
    }
}

# From the model's config.json on the hub. Cut: 24 layers, a width of 1,024 with 16 heads and 8 for KV,
# experts of 512, and a vocabulary of 49,155.
PUBLISHED = {
    "ibm-granite/granite-3.1-1b-a400m-instruct": {
        "architectures": ["GraniteMoeForCausalLM"],
        "attention_bias": False,
        "attention_dropout": 0.0,
        "attention_multiplier": 0.015625,
        "bos_token_id": 0,
        "embedding_multiplier": 12.0,
        "eos_token_id": 0,
        "hidden_act": "silu",
        "hidden_size": 128,
        "intermediate_size": 64,
        "logits_scaling": 6.0,
        "max_position_embeddings": 131072,
        "model_type": "granitemoe",
        "num_attention_heads": 2,
        "num_experts_per_tok": 8,
        "num_hidden_layers": 2,
        "num_key_value_heads": 1,
        "num_local_experts": 32,
        "output_router_logits": False,
        "pad_token_id": 0,
        "residual_multiplier": 0.22,
        "rms_norm_eps": 1e-06,
        "rope_scaling": None,
        "rope_theta": 1500000.0,
        "router_aux_loss_coef": 0.0,
        "tie_word_embeddings": True,
        "torch_dtype": "bfloat16",
        "vocab_size": 301,
    }
}
