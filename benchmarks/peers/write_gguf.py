"""Converts a benchmark's checkpoint without torch, which llama.cpp's own converter needs.

Arguments: a hub id, Q8_0 or Q4_0, and the file to write.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

Kind = gguf.GGMLQuantizationType

# llama.cpp's names for each `model_type`'s architecture, and for how our model of that type splits text.
FAMILIES = {
    "llama": (gguf.MODEL_ARCH.LLAMA, "smollm"),
    "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe"),
    "granitemoe": (gguf.MODEL_ARCH.GRANITE_MOE, "refact"),
}


def describe(file: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    settings = {
        file.add_context_length: "max_position_embeddings",
        file.add_block_count: "num_hidden_layers",
        file.add_embedding_length: "hidden_size",
        file.add_feed_forward_length: "intermediate_size",
        file.add_head_count: "num_attention_heads",
        file.add_head_count_kv: "num_key_value_heads",
        file.add_layer_norm_rms_eps: "rms_norm_eps",
        file.add_rope_freq_base: "rope_theta",
        file.add_rope_dimension_count: "head_dim",
        file.add_expert_count: "num_local_experts",
        file.add_expert_used_count: "num_experts_per_tok",
        file.add_attention_scale: "attention_multiplier",
        file.add_embedding_scale: "embedding_multiplier",
        file.add_residual_scale: "residual_multiplier",
        file.add_logit_scale: "logits_scaling",
    }
    for add, name in settings.items():
        if name in config:
            add(config[name])


def add_vocabulary(file: gguf.GGUFWriter, checkpoint: Path, splitter: str) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    spellings = {token_id: spelling for spelling, token_id in tokenizer["model"]["vocab"].items()}
    spellings |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.NORMAL] * len(spellings)
    for token in tokenizer["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType.CONTROL
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre(splitter)
    file.add_token_list([spellings[token_id] for token_id in range(len(spellings))])
    file.add_token_types(kinds)
    special = gguf.SpecialVocab(checkpoint, load_merges=True)
    special.add_special_token["bos"] = False
    special.add_to_gguf(file)


def pair_rotary_rows(weight: np.ndarray, head_size: int) -> np.ndarray:
    """transformers turns row i of a head with row i + head_size / 2, and llama.cpp with the next row."""
    order = np.arange(head_size).reshape(2, -1).T.ravel()
    return weight.reshape(-1, head_size, weight.shape[1])[:, order].reshape(weight.shape)


def stored_tensors(checkpoint: Path) -> Iterator[tuple[str, np.ndarray]]:
    for shard in sorted(checkpoint.glob("model*.safetensors")):
        with safe_open(shard, "numpy") as stored:
            for name in stored.offset_keys():
                yield name.removesuffix(".weight"), stored.get_tensor(name).astype(np.float32)


def renamed_tensors(
    checkpoint: Path, config: dict[str, Any], architecture: gguf.MODEL_ARCH
) -> Iterator[tuple[str, np.ndarray]]:
    renaming = gguf.TensorNameMap(architecture, config["num_hidden_layers"])
    for name, weight in stored_tensors(checkpoint):
        if name.endswith("block_sparse_moe.input_linear"):
            for part, half in zip(("gate", "up"), np.split(weight, 2, axis=1), strict=True):
                yield f"blk.{name.split('.')[2]}.ffn_{part}_exps", half
        elif name.endswith(("q_proj", "k_proj")):
            yield renaming.get_name(name), pair_rotary_rows(weight, config["head_dim"])
        else:
            yield renaming.get_name(name), weight


def add_tensor(file: gguf.GGUFWriter, name: str, weight: np.ndarray, kind: Kind) -> None:
    if weight.ndim == 1 or name.endswith("ffn_gate_inp"):  # a norm, or a router
        file.add_tensor(f"{name}.weight", weight)
    else:
        # The embedding is also the head, which lastword's int4 keeps at 8 bits too.
        its_kind = Kind.Q8_0 if name == "token_embd" else kind
        file.add_tensor(f"{name}.weight", gguf.quantize(weight, its_kind), raw_dtype=its_kind)


def main(hub_id: str, kind: str, path: str) -> None:
    checkpoint = Path(snapshot_download(hub_id, allow_patterns=["*.json", "model*.safetensors"]))
    config = json.loads((checkpoint / "config.json").read_bytes())
    config["head_dim"] = config["hidden_size"] // config["num_attention_heads"]
    architecture, splitter = FAMILIES[config["model_type"]]
    file = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=True)
    file.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind}"])
    describe(file, config)
    add_vocabulary(file, checkpoint, splitter)
    for name, weight in renamed_tensors(checkpoint, config, architecture):
        add_tensor(file, name, weight, Kind[kind])
    for finish in (file.write_header_to_file, file.write_kv_data_to_file, file.write_tensors_to_file):
        finish()
    file.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
