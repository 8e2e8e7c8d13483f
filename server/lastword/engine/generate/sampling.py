"""Chooses a sequence's next token from its logits.

A draw is keyed by the seed and the token's index in the answer. No generator has state, so neither other
requests nor recomputing a sequence can move it.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from lastword.core.constraint import TokenIds
from lastword.core.requests import Sampling
from lastword.engine.generate.decoder import Logits
from lastword.engine.generate.draw import FastDraw, draw

_HUGE = 1e30  # divided by any temperature that is not greedy, it still fits a float32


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
        if self._sampling.is_greedy:
            return int(logits.argmax())
        return draw(logits, self._sampling, _key(self._sampling.seed, answered), self._fast_draw)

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


def _bounded(values: np.typing.ArrayLike) -> np.typing.NDArray[np.float64]:
    return np.clip(np.asarray(values, np.float64), -_HUGE, _HUGE)


def _key(seed: int, index: int) -> int:
    return int.from_bytes(hashlib.blake2b(seed.to_bytes(8) + index.to_bytes(8), digest_size=8).digest())
