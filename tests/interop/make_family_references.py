"""Run by the Python that has torch. Each argument is a folder with a config.json.

It gets `saved`, a random checkpoint as transformers shards and names it, and that model's logits for the ids
on standard input. A folder whose model cannot be made gets `error.txt`, so that it fails alone.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
import transformers


def random_model(config):
    """transformers starts gains at 1 and biases, sinks and routers at or near 0, which would hide them."""
    torch.manual_seed(0)
    sees = getattr(config, "vision_config", None) is not None or config.get_text_config() is not config
    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model = auto.from_config(config, dtype=torch.float32, attn_implementation="eager").eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim > 1 and "bias" not in name:
            tensor.normal_(std=tensor.shape[-1] ** -0.5)
        elif name.endswith("A_log"):  # or the state would be forgotten within a token or two
            tensor.uniform_(-4, 0)
        elif tensor.is_floating_point() and tensor.isfinite().all():
            tensor.add_(0.2 * torch.randn_like(tensor))
        if config.model_type.startswith("gemma4") and name.endswith("k_norm.weight"):
            tensor.mul_(len(tensor) ** -0.5)  # Gemma 4 leaves it to this gain to scale attention's scores
    return model


def record(folder, tokens):
    config = transformers.AutoConfig.from_pretrained(folder)
    vars(config).pop("quantization_config", None)
    model = random_model(config)
    np.save(folder / "logits.npy", model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0])
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    model.save_pretrained(folder / "saved", max_shard_size=size // 3)


if __name__ == "__main__":
    token_ids = json.load(sys.stdin)
    for path in map(Path, sys.argv[1:]):
        try:
            with torch.no_grad():
                record(path, token_ids)
        except Exception:
            (path / "error.txt").write_text(traceback.format_exc())
