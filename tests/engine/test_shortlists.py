"""A row that stays on a GPU answers as the whole row would, and is fetched only if it must be."""

import numpy as np
import pytest

from lastword.core.requests import Sampling
from lastword.engine.generate.logprobs import HostRow, logprobs
from lastword.engine.generate.sampling import Sampler
from lastword.kernels.sampling import CompiledSampling
from lastword.runtime.backends.cuda.rows import DeviceLogits, device_rows
from tests.support.emulated_gpu import HostMemory

VOCABULARY, LISTED = 3000, 128


def on_device(logits, rng, memory):
    """Of tokens that tie, a GPU may list any, in any order."""
    memory.upload(buffer := memory.zeros(logits.nbytes), logits)
    ids = np.lexsort((rng.random(len(logits)), -logits))[:LISTED]
    whole, log_total = DeviceLogits(memory, buffer, 1, len(logits)), HostRow(logits).log_total()
    return next(device_rows(whole, ids[None], logits[None, ids], [log_total]))


def random_logits(rng):
    """On a grid, as in bfloat16, and at times a coarse one."""
    step = rng.choice([1 / 16, 1 / 2, 4])
    return (np.round((rng.standard_normal(VOCABULARY) * 3 + rng.choice([-20, 0])) / step) * step).astype(
        np.float32
    )


def random_settings(rng, logits):
    def some(count):
        """Likely tokens and any others."""
        return [
            *rng.choice(np.argsort(-logits)[:150], count).tolist(),
            *rng.choice(VOCABULARY, count).tolist(),
        ]

    def at_times(value, otherwise):
        return value if rng.random() < 0.25 else otherwise

    sampling = Sampling(
        temperature=at_times(0, float(rng.choice([0.5, 1, 30]))),
        top_k=int(rng.choice([0, 1, 5, 40, 100, 127, 128, 500])),
        top_p=at_times(0.8, 1),
        min_p=at_times(0.1, 0),
        typical_p=at_times(0.6, 1),
        repetition_penalty=at_times(float(rng.choice([0.5, 1.3])), 1),
        frequency_penalty=at_times(float(rng.choice([-2, 2])), 0),
        logit_bias=at_times(tuple((each, rng.normal() * 8) for each in set(some(2))), ()),
        seed=int(rng.integers(1 << 62)),
    )
    banned = at_times(frozenset(some(20)), frozenset())
    allowed = at_times(np.flatnonzero(rng.random(VOCABULARY) < rng.choice([0.02, 0.9])), None)
    return sampling, (some(30), 20, banned, allowed)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_draw_from_the_top_few_is_that_from_the_whole_row(kernels, is_compiled):
    rng, fast, fetched = np.random.default_rng(0), CompiledSampling(kernels) if is_compiled else None, []
    for _ in range(600):
        logits, memory = random_logits(rng), HostMemory()
        sampling, context = random_settings(rng, logits)
        drawn = Sampler(sampling, fast).choose_from(on_device(logits, rng, memory), *context)
        assert drawn == Sampler(sampling, fast).choose(logits, *context)
        fetched.append(bool(memory.bytes_fetched))
    assert 0.3 < np.mean(fetched) < 0.7


def test_the_usual_settings_need_no_whole_row():
    rng, memory = np.random.default_rng(1), HostMemory()
    for sampling in (Sampling(temperature=0), Sampling(0.7, top_k=20, top_p=0.8, repetition_penalty=1.05)):
        logits = rng.standard_normal(VOCABULARY, np.float32)
        row, tokens = on_device(logits, rng, memory), np.argsort(-logits)[:30].tolist()
        logprobs(row, Sampler(sampling).choose_from(row, tokens, 10, frozenset({2}), None), 20)
    assert not memory.bytes_fetched


def test_log_probabilities_are_those_of_the_whole_row():
    rng = np.random.default_rng(2)
    for _ in range(100):
        logits = random_logits(rng)
        token_id, count = int(np.argsort(-logits)[rng.integers(200)]), int(rng.choice([0, 5, 20, 128]))
        row = on_device(logits, rng, HostMemory())
        assert logprobs(row, token_id, count) == logprobs(HostRow(logits), token_id, count)
