"""Decoders on the CPU, on our own operators."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray

from lastword.engine.cache.group import Sizes
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.generate.decoder import Chunk, Row, StepCosts
from lastword.engine.generate.logprobs import HostRow
from lastword.runtime.backends.backend import Load, LoadedDecoder
from lastword.runtime.cache_budget import check_weights_fit
from lastword.runtime.hidden_states import States, expose_hidden_states
from lastword.runtime.lowering import CannotLower, lower
from lastword.runtime.lowering.weights import pack_all
from lastword.runtime.memory import allocate
from lastword.runtime.paged_decoder import Feeds, PagedDecoder, batch_feeds
from lastword.runtime.rotary import RotaryInputs, feed_rotary_tables
from lastword.runtime.session import open_session
from lastword.runtime.signature import CacheTensor, Signature, StateTensor
from lastword.runtime.sparsity import read_sparsity
from lastword.runtime.step_costs import rows_per_read, step_costs
from lastword.runtime.stored_graph import weight_bytes
from lastword.runtime.vision.decoder_inputs import ImageInputs
from lastword.runtime.vision.tower import GraphTower


class Cpu:
    def paged(self, load: Load) -> LoadedDecoder:
        model, short = load.model()
        images = ImageInputs(load.folder, model.graph) if load.sees else None
        sparsity = read_sparsity(model)
        if not (kernels := load.kernels):
            raise CannotLower("the C operators were not compiled at install")
        lowered = lower(model, kernels)
        signature = lowered.signature
        packed_bytes = sum(math.prod(matrix.shape) for matrix in lowered.matrices)
        check_weights_fit(packed_bytes)
        weights = weight_bytes(model) + packed_bytes
        rows = rows_per_read(lowered.matrices, kernels.instruction_set)
        costs = step_costs(signature, weights, sparsity, rows)
        tower = None
        if images:
            images.add_to_attention(model.graph)
            token_bytes = weights * (1 - sparsity.unread_share)
            tower = GraphTower(load.folder, kernels, threads=load.threads, token_bytes=token_bytes)
            weights += tower.weight_bytes
        sizes, block_bytes = (
            Sizes(lowered.block_tokens, costs.step_tokens),
            signature.block_bytes(lowered.block_tokens),
        )
        cache = self.fit(load, load.budget.layout(block_bytes, sizes, is_paged=True), signature, weights)

        if load.hidden_states:
            expose_hidden_states(model.graph)
        rotary = feed_rotary_tables(model.graph, short, "cpu", 0)
        session = open_session(model, load.folder, threads=load.threads, library=kernels.library)
        packed = pack_all(lowered.matrices, load.threads)
        decoder = CpuDecoder(
            session, signature, cache, costs, packed, rotary, images.feeds if images else None
        )
        facts = {"kernels": kernels.instruction_set, "reproducible": lowered.reproducible}
        return load.result(decoder, signature, short, weight_bytes=weights, tower=tower, **facts)

    def prepare_plain(self, model: ir.Model) -> None:
        """A stored graph is made for the CPU."""

    def fit(self, load: Load, cache: CacheLayout, signature: Signature, weights: int) -> CacheLayout:
        return load.budget.within_memory(
            cache, signature.block_bytes(cache.block_tokens), weights, load.folder
        )


class CpuDecoder(PagedDecoder[ort.OrtValue]):
    def __init__(
        self,
        session: ort.InferenceSession,
        signature: Signature,
        cache: CacheLayout,
        costs: StepCosts,
        weights: Mapping[str, NDArray[np.uint8]],
        rotary: RotaryInputs,
        more_feeds: Callable[[Sequence[Chunk]], Feeds] | None = None,
    ) -> None:
        super().__init__(signature, cache, costs, rotary)
        self._session, self._more_feeds = session, more_feeds or (lambda batch: {})
        self._inputs = {value.name for value in session.get_inputs()}
        self._weights = weights  # a binding holds only pointers
        self._binding = self._bind(self.pools)

    def _rows(self, batch: Sequence[Chunk], is_long: bool) -> list[list[Row]]:
        feeds = batch_feeds(batch) | self._more_feeds(batch)
        feeds["head_rows"] = np.arange(len(feeds["logit_rows"]), dtype=np.int64)
        logits = np.empty((len(feeds["logit_rows"]), self._signature.vocabulary), np.float32)
        self._binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._run(self._binding, feeds, is_long)
        rows = map(HostRow, logits)
        return [list(itertools.islice(rows, chunk.logit_count)) for chunk in batch]

    def _states_of(self, batch: Sequence[Chunk], pools: Sequence[ort.OrtValue], is_long: bool) -> States:
        feeds = batch_feeds(batch) | self._more_feeds(batch)
        feeds["logit_rows"] = np.arange(len(feeds["input_ids"]), dtype=np.int64)
        feeds["head_rows"] = np.zeros(0, np.int64)
        binding = self._bind(pools)
        binding.bind_output("hidden_states")
        self._run(binding, feeds, is_long)
        return np.split(binding.get_outputs()[-1].numpy().copy(), feeds["sequence_starts"][1:-1])

    def _new_pool(self, past: CacheTensor | StateTensor, blocks: int) -> ort.OrtValue:
        zeros = allocate((blocks, *past.block_shape(self.cache.block_tokens)), past.dtype, huge_pages=False)
        return ort.OrtValue.ortvalue_from_numpy(zeros)

    def _bind(self, pools: Sequence[ort.OrtValue]) -> ort.IOBinding:
        binding = self._session.io_binding()
        for name, packed in self._weights.items():
            binding.bind_cpu_input(name, packed)
        for tensor, pool in zip(self._signature.pasts, pools, strict=True):
            binding.bind_ortvalue_input(tensor.input_name, pool)
            binding.bind_ortvalue_output(tensor.output_name, pool)
        return binding

    def _run(self, binding: ort.IOBinding, feeds: Feeds, is_long: bool) -> None:
        for name in self._inputs.intersection(feeds):
            binding.bind_cpu_input(name, feeds[name])
        self._rotary.bind(binding, is_long)
        self._session.run_with_iobinding(binding)
