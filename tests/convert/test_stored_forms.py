"""Checkpoints in FP8 and MXFP4, and tensors that are too large to hold."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from lastword.convert.layers import linear
from lastword.convert.pull import pull
from lastword.convert.sources import Folder
from lastword.convert.sources.checkpoint import Checkpoint
from lastword.core.errors import ModelError
from lastword.modelfiles.layout import PRECISIONS
from tests.support.pulling import complaint_about, graph_bytes
from tests.support.tiny import LLAMA, llama_tensors, write_checkpoint
from tests.support.versions import pulled

UP = "model.layers.0.mlp.up_proj.weight"


def in_fp8(block):
    """A checkpoint's tensors, and those that they stand for. With no block, a tensor has one scale."""
    rng, stored, plain = np.random.default_rng(0), llama_tensors(LLAMA), llama_tensors(LLAMA)
    for name in [name for name in plain if "_proj" in name]:
        rows, columns = shape = plain[name].shape
        height, width = block or shape
        scales = rng.uniform(0.001, 0.01, (-(-rows // height), -(-columns // width))).astype(np.float32)
        stored[name] = (plain[name] * 100).astype(ml_dtypes.float8_e4m3fn)
        stored[f"{name}_scale_inv"] = scales if block else scales.reshape(())
        stored[name.replace("weight", "activation_scale")] = np.ones((), np.float32)
        spread = np.kron(scales, np.ones((height, width), np.float32))[:rows, :columns]
        plain[name] = stored[name].astype(np.float32) * spread
    return stored, plain


def fp8_config(block):
    return {"quant_method": "fp8", "weight_block_size": block}


@pytest.mark.parametrize("block", [None, (16, 16), (48, 24)], ids=["per tensor", "even", "ragged"])
def test_fp8_gives_the_graph_of_the_weights_that_it_stands_for(tmp_path, block):
    stored, plain = in_fp8(block)
    folder = pulled(tmp_path / "fp8", tensors=stored, shards=3, quantization_config=fp8_config(block))
    assert graph_bytes(folder) == graph_bytes(pulled(tmp_path / "plain", tensors=plain))


def test_fp8_with_no_scales_or_the_wrong_ones_is_named(tmp_path):
    stored, _ = in_fp8((16, 16))
    other = write_checkpoint(tmp_path / "other", tensors=stored, quantization_config=fp8_config((32, 32)))
    assert "weight_block_size" in complaint_about(other, tmp_path)
    del stored[f"{UP}_scale_inv"]
    bare = write_checkpoint(tmp_path / "bare", tensors=stored, quantization_config=fp8_config((16, 16)))
    assert f"{UP} is F8_E4M3" in complaint_about(bare, tmp_path)


def mxfp4(folder, blocks, scales):
    save_file({"up_blocks": blocks, "up_scales": scales}, folder / "model.safetensors")
    return Checkpoint(Folder(folder))


def test_mxfp4_reads_as_a_plain_stack_of_experts(tmp_path):
    blocks, scales = np.zeros((2, 3, 2, 16), np.uint8), np.full((2, 3, 2), 127, np.uint8)
    blocks[1, 2, 1, :2], scales[1, 2, 1] = (0x71, 0x0D), 125
    checkpoint = mxfp4(tmp_path, blocks, scales)
    first, second = checkpoint.pieces("up", 2, 64, 3, rows=1)
    assert second[0, 32:36, 2].tolist() == [0.125, 1.5, -0.75, 0]
    assert (np.count_nonzero(first), np.count_nonzero(second)) == (0, 3)
    assert checkpoint.is_mxfp4("up")
    checkpoint.check_all_read()


def test_damaged_mxfp4_is_named(tmp_path):
    blocks = np.full((1, 1, 1, 16), 0x77, np.uint8)
    with pytest.raises(ModelError, match="up_blocks and its scales are not MXFP4"):
        mxfp4(tmp_path, blocks, np.ones((1, 1, 2), np.uint8))
    for scale in (254, 255):
        with pytest.raises(ModelError, match="up holds NaN or infinity"):
            mxfp4(tmp_path, blocks, np.full((1, 1, 1), scale, np.uint8)).read("up", 1, 32, 1)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_size_of_a_piece_changes_no_byte(tmp_path, monkeypatch, precision):
    source = str(write_checkpoint(tmp_path / "source", tie_word_embeddings=False))
    whole = pull(source, tmp_path / "model", precision=precision)
    monkeypatch.setattr(linear, "rows_in_a_piece", lambda inputs: 48)
    assert graph_bytes(pull(source, tmp_path / "model", precision=precision)) == graph_bytes(whole)


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_large_embedding_and_head_are_never_held_whole(tmp_path, precision):
    table = np.ones((400_000, 64), np.float16)
    tensors = llama_tensors(LLAMA) | {"model.embed_tokens.weight": table, "lm_head.weight": table}
    settings = {"vocab_size": len(table), "tie_word_embeddings": False}
    source = write_checkpoint(tmp_path / "source", tensors=tensors, **settings)
    tracemalloc.start()
    try:
        pull(str(source), tmp_path / "model", precision=precision)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < table.size * 4 * 0.6
