"""A checkpoint of Llama 3.1 8B's shape with random weights, for a machine that can download nothing."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tokenizers
from safetensors.numpy import save_file
from tokenizers import decoders, pre_tokenizers

LLAMA_8B: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500_000,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
_POOL = 16_777_213  # a prime, so that no two rows of a matrix that repeats it are the same


def layer_matrices(config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    width, mlp, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head_size = config.get("head_dim") or width // heads
    queries, keys = heads * head_size, config["num_key_value_heads"] * head_size
    return {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (mlp, width),
        "mlp.up_proj": (mlp, width),
        "mlp.down_proj": (width, mlp),
    }


def write_random_llama(folder: Path, config: dict[str, Any]) -> Path:
    """A shard at a time, from one pool of numbers, since to draw eight billion would take minutes."""
    rng, width = np.random.default_rng(0), config["hidden_size"]
    pool, table = rng.standard_normal(_POOL, np.float32), (config["vocab_size"], width)
    shards = [{"model.embed_tokens": table}, {"lm_head": table, "model.norm": (width,)}]
    layer = layer_matrices(config) | {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    for index in range(config["num_hidden_layers"]):
        shards.append({f"model.layers.{index}.{name}": shape for name, shape in layer.items()})

    def weights(name: str, shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
        """Each product keeps its input's size, so that noise grows no faster than in a trained model."""
        if len(shape) == 1:
            return np.ones(shape, ml_dtypes.bfloat16)
        numbers = np.roll(pool, rng.integers(_POOL))[: shape[0] * shape[1]]
        scale = 1 if name == "model.embed_tokens" else shape[1] ** -0.5
        return np.resize((numbers * np.float32(scale)).astype(ml_dtypes.bfloat16), shape)

    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for index, shapes in enumerate(shards):
        tensors = {f"{name}.weight": weights(name, shape) for name, shape in shapes.items()}
        save_file(tensors, folder / (file := f"model-{index:02}.safetensors"), {"format": "pt"})
        files |= dict.fromkeys(tensors, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    _tokenizer(config["vocab_size"]).save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config, indent=1))  # last, to mark the folder as whole
    return folder


def _tokenizer(size: int) -> tokenizers.Tokenizer:
    pieces = ["<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pieces += [f"Ġw{index}" for index in range(len(pieces), size)]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({piece: at for at, piece in enumerate(pieces)}, [])
    )
    tokenizer.add_special_tokens(pieces[:1])
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
