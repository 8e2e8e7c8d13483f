"""The sampling filters as lists of the tokens that they keep. Only `typical_p` needs more than top-k's.

Weights are in the order of the ids and need not sum to one. Kept indices stay in that order, at least one
is always kept, and a tie goes to the lowest. Filters look for a threshold among the values and never rank
the ids, since `argsort` is slow on a whole vocabulary and its order of ties depends on the CPU.
"""

import numpy as np
from numpy.typing import NDArray

from lastword.core.requests import Sampling
from lastword.engine.generate.decoder import Logits

Weights = NDArray[np.float32]
Indices = NDArray[np.intp]

_ROWS = 64


def typical_set(logits: Logits, sampling: Sampling) -> Indices:
    """What is left after all four filters, each of which picks from the survivors of the one before."""
    survivors = []
    if sampling.top_k:
        survivors.append(top_k(logits, sampling.top_k))
        logits = logits[survivors[-1]]
    with np.errstate(over="ignore"):
        weights = logits - logits.max()
        weights *= 1 / sampling.temperature
    np.exp(weights, out=weights)
    for keep, p, neutral in ((top_p, sampling.top_p, 1), (min_p, sampling.min_p, 0)):
        if p != neutral:
            survivors.append(keep(weights, p))
            weights = weights[survivors[-1]]
    ids = typical_p(weights, sampling.typical_p)
    for among in reversed(survivors):
        ids = among[ids]
    return ids


def top_k(weights: Weights, k: int) -> Indices:
    """Needs only the order of the values, so it works on logits too."""
    if k >= len(weights):
        return np.arange(len(weights))
    columns = len(weights) // _ROWS
    if columns < 2 * k:
        return _largest(weights, k, np.partition(weights, -k)[-k])
    # At least k values reach the k-th largest of the columns' maxima, and seldom many more.
    maxima = weights[: _ROWS * columns].reshape(_ROWS, columns).max(axis=0)
    shortlist = np.flatnonzero(weights >= np.partition(maxima, -k)[-k])
    values = weights[shortlist]
    return shortlist[_largest(values, k, np.partition(values, -k)[-k])]


def top_p(weights: Weights, p: float) -> Indices:
    total = float(weights.sum())
    # Tokens below this bound weigh less than 1 - p even if every token is one of them.
    shortlist = np.flatnonzero(weights >= min((1 - p) * total / len(weights), weights.max()))
    values = weights[shortlist]
    descending = np.sort(values)[::-1]
    count = _count_to_reach(descending, p * total)
    return shortlist[_largest(values, count, descending[count - 1])]


def min_p(weights: Weights, p: float) -> Indices:
    return np.flatnonzero(weights >= p * weights.max())


def typical_p(weights: Weights, p: float) -> Indices:
    possible = np.flatnonzero(weights)
    probabilities = weights[possible] / weights.sum(dtype=np.float64)
    surprise = -np.log(probabilities)
    most_typical_first = np.argsort(np.abs(surprise - (probabilities * surprise).sum()), kind="stable")
    count = _count_to_reach(probabilities[most_typical_first], p)
    return possible[np.sort(most_typical_first[:count])]


def _count_to_reach(weights: NDArray[np.floating], total: float) -> int:
    return min(int(weights.cumsum(dtype=np.float64).searchsorted(total)) + 1, len(weights))


def _largest(values: Weights, count: int, smallest_kept: np.float32) -> Indices:
    kept = values >= smallest_kept
    if surplus := np.count_nonzero(kept) - count:
        kept[np.flatnonzero(values == smallest_kept)[-surplus:]] = False
    return np.flatnonzero(kept)
