"""Runs a lowered graph: every chunk of a batch in one pass, over one pool of cache blocks."""

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from lastword.engine.cache.pool import CacheLayout
from lastword.engine.generate.decoder import Chunk, StepCosts
from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.hidden_states import States, Texts
from lastword.runtime.memory import allocate
from lastword.runtime.stored_graph import Signature

Feeds = dict[str, NDArray[Any]]


class PagedDecoder:
    def __init__(
        self,
        session: ort.InferenceSession,
        signature: Signature,
        cache: CacheLayout,
        costs: StepCosts,
        weights: Mapping[str, NDArray[np.uint8]],
        *,
        device: str = "cpu",
        device_id: int = 0,
    ) -> None:
        self.cache, self.costs = cache, costs
        self._session = session
        self._signature = signature
        self._device = device, device_id
        self._inputs = {value.name for value in session.get_inputs()}
        # CUDA cannot launch a kernel on an empty tensor, so there a row that nobody wants may go through.
        self._spare_rows = np.zeros(int("attention_metadata" in self._inputs), np.int64)

        # A binding holds pointers, so we keep the arrays.
        self._weights = weights
        self.pools = [
            self._new_pool(cache.block_count, item.heads, item.head_size) for item in signature.caches
        ]
        self._binding = self._bind(self.pools)

    def run(self, batch: Sequence[Chunk]) -> list[HostRow]:
        feeds = batch_feeds(batch)
        wanted = len(feeds["logit_rows"])
        if not wanted:
            feeds["logit_rows"] = self._spare_rows
        feeds["head_rows"] = np.arange(len(feeds["logit_rows"]), dtype=np.int64)
        logits = np.empty((len(feeds["logit_rows"]), self._signature.vocabulary), np.float32)
        self._binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._run(self._binding, feeds)
        return [HostRow(logits[index]) for index in range(wanted)]

    def forget(self, sequence: Hashable) -> None:
        """A sequence has nothing but its blocks."""

    def hidden_states(self, texts: Texts) -> States:
        """Each text goes through whole, so a layer's keys are needed only there, and layers share a pool."""
        ends = [0, *itertools.accumulate(self.cache.blocks_for(len(text)) for text in texts)]
        blocks = itertools.starmap(range, itertools.pairwise(ends))
        feeds = batch_feeds([Chunk(None, 0, text, next(blocks), 0) for text in texts])
        feeds["logit_rows"] = np.arange(len(feeds["input_ids"]), dtype=np.int64)
        feeds["head_rows"] = self._spare_rows

        @functools.cache
        def scratch(is_keys: bool, heads: int, head_size: int) -> ort.OrtValue:
            return self._new_pool(ends[-1], heads, head_size)

        binding = self._bind(
            [scratch(item.is_keys, item.heads, item.head_size) for item in self._signature.caches]
        )
        binding.bind_output("hidden_states")
        self._run(binding, feeds)
        return np.split(binding.get_outputs()[-1].numpy().copy(), feeds["sequence_starts"][1:-1])

    def _new_pool(self, blocks: int, heads: int, head_size: int) -> ort.OrtValue:
        """On the CPU the value is the array itself, and on CUDA a copy of its zeros."""
        dtype = self._signature.caches[0].dtype
        zeros = allocate((blocks, self.cache.block_tokens, heads, head_size), dtype, huge_pages=False)
        return ort.OrtValue.ortvalue_from_numpy(zeros, *self._device)

    def _bind(self, pools: Sequence[ort.OrtValue]) -> ort.IOBinding:
        binding = self._session.io_binding()
        for name, packed in self._weights.items():
            binding.bind_cpu_input(name, packed)
        for tensor, pool in zip(self._signature.caches, pools, strict=True):
            binding.bind_ortvalue_input(tensor.input_name, pool)
            binding.bind_ortvalue_output(tensor.output_name, pool)
        return binding

    def _run(self, binding: ort.IOBinding, feeds: Feeds) -> None:
        """Inputs are bound anew for each run, since on CUDA binding one is what copies it."""
        feeds |= {name: feeds["block_table"] for name in self._inputs if name.startswith("block_table")}
        for name in self._inputs.intersection(feeds):
            binding.bind_cpu_input(name, feeds[name])
        binding.synchronize_inputs()
        self._session.run_with_iobinding(binding)


def batch_feeds(batch: Sequence[Chunk]) -> Feeds:
    """The inputs that lowering gives a graph, other than its weights and caches."""
    lengths = [len(chunk.token_ids) for chunk in batch]
    starts = [0, *itertools.accumulate(lengths)]
    wanted = (range(end - chunk.logit_count, end) for chunk, end in zip(batch, starts[1:], strict=True))
    block_table = np.full((len(batch), max(len(chunk.blocks) for chunk in batch)), -1, np.int32)
    for row, chunk in zip(block_table, batch, strict=True):
        row[: len(chunk.blocks)] = chunk.blocks
    return {
        "input_ids": np.array([token_id for chunk in batch for token_id in chunk.token_ids], np.int64),
        "position_ids": np.array([at for chunk in batch for at in range(chunk.start, chunk.end)], np.int64),
        "sequence_starts": np.array(starts, np.int32),
        "past_lengths": np.array([chunk.start for chunk in batch], np.int32),
        "block_table": block_table,
        "logit_rows": np.fromiter(itertools.chain.from_iterable(wanted), np.int64),
        "attention_metadata": np.array([max(lengths), max(chunk.end for chunk in batch)], np.int32),
    }
