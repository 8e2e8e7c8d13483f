"""The compiled draw gives the token that the definition gives."""

import numpy as np
import pytest

from lastword.core.requests import Sampling
from lastword.engine.generate import filters
from lastword.engine.generate.draw import draw, key_that_starts_with
from lastword.kernels.sampling import CompiledSampling


@pytest.fixture(scope="module")
def compiled(kernels):
    return CompiledSampling(kernels).draw


def awkward_logits(rng):
    count = int(rng.choice([1, 2, 7, 31, 33, 248, 249, 256, 257, 1000, 8193]))
    logits = rng.normal(0, rng.choice([0, 1e-40, 1e-3, 1, 4, 40, 1e29]), count)
    logits = logits.round() if rng.random() < 0.3 else logits + rng.choice([0, -1e4])
    banned = rng.random(count) < rng.choice([0, 0.3, 0.999])
    banned[rng.integers(count)] = False
    return np.float32(np.where(banned, -np.inf, logits))


@pytest.mark.parametrize("seed", range(20))
def test_it_draws_the_same_token_from_awkward_logits(compiled, seed):
    rng, answers = np.random.default_rng(seed), []

    def recorded(*arguments):
        answers.append(compiled(*arguments))
        return answers[-1]

    for _ in range(100):
        logits, key = awkward_logits(rng), int(rng.integers(2**64, dtype=np.uint64))
        sampling = Sampling(
            temperature=float(rng.choice([1e-5, 0.1, 0.7, 1, 3, 1e30, 1e308])),
            top_k=int(rng.choice([0, 0, 2, 40, len(logits) - 1, len(logits), 2**32 - 1])),
            top_p=float(rng.choice([0, 1e-300, 0.5, rng.random(), 1 - 1e-16, 1, 1])),
            min_p=float(rng.choice([0, 0, 1e-300, rng.random(), 1])),
            typical_p=float(rng.choice([0, rng.random(), 1, 1])),
        )
        assert draw(logits, sampling, key, recorded) == draw(logits, sampling, key), sampling
    assert [answer is not None for answer in answers] == [True] * 100


def either_side_of_a_change(token_at, low, high):
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if token_at(middle) == token_at(low) else (low, middle)
    return low, high


@pytest.mark.parametrize("seed", range(20))
def test_the_token_changes_at_the_same_bit_of_the_random_number(compiled, seed):
    """A random key almost never shows a weight or a sum that is rounded otherwise, but these keys do."""
    rng = np.random.default_rng(seed)
    logits, sampling = np.float32(rng.normal(0, 2, 3000)), Sampling(temperature=rng.uniform(0.5, 2))

    def token_at(bits, draw=compiled):
        return draw(logits, sampling, key_that_starts_with(bits))

    for start in (0, int(rng.integers(2**63)), 2**64 - 2**60):
        for bits in (*either_side_of_a_change(token_at, start, start + 2**60 - 1), 2**64 - 1):
            assert token_at(bits, draw) == token_at(bits)


@pytest.mark.parametrize("name", ["top_p", "min_p"])
@pytest.mark.parametrize("seed", range(20))
def test_the_token_changes_at_the_same_bit_of_a_filter(compiled, name, seed):
    logits = np.float32(np.random.default_rng(seed).normal(0, 2, 3000))

    def token_at(steps, draw=compiled):
        return draw(logits, Sampling(**{name: steps / 2**40}), seed)

    for steps in either_side_of_a_change(token_at, 0, 2**40):
        assert token_at(steps, draw) == token_at(steps)


@pytest.mark.parametrize("seed", range(40))
def test_it_draws_all_that_the_filters_keep_and_nothing_else(compiled, seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([1, 2, 31, 33, 248, 249, 256, 1000]))
    logits = np.float32(rng.integers(0, 3, count) / 2)  # many ties
    logits[1:][rng.random(count - 1) < 0.3 * (seed % 4)] = -np.inf
    top_k, min_p = int(rng.choice([0, 2, 7, 30, count])), float(rng.choice([0, 0.5]))
    top_p = rng.random() * (0.02 if count > 40 and top_k in (0, count) else 1)

    kept = filters.top_k(logits, top_k or count)
    kept = kept[filters.top_p(np.exp(logits[kept]), top_p)]
    kept = kept[filters.min_p(np.exp(logits[kept]), min_p)]
    sampling = Sampling(top_k=top_k, top_p=top_p, min_p=min_p)
    assert {compiled(logits, sampling, key) for key in range(1000)} == set(kept.tolist())
