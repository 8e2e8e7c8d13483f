"""The cache as the scheduler sees it: match, reserve, commit and release, over all groups at once."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from lastword.core.images import Tile
from lastword.engine.cache.full import Full
from lastword.engine.cache.group import Group, Table
from lastword.engine.cache.layout import CacheLayout
from lastword.engine.cache.pool import BlockPool
from lastword.engine.cache.prefixes import Prefixes, Worth
from lastword.engine.cache.window import GONE


@dataclass
class Lease:
    """One sequence's place in the cache. It has tables only between `match` and `release`."""

    prefixes: Prefixes
    owner: Hashable
    """Whose part of the cache its blocks count as."""
    tables: dict[Group, Table] = field(default_factory=dict)

    @property
    def blocks(self) -> dict[Group, list[int]]:
        return {group: table.blocks for group, table in self.tables.items()}


class CacheManager:
    """Positions are in tokens."""

    def __init__(self, layout: CacheLayout) -> None:
        self.pools = {group: BlockPool(count) for group, count in layout.block_counts.items()}
        self._layout, self._block_tokens = layout, layout.block_tokens

    def lease(
        self,
        scope: Hashable,
        tokens: Sequence[int],
        checkpoints: Iterable[tuple[int, Worth]],
        owner: Hashable = None,
        images: Iterable[Tile] = (),
    ) -> Lease:
        """Sequences share prefixes only within one scope. Each checkpoint moves back to a block's end."""
        lease = Lease(Prefixes(scope, self._block_tokens, images), owner)
        if self._layout.is_paged:
            lease.prefixes.extend(tokens)
            for position, worth in checkpoints:
                lease.prefixes.mark(position // self._block_tokens, worth)
        return lease

    def cached(self, lease: Lease, reusable: int) -> int:
        """What `match` would give now."""
        return (
            _longest_hit(self._new_tables(lease), self._blocks_within(lease, reusable)) * self._block_tokens
        )

    def match(self, lease: Lease, reusable: int) -> int:
        """Attaches the longest cached prefix, within `reusable`, that every group can go on from."""
        prefixes = lease.prefixes
        lease.tables, most = self._new_tables(lease), self._blocks_within(lease, reusable)
        seen = lease.tables[Full()].longest_hit(most) if Full() in lease.tables else 0
        hit = _longest_hit(lease.tables, most)
        for table in lease.tables.values():
            table.attach(hit)
        prefixes.mark(hit, Worth.ANSWER)  # or a window would drop what it has just found
        if seen > hit + 1:  # two sequences have begun so, and a third should not have to compute it
            prefixes.mark(seen, Worth.SHARED)
        return hit * self._block_tokens

    def promise(self, lease: Lease, computed: int, waiting: Lease, reusable: int) -> bool:
        """Whether `lease` has yet to compute some prefix of `waiting`, which it will then leave cached."""
        shared = lease.prefixes.shared_with(waiting.prefixes, reusable // self._block_tokens)
        if is_ahead := shared * self._block_tokens > computed:
            lease.prefixes.mark(shared, Worth.SHARED)
        return is_ahead

    def reserve(self, lease: Lease, known: int) -> bool:
        """Takes what a sequence of `known` tokens needs from every pool, or else from none."""
        needs = [(self.pools[g], table, table.missing(known)) for g, table in lease.tables.items()]
        if any(missing > pool.available for pool, _, missing in needs):
            return False
        for pool, table, missing in needs:
            table.blocks.extend(pool.take(lease.owner) for _ in range(missing))
        return True

    def would_fit(self, lease: Lease, known: int, beside: Collection[Lease]) -> bool:
        """Whether `reserve` would succeed, if all leases but these were released."""

        def blocks_held(group: Group) -> int:
            return len({block for each in (lease, *beside) for block in each.tables[group].blocks} - {GONE})

        tables = lease.tables.items()
        return all(blocks_held(g) + table.missing(known) <= self.pools[g].block_count for g, table in tables)

    def room(self, lease: Lease, computed: int) -> int:
        """The most tokens that the next chunk may have."""
        reaches = (table.reach(computed) - computed for table in lease.tables.values())
        return int(min(self._layout.chunk_tokens, *reaches))

    def commit(self, lease: Lease, tokens: Sequence[int], computed: int) -> None:
        if self._layout.is_paged:
            lease.prefixes.extend(tokens)
        for table in lease.tables.values():
            table.commit(computed)

    def release(self, lease: Lease, *, keep_cached: bool = True) -> None:
        for group, table in lease.tables.items():
            table.release()
            for key in () if keep_cached else lease.prefixes.keys:
                self.pools[group].unpublish(key)
        lease.tables = {}

    def _new_tables(self, lease: Lease) -> dict[Group, Table]:
        return {group: group.table(pool, lease.prefixes, self._layout) for group, pool in self.pools.items()}

    def _blocks_within(self, lease: Lease, reusable: int) -> int:
        return min(reusable // self._block_tokens, len(lease.prefixes.keys))


def _longest_hit(tables: dict[Group, Table], most: int) -> int:
    while (shorter := min(table.longest_hit(most) for table in tables.values())) < most:
        most = shorter
    return most
