"""The definition of a draw: which token a key picks from logits, under temperature and the filters.

Top-p needs no sort. A token is drawn from all that top-k keeps, and stands if it passes min-p and the tokens
likelier than it weigh less than top-p. If not, it and all less likely ones are dropped, and the draw is
repeated. Of two equal tokens the lower id counts as likelier.

kernels/draw.c is this, faster, and gives the same token. So every rounding here, and the order of every sum,
is part of what a seed means.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lastword.core.requests import Sampling
from lastword.engine.generate import filters
from lastword.engine.generate.decoder import Logits
from lastword.engine.generate.filters import Weights

FastDraw = Callable[[Logits, Sampling, int], int | None]
"""Gives what `draw` gives where `typical_p` is 1, or declines with None."""

_HOTTEST = 1e30  # a float32 can hold it and its inverse
_BUCKET, _LANES = 256, 8
_CHUNK = 8192  # so that exp's temporary arrays stay in the CPU's cache

# As in kernels/isa/arithmetic.h.
_EXP_FLOOR, _LOG2_E, _LN2 = np.array([-60, 1.44269502, 0.693147182], np.float32).tolist()
_EXP_SERIES = np.array([0.00829030667, 0.0418979749, 0.166676372, 0.499991506, 0.999999702, 1], np.float32)

# SplitMix64.
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
_INVERSE_ROUNDS = tuple((shift, pow(factor, -1, 2**64)) for shift, factor in reversed(_ROUNDS))


def draw(logits: Logits, sampling: Sampling, key: int, fast_draw: FastDraw | None = None) -> int:
    """`logits` [tokens] may hold -inf, but not only that. `key` has 64 bits."""
    if sampling.temperature > _HOTTEST:
        sampling = dataclasses.replace(sampling, temperature=_HOTTEST)
    if sampling.typical_p < 1:
        # What is typical depends on all that the other filters keep, so this set has to be listed.
        # One random number is then enough, and the key itself is that number.
        ids, unfiltered = filters.typical_set(logits, sampling), Sampling(sampling.temperature)
        return int(ids[draw(logits[ids], unfiltered, key_that_starts_with(key), fast_draw)])
    if fast_draw and (drawn := fast_draw(logits, sampling, key)) is not None:
        return drawn
    if 0 < sampling.top_k < len(logits):
        ids = filters.top_k(logits, sampling.top_k)
        return int(ids[draw(logits[ids], sampling, key)])
    weights = _weights(logits, sampling.temperature)
    return _rejection_sample(weights, np.float32(sampling.top_p), np.float32(sampling.min_p), key)


def _weights(logits: Logits, temperature: float) -> Weights:
    """The largest is 1. Zeros fill the last bucket."""
    inverse = 1 / np.float32(temperature)
    with np.errstate(over="ignore"):
        scores = logits * inverse
        if np.isinf(scores.max()):
            scores = (logits - logits.max()) * inverse
        scores -= scores.max()
    weights = np.zeros(len(scores) + -len(scores) % _BUCKET, np.float32)
    for start in range(0, len(scores), _CHUNK):
        chunk = scores[start : start + _CHUNK]
        weights[start : start + len(chunk)] = exp(chunk)
    return weights


def exp(x: Weights) -> Weights:
    """The operators' exp, for x <= 0. NumPy's has other last bits, which depend on the CPU.

    A step in float64 stands for a fused multiply-add. That rounds twice, but no float32 shows it.
    """
    wide = np.maximum(x, _EXP_FLOOR).astype(np.float64)
    n = np.rint(wide * _LOG2_E)
    r = (wide - n * _LN2).astype(np.float32).astype(np.float64)
    series = np.full_like(x, _EXP_SERIES[0])
    for term in _EXP_SERIES[1:]:
        np.multiply(series, r, out=wide)
        wide += term
        series[:] = wide
    series *= (n.astype(np.int32) + 127 << 23).view(np.float32)  # 2^n
    series[x < _EXP_FLOOR] = 0
    return series


def _rejection_sample(weights: Weights, top_p: np.float32, min_p: np.float32, key: int) -> int:
    sums, total = _add_up(weights)
    left = total
    while True:
        key = (key + _INCREMENT) % 2**64
        bucket, point = _locate(sums, (_mix(key) >> 11) / 2**53 * left)
        drawn = bucket * _BUCKET + _locate(weights.reshape(-1, _BUCKET)[bucket], point)[0]
        bar = weights[drawn]
        if bar >= min_p and top_p == 1:
            return drawn
        weights[:drawn] *= weights[:drawn] >= bar
        weights[drawn:] *= weights[drawn:] > bar
        sums, left = _add_up(weights)
        if left == 0 or (bar >= min_p and left < float(top_p) * total):
            return drawn


def _add_up(weights: Weights) -> tuple[Weights, float]:
    """Each bucket's sum, by which a draw skips it, and their total. The order is that of SIMD lanes."""
    lanes = weights.reshape(-1, _BUCKET // _LANES, _LANES).sum(axis=1)  # along a slow axis, one after another
    for half in (4, 2, 1):
        lanes = lanes[:, :half] + lanes[:, half:]
    return lanes[:, 0], float(lanes.cumsum(dtype=np.float64)[-1])


def _locate(weights: Weights, point: float) -> tuple[int, float]:
    """Where the running sum passes `point`, and how far into that weight. A zero is never hit."""
    remainders: NDArray[np.float64] = np.subtract.accumulate(np.concatenate([[point], weights[:-1]]))
    if len(hits := np.flatnonzero(remainders < weights)):
        return int(hits[0]), float(remainders[hits[0]])
    return int(np.flatnonzero(weights)[-1]), np.inf  # rounding has carried it past the end


def _mix(bits: int) -> int:
    for shift, factor in _ROUNDS:
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits


def key_that_starts_with(bits: int) -> int:
    """The key whose first random number is `bits`."""
    for shift, inverse in _INVERSE_ROUNDS:
        bits = bits * inverse % 2**64
        bits ^= bits >> shift ^ bits >> 2 * shift
    return (bits - _INCREMENT) % 2**64
