"""Run by the Python that has torch. Each argument is a folder with a config.json and a lora.json.

It gets `base`, a random checkpoint, `adapter`, as PEFT saves one, `merged`, which is PEFT's own merge, and
the unmerged model's output for the ids on standard input. A folder that fails gets `error.txt`.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from make_family_references import random_model


def load_base(folder):
    """From disk, so that PEFT records where it is."""
    config = transformers.AutoConfig.from_pretrained(folder)
    if config.architectures:
        config.initializer_range = 0.3
        model = getattr(transformers, config.architectures[0])(config)
    else:
        model = random_model(config)
    model.save_pretrained(folder / "base")
    return type(model).from_pretrained(folder.resolve() / "base", attn_implementation="eager")


def record(folder, tokens):
    base, settings = load_base(folder), json.loads((folder / "lora.json").read_text())
    if vocabulary := settings.pop("vocabulary", None):
        base.resize_token_embeddings(vocabulary, mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(**settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(0.05 * torch.randn_like(parameter))
    np.save(folder / "output.npy", model.eval()(input_ids=torch.tensor([tokens]))[0][0])
    model.save_pretrained(folder / "adapter")
    model.merge_and_unload().save_pretrained(folder / "merged")


if __name__ == "__main__":
    token_ids = json.load(sys.stdin)
    for path in map(Path, sys.argv[1:]):
        try:
            with torch.no_grad():
                record(path, token_ids)
        except Exception:
            (path / "error.txt").write_text(traceback.format_exc())
