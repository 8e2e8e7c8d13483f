"""Each encoder family's config.json as published, but with fewer and narrower layers."""

from tests.support.encoders import word_tokenizer, write_json, write_modules

VOCABULARY = 2100  # more than one slice of a masked-LM head
LABELS = {"0": "low", "1": "middle", "2": "high"}
HEADS = {
    "states": "Model",
    "text": "ForSequenceClassification",
    "token": "ForTokenClassification",
    "vocabulary": "ForMaskedLM",
}

_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
_BERT = _SIZES | {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512}
_ROBERTA = _BERT | {"layer_norm_eps": 1e-5, "max_position_embeddings": 514, "pad_token_id": 1}
_MODERNBERT = _SIZES | {
    "model_type": "modernbert",
    "num_hidden_layers": 4,
    "classifier_activation": "silu",
    "classifier_pooling": "mean",
    "global_attn_every_n_layers": 3,
    "global_rope_theta": 80_000,
    "local_attention": 128,
    "local_rope_theta": 10_000.0,
    "max_position_embeddings": 8192,
    "position_embedding_type": "relative_key_query",  # which it does not read
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 1),
}
_GTE = _BERT | {
    "model_type": "new",
    "auto_map": {"AutoModel": "Alibaba-NLP/new-impl--modeling.NewModel"},
    "layer_norm_type": "layer_norm",
    "logn_attention_scale": False,
    "max_position_embeddings": 8192,
    "pack_qkv": True,
    "position_embedding_type": "rope",
}

CONFIGS = {
    "bert": _BERT | {"model_type": "bert", "type_vocab_size": 2},
    "xlm-roberta": _ROBERTA | {"model_type": "xlm-roberta", "type_vocab_size": 1},
    "camembert": _ROBERTA
    | {"model_type": "camembert", "type_vocab_size": 1, "hidden_act": "relu", "tie_word_embeddings": False},
    "distilbert": {
        "model_type": "distilbert",
        "activation": "gelu",
        "dim": 64,
        "hidden_dim": 128,
        "max_position_embeddings": 512,
        "n_heads": 2,
        "n_layers": 2,
        "sinusoidal_pos_embds": False,
    },
    "mpnet": _ROBERTA | {"model_type": "mpnet", "relative_attention_num_buckets": 32},
    "modernbert": _MODERNBERT,
    "modernbert-biased": _MODERNBERT
    | {f"{part}_bias": True for part in ("attention", "mlp", "norm", "classifier")}
    | {
        "decoder_bias": False,
        "classifier_pooling": "cls",
        "local_attention": 7,
        "tie_word_embeddings": False,
    },
    "gte-multilingual": _GTE
    | {"rope_theta": 20_000, "rope_scaling": {"type": "ntk", "factor": 8.0}, "type_vocab_size": 1},
    "gte-english": _GTE
    | {"rope_theta": 500_000, "rope_scaling": {"type": "ntk", "factor": 2.0}, "type_vocab_size": 0},
    "nomic": {
        "model_type": "nomic_bert",
        "activation_function": "swiglu",
        "layer_norm_epsilon": 1e-12,
        "n_embd": 64,
        "n_head": 2,
        "n_inner": 128,
        "n_layer": 2,
        "n_positions": 8192,
        "rotary_emb_base": 1000,
        "rotary_emb_fraction": 1.0,
        "rotary_scaling_factor": None,
        "type_vocab_size": 2,
        **dict.fromkeys(("causal", "prenorm", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), False),
    },
    "embeddinggemma": _SIZES
    | {
        "model_type": "gemma3_text",
        "head_dim": 32,
        "hidden_size": 192,
        "hidden_activation": "gelu_pytorch_tanh",
        "layer_types": ["sliding_attention", "full_attention"],
        "max_position_embeddings": 2048,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "query_pre_attn_scalar": 256,
        "rms_norm_eps": 1e-6,
        "rope_local_base_freq": 10_000.0,
        "rope_scaling": None,
        "rope_theta": 1_000_000.0,
        "sliding_window": 512,
        "use_bidirectional_attention": True,
    },
}
CASES = [(name, head) for name in CONFIGS for head in HEADS if head == "states" or name != "embeddinggemma"]


def write_settings(folder, family, head, **settings):
    """Everything but the weights."""
    usual = {"architectures": [f"Any{HEADS[head]}"], "vocab_size": VOCABULARY, "id2label": LABELS}
    write_json(folder / "config.json", CONFIGS[family] | usual | settings)
    word_tokenizer().save(str(folder / "tokenizer.json"))
    if head == "vocabulary":
        write_modules(folder, ("SpladePooling", {"pooling_strategy": "max"}))
    return folder
