"""Trained ModernBERTs, which have outliers that random weights lack, against transformers."""

import json
from pathlib import Path

import numpy as np
import pytest

from lastword.convert.pull import pull
from lastword.convert.sources.hub import open_source
from lastword.runtime.encoder import GraphEncoder
from tests.interop.tools import run, torch_python
from tests.support.encoders import Embedder, cosines, write_modules
from tests.support.smollm import PROSE

BASE, GRANITE = "answerdotai/ModernBERT-base", "ibm-granite/granite-embedding-small-english-r2"
TEXTS = ["owl", "Ünïcödé, 猫头鹰, сова and بومة", "def f(x):\n\treturn x", PROSE[:1200]]


def on_both(source, hub_id, texts, tmp_path, kernels, *, masked=False):
    folder = pull(str(source), tmp_path / "model")
    encoder = GraphEncoder(folder / "model.onnx", threads=2, kernels=kernels)
    inputs = Embedder(folder, encoder).inputs.texts(texts, truncate=True)
    ids = [list(map(int, text.token_ids)) for text in inputs]
    job = {"model": hub_id, "ids": ids, "masked": masked, "file": str(tmp_path / "theirs.npz")}
    run(torch_python(), Path(__file__).with_name("encode_with_transformers.py"), input=json.dumps(job))
    return list(zip(encoder.run(ids), np.load(job["file"]).values(), strict=True))


@pytest.mark.parametrize(("hub_id", "texts"), [(BASE, TEXTS), (GRANITE, [PROSE * 40])], ids=["base", "8192"])
def test_the_states_are_transformers(tmp_path, kernels, hub_id, texts):
    for ours, theirs in on_both(hub_id, hub_id, texts, tmp_path, kernels):
        each, mean = cosines(ours, theirs), cosines(ours.mean(0), theirs.mean(0))
        print(f"{len(ours)} tokens: first {each[0]:.6f}, mean {mean:.6f}, least {each.min():.6f}")
        assert min(each[0], mean) >= 0.9999


def test_the_masked_lm_heads_largest_logits_are_transformers(tmp_path, kernels):
    source = tmp_path / "source"
    write_modules(source, ("SpladePooling", {"pooling_strategy": "max"}))
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (source / name).symlink_to(open_source(BASE, None).file(name))
    for ours, theirs in on_both(source, BASE, TEXTS, tmp_path, kernels, masked=True):
        print(f"logits differ by at most {np.abs(ours - theirs).max():.4f}")
        assert cosines(*(np.log1p(logits.clip(0)) for logits in (ours, theirs))) >= 0.9999
