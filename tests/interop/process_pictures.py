"""Prints what transformers' processors make of the chats in each family's folder. It needs no torch.

That is each chat's ids, and the shape and digest of each tile in uint8 [height, width, 3].
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import transformers
from PIL import Image, ImageOps

KINDS = {
    "idefics3": ("Idefics3Processor", "Idefics3ImageProcessorPil"),
    "gemma3": ("Gemma3Processor", "Gemma3ImageProcessorPil"),
    "qwen": ("Qwen3VLProcessor", "Qwen2VLImageProcessorPil"),
}


def load(family, folder):
    kind, image_kind = (getattr(transformers, name) for name in KINDS[family])
    kind.check_argument_for_proper_class = lambda *_: None  # or Qwen's would need a processor for video
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    images = image_kind.from_pretrained(folder, do_rescale=False, do_normalize=False)
    settings = json.loads((folder / "processor_config.json").read_text())
    settings.pop("processor_class", None)
    return kind(images, tokenizer, chat_template=tokenizer.chat_template, **settings)


def tiles_of(inputs, images):
    pixels = np.asarray(inputs["pixel_values"])
    if "image_grid_thw" not in inputs:
        return list(pixels.reshape(-1, *pixels.shape[-3:]).transpose(0, 2, 3, 1))
    merge, patch, grids = images.merge_size, images.patch_size, np.asarray(inputs["image_grid_thw"])
    tiles = []
    for patches, (_, rows, columns) in zip(np.split(pixels, grids.prod(1).cumsum()), grids, strict=False):
        frame = patches.reshape(rows // merge, columns // merge, merge, merge, 3, -1, patch, patch)[
            ..., 0, :, :
        ]
        tiles.append(frame.transpose(0, 2, 5, 1, 3, 6, 4).reshape(rows * patch, columns * patch, 3))
    return tiles


def process(processor, chat):
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    paths = [part["path"] for message in chat for part in message["content"] if "path" in part]
    pictures = [ImageOps.exif_transpose(Image.open(path)) for path in paths]  # `load_image` drops alpha
    inputs = processor(text=text, images=[pictures], add_special_tokens=False)
    tiles = (tile.astype(np.uint8) for tile in tiles_of(inputs, processor.image_processor))
    return {
        "ids": np.ravel(inputs["input_ids"]).tolist(),
        "tiles": [[*tile.shape, hashlib.sha256(tile.tobytes()).hexdigest()] for tile in tiles],
    }


if __name__ == "__main__":
    results = {}
    for name, (family, folder, chats) in json.load(sys.stdin).items():
        processor = load(family, Path(folder))
        results[name] = [process(processor, chat) for chat in chats]
    json.dump(results, sys.stdout)
