"""How much memory a decoder's cache gets, beside its weights."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from lastword.core.errors import ModelError
from lastword.engine.cache.full import Full
from lastword.engine.cache.group import Group, Sizes
from lastword.engine.cache.layout import CacheLayout, bytes_needed, divide, forgetful_wishes, total_bytes
from lastword.runtime.memory import memory_limit

log = logging.getLogger(__name__)

_LEAST = 1 << 30  # by default, for all groups together
_MOST = 4 << 30  # by default, for full attention, and again for the groups that forget
_OVERHEAD = 256 << 20  # what a server needs besides weights and cache
_GPU_OVERHEAD = 1 << 30  # for captured graphs, logits and the scratch blocks of embeddings
_GPU_CALLERS, _USUAL_TOKENS = 128, 2048  # by default a GPU's cache grows no further than for these


@dataclass(frozen=True)
class CacheBudget:
    context_length: int
    megabytes: int | None = None
    may_grow: bool = True
    """Whether by default it may take a share of a GPU's free memory."""

    def layout(
        self, block_bytes: Mapping[Group, int], sizes: Sizes, *, is_paged: bool, least: int = _LEAST
    ) -> CacheLayout:
        """`least` is in bytes, and counts only where no size is set."""
        if self.megabytes:
            budget = self.megabytes << 20
            holds_context = bytes_needed(self.context_length, block_bytes, sizes) <= budget
            reserve = 0 if holds_context else budget // 2
        else:
            wishes = forgetful_wishes(block_bytes, self.context_length, sizes)
            reserve = min(total_bytes(wishes, block_bytes), _MOST)
            whole = sizes.blocks_for(self.context_length) * block_bytes.get(Full(), 0)
            budget = max(min(whole, _MOST) + reserve, least)
        if budget < (needed := bytes_needed(1, block_bytes, sizes)):
            raise ModelError(f"kv_cache_megabytes must be at least {-(-needed >> 20)} for this model")
        counts = divide(budget, block_bytes, self.context_length, sizes, reserve)
        return CacheLayout(sizes.block_tokens, sizes.chunk_tokens, counts, is_paged)

    def within_memory(
        self, cache: CacheLayout, block_bytes: Mapping[Group, int], weight_bytes: int, name: object
    ) -> CacheLayout:
        """A cache takes memory as it fills, so one that is too large would get the process killed later."""
        limit = memory_limit()
        return self._within(cache, block_bytes, limit, limit - weight_bytes - _OVERHEAD, name)

    def on_gpu(self, block_bytes: Mapping[Group, int], sizes: Sizes, free: int, name: object) -> CacheLayout:
        """`free` is what the weights have left. By default half stays, for other models and versions."""
        tokens = min(_USUAL_TOKENS, self.context_length)
        useful = _GPU_CALLERS * total_bytes(
            {each: each.blocks_wanted(tokens, sizes) for each in block_bytes}, block_bytes
        )
        least = min(useful, free // 2, useful if self.may_grow else _LEAST)
        cache = self.layout(block_bytes, sizes, is_paged=True, least=least)
        cache = self._within(cache, block_bytes, free, free - _GPU_OVERHEAD, name)
        if (needed := total_bytes(cache.block_counts, block_bytes)) > free:
            raise ModelError(
                f"its cache needs {needed >> 20:,} MiB, and the GPU has {free >> 20:,} MiB left: "
                "lower context_length or kv_cache_megabytes"
            )
        return cache

    def _within(
        self, cache: CacheLayout, block_bytes: Mapping[Group, int], limit: int, spare: int, name: object
    ) -> CacheLayout:
        """It keeps room for as long a sequence, since answers and the fingerprint depend on that."""
        if (wanted := total_bytes(cache.block_counts, block_bytes)) <= spare:
            return cache
        context = cache.longest(self.context_length)
        shares = divide(max(spare // 2, 0), block_bytes, context, cache, reserve=max(spare // 4, 0))
        counts = {group: max(count, group.blocks_needed(context, cache)) for group, count in shares.items()}
        log.warning(
            "%s: a cache of %d MiB and the weights do not fit in %d MiB of memory, so the cache gets %d MiB: "
            "lower kv_cache_megabytes, or add memory",
            name,
            *(size >> 20 for size in (wanted, limit, total_bytes(counts, block_bytes))),
        )
        return replace(cache, block_counts=counts)


def check_weights_fit(packed_bytes: int) -> None:
    """Packing them would get the process killed, and every other model with it."""
    if packed_bytes > (limit := memory_limit()):
        raise ModelError(
            f"its weights take {packed_bytes >> 20:,} MiB, and there are {limit >> 20:,} MiB of memory: "
            "pull it at a lower precision, such as int4, or add memory"
        )
