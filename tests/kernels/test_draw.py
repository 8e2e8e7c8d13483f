"""The compiled draw against the NumPy filters, which say what may be drawn."""

import numpy as np
import pytest

from lastword.core.requests import Sampling
from lastword.engine.generate import filters
from lastword.kernels.drawing import CompiledDraw


@pytest.mark.parametrize("seed", range(40))
def test_it_draws_all_that_the_filters_keep_and_nothing_else(kernels, seed):
    rng, draw = np.random.default_rng(seed), CompiledDraw(kernels)
    count = int(rng.choice([1, 2, 31, 33, 248, 249, 256, 1000]))
    logits = np.float32(rng.integers(0, 3, count) / 2)  # many ties
    logits[1:][rng.random(count - 1) < 0.3 * (seed % 4)] = -np.inf
    top_k, min_p = int(rng.choice([0, 2, 7, 30, count])), float(rng.choice([0, 0.5]))
    top_p = rng.random() * (0.02 if count > 40 and top_k in (0, count) else 1)

    kept = filters.top_k(logits, top_k or count)
    kept = kept[filters.top_p(np.exp(logits[kept]), top_p)]
    kept = kept[filters.min_p(np.exp(logits[kept]), min_p)]
    sampling = Sampling(top_k=top_k, top_p=top_p, min_p=min_p)
    assert {draw(logits, sampling, key) for key in range(1000)} == set(kept.tolist())


def test_it_declines_what_it_cannot_do(kernels):
    draw = CompiledDraw(kernels)
    assert draw(np.float32([1, 2]), Sampling(typical_p=0.5), 0) is None
    assert draw(np.float32([1, 3e38]), Sampling(temperature=0.1), 0) is None
