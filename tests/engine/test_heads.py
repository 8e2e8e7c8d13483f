"""What each head makes of given logits or states."""

import numpy as np
import pytest

from lastword.core.events import Embedded
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.engine import EmbeddingEngine
from lastword.engine.embed.heads import Head, Pooling
from lastword.engine.embed.scheduler import EmbeddingLimits
from lastword.engine.embed.spans import SpanHead, span_label
from lastword.engine.embed.sparse import SparseHead
from tests.support.encoders import drain

REQUEST = EmbeddingRequest(())


@pytest.mark.parametrize(
    ("tags", "spans"),
    [
        ("O O", []),
        ("B-PER I-PER O I-PER", [("PER", 0, 2), ("PER", 3, 4)]),
        ("B-PER B-PER I-PER I-LOC", [("PER", 0, 1), ("PER", 1, 3), ("LOC", 3, 4)]),
        ("credit-card credit-card S-LOC", [("credit-card", 0, 2), ("LOC", 2, 3)]),
    ],
)
def test_words_of_one_kind_join_until_one_begins_anew(tags, spans):
    labels = ["O", "B-PER", "I-PER", "I-LOC", "S-LOC", "credit-card"]
    wanted = [labels.index(tag) for tag in tags.split()]
    # Each word has a second token, whose label counts for nothing.
    logits = np.eye(len(labels), dtype=np.float32)[[each for label in wanted for each in (label, 1)]]
    words = [place for index in range(len(wanted)) for place in (2 * index, index, index + 1)]
    found = SpanHead(labels).result(logits, Text((), words=words), REQUEST)
    assert [(span_label(labels[span["label"]]), span["start"], span["end"]) for span in found] == spans


def test_a_sparse_vector_keeps_its_largest_entries_by_rising_id_and_may_have_none():
    logits = np.float32([[1, -1, 0, 0.5, -2], [-1, -1, 0, 0.2, 3]])
    assert SparseHead().result(logits, Text(()), REQUEST)["token_id"].tolist() == [0, 3, 4]
    assert SparseHead(max_entries=2).result(logits, Text(()), REQUEST)["token_id"].tolist() == [0, 4]
    assert not len(SparseHead().result(-np.abs(logits), Text(()), EmbeddingRequest((), normalize=True)))


class Table:
    width = 4
    states = np.random.default_rng(0).normal(size=(9, width)).astype(np.float32)

    def run(self, texts):
        return [self.states[list(text)] for text in texts]


class PoolingTable(Table):
    has_pooled = False

    def run_pooled(self, texts, weights):
        self.has_pooled = True
        return [each @ states for each, states in zip(weights, self.run(texts), strict=True)]


@pytest.mark.parametrize("pooling", Pooling)
def test_an_encoder_that_pools_gives_what_the_head_would(pooling):
    def vectors(encoder):
        engine = EmbeddingEngine(encoder, Head((pooling, Pooling.MEAN)), EmbeddingLimits(40))
        engine.add(EmbeddingRequest((Text((3,)), Text(range(9), unpooled_count=2)), dimensions=6))
        return [row for event in drain(engine) if isinstance(event, Embedded) for row in event.results]

    np.testing.assert_allclose(vectors(encoder := PoolingTable()), vectors(Table()), atol=1e-6)
    assert encoder.has_pooled == (pooling is not Pooling.MAX)
