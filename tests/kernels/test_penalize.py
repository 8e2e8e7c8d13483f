from array import array

import numpy as np
import pytest

from lastword.engine.generate.penalties import NumpyArithmetic
from lastword.kernels.sampling import CompiledSampling

SIZES = (1e-30, 0.3, 1.1, 7, 1e30)


@pytest.mark.parametrize("seed", range(40))
def test_penalties_have_numpys_bits(kernels, seed):
    rng = np.random.default_rng(seed)
    logits = (rng.normal(size=500) * rng.choice([1e-40, 1, 20, 1e37], 500)).astype(np.float32)
    logits[::17], logits[1::17], logits[2::17] = 0, -0.0, -np.inf
    ids = array("q", rng.permutation(500)[: seed * 12].tolist())
    counts = array("q", rng.integers(1, 10_000, len(ids)).tolist())
    penalty, each, once = (rng.choice(SIZES, 3) * [1, *rng.choice([-1, 0, 1], 2)]).tolist()

    def results(arithmetic):
        repeated, counted = logits.copy(), logits.copy()
        arithmetic.penalize_repeats(repeated, ids, penalty)
        arithmetic.penalize_counts(counted, ids, counts, each, once)
        return repeated.tobytes(), counted.tobytes()

    assert results(CompiledSampling(kernels)) == results(NumpyArithmetic())


@pytest.mark.parametrize("token_id", [-1, 8, 2**40])
def test_an_id_with_no_logit_is_an_error(kernels, token_id):
    compiled, logits, ids = CompiledSampling(kernels), np.ones(8, np.float32), array("q", [token_id])
    with pytest.raises(IndexError):
        compiled.penalize_repeats(logits, ids, 2)
    with pytest.raises(IndexError):
        compiled.penalize_counts(logits, ids, array("q", [1]), 1, 1)
