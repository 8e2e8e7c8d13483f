"""SPLADE: from a masked-LM head's logits to a text's sparse vector, as sentence-transformers computes it."""

from dataclasses import dataclass

import numpy as np

from lastword.core.events import Result
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.encoder import Floats
from lastword.engine.embed.heads import normalized

ENTRY = np.dtype([("token_id", np.int32), ("value", np.float32)])


@dataclass(frozen=True)
class SparseHead:
    logarithms: int = 1
    """How often log(1 + x) is applied. OpenSearch's models do it twice."""
    max_entries: int | None = None

    def result(self, states: Floats, text: Text, request: EmbeddingRequest) -> Result:
        """Takes [tokens or 1, vocabulary] to an ENTRY for each value that is not zero, by rising id."""
        logits = states.max(axis=0)  # which commutes with the logarithms
        token_ids = np.flatnonzero(logits > 0)
        if self.max_entries:
            token_ids = np.sort(token_ids[np.argsort(-logits[token_ids], kind="stable")[: self.max_entries]])
        values = logits[token_ids]
        for _ in range(self.logarithms):
            values = np.log1p(values)
        entries = np.empty(len(token_ids), ENTRY)
        entries["token_id"], entries["value"] = token_ids, normalized(values) if request.normalize else values
        return entries
