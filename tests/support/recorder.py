"""Watches a real decoder under a real engine."""

import dataclasses
from collections import defaultdict

from lastword.engine.cache.recurrent import Recurrent
from tests.support.operators import STALE


class Recorder:
    """Passes batches on, and keeps each request's logits and where its chunks began.

    Each group of attention gets so many `blocks`, and what they held before must not matter.
    """

    def __init__(self, decoder, blocks, slots=16, **costs):
        counts = {group: slots if group == Recurrent() else blocks for group in decoder.cache.block_counts}
        self.cache = dataclasses.replace(decoder.cache, block_counts=counts)
        self.costs = dataclasses.replace(decoder.costs, **costs)
        self.logits, self.starts, self.largest_batch = defaultdict(list), defaultdict(list), 0
        self.forget, self._decoder = decoder.forget, decoder
        for pool in decoder.pools:
            pool.numpy()[:blocks] = STALE
        assert (decoder.pools[0].numpy()[0] == STALE).all()

    def run(self, batch):
        rows = self._decoder.run(batch)
        self.largest_batch = max(self.largest_batch, len(batch))
        for chunk in batch:
            self.starts[chunk.sequence.request].append(chunk.start)
        owners = [chunk for chunk in batch for _ in range(chunk.logit_count)]
        for chunk, row in zip(owners, rows, strict=True):
            self.logits[chunk.sequence.request].append(row.whole())
        return rows
