import numpy as np
import pytest

from tests.kernels.test_linear import rows
from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator


def dense(kernels, x, weights, bias):
    return run_operator(kernels, "Dense", {"x": x, "weights": weights, "bias": bias})


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 3), (40, 1), (384, 50)])
def test_each_row_is_multiplied_alone_with_the_bits_of_the_portable_loops(each_set, inputs, outputs):
    x, weights, [bias] = rows(7, inputs), rows(outputs, inputs), rows(1, outputs)
    y = dense(each_set, x, weights, bias)
    np.testing.assert_allclose(y, x.astype(np.float64) @ weights.T + bias, atol=1e-4)
    assert_same_bits(dense(portable(each_set), x[4:5], weights, bias), y[4:5])


@pytest.mark.parametrize("shapes", [[8, (3, 8), 3], [(2, 8), (3, 7), 3], [(2, 8), (3, 8), 4]])
def test_refuses_what_does_not_fit(kernels, shapes):
    with pytest.raises(Exception, match="must be"):
        dense(kernels, *(np.ones(shape, np.float32) for shape in shapes))
