"""Runs an encoder that `pull` built on a GPU, which sends back a row or so for each text."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from lastword.engine.embed.encoder import Floats, Ids
from lastword.modelfiles.encoder_output import EncoderOutput
from lastword.runtime.backends.cuda.encoders.attention import ALIGNMENT, attention_feeds
from lastword.runtime.backends.cuda.encoders.graph import pack_encoder
from lastword.runtime.session import open_session
from lastword.runtime.stored_graph import read_graph, weight_bytes

_OUTPUTS = {
    ("last_hidden_state", 3): EncoderOutput.STATES,
    ("logits", 2): EncoderOutput.TEXT_LOGITS,
    ("logits", 3): EncoderOutput.TOKEN_LOGITS,
    ("max_logits", 2): EncoderOutput.VOCABULARY_LOGITS,
}
_ARENA = {"arena_extend_strategy": "kNextPowerOfTwo"}  # or each run that is a little larger would add its own
_MOST_PADDED_TOKENS = 1 << 15  # no layer computes padding, but pooling and attention's scratch hold it


class PackedEncoder:
    kernels = "cuda"

    def __init__(self, path: Path, dtype: ir.DataType, **session_options: Any) -> None:
        model = read_graph(path)
        [stored] = model.graph.outputs
        assert stored.shape is not None
        shape = stored.shape
        self.output, self.width = _OUTPUTS[str(stored.name), len(shape)], int(str(shape[-1]))
        graphs = pack_encoder(model, read_graph(path), dtype)
        self.weight_bytes = weight_bytes(graphs.on_device)
        self._indexer = open_session(graphs.on_host, path.parent, threads=1)
        self._session = open_session(
            graphs.on_device, path.parent, provider_options=_ARENA, **session_options
        )

    def run(self, texts: Ids) -> list[Floats]:
        return self.run_pairs(texts, [()] * len(texts))

    def run_pairs(self, texts: Ids, type_ids: Ids) -> list[Floats]:
        results: dict[int, Floats] = {}
        for batch in _batches(texts):
            feeds = self._feeds([texts[i] for i in batch], [type_ids[i] for i in batch])
            rows = self._run(self._session.get_outputs()[0].name, feeds)
            parts = np.split(rows, feeds["text_starts"][1:-1]) if self.output.is_per_token else rows[:, None]
            results.update(zip(batch, parts, strict=True))
        return [results[index] for index in range(len(texts))]

    def _feeds(self, texts: Ids, type_ids: Ids) -> dict[str, NDArray[Any]]:
        lengths = np.array([len(text) for text in texts])[:, None]
        mask = np.arange(lengths.max() + -lengths.max() % ALIGNMENT) < lengths
        feeds = {"attention_mask": mask.astype(np.int64)}
        for name, rows in (("input_ids", texts), ("token_type_ids", type_ids)):
            feeds[name] = np.zeros(mask.shape, np.int64)
            for row, own in zip(feeds[name], rows, strict=True):
                row[: len(own)] = own
        indices = self._indexer.run(
            None, {each.name: feeds[each.name] for each in self._indexer.get_inputs()}
        )
        feeds.update(zip((each.name for each in self._indexer.get_outputs()), indices, strict=True))
        means = (mask / lengths).astype(np.float32)[:, None]
        return feeds | attention_feeds(mask) | {"mean_weights": means, "pooling_weights": means}

    def _run(self, output: str, feeds: dict[str, NDArray[Any]]) -> Floats:
        """Only this output leaves the device."""
        inputs = {each.name: feeds[each.name] for each in self._session.get_inputs()}
        return np.asarray(self._session.run([output], inputs)[0])


class PooledEncoder(PackedEncoder):
    """One whose output is its states."""

    def run_pooled(self, texts: Ids, weights: Sequence[Floats]) -> list[Floats]:
        results: dict[int, Floats] = {}
        for batch in _batches(texts):
            feeds = self._feeds([texts[i] for i in batch], [()] * len(batch))
            length = feeds["attention_mask"].shape[1]
            padded = np.zeros((len(batch), len(weights[0]), length), np.float32)
            for row, index in zip(padded, batch, strict=True):
                row[:, : len(texts[index])] = weights[index]
            results.update(zip(batch, self._run("pooled", feeds | {"pooling_weights": padded}), strict=True))
        return [results[index] for index in range(len(texts))]


def _batches(texts: Ids) -> Iterator[list[int]]:
    """Groups the indices of `texts`, longest first."""
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    while order:
        count = max(1, _MOST_PADDED_TOKENS // len(texts[order[0]]))
        yield order[:count]
        del order[:count]
