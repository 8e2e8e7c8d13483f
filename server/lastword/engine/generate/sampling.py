"""Chooses a sequence's next token from its logits.

A draw is keyed by the seed and the token's index in the answer. No generator has state, so neither other
requests nor recomputing a sequence can move it.
"""

import hashlib
from collections.abc import Sequence, Set
from typing import Protocol

import numpy as np

from lastword.core.constraint import TokenIds
from lastword.core.requests import Sampling
from lastword.engine.generate.decoder import Logits
from lastword.engine.generate.draw import draw
from lastword.engine.generate.penalties import Arithmetic, Penalties, bounded


class FastSampling(Arithmetic, Protocol):
    """What the C does faster, with the same results."""

    def draw(self, logits: Logits, sampling: Sampling, key: int) -> int | None: ...


class Sampler:
    """For one answer."""

    def __init__(self, sampling: Sampling, fast: FastSampling | None = None) -> None:
        self._sampling = sampling
        self._fast_draw = fast.draw if fast else None
        self._penalties = Penalties(sampling, fast)
        self._biased = np.array([token_id for token_id, _ in sampling.logit_bias], np.intp)
        self._biases = np.array([bias for _, bias in sampling.logit_bias])
        self._banned: Set[int] = frozenset()
        self._banned_ids = np.empty(0, np.intp)

    def choose(
        self,
        logits: Logits,
        tokens: Sequence[int],
        answered: int,
        banned: Set[int] = frozenset(),
        allowed: TokenIds | None = None,
        guesses: Sequence[int] = (),
    ) -> int:
        """`logits` is a finite [vocabulary]. The last `answered` of `tokens` are the answer so far.

        The token is the one that would follow `guesses`, if those came next.
        """
        logits, index = self._adjusted(logits, tokens, answered, banned, guesses), answered + len(guesses)
        if allowed is None:
            return self._pick(logits, index)
        return int(allowed[self._pick(logits.take(allowed), index)])

    def _pick(self, logits: Logits, answered: int) -> int:
        if self._sampling.is_greedy:
            return int(logits.argmax())
        return draw(logits, self._sampling, _key(self._sampling.seed, answered), self._fast_draw)

    def _adjusted(
        self, logits: Logits, tokens: Sequence[int], answered: int, banned: Set[int], guesses: Sequence[int]
    ) -> Logits:
        if not (banned or self._biased.size or self._penalties):
            return logits
        logits = logits.copy()
        if self._penalties:
            self._penalties.apply(logits, tokens, answered, guesses)
        if self._biased.size:
            logits[self._biased] = bounded(logits[self._biased] + self._biases)
        if banned is not self._banned:
            self._banned, self._banned_ids = banned, np.fromiter(banned, np.intp)
        logits[self._banned_ids] = -np.inf
        return logits


def _key(seed: int, index: int) -> int:
    return int.from_bytes(hashlib.blake2b(seed.to_bytes(8) + index.to_bytes(8), digest_size=8).digest())
