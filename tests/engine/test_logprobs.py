"""What a row of logits says of a token."""

import math

import numpy as np
import pytest

from lastword.engine.generate.logprobs import HostRow, logprobs


def test_logprobs_are_normalised_and_ranked():
    record = logprobs(HostRow(np.log(np.float32([1, 8, 2, 4, 1])) + 50), 4, alternatives=4)
    assert record.chosen == pytest.approx(math.log(1 / 16), abs=1e-5)
    assert [token_id for token_id, _ in record.top] == [1, 3, 2, 0]
    assert [math.exp(value) * 16 for _, value in record.top] == pytest.approx([8, 4, 2, 1], abs=1e-4)


@pytest.mark.parametrize("vocabulary", [1, 7, 64, 301, 1280, 5003])
@pytest.mark.parametrize("distinct_values", [1, 30, 10**6])
def test_the_top_is_that_of_a_full_sort_with_ties_to_the_lowest_id(vocabulary, distinct_values):
    logits = np.random.default_rng(vocabulary).integers(0, distinct_values, vocabulary).astype(np.float32)
    row, ranked = HostRow(logits), sorted(enumerate(logits.tolist()), key=lambda pair: -pair[1])
    for count in (0, 1, 5, 20):
        assert row.top(count) == ranked[:count]
    assert [row.rank(token_id) for token_id, _ in ranked] == list(range(1, vocabulary + 1))
