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
from lastword.engine.generate import filters
from lastword.engine.generate.decoder import Logits, Row, Shortlist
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

    def choose_from(
        self, row: Row, tokens: Sequence[int], answered: int, banned: Set[int], allowed: TokenIds | None
    ) -> int:
        """What `choose` gives for the whole row, which is fetched only if its top few cannot decide."""
        count = 1 if self._sampling.is_greedy else self._sampling.top_k
        few = row.shortlist() if count else None
        if few and count <= len(few.ids):
            if allowed is None and not self._adjusts(banned):
                return int(few.ids[self._pick(few.logits, answered)])
            # An adjustment keeps the order of one token's possible logits. So these are upper bounds.
            bounds = self._adjusted(_filled(few, len(row)), tokens, answered, banned, ())
            kept = filters.top_k(bounds if allowed is None else bounds.take(allowed), count)
            ids = kept if allowed is None else allowed[kept]
            if np.isin(ids, few.ids).all():
                return int(ids[self._pick(bounds[ids], answered)])
        return self.choose(row.whole(), tokens, answered, banned, allowed)

    def _adjusts(self, banned: Set[int]) -> bool:
        return bool(banned or self._biased.size or self._penalties)

    def _pick(self, logits: Logits, answered: int) -> int:
        if self._sampling.is_greedy:
            return int(logits.argmax())
        return draw(logits, self._sampling, _key(self._sampling.seed, answered), self._fast_draw)

    def _adjusted(
        self, logits: Logits, tokens: Sequence[int], answered: int, banned: Set[int], guesses: Sequence[int]
    ) -> Logits:
        if not self._adjusts(banned):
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


def _filled(few: Shortlist, vocabulary: int) -> Logits:
    logits = np.full(vocabulary, few.floor, np.float32)
    logits[few.ids] = few.logits
    return logits


def _key(seed: int, index: int) -> int:
    return int.from_bytes(hashlib.blake2b(seed.to_bytes(8) + index.to_bytes(8), digest_size=8).digest())
