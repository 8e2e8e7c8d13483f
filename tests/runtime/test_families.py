"""Every family's lowered graph against its stored one. tests/interop compares both with transformers."""

from dataclasses import replace

import numpy as np
import pytest

from lastword.core.events import Token
from lastword.core.requests import Request, Sampling
from lastword.engine.cache.full import Full
from lastword.engine.generate.engine import Engine
from lastword.engine.generate.scheduler import Limits
from tests.support.decoders import (
    TOKENS,
    assert_as_stored,
    assert_same_bits,
    load,
    logits_after,
    of,
    run_to_end,
)
from tests.support.families import CASES, TINY
from tests.support.invented import build_invented
from tests.support.operators import portable
from tests.support.recorder import Recorder

BUILDS = [(name, "int8") for name in CASES] + [(name, each) for name in TINY for each in ("int4", "fp16")]
BUILDS += [("llama", "bf16"), ("qwen3_5_moe", "bf16")]


@pytest.mark.parametrize(("name", "precision"), BUILDS)
def test_our_operators_give_the_stored_graphs_logits_and_the_same_bits_however_they_run(
    tmp_path, kernels, name, precision
):
    folder = build_invented(tmp_path, CASES[name], precision)
    loaded = load(folder, kernels, threads=3)
    assert (loaded.why_plain, loaded.reproducible) == (None, True)
    one_by_one = logits_after(loaded.decoder, TOKENS, range(1, 51))
    assert_as_stored(one_by_one, folder, slice(None), 3e-2)

    ends = np.array([3, 20, 21, 22, 50])
    plain_c = load(folder, portable(kernels), threads=1).decoder
    assert_same_bits(logits_after(plain_c, TOKENS, ends), one_by_one[ends - 1])


@pytest.mark.parametrize("name", TINY)
def test_an_answer_has_the_same_bits_batched_chunked_cached_preempted_and_resumed(tmp_path, kernels, name):
    decoder = load(build_invented(tmp_path, TINY[name]), kernels, threads=1).decoder
    request = Request(tuple(TOKENS[:41]), 30, sampling=Sampling(seed=7), stable_tokens=38)
    others = [Request(tuple(TOKENS[start:]), 40) for start in (6, 30, 49)]

    def run(*batches, blocks=64, **costs):
        recorder = Recorder(decoder, blocks, **costs)
        engine = Engine(recorder, lambda token_id: b"", Limits(blocks * 16, 8))
        return recorder, [event for batch in batches for event in run_to_end(engine, *batch)]

    alone, events = run([request])
    expected, answer = alone.logits[request], [token.token_id for token in of(request, Token, events)]

    batched, _ = run([*others[:2], request, others[2]])
    assert batched.largest_batch == 4
    chunked, _ = run([request], step_tokens=7)
    cached, _ = run([replace(request, prompt=(*TOKENS[:38], 5, 6, 7))], [request])
    assert cached.starts[request][0] == 32
    for recorder in (batched, chunked, cached):
        assert_same_bits(recorder.logits[request], expected)

    resumed = replace(request, resumed=tuple(answer[:17]))
    assert_same_bits(run([resumed])[0].logits[resumed], expected[17:])

    preempted, _ = run([others[0], request], blocks=7)
    assert_same_bits(preempted.logits[request], expected)
    if Full() in decoder.cache.block_counts:  # windows alone never run short
        assert preempted.starts[request] != sorted(preempted.starts[request])
