import math
from collections import Counter

import numpy as np
import pytest

from lastword.core.requests import Sampling
from lastword.engine.generate import filters
from lastword.engine.generate.sampling import Sampler
from lastword.kernels.sampling import CompiledSampling

WEIGHTS = np.float32([1, 8, 2, 4, 1])  # sixteenths


@pytest.mark.parametrize(
    ("keep", "setting", "kept"),
    [
        (filters.top_k, 1, [1]),
        (filters.top_k, 4, [0, 1, 2, 3]),
        (filters.top_k, 99, [0, 1, 2, 3, 4]),
        (filters.top_p, 0, [1]),
        (filters.top_p, 0.5, [1]),
        (filters.top_p, 0.51, [1, 3]),
        (filters.top_p, 0.9, [0, 1, 2, 3]),
        (filters.min_p, 0.25, [1, 2, 3]),
        (filters.min_p, 1, [1]),
        # The entropy is 1.875 bits and the surprises are 4, 1, 3, 2 and 4.
        (filters.typical_p, 0.2, [3]),
        (filters.typical_p, 0.7, [1, 3]),
        (filters.typical_p, 0.9, [0, 1, 2, 3]),
    ],
)
def test_filters_on_weights_that_can_be_checked_by_hand(keep, setting, kept):
    assert keep(WEIGHTS, setting).tolist() == kept


@pytest.mark.parametrize("seed", range(20))
def test_the_shortcuts_keep_what_a_full_sort_keeps(seed):
    rng = np.random.default_rng(seed)
    weights = np.float32(2.0 ** rng.binomial(12, 0.1 * (seed % 3), 9001))  # exact sums, and many ties
    ranked = np.argsort(-weights, kind="stable")
    k, p = int(rng.integers(1, 120)), rng.random()
    assert filters.top_k(weights, k).tolist() == sorted(ranked[:k])
    count = np.searchsorted(weights[ranked].cumsum(dtype=np.float64), p * float(weights.sum())) + 1
    assert filters.top_p(weights, p).tolist() == sorted(ranked[:count])


@pytest.fixture(params=["numpy", "c"])
def choose(request, kernels):
    fast_sampling = CompiledSampling(kernels) if request.param == "c" else None

    def choose(logits, tokens=(), answered=0, banned=frozenset(), **sampling):
        return Sampler(Sampling(**sampling), fast_sampling).choose(
            np.float32(logits), tokens, answered, banned
        )

    return choose


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        ({}, [1, 8, 2, 4, 1]),
        ({"temperature": 0.5}, [1, 64, 4, 16, 1]),
        ({"top_k": 3}, [0, 8, 2, 4, 0]),
        ({"top_k": 3, "top_p": 0.8}, [0, 8, 0, 4, 0]),  # of what top_k left, 12 of 14 is enough
        ({"temperature": 2, "min_p": 0.6}, [0, 8**0.5, 0, 2, 0]),
        ({"top_p": 0.9}, [1, 8, 2, 4, 0]),
        ({"top_p": 0.9, "min_p": 0.2}, [0, 8, 2, 4, 0]),
        ({"typical_p": 0.7}, [0, 8, 0, 4, 0]),
        ({"logit_bias": ((4, math.log(5)),)}, [1, 8, 2, 4, 5]),
    ],
)
@pytest.mark.parametrize("spacing", [1, 200])
def test_draws_follow_the_distribution(choose, sampling, expected, spacing):
    logits = np.full(5 * spacing, -1e4)
    logits[::spacing] = np.log(WEIGHTS)
    sampling = sampling | {"logit_bias": tuple((i * spacing, b) for i, b in sampling.get("logit_bias", ()))}
    counts = Counter(choose(logits, answered=index, seed=spacing, **sampling) for index in range(3000))
    assert set(counts) == {index * spacing for index, weight in enumerate(expected) if weight}
    shares = [counts[index * spacing] / 3000 for index in range(5)]
    np.testing.assert_allclose(shares, np.divide(expected, sum(expected)), atol=0.025)


def test_a_draw_depends_on_the_seed_and_the_index_alone(choose):
    draws = [
        choose(np.zeros(1000), answered=index, seed=seed) for seed in (0, 2**64 - 1) for index in (0, 1, 0)
    ]
    assert draws == [650, 741, 650, 200, 419, 200]


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        ({"temperature": 0.7}, [416, 695, 2763, 4523, 416, 2698]),
        ({"temperature": 1e300}, [413, 674, 2771, 4509, 406, 2695]),
        ({"top_k": 40}, [529, 743, 2758, 4571, 529, 2657]),
        ({"top_p": 0.3}, [416, 3186, 2508, 4143, 416, 4357]),
        ({"min_p": 0.5}, [416, 1224, 1753, 4143, 416, 2698]),
        ({"top_k": 900, "top_p": 0.8, "min_p": 0.6}, [416, 695, 1753, 4523, 416, 4357]),
        ({"typical_p": 0.5}, [3530, 570, 3232, 570, 1741, 4148]),
        ({"top_k": 900, "top_p": 0.8, "min_p": 0.3, "typical_p": 0.5}, [3554, 582, 3251, 582, 1753, 4172]),
    ],
)
def test_a_seed_draws_the_released_tokens(choose, sampling, expected):
    """These are what 949af48 drew with its operators. A resume across an upgrade relies on them."""
    logits = np.arange(5000) * 7919 % 4999 / 500
    assert [choose(logits, answered=index, seed=7, **sampling) for index in range(6)] == expected


def test_greedy_ties_go_to_the_lowest_id(choose):
    for sampling in ({"temperature": 0}, {"temperature": 1e-40}, {"top_k": 1}, {"top_p": 0}):
        assert choose([0, 3, 3, 1], **sampling) == 1


@pytest.mark.parametrize(
    ("logits", "sampling", "expected"),
    [
        ([4, 3, 2.9, 2.5], {"repetition_penalty": 2}, 3),
        ([-1, -1.1, -1.2, -1.5], {"repetition_penalty": 2}, 3),
        ([4, 3, 2.9, 2.5], {"repetition_penalty": 2, "repetition_window": 3}, 0),
        ([1, 3, 2.9, 2.5], {"repetition_penalty": 2, "repetition_window": 0}, 1),
        ([2, 3, 2.9, 0], {"presence_penalty": 1.5}, 0),  # the prompt does not count
        ([0, 3, 2.9, 0], {"presence_penalty": 1.5}, 1),
        ([0, 3, 2.9, 0], {"frequency_penalty": 1}, 2),
    ],
)
def test_penalties(choose, logits, sampling, expected):
    """The prompt is token 0, and the answer so far is 1, 1, 2."""
    assert choose(logits, [0, 1, 1, 2], 3, temperature=0, **sampling) == expected


@pytest.mark.parametrize("window", [None, 0, 1, 2, 7])
def test_penalties_that_are_kept_up_choose_as_a_recount_would_through_any_guesses(window):
    rng, tokens = np.random.default_rng(window or 0), [3, 4, 3]
    penalties = {"repetition_penalty": 1.5, "presence_penalty": 0.3, "frequency_penalty": 0.1}
    sampler = Sampler(Sampling(temperature=0, repetition_window=window, **penalties))
    for _ in range(200):
        guesses = rng.integers(0, 30, rng.integers(0, 4)).tolist()
        logits, known = np.float32(rng.normal(size=30)), tokens + guesses
        expected, seen = np.float64(logits), known[0 if window is None else max(0, len(known) - window) :]
        expected[seen] = np.where(expected[seen] > 0, expected[seen] / 1.5, expected[seen] * 1.5)
        counts = np.bincount(np.int64(known[3:]), minlength=30)
        expected -= 0.1 * counts + 0.3 * (counts > 0)
        assert sampler.choose(logits, tokens, len(tokens) - 3, guesses=guesses) == expected.argmax()
        tokens += rng.integers(0, 30, rng.integers(0, 3)).tolist()


def test_penalties_read_each_token_once():
    class Counted(list):
        read = 0

        def __getitem__(self, span):
            Counted.read += len(items := super().__getitem__(span))
            return items

    tokens, sampler = Counted([0]), Sampler(Sampling(repetition_penalty=1.1, frequency_penalty=0.1))
    for answered in range(300):
        tokens.append(sampler.choose(np.zeros(50, np.float32), tokens, answered))
    assert Counted.read == 300


def test_no_finite_setting_overflows_or_draws_a_banned_token(choose):
    rng = np.random.default_rng(0)
    for seed in range(500):
        extreme = lambda: float(rng.choice([5e-324, 1e-40, 1e-5, 1, 1e38, 1.7e308]))  # noqa: E731
        sampling = {name: extreme() for name in ("temperature", "repetition_penalty")}
        sampling |= {
            name: extreme() * int(rng.choice([-1, 1])) for name in ("presence_penalty", "frequency_penalty")
        }
        sampling |= {
            name: float(rng.choice([0, 1e-300, 0.5, 1 - 1e-16, 1]))
            for name in ("top_p", "min_p", "typical_p")
        }
        logits, top_k = rng.normal(0, 20, 6), int(rng.integers(0, 9))
        token = choose(
            logits, [1, 2, 2], 2, {0, 5}, seed=seed, top_k=top_k, logit_bias=((0, 1e30),), **sampling
        )
        assert token in (1, 2, 3, 4)


def test_logits_that_overflow_under_the_temperature_still_share_the_draws(choose):
    for logits in ([1, 3e38, 3e38], [-np.inf, -3e38, -3e38]):
        assert {choose(logits, answered=index, temperature=0.1) for index in range(30)} == {1, 2}
