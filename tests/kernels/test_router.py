import numpy as np
import pytest

from tests.kernels.test_linear import rows
from tests.support.decoders import assert_same_bits
from tests.support.operators import operator_session, portable


def route(kernels, x, weights, bias=None, k=3, **options):
    inputs = {"x": x, "w": weights, "bias": np.zeros(len(weights), np.float32) if bias is None else bias}
    return operator_session(kernels, "Router", inputs, [np.int32, np.float32], k=k, **options).run(
        None, inputs
    )


@pytest.mark.parametrize(("experts", "width", "k"), [(1, 7, 1), (5, 100, 5), (37, 64, 8)])
@pytest.mark.parametrize("normalized", [0, 1])
@pytest.mark.parametrize("sigmoid", [0, 1])
def test_matches_numpy_and_each_row_alone(each_set, experts, width, k, normalized, sigmoid):
    x, weights, bias = rows(40, width), rows(experts, width) / 8, rows(2, experts)[0]
    options = {"k": k, "sigmoid": sigmoid, "normalized": normalized}
    chosen, shares = route(each_set, x, weights, bias, **options)

    products = x.astype(np.float64) @ weights.T
    scores = 1 / (1 + np.exp(-products)) if sigmoid else products
    np.testing.assert_array_equal(chosen, np.argsort(-(scores + bias))[:, :k])
    every = scores if sigmoid else np.exp(scores + bias) / np.exp(scores + bias).sum(axis=1, keepdims=True)
    expected = np.take_along_axis(every, chosen, axis=1)
    if normalized:
        expected /= expected.sum(axis=1, keepdims=True) + 1e-6 * sigmoid
    np.testing.assert_allclose(shares, expected, rtol=1e-5)
    assert_same_bits(route(portable(each_set), x[-1:], weights, bias, threads=1, **options)[1], shares[-1:])


def test_of_equals_the_first_is_chosen(kernels):
    weights = np.array([[0], [1], [2], [1], [1], [2]], np.float32)
    chosen, _ = route(kernels, np.ones((20, 1), np.float32), weights)
    assert chosen.tolist() == [[2, 5, 1]] * 20


@pytest.mark.parametrize("sigmoid", [0, 1])
def test_a_row_of_nan_gets_real_experts_and_spoils_no_other(kernels, sigmoid):
    x, weights = rows(3, 8), rows(6, 8)
    _, clean = route(kernels, x, weights, sigmoid=sigmoid)
    x[1, 0] = np.nan
    chosen, shares = route(kernels, x, weights, sigmoid=sigmoid)
    assert chosen[1].tolist() == [0, 1, 2]
    assert np.isnan(shares[1]).all()
    assert_same_bits(shares[::2], clean[::2])


def test_sigmoids_that_are_all_zero_give_no_shares(kernels):
    _, shares = route(kernels, np.ones((1, 1), np.float32), np.full((4, 1), -500, np.float32), sigmoid=1)
    assert shares.tolist() == [[0, 0, 0]]


def test_no_rows_give_no_rows(kernels):
    assert [array.shape for array in route(kernels, rows(0, 8), rows(6, 8))] == [(0, 3)] * 2


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"x": rows(1, 8)[0]}, "x must be"),
        ({"weights": rows(6, 9)}, "weights must be"),
        ({"bias": rows(1, 5)[0]}, "bias must be"),
        ({"k": 7}, "more than there are experts"),
        ({"k": 0}, "k must be positive"),
    ],
)
def test_refuses_what_does_not_fit(kernels, change, complaint):
    with pytest.raises(Exception, match=complaint):
        route(kernels, **{"x": rows(2, 8), "weights": rows(6, 8)} | change)
