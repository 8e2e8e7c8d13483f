"""Random checkpoints for any family, with no torch: each tensor is invented when the family asks for it.

So they cannot show that a name or a shape is right. tests/interop/test_families.py does that.
"""

import json
import os
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from lastword.convert.families import find_family
from lastword.convert.graph_writer import GraphWriter
from lastword.convert.layers.builder import Builder
from lastword.convert.layers.decoder import DecoderConfig
from lastword.convert.pull import pull
from lastword.modelfiles.settings import Settings
from tests.support.tiny import sentencepiece


class _Inventor:
    """Stands in for a Checkpoint."""

    def __init__(self, dtype):
        self.tensors, self._dtype = {}, dtype

    def __contains__(self, name):
        return name in self.tensors

    def rename(self, new_name):
        pass

    def skip(self, pattern):
        pass

    def has_own_head(self):
        return False

    def is_mxfp4(self, name):
        return False

    def shape(self, name):
        return self.tensors[name].shape

    def read(self, name, *shape):
        noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
        is_gain = len(shape) == 1 and ("norm" in name or "scal" in name)
        mean = np.float32(is_gain / 2)  # some families add 1 to a gain, and others do not
        tensor = mean + noise * np.float32(shape[-1] ** -0.5 if len(shape) > 1 else 0.2)
        self.tensors[name] = tensor.astype(self._dtype, copy=False)
        return tensor

    def pieces(self, name, *shape, rows):
        tensor = self.read(name, *shape)
        return (tensor[first : first + rows] for first in range(0, len(tensor), rows))


def write_invented(folder, config, dtype=np.float32):
    """`config` is a whole config.json."""
    family, inventor = find_family(config["model_type"], DecoderConfig), _Inventor(dtype)
    read = family.read_config(Settings(config))
    with Path(os.devnull).open("wb") as nowhere:
        family.build(Builder(GraphWriter(nowhere), inventor, "fp32", range(read.layers)), read)
    for name, gain in inventor.tensors.items():
        if config["model_type"].startswith("gemma4") and name.endswith("k_norm.weight"):
            gain *= 2 * len(gain) ** -0.5  # Gemma 4 leaves it to this gain to scale attention's scores
    folder.mkdir(parents=True)
    save_file(inventor.tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    sentencepiece().save(str(folder / "tokenizer.json"))
    return folder


def build_invented(tmp_path, config, precision="int8"):
    """The version folder."""
    return pull(str(write_invented(tmp_path / "source", config)), tmp_path / "model", precision=precision)
