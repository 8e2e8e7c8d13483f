"""Run by the Python that has torch. Each argument is a folder with a config.json and a prompt.npz.

It gets `saved`, a random checkpoint with its image processor's file, and that model's logits for the prompt.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
import transformers
from make_family_references import random_model


def image_inputs(config, is_image, pictures, scale):
    """The processor, and what it and the model's own make of pictures that need no resizing."""
    if config.model_type == "gemma3":
        processor = transformers.Gemma3ImageProcessorPil(do_resize=False, **scale)
        return processor, {"pixel_values": processor(pictures, return_tensors="pt").pixel_values} | {
            "token_type_ids": is_image
        }
    if config.model_type.startswith("qwen"):
        size = config.vision_config.patch_size
        processor = transformers.Qwen2VLImageProcessorPil(do_resize=False, patch_size=size, **scale)
        return processor, {**processor(pictures, return_tensors="pt"), "mm_token_type_ids": is_image}
    edge = {"longest_edge": config.vision_config.image_size}
    processor = transformers.Idefics3ImageProcessorPil(
        size=edge, max_image_size=edge, do_image_splitting=False, **scale
    )
    return processor, {"pixel_values": processor([pictures], return_tensors="pt").pixel_values}


def record(folder, scale):
    config = transformers.AutoConfig.from_pretrained(folder)
    model = random_model(config)
    for name, kernel in model.state_dict().items():
        if "patch_embed" in name and kernel.ndim > 2:
            kernel.normal_(std=kernel[0].numel() ** -0.5)
    ids, *pictures = np.load(folder / "prompt.npz").values()
    ids = torch.tensor(ids)[None]
    processor, inputs = image_inputs(config, (ids == config.image_token_id).long(), pictures, scale)
    np.save(folder / "logits.npy", model(input_ids=ids, use_cache=False, **inputs).logits[0])
    model.save_pretrained(folder / "saved")
    processor.save_pretrained(folder / "saved")


if __name__ == "__main__":
    pixel_scale = json.load(sys.stdin)
    for path in map(Path, sys.argv[1:]):
        try:
            with torch.no_grad():
                record(path, pixel_scale)
        except Exception:
            (path / "error.txt").write_text(traceback.format_exc())
