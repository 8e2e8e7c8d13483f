import numpy as np
import pytest

from tests.kernels.test_linear import rows
from tests.support.decoders import assert_same_bits
from tests.support.operators import portable, run_operator


def normalize(kernels, x, gain, bias, **options):
    return run_operator(kernels, "LayerNorm", {"x": x, "gain": gain, "bias": bias}, **options)


@pytest.mark.parametrize("width", [1, 7, 32, 312, 384])
@pytest.mark.parametrize(("offset", "tolerance"), [(0, 1e-5), (1000, 2e-3)])
def test_each_row_is_normalized_alone_with_the_bits_of_the_portable_loops(each_set, width, offset, tolerance):
    rng = np.random.default_rng(width)
    x, (gain, bias) = rng.normal(offset, 1, (37, width)).astype("f"), rng.normal(size=(2, width)).astype("f")
    y = normalize(each_set, x, gain, bias, epsilon=0.25)
    centred = x - x.mean(axis=1, keepdims=True, dtype=np.float64)
    expected = centred / np.sqrt(centred.var(axis=1, keepdims=True) + 0.25) * gain + bias
    np.testing.assert_allclose(y, expected, atol=tolerance)
    assert_same_bits(normalize(portable(each_set), x[20:21], gain, bias, epsilon=0.25, threads=1), y[20:21])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_stays_in_its_own_row(kernels, value):
    x = rows(3, 40)
    x[1, 5] = value
    assert np.isnan(normalize(kernels, x, *rows(2, 40))).all(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [([(1, 2, 8), 8, 8], "x must be"), ([(2, 8), 7, 8], "gain and bias"), ([(2, 8), 8, 9], "gain and bias")],
)
def test_refuses_what_does_not_fit(kernels, shapes, complaint):
    with pytest.raises(Exception, match=complaint):
        normalize(kernels, *(np.ones(shape, np.float32) for shape in shapes))
