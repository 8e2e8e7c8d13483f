"""How much memory a decoder's cache gets."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from lastword.core.errors import ModelError
from lastword.engine.cache.group import Group, Sizes
from lastword.engine.cache.layout import CacheLayout, bytes_needed, bytes_wanted, divide, total_bytes
from lastword.engine.cache.recurrent import Recurrent
from lastword.runtime.memory import memory_limit

log = logging.getLogger(__name__)

_GIB = 1 << 30
_OVERHEAD = 256 << 20  # what a server needs besides weights and cache


@dataclass(frozen=True)
class CacheBudget:
    context_length: int
    megabytes: int | None = None

    def layout(self, block_bytes: Mapping[Group, int], sizes: Sizes, *, is_paged: bool) -> CacheLayout:
        """By default attention gets room for a whole context, within 1 to 4 GiB, and states come on top."""
        wanted = bytes_wanted(self.context_length, block_bytes, sizes)
        states = wanted.pop(Recurrent(), 0)
        default = min(max(sum(wanted.values()), _GIB), 4 * _GIB) + states
        budget = self.megabytes << 20 if self.megabytes else default
        if budget < (least := bytes_needed(1, block_bytes, sizes)):
            raise ModelError(f"kv_cache_megabytes must be at least {-(-least >> 20)} for this model")
        counts = divide(budget, block_bytes, self.context_length, sizes)
        return CacheLayout(sizes.block_tokens, sizes.chunk_tokens, counts, is_paged)

    def within_memory(
        self, cache: CacheLayout, block_bytes: Mapping[Group, int], weight_bytes: int, name: object
    ) -> CacheLayout:
        """A cache takes memory as it fills, so one that is too large would get the process killed much later.

        It keeps room for as long a sequence, since answers and the fingerprint depend on that.
        """
        limit, wanted = memory_limit(), total_bytes(cache.block_counts, block_bytes)
        if wanted <= (spare := limit - weight_bytes - _OVERHEAD):
            return cache
        context = cache.longest(self.context_length)
        shares = divide(max(spare // 2, 0), block_bytes, context, cache)
        counts = {group: max(count, group.blocks_needed(context, cache)) for group, count in shares.items()}
        log.warning(
            "%s: a cache of %d MiB and the weights do not fit in %d MiB of memory, so the cache gets %d MiB: "
            "lower kv_cache_megabytes, or add memory",
            name,
            *(size >> 20 for size in (wanted, limit, total_bytes(counts, block_bytes))),
        )
        return replace(cache, block_counts=counts)
