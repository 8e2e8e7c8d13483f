"""Chooses how to run a version's graph, and sizes its cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from lastword.engine.cache.group import Sizes
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.generate.decoder import Decoder
from lastword.kernels import BLOCK_TOKENS, Kernels
from lastword.runtime.cache_budget import CacheBudget, check_weights_fit
from lastword.runtime.devices import PROVIDERS, check_device
from lastword.runtime.hidden_states import DecoderEncoder, expose_hidden_states
from lastword.runtime.lowering import CannotLower, lower, lower_for_cuda
from lastword.runtime.lowering.cuda import use_halves
from lastword.runtime.lowering.experts import prepare_experts_for_cuda
from lastword.runtime.lowering.weights import pack_all
from lastword.runtime.paged_decoder import PagedDecoder
from lastword.runtime.plain_decoder import PlainDecoder
from lastword.runtime.rotary import RotaryInputs, ShortTables, feed_rotary_tables, fix_rotary_tables
from lastword.runtime.session import open_session
from lastword.runtime.signature import Signature, is_decoder, read_signature
from lastword.runtime.sparsity import read_sparsity
from lastword.runtime.step_costs import rows_per_read, step_costs
from lastword.runtime.stored_graph import data_files, read_graph, weight_bytes
from lastword.runtime.vision.decoder_inputs import ImageInputs
from lastword.runtime.vision.tower import GraphTower


@dataclass(frozen=True)
class LoadedDecoder:
    decoder: Decoder
    signature: Signature
    kernels: str
    reproducible: bool = False
    can_speculate: bool = False
    """Whether the decoder can take back tokens that it has computed."""
    why_plain: str | None = None
    provider: str = PROVIDERS["cpu"]
    weight_bytes: int = 0
    """As packed or as stored. Stock kernels may keep more, such as fp16 weights that they widen."""
    short_length: int | None = None
    """With LongRoPE, the longest sequence that takes the short frequencies."""
    encoder: DecoderEncoder | None = None
    tower: GraphTower | None = None


class GraphFile:
    """What must be known of a graph before it is loaded."""

    def __init__(self, path: Path) -> None:
        model = read_graph(path)
        self.path = path
        self.files = [path, *sorted(data_files(model))]
        self.is_decoder = is_decoder(model)
        self._unchanged = model if self.is_decoder else None

    def load_decoder(self, budget: CacheBudget, **options: Any) -> LoadedDecoder:
        return load_decoder(self.path, budget, read=self._take, **options)

    def _take(self, path: Path) -> ir.Model:
        """Lowering changes a graph, so what was read above can serve only once."""
        model, self._unchanged = self._unchanged, None
        return read_graph(path) if model is None else model


def load_decoder(
    path: Path,
    budget: CacheBudget,
    *,
    threads: int,
    kernels: Kernels | None,
    device: str = "cpu",
    device_id: int = 0,
    hidden_states: bool = False,
    sees: bool = False,
    read: Callable[[Path], ir.Model] = read_graph,
) -> LoadedDecoder:
    """`hidden_states` asks for an encoder too, and `sees` for the tower. CUDA makes no use of `kernels`."""
    check_device(device, device_id)
    opener = _DecoderOpener(path, budget, threads, device, device_id, hidden_states, read)
    try:
        return opener.paged(kernels, sees)
    except CannotLower as obstacle:
        why = str(obstacle)
    return opener.plain(why)


@dataclass(frozen=True)
class _DecoderOpener:
    path: Path
    budget: CacheBudget
    threads: int
    device: str
    device_id: int
    hidden_states: bool
    read: Callable[[Path], ir.Model]

    def paged(self, kernels: Kernels | None, sees: bool) -> LoadedDecoder:
        model, short = self._read()
        images = ImageInputs(self.path.parent, model.graph) if sees and self.device == "cpu" else None
        sparsity = read_sparsity(model)
        if self.device == "cuda":
            lowered, name, library = lower_for_cuda(model), "cuda", None
        elif kernels:
            lowered, name, library = lower(model, kernels), kernels.instruction_set, kernels.library
        else:
            raise CannotLower("the C operators were not compiled at install")
        signature = lowered.signature
        packed_bytes = sum(math.prod(matrix.shape) for matrix in lowered.matrices)
        check_weights_fit(packed_bytes)
        weights = weight_bytes(model) + packed_bytes
        costs = step_costs(signature, weights, sparsity, rows_per_read(lowered.matrices, name))
        tower = None
        if images and kernels:
            images.add_to_attention(model.graph)
            token_bytes = weights * (1 - sparsity.unread_share)
            tower = GraphTower(self.path.parent, kernels, threads=self.threads, token_bytes=token_bytes)
            weights += tower.weight_bytes
        cache = self._cache(signature, weights, Sizes(lowered.block_tokens, costs.step_tokens), is_paged=True)
        session, rotary = self._open(model, short, library=library)
        packed = pack_all(lowered.matrices, self.threads)
        decoder = PagedDecoder(
            session,
            signature,
            cache,
            costs,
            packed,
            rotary,
            device=self.device,
            device_id=self.device_id,
            more_feeds=images.feeds if images else None,
        )
        loaded = self._loaded(decoder, signature, name, weights, short)
        return replace(loaded, reproducible=lowered.reproducible, can_speculate=cache.can_rewind, tower=tower)

    def plain(self, why: str) -> LoadedDecoder:
        model, short = self._read()
        sparsity = read_sparsity(model)
        if self.device == "cuda":
            use_halves(model.graph)
            prepare_experts_for_cuda(model.graph)
        signature, weights = read_signature(model).unwindowed(), weight_bytes(model)
        costs = step_costs(signature, weights, sparsity)
        cache = self._cache(signature, weights, Sizes(BLOCK_TOKENS, costs.step_tokens), is_paged=False)
        # Each step's caches are a little larger than the last's, so an arena could never reuse their memory.
        session, rotary = self._open(model, short, arena=False)
        decoder = PlainDecoder(
            session, signature, cache, costs, rotary, device=self.device, device_id=self.device_id
        )
        return replace(self._loaded(decoder, signature, "plain", weights, short), why_plain=why)

    def _loaded(
        self,
        decoder: PagedDecoder | PlainDecoder,
        signature: Signature,
        kernels: str,
        weights: int,
        short: ShortTables,
    ) -> LoadedDecoder:
        return LoadedDecoder(
            decoder,
            signature,
            kernels,
            provider=PROVIDERS[self.device],
            weight_bytes=weights,
            short_length=short.limit,
            encoder=DecoderEncoder(decoder) if self.hidden_states else None,
        )

    def _cache(self, signature: Signature, weights: int, sizes: Sizes, *, is_paged: bool) -> CacheLayout:
        block_bytes = signature.block_bytes(sizes.block_tokens)
        cache = self.budget.layout(block_bytes, sizes, is_paged=is_paged)
        if self.device != "cpu":
            return cache
        return self.budget.within_memory(cache, block_bytes, weights, self.path.parent)

    def _read(self) -> tuple[ir.Model, ShortTables]:
        model = self.read(self.path)
        return model, fix_rotary_tables(model, self.budget.context_length)

    def _open(
        self, model: ir.Model, short: ShortTables, *, library: Path | None = None, arena: bool = True
    ) -> tuple[ort.InferenceSession, RotaryInputs]:
        if self.hidden_states:
            expose_hidden_states(model.graph)
        rotary = feed_rotary_tables(model.graph, short, self.device, self.device_id)
        session = open_session(
            model,
            self.path.parent,
            threads=self.threads,
            library=library,
            arena=arena,
            device=self.device,
            device_id=self.device_id,
        )
        return session, rotary
