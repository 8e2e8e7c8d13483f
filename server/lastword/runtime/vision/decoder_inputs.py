"""Lets a stored decoder, which knows only ids, take a tower's embeddings. Text gets the same bits as before.

| New input            | Shape           | Holds                                                          |
| `image_mask`         | [tokens, 1]     | Whether a token is a tile's                                    |
| `image_embeddings.N` | [tokens, width] | The tower's output N for those tokens, and zeros for the rest  |
| `image_ends`         | [tokens]        | Where a token's tile ends, or 0, if its tokens see each other  |
| `rotary_positions`   | [tokens, pairs] | With M-RoPE, the position by which each pair turns             |
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.core.errors import ModelError
from lastword.engine.generate.decoder import Chunk
from lastword.modelfiles.tower_config import read_tower_config
from lastword.runtime.lowering.edits import add_input, insert_before, nodes_of
from lastword.runtime.paged_decoder import Feeds

_COS, _SIN, _ENDS = 8, 9, 12  # PagedAttention's inputs


class ImageInputs:
    def __init__(self, version_folder: Path, graph: ir.Graph) -> None:
        """Adds the embeddings to the stored graph, whose norms lowering is about to fold away."""
        self._config = read_tower_config(version_folder)
        self._axes = np.array(self._config.rotary_axes, np.intp)
        norms = {node.name: node for node in graph if node.op_type.endswith("LayerNormalization")}
        for index, name in enumerate(self._config.entries):
            if (norm := norms.get(name)) is None:
                raise ModelError(f"the decoder has no norm {name!r}, where its vision tower's output enters")
            stream, *_, gain = norm.inputs
            assert stream is not None
            self._width, uses = _last_size(gain), stream.uses()
            rows = add_input(graph, f"image_embeddings.{index}", ir.DataType.FLOAT, ["tokens", self._width])
            if index:
                entry = insert_before(norm, "Add", (stream, rows), domain="")
            else:
                mask = add_input(graph, "image_mask", ir.DataType.BOOL, ["tokens", 1])
                entry = insert_before(norm, "Where", (mask, rows, stream), domain="")
            for node, port in uses:
                node.replace_input_with(port, entry.outputs[0])

    def add_to_attention(self, graph: ir.Graph) -> None:
        """Of the lowered graph."""
        nodes = nodes_of(graph, "PagedAttention")
        if self._config.is_bidirectional:
            for node in nodes:
                node.resize_inputs(_ENDS + 1)
                node.replace_input_with(_ENDS, add_input(graph, "image_ends", ir.DataType.INT32, ["tokens"]))
        if self._config.rotary_axes:
            self._look_up_rotations(graph, nodes)

    def feeds(self, batch: Sequence[Chunk]) -> Feeds:
        config, count = self._config, sum(len(chunk.token_ids) for chunk in batch)
        embeddings = np.zeros((len(config.entries), count, self._width), np.float32)
        ends, first = np.zeros(count, np.int32), 0
        for chunk in batch:
            if chunk.embeddings is not None:
                tile = next(tile for tile in chunk.images if tile.end > chunk.start)
                part = chunk.embeddings[:, chunk.start - tile.start : chunk.end - tile.start]
                rows = slice(first, first + part.shape[1])
                embeddings[:, rows], ends[rows] = part, tile.end
            first += len(chunk.token_ids)
        feeds: Feeds = {f"image_embeddings.{index}": each for index, each in enumerate(embeddings)}
        if config.rotary_axes:
            positions = np.concatenate([self._positions(chunk) for chunk in batch])
            feeds["rotary_positions"] = positions.take(self._axes, axis=1)
        return feeds | {"image_mask": ends[:, None] > 0, "image_ends": ends}

    def _look_up_rotations(self, graph: ir.Graph, nodes: Sequence[ir.Node]) -> None:
        """Attention then takes a row of cosines and sines for each token, and not for each position."""
        for port in (_COS, _SIN):
            table = nodes[0].inputs[port]
            if (padding := _last_size(table) - len(self._axes)) < 0:
                raise ModelError("the decoder has fewer rotary pairs than its vision tower has axes for")
            self._axes = np.pad(self._axes, (0, padding))
            positions = add_input(graph, "rotary_positions", ir.DataType.INT64, ["tokens", len(self._axes)])
            rows = insert_before(nodes[0], "GatherElements", (table, positions), {"axis": 0}, domain="")
            for node in nodes:
                node.replace_input_with(port, rows.outputs[0])
                node.attributes.add(ir.AttrInt64("rotary_by_token", 1))

    def _positions(self, chunk: Chunk) -> NDArray[np.int64]:
        """[tokens, 3]: time, row and column. A tile takes only as many positions as its longer side."""
        places = np.arange(chunk.start, chunk.end, dtype=np.int64)
        positions, saved = np.repeat(places[:, None], 3, axis=1), 0
        for tile in chunk.images:
            rows, columns = (
                length // (self._config.patch_size * self._config.merge_size)
                for length in tile.pixels.shape[:2]
            )
            if tile.end > chunk.start:
                inside = (places >= tile.start) & (places < tile.end)
                row, column = np.divmod(places[inside] - tile.start, columns)
                positions[inside] = np.stack([0 * row, row, column], axis=1) + tile.start - saved
            saved += tile.token_count - max(rows, columns)
            after = slice(max(tile.end - chunk.start, 0), None)
            positions[after] = places[after, None] - saved
        return positions


def _last_size(weight: ir.Value | None) -> int:
    if weight is None or weight.const_value is None:
        raise ModelError("the decoder is not the one that was built with its vision tower")
    return weight.const_value.shape.numpy()[-1]
