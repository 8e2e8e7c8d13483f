"""Qwen3.5 and 3.6 with experts."""

from tests.support.families.qwen3_5 import DELTA_NET, TEXT, VISION

TINY = {
    "qwen3_5_moe": {
        "model_type": "qwen3_5_moe_text",
        "head_dim": 32,
        "layer_types": ["full_attention", "linear_attention"],
        "moe_intermediate_size": 32,
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "shared_expert_intermediate_size": 96,
        **DELTA_NET,
    }
}

PUBLISHED = {
    # From copies in public repositories. Also cut: 40 layers, a width of 2048, and 256 experts of 512.
    "Qwen/Qwen3.6-35B-A3B": {
        "model_type": "qwen3_5_moe",
        "tie_word_embeddings": False,
        "text_config": {
            **TEXT,
            "model_type": "qwen3_5_moe_text",
            "linear_num_value_heads": 4,
            "mlp_only_layers": [],
            "moe_intermediate_size": 32,
            "num_attention_heads": 8,
            "num_experts": 12,
            "num_experts_per_tok": 8,
            "router_aux_loss_coef": 0.001,
            "shared_expert_intermediate_size": 32,
        },
        "vision_config": {**VISION, "model_type": "qwen3_5_moe"},
    }
}
