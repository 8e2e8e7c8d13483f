"""Chooses a sequence's next token from its logits.

A draw is keyed by the seed and the token's index in the answer. No generator has state, so neither other
requests nor recomputing a sequence can move it.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from lastword.core.constraint import TokenIds
from lastword.core.events import Logprobs
from lastword.core.requests import Sampling
from lastword.engine.generate import filters
from lastword.engine.generate.decoder import Logits

_HUGE = 1e30  # divided by any temperature that is not greedy, it still fits a float32

_DRAW_STRIDE = 256


FastDraw = Callable[[Logits, Sampling, int], int | None]
"""Draws from the same distribution as the filters here, under a 64-bit key, or declines with None."""


class Sampler:
    def __init__(self, sampling: Sampling, fast_draw: FastDraw | None = None) -> None:
        self._sampling = sampling
        self._fast_draw = fast_draw
        self._biased = [token_id for token_id, _ in sampling.logit_bias]
        self._biases = np.array([bias for _, bias in sampling.logit_bias])

    def choose(
        self,
        logits: Logits,
        tokens: Sequence[int],
        answered: int,
        banned: Collection[int] = (),
        allowed: TokenIds | None = None,
    ) -> int:
        """`logits` is a finite [vocabulary]. The last `answered` of `tokens` are the answer so far."""
        logits = self._adjusted(logits, tokens, answered, banned)
        if allowed is None:
            return self._pick(logits, answered)
        return int(allowed[self._pick(logits.take(allowed), answered)])

    def _pick(self, logits: Logits, answered: int) -> int:
        sampling = self._sampling
        if sampling.is_greedy:
            return int(logits.argmax())
        key = _key(sampling.seed, answered)
        if self._fast_draw and (chosen := self._fast_draw(logits, sampling, key)) is not None:
            return chosen

        # Each filter picks from the survivors of the one before; the path leads back to an id.
        path = []
        if 0 < sampling.top_k < len(logits):
            path.append(filters.top_k(logits, sampling.top_k))
            logits = logits[path[-1]]
        weights = _weights(logits, min(sampling.temperature, _HUGE))
        for keep, p, neutral in (
            (filters.top_p, sampling.top_p, 1.0),
            (filters.min_p, sampling.min_p, 0.0),
            (filters.typical_p, sampling.typical_p, 1.0),
        ):
            if p != neutral:
                path.append(keep(weights, p))
                weights = weights[path[-1]]

        chosen = _draw(weights, (key >> 11) / 2**53)
        for survivors in reversed(path):
            chosen = int(survivors[chosen])
        return chosen

    def _adjusted(
        self, logits: Logits, tokens: Sequence[int], answered: int, banned: Collection[int]
    ) -> Logits:
        sampling = self._sampling
        counts_matter = sampling.presence_penalty or sampling.frequency_penalty
        if not (banned or self._biased or counts_matter or sampling.repetition_penalty != 1):
            return logits

        logits = logits.copy()
        if sampling.repetition_penalty != 1:
            window = len(tokens) if sampling.repetition_window is None else sampling.repetition_window
            seen = list(set(tokens[max(0, len(tokens) - window) :]))
            penalty, values = np.clip(sampling.repetition_penalty, 1 / _HUGE, _HUGE), logits[seen]
            logits[seen] = _bounded(np.where(values > 0, values / penalty, values * penalty))
        if counts_matter:
            counts = Counter(tokens[len(tokens) - answered :])
            each, once = _bounded(sampling.frequency_penalty), _bounded(sampling.presence_penalty)
            logits[list(counts)] = _bounded(logits[list(counts)] - each * np.array([*counts.values()]) - once)
        if self._biased:
            logits[self._biased] = _bounded(logits[self._biased] + self._biases)
        logits[list(banned)] = -np.inf
        return logits


def logprobs(logits: Logits, token_id: int, alternatives: int) -> Logprobs:
    normaliser = float(logits.max()) + float(np.log(_weights(logits, 1.0).sum()))
    top = filters.top_k(logits, alternatives).tolist() if alternatives else []
    top.sort(key=lambda other: -logits[other])
    return Logprobs(
        float(logits[token_id]) - normaliser,
        tuple((other, float(logits[other]) - normaliser) for other in top),
    )


def _bounded(values: np.typing.ArrayLike) -> np.typing.NDArray[np.float64]:
    return np.clip(np.asarray(values, np.float64), -_HUGE, _HUGE)


def _weights(logits: Logits, temperature: float) -> filters.Weights:
    weights: filters.Weights = logits - logits.max()
    if temperature != 1:
        weights *= 1 / temperature
    return np.exp(weights, out=weights)


def _key(seed: int, index: int) -> int:
    return int.from_bytes(hashlib.blake2b(seed.to_bytes(8) + index.to_bytes(8), digest_size=8).digest())


def _draw(weights: filters.Weights, uniform: float) -> int:
    """The index at which the running sum of the weights passes `uniform` of their total."""
    if len(weights) <= _DRAW_STRIDE:
        return _locate(weights, uniform)[0]
    # A running sum is slow, so find the stretch first and then the token in it.
    stretch, uniform = _locate(np.add.reduceat(weights, np.arange(0, len(weights), _DRAW_STRIDE)), uniform)
    start = stretch * _DRAW_STRIDE
    return start + _locate(weights[start : start + _DRAW_STRIDE], uniform)[0]


def _locate(weights: filters.Weights, uniform: float) -> tuple[int, float]:
    """As `_draw`, and also how far into that weight the point lies. A weight of zero is never hit."""
    sums = weights.cumsum(dtype=np.float64)
    point = min(uniform * sums[-1], np.nextafter(sums[-1], 0))
    index = int(sums.searchsorted(point, side="right"))
    below = sums[index - 1] if index else 0.0
    return index, float((point - below) / (sums[index] - below))
