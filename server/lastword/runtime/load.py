"""Chooses how to run a version's graph, and sizes its cache."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from lastword.core.errors import ModelError
from lastword.engine.cache.pool import CacheLayout
from lastword.engine.generate.decoder import Decoder
from lastword.kernels import BLOCK_TOKENS, Kernels
from lastword.runtime.devices import PROVIDERS, check_device
from lastword.runtime.hidden_states import DecoderEncoder, expose_hidden_states
from lastword.runtime.lowering import CannotLower, lower, lower_for_cuda
from lastword.runtime.lowering.cuda import use_halves
from lastword.runtime.lowering.weights import pack_all
from lastword.runtime.memory import memory_limit
from lastword.runtime.paged_decoder import PagedDecoder
from lastword.runtime.plain_decoder import PlainDecoder
from lastword.runtime.rotary import fix_rotary_tables
from lastword.runtime.session import open_session
from lastword.runtime.step_costs import step_costs
from lastword.runtime.stored_graph import Signature, data_files, read_graph, read_signature, weight_bytes

log = logging.getLogger(__name__)

_GIB = 1 << 30
_OVERHEAD = 256 << 20  # what a server needs besides weights and cache


@dataclass(frozen=True)
class CacheBudget:
    context_length: int
    megabytes: int | None = None

    def layout(
        self, bytes_per_token: int, *, is_paged: bool, block_tokens: int = BLOCK_TOKENS
    ) -> CacheLayout:
        """The default has room for one full context, but is no less than 1 GiB and no more than 4."""
        block_bytes = block_tokens * bytes_per_token
        one_context = -(-self.context_length // block_tokens) * block_bytes
        budget = self.megabytes << 20 if self.megabytes else min(max(one_context, _GIB), 4 * _GIB)
        if budget < block_bytes:
            raise ModelError(f"kv_cache_megabytes must be at least {-(-block_bytes >> 20)} for this model")
        return CacheLayout(budget // block_bytes, block_tokens, is_paged)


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
    cache_bytes_per_token: int = 0
    encoder: DecoderEncoder | None = None


class GraphFile:
    """What must be known of a graph before it is loaded."""

    def __init__(self, path: Path) -> None:
        model = read_graph(path)
        self.path = path
        self.files = [path, *sorted(data_files(model))]
        self.is_decoder = any(str(value.name).startswith("past_key_values.") for value in model.graph.inputs)

    def load_decoder(self, budget: CacheBudget, **options: Any) -> LoadedDecoder:
        return load_decoder(self.path, budget, **options)


def load_decoder(
    path: Path,
    budget: CacheBudget,
    *,
    threads: int,
    kernels: Kernels | None,
    device: str = "cpu",
    device_id: int = 0,
    hidden_states: bool = False,
) -> LoadedDecoder:
    """`hidden_states` asks for an encoder too. CUDA makes no use of `kernels`."""
    check_device(device, device_id)
    opener = _DecoderOpener(path, budget, threads, device, device_id, hidden_states)
    try:
        return opener.paged(kernels)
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

    def paged(self, kernels: Kernels | None) -> LoadedDecoder:
        model = self._read()
        if self.device == "cuda":
            lowered, name, library = lower_for_cuda(model), "cuda", None
        elif kernels:
            lowered, name, library = lower(model, kernels), kernels.instruction_set, kernels.library
        else:
            raise CannotLower("the C operators were not compiled at install")
        signature = lowered.signature
        token_bytes = signature.cache_bytes_per_token
        cache = self.budget.layout(token_bytes, is_paged=True, block_tokens=lowered.block_tokens)
        session, packed = self._open(model, library=library), pack_all(lowered.matrices)
        weights = weight_bytes(model) + sum(array.nbytes for array in packed.values())
        cache = self._within_memory(cache, token_bytes, weights)
        costs = step_costs(signature, weights)
        decoder = PagedDecoder(
            session, signature, cache, costs, packed, device=self.device, device_id=self.device_id
        )
        return LoadedDecoder(
            decoder,
            signature,
            name,
            reproducible=lowered.reproducible,
            can_speculate=True,
            provider=PROVIDERS[self.device],
            weight_bytes=weights,
            cache_bytes_per_token=token_bytes,
            encoder=DecoderEncoder(decoder.hidden_states) if self.hidden_states else None,
        )

    def plain(self, why: str) -> LoadedDecoder:
        model = self._read()
        if self.device == "cuda":
            use_halves(model.graph)
        signature = read_signature(model)
        token_bytes = signature.cache_bytes_per_token
        cache = self.budget.layout(token_bytes, is_paged=False)
        cache = self._within_memory(cache, token_bytes, weight_bytes(model))
        # Each step's caches are a little larger than the last's, so an arena could never reuse their memory.
        session = self._open(model, arena=False)
        costs = step_costs(signature, weight_bytes(model))
        decoder = PlainDecoder(session, signature, cache, costs, device=self.device, device_id=self.device_id)
        return LoadedDecoder(
            decoder,
            signature,
            "plain",
            why_plain=why,
            provider=PROVIDERS[self.device],
            weight_bytes=weight_bytes(model),
            cache_bytes_per_token=token_bytes,
            encoder=DecoderEncoder(decoder.hidden_states) if self.hidden_states else None,
        )

    def _within_memory(self, cache: CacheLayout, token_bytes: int, weights: int) -> CacheLayout:
        """A cache takes memory as it fills, so one that is too large would get the process killed much later.

        It keeps room for a whole context, since answers and the fingerprint depend on that.
        """
        limit, wanted = memory_limit(), cache.token_capacity * token_bytes
        spare = limit - weights - _OVERHEAD
        if self.device != "cpu" or wanted <= spare:
            return cache
        tokens = max(spare // 2 // token_bytes, self.budget.context_length)
        cache = replace(cache, block_count=min(cache.block_count, cache.blocks_for(tokens)))
        log.warning(
            "%s: a cache of %d MiB and the weights do not fit in %d MiB of memory, so the cache gets %d MiB: "
            "lower kv_cache_megabytes, or add memory",
            self.path.parent,
            *(size >> 20 for size in (wanted, limit, cache.token_capacity * token_bytes)),
        )
        return cache

    def _read(self) -> ir.Model:
        model = read_graph(self.path)
        fix_rotary_tables(model, self.budget.context_length)
        return model

    def _open(
        self, model: ir.Model, *, library: Path | None = None, arena: bool = True
    ) -> ort.InferenceSession:
        if self.hidden_states:
            expose_hidden_states(model.graph)
        return open_session(
            model,
            self.path.parent,
            threads=self.threads,
            library=library,
            arena=arena,
            device=self.device,
            device_id=self.device_id,
        )
