"""Tiny random models that see, prompts of noise for them, and engines whose logits a test can read."""

import collections
import dataclasses
import hashlib
import json
import os
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from lastword.convert.families import find_family
from lastword.convert.graph_writer import GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.pull import pull
from lastword.convert.towers import find_tower
from lastword.core.images import Tile
from lastword.core.requests import Request, Sampling
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from lastword.modelfiles.settings import Settings
from tests.support.families.qwen3_5 import DELTA_NET
from tests.support.invented import _Inventor, write_invented
from tests.support.tiny import FAMILIES, LLAMA

IMAGE_ID = 300
CONTEXT = 1024

_TEXT = LLAMA | {"max_position_embeddings": CONTEXT, "pad_token_id": 0}
_VIT = {"hidden_size": 64, "intermediate_size": 80, "patch_size": 4}
_SIGLIP = _VIT | {"num_hidden_layers": 2, "num_attention_heads": 2}
_QWEN = _VIT | {"depth": 3, "num_heads": 4, "num_position_embeddings": 25, "out_hidden_size": 64}
_EXPERTS = {"moe_intermediate_size": 32, "num_experts": 4, "num_experts_per_tok": 4}  # so rounding picks none


def _model(model_type, text, vision, **settings):
    sections = {"text_config": _TEXT | text, "vision_config": vision}
    image_id = "image_token_index" if model_type == "gemma3" else "image_token_id"
    return {"model_type": model_type, image_id: IMAGE_ID, "tie_word_embeddings": True} | sections | settings


def _qwen(model_type, sections, text, vision):
    rope = {"rope_type": "default", "rope_theta": 100, "mrope_interleaved": True, "mrope_section": sections}
    return _model(
        model_type, {"model_type": f"{model_type}_text", "rope_parameters": rope} | text, _QWEN | vision
    )


SEEING = {
    "idefics3": _model("idefics3", {}, _SIGLIP | {"image_size": 32}, scale_factor=2),
    # As in SmolVLM2-2.2B, there are 27 patches along a side, and some pixels are left over.
    "smolvlm": _model("smolvlm", {}, _SIGLIP | {"image_size": 110}, scale_factor=3),
    # An image is longer than the window, and has more patches than a piece.
    "gemma3": _model(
        "gemma3",
        FAMILIES["gemma3"],
        _SIGLIP | {"model_type": "siglip_vision_model", "image_size": 144, "vision_use_head": False},
        mm_tokens_per_image=81,
    ),
    "qwen3_vl": _qwen(
        "qwen3_vl", [4, 3, 3], {"head_dim": 20, "num_hidden_layers": 3}, {"deepstack_visual_indexes": [0, 1]}
    ),
    "qwen3_vl_moe": _qwen(
        "qwen3_vl_moe", [8, 4, 4], {"head_dim": 32} | _EXPERTS, {"deepstack_visual_indexes": [0, 1]}
    ),
    "qwen3_5": _qwen("qwen3_5", [3, 3, 2], {"head_dim": 64, "full_attention_interval": 2} | DELTA_NET, {}),
    "qwen3_5_moe": _qwen(
        "qwen3_5_moe",
        [3, 3, 2],
        {"head_dim": 64, "full_attention_interval": 2, "shared_expert_intermediate_size": 32}
        | DELTA_NET
        | _EXPERTS,
        {},
    ),
}
"""Each a whole config.json."""

PIXEL_SCALE = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.5]}


def write_seeing(folder, config, processor=PIXEL_SCALE):
    """A checkpoint whose tensors are invented, with `processor` as its preprocessor_config.json."""
    write_invented(folder, config)
    settings, inventor = Settings(config), _Inventor(np.float32)
    decoder = find_family(config["model_type"], DecoderConfig).read_config(settings)
    tower = find_tower(config["model_type"])
    read = tower.read_config(settings, Settings(processor), decoder)
    with Path(os.devnull).open("wb") as nowhere:
        tower.build(Builder(GraphWriter(nowhere), inventor, "fp32", range(read.vit.layers)), read)
    prefix = "vision_tower." if config["model_type"] == "gemma3" else ""
    tensors = {
        name.replace("vision_model.", f"{prefix}vision_model."): t for name, t in inventor.tensors.items()
    }
    save_file(load_file(folder / "model.safetensors") | tensors, folder / "model.safetensors")
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def build_seeing(tmp_path, name, precision="int8"):
    """The version folder. It has no processor that a server could use."""
    return pull(str(write_seeing(tmp_path / "source", SEEING[name])), tmp_path / "model", precision=precision)


def noise(name, seed, size=(40, 24)):
    """Pixels and their number of tokens. `size` is for the towers that take any."""
    config = SEEING[name]
    side = config["vision_config"].get("image_size")
    pixels = np.random.default_rng(seed).integers(0, 256, (*((side, side) if side else size), 3), np.uint8)
    patches = (pixels.shape[0] // 4) * (pixels.shape[1] // 4)
    return pixels, config.get("mm_tokens_per_image") or patches // config.get("scale_factor", 2) ** 2


def text(seed, length):
    return np.random.default_rng(seed).integers(3, IMAGE_ID, length).tolist()


def request_of(*parts, max_tokens=6, **settings):
    """Each part is a list of ids, or what `noise` gives."""
    prompt, tiles = [], []
    for part in parts:
        if isinstance(part, tuple):
            pixels, count = part
            digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()
            tiles.append(Tile(digest, pixels, len(prompt), count))
        prompt += [IMAGE_ID] * count if isinstance(part, tuple) else part
    settings = {"sampling": Sampling(temperature=0)} | settings
    return Request(tuple(prompt), max_tokens, images=tuple(tiles), **settings)


class Watched:
    """Stands between an engine and a loaded model. `logits` has a row by position for each request."""

    def __init__(self, loaded, *, places=8, draft_tokens=0, drafters=(), **costs):
        self._decoder, self._tower = loaded.decoder, loaded.tower
        self.cache, self.costs = loaded.decoder.cache, dataclasses.replace(loaded.decoder.costs, **costs)
        self.is_bidirectional, self.cost = loaded.tower.is_bidirectional, loaded.tower.cost
        self.forget = loaded.decoder.forget
        self.logits, self.encodings = collections.defaultdict(dict), []
        limits = Limits(self.cache.longest(CONTEXT), places, draft_tokens)
        self.engine = Engine(self, lambda token_id: b"", limits, tower=self, drafters=drafters)

    def run(self, batch):
        rows = self._decoder.run(batch)
        places = [(c.sequence.request, at) for c in batch for at in range(c.end - c.logit_count, c.end)]
        for (request, position), row in zip(places, rows, strict=True):
            self.logits[request][position] = row.whole()
        return rows

    def begin(self, tile):
        self.encodings.append(self._tower.begin(tile))
        return self.encodings[-1]
