"""Runs a lowered graph: every chunk of a batch in one pass, over pools of cache blocks."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from lastword.engine.cache.group import Group, Sizes
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.cache.manager import CacheManager
from lastword.engine.cache.recurrent import Recurrent
from lastword.engine.generate.decoder import Chunk, Row, StepCosts
from lastword.runtime.hidden_states import States, Texts, chunk_spans
from lastword.runtime.rotary import RotaryInputs, by_tables
from lastword.runtime.signature import CacheTensor, Signature, StateTensor, table_name

Feeds = dict[str, NDArray[Any]]
Pool = TypeVar("Pool")


class PagedDecoder(ABC, Generic[Pool]):
    """What is the same on every device. Each back end has its own kind of pool, and its way to run a step."""

    def __init__(
        self, signature: Signature, cache: CacheLayout, costs: StepCosts, rotary: RotaryInputs
    ) -> None:
        self.cache, self.costs = cache, costs
        self._signature, self._rotary = signature, rotary
        self.pools = [self._new_pool(past, cache.block_counts[past.group]) for past in signature.pasts]

    def run(self, batch: Sequence[Chunk]) -> list[Row]:
        return list(itertools.chain.from_iterable(by_tables(batch, lambda chunk: chunk.is_long, self._rows)))

    def forget(self, sequence: Hashable) -> None:
        """A sequence has nothing but its blocks."""

    def hidden_states(self, texts: Texts) -> States:
        return by_tables(texts, lambda text: self._rotary.is_long(len(text)), self._hidden_states)

    def hidden_states_in_chunks(self, text: Sequence[int]) -> Iterator[NDArray[np.float32]]:
        """Later chunks read what every layer remembers, so the text has a whole cache of its own."""
        counts = {group: group.blocks_needed(len(text), self.cache) for group in self.cache.block_counts}
        pools = [self._new_pool(past, counts[past.group]) for past in self._signature.pasts]
        cache = CacheManager(replace(self.cache, block_counts=counts, is_paged=False))
        cache.match(lease := cache.lease(None, text, ()), 0)
        for start, end in chunk_spans(len(text), self.costs):
            cache.reserve(lease, len(text))
            chunk = Chunk(None, start, text[start:end], lease.blocks, 0)
            yield self._states_of([chunk], pools, self._rotary.is_long(len(text)))[0]
            cache.commit(lease, text, end)

    def _hidden_states(self, texts: Texts, is_long: bool) -> States:
        """Each text goes through whole, so what a layer remembers is needed only there, and layers share."""
        tables: list[dict[Group, range]] = [{} for _ in texts]
        counts = dict.fromkeys(self.cache.block_counts, 0)
        for group, (text, table) in itertools.product(counts, zip(texts, tables, strict=True)):
            whole = Sizes(self.cache.block_tokens, chunk_tokens=len(text))
            table[group] = range(counts[group], counts[group] + group.blocks_needed(len(text), whole))
            counts[group] = table[group].stop
        batch = [Chunk(None, 0, *each, 0) for each in zip(texts, tables, strict=True)]

        pasts = self._signature.pasts
        samples = {_role(past): past for past in pasts}
        scratch = {role: self._new_pool(past, counts[past.group]) for role, past in samples.items()}
        return self._states_of(batch, [scratch[_role(past)] for past in pasts], is_long)

    @abstractmethod
    def _new_pool(self, past: CacheTensor | StateTensor, blocks: int) -> Pool: ...

    @abstractmethod
    def _rows(self, batch: Sequence[Chunk], is_long: bool) -> list[list[Row]]:
        """For each chunk."""

    @abstractmethod
    def _states_of(self, batch: Sequence[Chunk], pools: Sequence[Pool], is_long: bool) -> States: ...


def batch_feeds(batch: Sequence[Chunk]) -> Feeds:
    """The inputs that lowering gives a graph, other than its weights and caches."""
    lengths = [len(chunk.token_ids) for chunk in batch]
    starts = [0, *itertools.accumulate(lengths)]
    wanted = (range(end - chunk.logit_count, end) for chunk, end in zip(batch, starts[1:], strict=True))
    return {table_name(group): _block_table(batch, group) for group in batch[0].tables} | {
        "input_ids": np.array([token_id for chunk in batch for token_id in chunk.token_ids], np.int64),
        "position_ids": np.array([at for chunk in batch for at in range(chunk.start, chunk.end)], np.int64),
        "sequence_starts": np.array(starts, np.int32),
        "past_lengths": np.array([chunk.start for chunk in batch], np.int32),
        "logit_rows": np.fromiter(itertools.chain.from_iterable(wanted), np.int64),
    }


def _block_table(batch: Sequence[Chunk], group: Group) -> NDArray[Any]:
    """[sequences, blocks]. -1 is no block, and so a recurrent layer that is to read it starts from zeros."""
    blocks = [chunk.tables[group] for chunk in batch]
    table = np.full((len(batch), max(map(len, blocks))), -1, np.int32)
    for row, own in zip(table, blocks, strict=True):
        row[: len(own)] = own
    if group == Recurrent():
        table[[not chunk.start for chunk in batch], 0] = -1
    return table


def _role(past: CacheTensor | StateTensor) -> Hashable:
    """Equal for the tensors that differ only in their layer."""
    return past.input_name.rpartition(".")[2], past.group, past.block_shape(1)
