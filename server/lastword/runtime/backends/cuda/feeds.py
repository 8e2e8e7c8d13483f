"""A batch as the graph's inputs. A captured graph has fixed shapes, so for one the batch is padded.

Every pool ends in two blocks that no sequence owns: padding writes to the first, and the last stays zero.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lastword.engine.cache.group import Group
from lastword.engine.cache.recurrent import Recurrent
from lastword.engine.generate.decoder import Chunk
from lastword.runtime.paged_decoder import Feeds, batch_feeds
from lastword.runtime.signature import table_name

SPARE_BLOCKS = 2
MOST_CAPTURED_ROWS = 256
_LONGEST_DRAFT = 16
_LEAST_CAPTURED_TOKENS = 1024


@dataclass(frozen=True)
class Shape:
    """Of a captured step. Both come in few sizes, since each pair has a graph of its own."""

    rows: int
    blocks: int


def captured_shape(batch: Sequence[Chunk], block_tokens: int) -> Shape | None:
    """None unless every token wants its logits, as those of answers and their drafts do."""
    longest = 1 if Recurrent() in batch[0].tables else _LONGEST_DRAFT
    rows = sum(chunk.logit_count for chunk in batch)
    if rows > MOST_CAPTURED_ROWS or not all(
        each.logit_count == len(each.token_ids) <= longest for each in batch
    ):
        return None
    tokens = max(_LEAST_CAPTURED_TOKENS, *(chunk.end for chunk in batch))
    most = power_of_two(rows)
    return Shape(most * 3 // 4 if rows <= most * 3 // 4 else most, power_of_two(-(-tokens // block_tokens)))


def exact_feeds(batch: Sequence[Chunk], block_counts: Mapping[Group, int]) -> Feeds:
    feeds = _feeds(batch, block_counts)
    if not len(feeds["logit_rows"]):  # CUDA cannot launch a kernel on no rows
        feeds["logit_rows"] = np.zeros(1, np.int64)
    longest, deepest = max(len(chunk.token_ids) for chunk in batch), max(chunk.end for chunk in batch)
    return feeds | {
        "head_rows": np.arange(len(feeds["logit_rows"]), dtype=np.int64),
        "attention_metadata": np.array([longest, deepest, deepest], np.int32),
    }


def padded_feeds(
    batch: Sequence[Chunk], block_counts: Mapping[Group, int], shape: Shape, block_tokens: int
) -> Feeds:
    """A draft's tokens go as sequences that share blocks, since attention stores all before it reads."""
    tokens = [
        replace(chunk, start=at, token_ids=[token_id], logit_count=1) if len(chunk.token_ids) > 1 else chunk
        for chunk in batch
        for at, token_id in enumerate(chunk.token_ids, chunk.start)
    ]
    padding = [idle_chunk(1, block_counts)] * (shape.rows - len(tokens))
    # These bounds must hold for every step that the graph will serve. The last one turns split-KV on.
    most = shape.blocks * block_tokens
    least = 1 if most // 2 < _LEAST_CAPTURED_TOKENS else most // 2 + 1
    return _feeds(tokens + padding, block_counts, shape.blocks) | {
        "head_rows": np.arange(shape.rows, dtype=np.int64),
        "attention_metadata": np.array([1, most, least], np.int32),
    }


def idle_chunk(length: int, block_counts: Mapping[Group, int]) -> Chunk:
    """It belongs to no sequence, and is no longer than a block."""
    return Chunk(None, 0, [0] * length, {group: [spare] * 2 for group, spare in block_counts.items()}, 1)


def _feeds(batch: Sequence[Chunk], block_counts: Mapping[Group, int], width: int | None = None) -> Feeds:
    """The kernels check no block's number, so where a table has no block it gets the zeros."""
    feeds = batch_feeds(batch)
    for group, count in block_counts.items():
        table = feeds.pop(table_name(group))
        if width and group != Recurrent():
            table, known = np.full((len(table), width), -1, np.int32), table[:, :width]
            table[:, : known.shape[1]] = known
        table[table < 0] = count + SPARE_BLOCKS - 1
        if group == Recurrent():
            feeds["slots_to_read"] = table[:, 0].astype(np.int64)
            feeds["slots_to_write"] = table[:, 1:2].astype(np.int64)
        else:
            feeds[table_name(group)] = table
    return feeds


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
