"""Runs a vision tower in pieces: one stage, for up to about a thousand patches."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lastword.core.errors import ModelError, first_line
from lastword.core.images import Pixels, Tile
from lastword.engine.generate.decoder import Embeddings
from lastword.kernels import Kernels
from lastword.modelfiles.layout import GRAPH_FILE
from lastword.modelfiles.tower_config import TOWER_FOLDER, TowerConfig, read_tower_config
from lastword.runtime.lowering import lower_tower
from lastword.runtime.lowering.weights import pack_all
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph, weight_bytes

Arrays = dict[str, NDArray[Any]]

_PIECE_PATCHES = 1024  # in the towers that we know, about the work of a step that answers share with a prompt
_LAYER_MATRICES = 12  # a layer has about so many times width² weights


class GraphTower:
    def __init__(self, version_folder: Path, kernels: Kernels, *, threads: int, token_bytes: float) -> None:
        """`token_bytes` are the weights that the decoder's token goes through."""
        folder, config = version_folder / TOWER_FOLDER, read_tower_config(version_folder)
        model = read_graph(folder / GRAPH_FILE)
        self.config, self.is_bidirectional = config, config.is_bidirectional
        self.weight_bytes = weight_bytes(model)
        self.outputs = [str(value.name) for value in model.graph.outputs]
        if len(self.outputs) != len(config.entries):
            raise ModelError(
                f"the tower in {folder} has {len(self.outputs)} outputs, and not one for each entry"
            )
        self.stages, matrices = lower_tower(model, kernels)
        self.piece_patches = max(_PIECE_PATCHES // config.merge_size**2, 1) * config.merge_size**2
        inputs = [each for stage in self.stages for each in stage.inputs]
        self._idle: Arrays = pack_all(matrices, threads) | {
            each.name: np.empty((0, *each.row_shape), each.dtype) for each in inputs
        }
        self._width = max((each.row_shape[0] for each in inputs if each.is_whole), default=1)
        self._patch_cost = self.weight_bytes / token_bytes
        self._session = open_session(model, folder, threads=threads, library=kernels.library)
        self._try_out()

    def cost(self, tile: Tile) -> float:
        patches = tile.token_count * self.config.merge_size**2
        return patches * self._patch_cost * (1 + 2 * patches / (_LAYER_MATRICES * self._width))

    def begin(self, tile: Tile) -> "GraphEncoding":
        return GraphEncoding(self, tile)

    def run(self, stage: int, values: Arrays, rows: slice) -> list[NDArray[np.float32]]:
        """Gives the stage's outputs for those rows of the values."""
        inputs, outputs = self.stages[stage].inputs, self.stages[stage].outputs
        feeds = {each.name: values[each.source][slice(None) if each.is_whole else rows] for each in inputs}
        return list(self._session.run(outputs, self._idle | feeds))

    def _try_out(self) -> None:
        side = self.config.patch_size * self.config.merge_size
        encoding = self.begin(Tile(b"", np.zeros((side, side, 3), np.uint8), 0, 1))
        try:
            while encoding.pieces_left:
                encoding.advance()
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise ModelError(f"in a trial run the vision tower failed: {first_line(error)}") from error


class GraphEncoding:
    embeddings: Embeddings

    def __init__(self, tower: GraphTower, tile: Tile) -> None:
        self._tower, self._pixels = tower, tile.pixels
        self._patches = tile.token_count * tower.config.merge_size**2
        self._stage_pieces = math.ceil(self._patches / tower.piece_patches)
        self.pieces_left = self._pieces = len(tower.stages) * self._stage_pieces
        self.piece_cost = tower.cost(tile) / self._pieces
        self._values: Arrays = {}

    def advance(self) -> None:
        tower = self._tower
        stage, piece = divmod(self._pieces - self.pieces_left, self._stage_pieces)
        if not self._values:
            self._values = cut_into_patches(self._pixels, tower.config)
            if (found := len(self._values["patches"])) != self._patches:
                self._values = {}
                raise ValueError(f"the processor gave it {found} patches, and tokens for {self._patches}")
        rows = range(self._patches)[piece * tower.piece_patches :][: tower.piece_patches]
        results = tower.run(stage, self._values, slice(rows.start, rows.stop))
        for name, result in zip(tower.stages[stage].outputs, results, strict=True):
            self._store(name, result, rows)
        if self.pieces_left == 1:
            self.embeddings = np.stack([self._values[name] for name in tower.outputs])
            self._values, self._pixels = {}, self._pixels[:0].copy()  # the engine may keep us for long
        elif piece + 1 == self._stage_pieces:
            self._keep_only_for(stage + 1)
        self.pieces_left -= 1

    def _store(self, name: str, result: NDArray[np.float32], rows: range) -> None:
        """A result has a row for each patch, or for each token."""
        merged = len(rows) // len(result)
        if len(rows) == self._patches:
            self._values[name] = result
            return
        if not rows.start:
            self._values[name] = np.empty((self._patches // merged, *result.shape[1:]), np.float32)
        self._values[name][rows.start // merged : rows.stop // merged] = result

    def _keep_only_for(self, first_stage: int) -> None:
        later = self._tower.stages[first_stage:]
        needed = {*self._tower.outputs, *(each.source for stage in later for each in stage.inputs)}
        self._values = {name: value for name, value in self._values.items() if name in needed}


def cut_into_patches(pixels: Pixels, config: TowerConfig) -> Arrays:
    """The inputs that convert/layers/vision.py describes. Like a convolution, it drops an edge too narrow."""
    size, merge = config.patch_size, config.merge_size
    rows, columns = (length // size for length in pixels.shape[:2])
    squares = np.indices((rows, columns)).reshape(2, rows // merge, merge, columns // merge, merge)
    places = np.ascontiguousarray(squares.transpose(1, 3, 2, 4, 0).reshape(-1, 2), np.int64)
    grid = pixels[: rows * size, : columns * size].reshape(rows, size, columns, size, -1)
    return {
        "patches": grid[places[:, 0], :, places[:, 1]].reshape(len(places), -1),
        "places": places,
        "coordinates": (2 * places / np.maximum([rows - 1, columns - 1], 1) - 1).astype(np.float32),
    }
