"""A model with any groups of cache, which fails the test as soon as it reads what is not its own."""

import dataclasses
import itertools

import pytest

from lastword.engine.cache.full import Full
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.cache.recurrent import Recurrent
from lastword.engine.generate.logprobs import HostRow
from tests.support.scripted import COSTS


class GroupedDecoder:
    """Where a real model keeps a token's keys, or its state after that token, this hashes all that led there.

    So it can tell a block that is stale, of another sequence, or of the other rotary tables.
    """

    def __init__(self, logits_after, block_counts, block_tokens=4, chunk_tokens=8, **costs):
        self.cache = CacheLayout(block_tokens, chunk_tokens, block_counts, is_paged=True)
        self.costs = dataclasses.replace(COSTS, **costs)
        self.computed, self._histories = 0, {}
        self.touched = {group: set() for group in block_counts}
        self._logits_after, self._memory = logits_after, {group: {} for group in block_counts}

    def run(self, batch):
        histories = [self._history_of(chunk) for chunk in batch]
        hashes = [_hashes(history, chunk.is_long) for history, chunk in zip(histories, batch, strict=True)]
        for group in self.cache.block_counts:
            self._check_owners(batch, group)
            for chunk, own in zip(batch, hashes, strict=True):
                self._memory[group] |= {place: own[at] for at, place in self._written(chunk, group).items()}
            for chunk, own in zip(batch, hashes, strict=True):
                read = self._read(chunk, group).items()
                if any(self._memory[group].get(place) != own[at] for at, place in read):
                    pytest.fail(f"{group} holds something else")
        self.computed += sum(len(chunk.token_ids) for chunk in batch)
        return [
            HostRow(self._logits_after(history[: position + 1], chunk.is_long))
            for history, chunk in zip(histories, batch, strict=True)
            for position in range(chunk.end - chunk.logit_count, chunk.end)
        ]

    def forget(self, sequence):
        pass

    def _history_of(self, chunk):
        """A draft model's chunk may follow guesses, which it had in earlier ones."""
        known, last = chunk.sequence.tokens, self._histories.get(chunk.sequence, [])
        self._histories[chunk.sequence] = [*(known + last[len(known) :])[: chunk.start], *chunk.token_ids]
        return self._histories[chunk.sequence]

    def _written(self, chunk, group):
        """The place of each position."""
        if group == Recurrent():
            return {chunk.end - 1: (chunk.tables[group][1], 0)}
        return self._places(chunk, group, range(chunk.start, chunk.end))

    def _read(self, chunk, group):
        if group == Recurrent():
            return {chunk.start - 1: (chunk.tables[group][0], 0)} if chunk.start else {}
        first = 0 if group == Full() else max(0, chunk.start + 1 - group.tokens)
        return self._places(chunk, group, range(first, chunk.end))

    def _places(self, chunk, group, positions):
        size, table = self.cache.block_tokens, chunk.tables[group]
        return {at: (table[at // size], at % size) for at in positions}

    def _check_owners(self, batch, group):
        for chunk in batch:
            written = {block for block, _ in self._written(chunk, group).values()}
            self.touched[group] |= written
            if any(written & set(other.tables[group]) for other in batch if other is not chunk):
                pytest.fail("a block that is being written has two owners")
            if not 0 <= min(written) <= max(written) < self.cache.block_counts[group]:
                pytest.fail(f"{written} are not all in the pool")


def _hashes(history, is_long):
    return list(itertools.accumulate(history, lambda *both: hash(both), initial=is_long))[1:]
