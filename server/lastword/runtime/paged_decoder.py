"""Runs a lowered graph: every chunk of a batch in one pass, over pools of cache blocks."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from lastword.engine.cache.group import Group, Sizes
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.cache.manager import CacheManager
from lastword.engine.cache.recurrent import Recurrent
from lastword.engine.generate.decoder import Chunk, StepCosts
from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.hidden_states import States, Texts, chunk_spans
from lastword.runtime.memory import allocate
from lastword.runtime.rotary import RotaryInputs, by_tables
from lastword.runtime.signature import CacheTensor, Signature, StateTensor, table_name

Feeds = dict[str, NDArray[Any]]


class PagedDecoder:
    def __init__(
        self,
        session: ort.InferenceSession,
        signature: Signature,
        cache: CacheLayout,
        costs: StepCosts,
        weights: Mapping[str, NDArray[np.uint8]],
        rotary: RotaryInputs,
        *,
        device: str = "cpu",
        device_id: int = 0,
        more_feeds: Callable[[Sequence[Chunk]], Feeds] | None = None,
    ) -> None:
        self.cache, self.costs = cache, costs
        self._session = session
        self._signature = signature
        self._rotary, self._more_feeds = rotary, more_feeds or (lambda batch: {})
        self._device = device, device_id
        self._inputs = {value.name for value in session.get_inputs()}
        # CUDA cannot launch a kernel on an empty tensor, so there a row that nobody wants may go through.
        self._spare_rows = np.zeros(int("attention_metadata" in self._inputs), np.int64)

        # A binding holds pointers, so we keep the arrays.
        self._weights = weights
        self.pools = [self._new_pool(past, cache.block_counts[past.group]) for past in signature.pasts]
        self._binding = self._bind(self.pools)

    def run(self, batch: Sequence[Chunk]) -> list[HostRow]:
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

    def _rows(self, batch: Sequence[Chunk], is_long: bool) -> list[list[HostRow]]:
        feeds = batch_feeds(batch) | self._more_feeds(batch)
        if not len(feeds["logit_rows"]):
            feeds["logit_rows"] = self._spare_rows
        feeds["head_rows"] = np.arange(len(feeds["logit_rows"]), dtype=np.int64)
        logits = np.empty((len(feeds["logit_rows"]), self._signature.vocabulary), np.float32)
        self._binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._run(self._binding, feeds, is_long)
        rows = map(HostRow, logits)
        return [list(itertools.islice(rows, chunk.logit_count)) for chunk in batch]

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

    def _states_of(self, batch: Sequence[Chunk], pools: Sequence[ort.OrtValue], is_long: bool) -> States:
        feeds = batch_feeds(batch) | self._more_feeds(batch)
        feeds["logit_rows"] = np.arange(len(feeds["input_ids"]), dtype=np.int64)
        feeds["head_rows"] = self._spare_rows
        binding = self._bind(pools)
        binding.bind_output("hidden_states")
        self._run(binding, feeds, is_long)
        return np.split(binding.get_outputs()[-1].numpy().copy(), feeds["sequence_starts"][1:-1])

    def _new_pool(self, past: CacheTensor | StateTensor, blocks: int) -> ort.OrtValue:
        """On the CPU the value is the array itself, and on CUDA a copy of its zeros."""
        zeros = allocate((blocks, *past.block_shape(self.cache.block_tokens)), past.dtype, huge_pages=False)
        return ort.OrtValue.ortvalue_from_numpy(zeros, *self._device)

    def _bind(self, pools: Sequence[ort.OrtValue]) -> ort.IOBinding:
        binding = self._session.io_binding()
        for name, packed in self._weights.items():
            binding.bind_cpu_input(name, packed)
        for tensor, pool in zip(self._signature.pasts, pools, strict=True):
            binding.bind_ortvalue_input(tensor.input_name, pool)
            binding.bind_ortvalue_output(tensor.output_name, pool)
        return binding

    def _run(self, binding: ort.IOBinding, feeds: Feeds, is_long: bool) -> None:
        """Inputs are bound anew for each run, since on CUDA binding one is what copies it."""
        for name in self._inputs.intersection(feeds):
            binding.bind_cpu_input(name, feeds[name])
        self._rotary.bind(binding, is_long)
        binding.synchronize_inputs()
        self._session.run_with_iobinding(binding)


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
        "attention_metadata": np.array([max(lengths), max(chunk.end for chunk in batch)], np.int32),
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
