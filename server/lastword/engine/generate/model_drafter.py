"""Guesses with a small model, which has the target's vocabulary and a cache of its own.

It runs only where its guesses are expected to save more than they cost. So it may be far behind a sequence,
and at first it is behind by the whole prompt, which is why it never delays a first token. It catches up once
the savings that it has missed would have paid for that. An answer that ends sooner has then lost nothing.
"""

from collections.abc import Collection, Mapping

from lastword.engine.cache.layout import CacheLayout
from lastword.engine.cache.manager import CacheManager
from lastword.engine.generate.decoder import Chunk, Decoder, Row
from lastword.engine.generate.drafts import ChanceCorrection, Draft, Guess, StepEstimate
from lastword.engine.generate.sequence import Sequence

_USUAL_HIT_RATE = 0.7
_SUREST = 0.99


class ModelDrafter:
    def __init__(self, decoder: Decoder, cache: CacheLayout, context_length: int, vocabulary: int) -> None:
        """`cache` may be a part of the decoder's. `vocabulary` is the target's, with its padding."""
        assert cache.can_rewind
        self.cache = CacheManager(cache)
        self._decoder = decoder
        self._context_length = cache.longest(context_length)
        self._vocabulary = vocabulary
        self._followers: dict[Sequence, _Follower] = {}

    def guess(self, step: StepEstimate, drafts: Collection[Draft]) -> list[Guess | None]:
        chunks = self._plan(step, self._savings(step, drafts))
        guesses = self._run(step, chunks) if chunks else {}
        return [guesses.get(draft) for draft in drafts]

    def forget(self, sequence: Sequence) -> None:
        if follower := self._followers.pop(sequence, None):
            follower.release()

    def _savings(self, step: StepEstimate, drafts: Collection[Draft]) -> dict[Draft, float]:
        """What a guess should save beyond the offer that a draft has, less its share of a pass."""
        gains = {}
        for draft in drafts:
            if len(draft.sequence.tokens) + len(draft.guesses) > self._context_length:
                self.forget(draft.sequence)
                continue
            offered = max(step.saving(draft, draft.offer.chance), 0) if draft.offer else 0
            if (gain := step.saving(draft, self._follower_of(draft.sequence).hit_rate) - offered) > 0:
                gains[draft] = gain
        total = sum(gains.values())
        cost = self._cost(step, [(draft.sequence.computed, 1) for draft in gains])
        return {draft: gain * (1 - cost / total) for draft, gain in gains.items()} if total > cost else {}

    def _plan(self, step: StepEstimate, savings: Mapping[Draft, float]) -> dict[Draft, Chunk]:
        chunks, budget = {}, self._decoder.costs.step_tokens
        for draft, saving in savings.items():
            follower = self._followers[draft.sequence]
            depth, unread = draft.sequence.computed, follower.rewind(draft.guesses)
            backlog_cost = self._cost(step, [(depth, unread)]) - self._cost(step, [(depth, 1)])
            follower.missed += saving
            is_due = backlog_cost <= min(follower.missed, saving * draft.sequence.room)
            if is_due and budget and (chunk := follower.next_chunk(draft.guesses, budget)):
                chunks[draft] = chunk
                budget -= len(chunk.token_ids)
        return chunks

    def _run(self, step: StepEstimate, chunks: Mapping[Draft, Chunk]) -> dict[Draft, Guess | None]:
        rows = iter(self._decoder.run(list(chunks.values())))
        step.spend(self._cost(step, [(chunk.start, 1) for chunk in chunks.values()]))
        guesses = {}
        for draft, chunk in chunks.items():
            follower = self._followers[draft.sequence]
            follower.record(chunk)
            if chunk.logit_count:
                guesses[draft] = follower.guess(draft.guesses, next(rows), self._vocabulary)
        return guesses

    def _cost(self, step: StepEstimate, chunks: list[tuple[int, int]]) -> float:
        """Of a pass over chunks of these depths and lengths, in the target's tokens."""
        costs = self._decoder.costs
        attention = sum(length * costs.of_attention(depth) for depth, length in chunks)
        own = costs.of_rows(sum(length for _, length in chunks)) + attention
        return own * costs.token_work / step.costs.token_work

    def _follower_of(self, sequence: Sequence) -> "_Follower":
        if sequence not in self._followers:
            self._followers[sequence] = _Follower(sequence, self.cache)
        self._followers[sequence].learn()
        return self._followers[sequence]


class _Follower:
    """How far the draft model has read one sequence, and how well it has guessed it."""

    def __init__(self, sequence: Sequence, cache: CacheManager) -> None:
        self.missed = 0.0
        """What its guesses should have saved since it last made one."""
        self._sequence, self._cache = sequence, cache
        scope = sequence.request.cache_scope
        self._lease = cache.lease(scope, sequence.tokens, sequence.checkpoints, sequence.key)
        self._committed = 0
        """The tokens in the cache that no guess or retry will take back."""
        self._tentative: list[int] = []
        """Those in the cache after them."""
        self._known = len(sequence.tokens)
        self._pending: list[tuple[list[int], float]] = []
        """The drafts that it has guessed since it knew so many tokens, and how sure it was of their ends."""
        self._overall, self._confidence = ChanceCorrection(), ChanceCorrection()

    @property
    def hit_rate(self) -> float:
        return self._overall.chance(_USUAL_HIT_RATE)

    def learn(self) -> None:
        """From the tokens that have come. A guess counts if all before it was right, even if it never ran."""
        if not (new := self._sequence.tokens[self._known :]):
            return
        for guessed, confidence in self._pending:
            if len(guessed) <= len(new) and guessed[:-1] == new[: len(guessed) - 1]:
                is_hit = guessed[-1] == new[len(guessed) - 1]
                self._overall.learn(_USUAL_HIT_RATE, is_hit)
                self._confidence.learn(confidence, is_hit)
        self._overall.age(len(new))
        self._known, self._pending = self._known + len(new), []

    def rewind(self, guesses: list[int]) -> int:
        """Takes back what has turned out wrong. Gives how many tokens it must read to guess after these."""
        tokens = self._sequence.tokens
        if not self._lease.tables:
            self._committed, self._tentative = self._cache.match(self._lease, len(tokens) - 1), []
        backlog = len(tokens) + len(guesses) - self._committed
        wanted = self._span(guesses, self._committed, min(len(self._tentative), backlog - 1))
        pairs = enumerate(zip(self._tentative, wanted, strict=False))
        del self._tentative[next((at for at, (had, want) in pairs if had != want), len(wanted)) :]
        return backlog - len(self._tentative)

    def next_chunk(self, guesses: list[int], most: int) -> Chunk | None:
        """After `rewind`. It wants a row if it reaches the end of the guesses."""
        tokens, start = self._sequence.tokens, self._committed + len(self._tentative)
        if not self._cache.reserve(self._lease, len(tokens) + len(guesses)):
            self.release()
            return None
        if not (token_ids := self._span(guesses, start, min(most, self._cache.room(self._lease, start)))):
            return None
        is_last = start + len(token_ids) == len(tokens) + len(guesses)
        return Chunk(self._sequence, start, token_ids, self._lease.blocks, logit_count=int(is_last))

    def record(self, chunk: Chunk) -> None:
        """The last known token stays tentative, since its row may be wanted again."""
        committed = min(chunk.end, len(self._sequence.tokens) - 1)
        self._tentative = [*self._tentative, *chunk.token_ids][committed - self._committed :]
        self._committed = committed
        self._cache.commit(self._lease, self._sequence.tokens, committed)

    def guess(self, guesses: list[int], row: Row, vocabulary: int) -> Guess | None:
        if not row.is_finite():
            raise ArithmeticError("its output is not finite")
        self.missed = 0
        if not (drawn := self._sequence.foresee(guesses, row.whole()[:vocabulary])):
            return None
        token_id, confidence = drawn[0], min(drawn[1], _SUREST)
        self._pending.append(([*guesses, token_id], confidence))
        return Guess(token_id, self._confidence.chance(confidence))

    def release(self) -> None:
        self._cache.release(self._lease)

    def _span(self, guesses: list[int], start: int, count: int) -> list[int]:
        """Of the sequence's tokens and then the guesses. It copies no more, however far behind this is."""
        tokens = self._sequence.tokens
        return (tokens[start : start + count] + guesses[max(0, start - len(tokens)) :])[:count]
