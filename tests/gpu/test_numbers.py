"""A GPU's numbers against the CPU's. Nothing is downloaded."""

import functools

import numpy as np
import pytest

from benchmarks.gpu.random_llama import LLAMA_8B, write_random_llama
from lastword.convert.pull import pull
from lastword.engine.generate.decoder import Chunk
from lastword.modelfiles.layout import PRECISIONS
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.load import load_decoder
from lastword.runtime.load_encoder import load_encoder
from lastword.runtime.self_check import check_encoder, load_checked
from lastword.text.tokenizer import Tokenizer
from tests.support.decoders import in_blocks, load, logits_after, logits_of, relative_error, stock_logits
from tests.support.families import CASES
from tests.support.gpu_encoders import BUILDS, TEXTS, TYPES, build_encoder, stored_outputs
from tests.support.invented import build_invented

# Wide enough for the kernels that large models take.
SMALL = LLAMA_8B | {"vocab_size": 1024, "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}
LONG_TEXT = np.random.default_rng(0).integers(0, 1024, 2600).tolist()
NOISE = 0.04


@pytest.fixture(scope="module", params=[each for each in PRECISIONS if each != "int6"])
def llama(request, tmp_path_factory):
    scratch = tmp_path_factory.mktemp(request.param)
    return pull(
        str(write_random_llama(scratch / "source", SMALL)), scratch / "model", precision=request.param
    )


@pytest.mark.parametrize("name", CASES)
def test_every_family_is_paged_and_passes_the_self_check(tmp_path, kernels, device, name):
    folder = build_invented(tmp_path, CASES[name])
    on_cpu = functools.partial(load_decoder, folder / "model.onnx", threads=2, kernels=kernels)
    tokenizer, on_gpu = Tokenizer(folder / "tokenizer.json"), functools.partial(on_cpu, device=device)
    assert not load_checked(folder / "model.onnx", CacheBudget(512, 256), tokenizer, on_gpu, on_cpu).why_plain


def test_a_prompt_of_several_chunks_and_the_steps_after_it(llama, kernels, device):
    decoder, ends = load(llama, kernels, context=4096, device=device).decoder, range(2590, 2601)
    expected = stock_logits(llama, LONG_TEXT)[-len(ends) :]
    for row, wanted in zip(logits_after(decoder, LONG_TEXT, ends), expected, strict=True):
        assert relative_error(row, wanted) < NOISE


def test_steps_of_every_size_of_batch_each_captured_and_replayed(llama, kernels, device):
    on_gpu, on_cpu = (load(llama, kernels, megabytes=256, device=each).decoder for each in (device, "cpu"))
    tokens, computed = iter(LONG_TEXT), [0] * 64

    def step(decoder, token_ids):
        tables = (in_blocks(decoder, [2 * row, 2 * row + 1]) for row in range(64))
        batch = zip(range(64), computed, token_ids, tables, strict=False)
        return logits_of(decoder, *(Chunk(row, at, [token], own, 1) for row, at, token, own in batch))

    for size in np.repeat([64, 1, 2, 3, 8, 9, 17, 33, 64, 1], 3):
        token_ids = [next(tokens) for _ in range(size)]
        for row, pair in enumerate(zip(step(on_gpu, token_ids), step(on_cpu, token_ids), strict=True)):
            assert relative_error(*pair) < NOISE, f"row {row} of {size}"
            computed[row] += 1


@pytest.mark.parametrize(("family", "head", "precision"), BUILDS)
def test_every_encoder(tmp_path, kernels, device, family, head, precision):
    folder = build_encoder(tmp_path, family, head, precision)
    on_cpu = functools.partial(load_encoder, folder / "model.onnx", threads=2, kernels=kernels)
    encoder = on_cpu(device=device)
    outputs, expected = encoder.run_pairs(TEXTS, TYPES), stored_outputs(folder)
    assert relative_error(np.concatenate(outputs), np.concatenate(expected)) < NOISE
    check_encoder(folder / "model.onnx", Tokenizer(folder / "tokenizer.json"), 256, encoder, on_cpu())
