"""From a text's token states to its one vector, as sentence-transformers computes it."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Protocol

import numpy as np

from lastword.core.events import Result
from lastword.core.requests import EmbeddingRequest, Text
from lastword.engine.embed.encoder import Floats

Stage = Callable[[Floats], Floats]


class AnyHead(Protocol):
    def result(self, states: Floats, text: Text, request: EmbeddingRequest) -> Result:
        """From what the encoder gave for a text, all of it finite, to what the request wants of it."""


class Pooling(enum.Enum):
    """Under sentence-transformers' names."""

    CLS = "cls"
    MAX = "max"
    MEAN = "mean"
    MEAN_SQRT_LENGTH = "mean_sqrt_len_tokens"
    WEIGHTED_MEAN = "weightedmean"
    LAST_TOKEN = "lasttoken"

    def apply(self, states: Floats, skipped: int) -> Floats:
        """Takes [tokens, width] to [width], leaving out the first `skipped` tokens."""
        kept = states[skipped:]
        vector: Floats
        match self:
            case Pooling.CLS:
                vector = kept[0]
            case Pooling.MAX:
                vector = kept.max(axis=0)
            case Pooling.MEAN:
                vector = kept.mean(axis=0)
            case Pooling.MEAN_SQRT_LENGTH:
                vector = kept.sum(axis=0) / len(kept) ** 0.5
            case Pooling.WEIGHTED_MEAN:
                positions = np.arange(skipped + 1, len(states) + 1, dtype=np.float32)
                vector = np.average(kept, axis=0, weights=positions)
            case Pooling.LAST_TOKEN:
                vector = kept[-1]
        return vector

    def weights(self, count: int, skipped: int) -> Floats:
        """[count], by which to sum the states for what `apply` gives. MAX is no such sum."""
        weights = np.zeros(count, np.float32)
        kept = weights[skipped:]
        if self in (Pooling.CLS, Pooling.LAST_TOKEN):
            kept[0 if self is Pooling.CLS else -1] = 1
        else:
            kept[:] = np.arange(skipped + 1, count + 1) if self is Pooling.WEIGHTED_MEAN else 1
            kept /= kept.sum() ** (0.5 if self is Pooling.MEAN_SQRT_LENGTH else 1)
        return weights


@dataclass(frozen=True, eq=False)
class Linear:
    weights: Floats
    """[outputs, inputs]."""
    bias: Floats

    def __call__(self, vector: Floats) -> Floats:
        # Unlike `@`, this wakes no BLAS threads, which would spin on the model's cores.
        product: Floats = np.einsum("oi,i->o", self.weights, vector)
        return product + self.bias


@dataclass(frozen=True)
class Head:
    poolings: tuple[Pooling, ...]
    """Their results are joined end to end."""
    stages: tuple[Stage, ...] = ()

    def result(self, states: Floats, text: Text, request: EmbeddingRequest) -> Floats:
        pooled = np.concatenate([pooling.apply(states, text.unpooled_count) for pooling in self.poolings])
        return self.after_pooling(pooled, request)

    def weights(self, text: Text) -> Floats:
        return np.stack([pooling.weights(len(text), text.unpooled_count) for pooling in self.poolings])

    def after_pooling(self, vector: Floats, request: EmbeddingRequest) -> Floats:
        for stage in self.stages:
            vector = stage(vector)
        vector = vector[: request.dimensions]
        return normalized(vector) if request.normalize else vector


@dataclass(frozen=True)
class LastTokenHead:
    """A decoder's logits for a whole text. As in transformers, they pass over a closing `pad_id`."""

    linear: Linear
    pad_id: int | None

    def result(self, states: Floats, text: Text, request: EmbeddingRequest) -> Floats:
        real = (index for index, token_id in enumerate(text.token_ids) if token_id != self.pad_id)
        return self.linear(states[max(real, default=0)])


def normalized(vector: Floats) -> Floats:
    length = float(np.sqrt(np.square(vector, dtype=np.float64).sum()))
    return vector / np.float32(max(length, 1e-12))


def softmax(logits: Floats) -> Floats:
    """Along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: Floats = powers / powers.sum(axis=-1, keepdims=True)
    return shares


ACTIVATIONS: Mapping[str, Stage] = MappingProxyType(
    {
        "Identity": lambda x: x,
        "Tanh": np.tanh,
        "ReLU": lambda x: np.maximum(x, 0),
        "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    }
)
"""Under the names of torch's classes."""
