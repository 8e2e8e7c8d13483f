"""Has a model draw texts of its own, and tells what went into its matrices meanwhile."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from lastword.convert.calibration.openings import TEXTS, openings
from lastword.convert.quantize import Floats
from lastword.core.errors import ModelError
from lastword.core.requests import Sampling
from lastword.engine.cache.manager import CacheManager
from lastword.engine.generate.decoder import Chunk
from lastword.engine.generate.draw import draw
from lastword.kernels import installed_kernels
from lastword.kernels.sampling import CompiledSampling
from lastword.runtime.cache_budget import CacheBudget
from lastword.runtime.load import load_decoder
from lastword.runtime.stored_graph import read_graph
from lastword.system.cpus import default_threads
from lastword.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Step:
    position: int
    texts: range
    inputs: list[Floats]
    """[texts, width] for each value that is watched."""


def _watching(path: Path, widths: Mapping[str, int]) -> ir.Model:
    """Puts these values after the logits, so that either decoder gives them without knowing of them."""
    model = read_graph(path)
    values = {value.name: value for node in model.graph for value in node.outputs}
    [(index, logits)] = (
        (at, value) for at, value in enumerate(model.graph.outputs) if value.name == "logits"
    )
    assert logits.shape is not None
    *tokens, vocabulary = logits.shape
    assert isinstance(vocabulary, int)
    logits.name = "logits_alone"
    joined = ir.val("logits", ir.DataType.FLOAT, ir.Shape([*tokens, vocabulary + sum(widths.values())]))
    parts = [logits, *(values[name] for name in widths)]
    model.graph.append(ir.node("Concat", parts, {"axis": -1}, outputs=[joined], name="watched"))
    model.graph.outputs[index] = joined
    return model


class Drawing:
    def __init__(self, graph: Path, widths: Mapping[str, int], tokenizer: Tokenizer, length: int) -> None:
        """`widths` names the values to watch."""
        kernels = installed_kernels()
        read = partial(_watching, widths=widths)
        try:
            loaded = load_decoder(
                graph, CacheBudget(length), threads=default_threads(), kernels=kernels, read=read
            )
        except ModelError as error:
            raise ModelError(f"the model must run here to be calibrated, but {error}") from error
        self._decoder, self._fast_draw = loaded.decoder, CompiledSampling(kernels).draw if kernels else None
        vocabulary = loaded.signature.vocabulary - sum(widths.values())
        self._edges = np.cumsum([vocabulary, *widths.values()])[:-1]
        self._openings = openings(tokenizer, vocabulary)
        self._length = length

    def steps(self) -> Iterator[Step]:
        """As many texts at a time as the cache holds."""
        cache = self._decoder.cache
        room = min(count // g.blocks_needed(self._length, cache) for g, count in cache.block_counts.items())
        at_once = math.ceil(TEXTS / math.ceil(TEXTS / max(room, 1)))
        for first in range(0, TEXTS, at_once):
            yield from self._draw(range(TEXTS)[first : first + at_once])

    def _draw(self, texts: range) -> Iterator[Step]:
        cache = CacheManager(self._decoder.cache)
        ids = {text: list(self._openings[text]) for text in texts}
        leases = {text: cache.lease(text, (), ()) for text in texts}
        for lease in leases.values():
            cache.match(lease, 0)

        def chunk(text: int, position: int) -> Chunk:
            has_room = cache.reserve(leases[text], position + 1)
            assert has_room
            tables = {group: table.blocks for group, table in leases[text].tables.items()}
            return Chunk(text, position, [ids[text][position]], tables, logit_count=1)

        for position in range(self._length):
            rows = np.array([row.whole() for row in self._decoder.run([chunk(t, position) for t in texts])])
            if not np.isfinite([rows.min(), rows.max()]).all():
                raise ModelError("the model gives NaN or infinity, and so cannot be calibrated: choose int8")
            logits, *inputs = np.split(rows, self._edges, axis=1)
            yield Step(position, texts, inputs)
            for text, row in zip(texts, logits, strict=True):
                cache.commit(leases[text], ids[text][: position + 1], position + 1)
                if position + 1 == len(ids[text]):
                    ids[text].append(draw(row, Sampling(), text << 32 | position, self._fast_draw))
        for text in texts:
            self._decoder.forget(text)
