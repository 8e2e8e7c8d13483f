"""From a token classifier's logits to labelled spans, as transformers' pipeline groups them by `first`.

A word has the label of its first token. A span is a run of words of one kind, and a `B-` starts a new one.
"""

import re
from collections.abc import Sequence

import numpy as np

from lastword.core.events import Result
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.encoder import Floats
from lastword.engine.embed.heads import softmax

SPAN = np.dtype(
    [
        ("label", np.int32),
        ("score", np.float32),
        ("logit", np.float32),
        ("start", np.int32),
        ("end", np.int32),
    ]
)
_OUTSIDE = "O"


def span_label(label: str) -> str:
    """Without the letter that says where in a span its word is."""
    return re.sub(r"^[BIESLU]-", "", label)


class SpanHead:
    def __init__(self, labels: Sequence[str]) -> None:
        self._kinds = np.unique([re.sub(r"^[BI]-", "", label) for label in labels], return_inverse=True)[1]
        self._begins = np.array([label.startswith("B-") for label in labels])
        self._is_inside = np.array([span_label(label) != _OUTSIDE for label in labels])

    def result(self, states: Floats, text: Text, request: EmbeddingRequest) -> Result:
        """Takes [tokens, labels] to SPANs, each with the means of its words' scores and logits."""
        if not text.words:
            return np.empty(0, SPAN)
        first_tokens, starts, ends = np.reshape(text.words, (-1, 3)).T
        logits = states[first_tokens]
        labels = logits.argmax(axis=1)
        firsts = np.flatnonzero(self._begins[labels] | (np.diff(self._kinds[labels], prepend=-1) != 0))
        counts = np.diff(firsts, append=len(labels))

        spans = np.empty(len(firsts), SPAN)
        spans["label"], spans["start"], spans["end"] = (
            labels[firsts],
            starts[firsts],
            ends[firsts + counts - 1],
        )
        spans["score"] = np.add.reduceat(softmax(logits).max(axis=1), firsts) / counts
        spans["logit"] = np.add.reduceat(logits.max(axis=1), firsts) / counts
        inside: Result = spans[self._is_inside[spans["label"]]]
        return inside
